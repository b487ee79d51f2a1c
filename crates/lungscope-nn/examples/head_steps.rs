//! `head_steps SPEC BATCH RESULTS`: runs a seeded head on one batch, and trains it there for 20 steps.
//!
//! `SPEC` is JSON; the other two are safetensors files. The reference checks compare the results with PyTorch's.

use std::{env, fs};

use lungscope_nn::{AdamW, AttentionHead, BagBatch, Cpu, HeadSpec, HeadTrainer, Tensor, Weights};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, spec, batch, output] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: head_steps SPEC BATCH RESULTS".into());
    };
    let cpu = Cpu::new()?;
    let spec = serde_json::from_str::<HeadSpec>(spec)?;
    let given = Weights::from_safetensors(&fs::read(batch)?)?.tensors;
    let [rows, lengths, extras, targets] = ["rows", "lengths", "extras", "targets"].map(|name| given[name].values());
    let lengths: Vec<_> = lengths.iter().map(|&length| length as usize).collect();
    let batch = BagBatch { rows, lengths: &lengths, log_weights: &[], extras, targets };
    let start = spec.seeded_weights(1)?;

    let head = AttentionHead::new(&cpu, &spec, &start)?;
    let mut scores = Vec::new();
    let mut logits = Vec::new();
    let mut tile_logits = Vec::new();
    let mut rest = rows;
    for (index, length) in lengths.iter().enumerate() {
        let rows = rest.split_off(..length * spec.features).ok_or("too few rows")?;
        let mut bag = head.pool();
        let extras = &extras[index * spec.extras..][..spec.extras];
        for chunk in rows.chunks(50 * spec.features) {
            let tiles = bag.push(chunk);
            tile_logits.extend(head.tile_logits(&tiles, extras));
            scores.extend(tiles.scores);
        }
        logits.extend(bag.finish(extras).ok_or("an empty bag")?);
    }
    let gradients = batch.gradients(&cpu, &spec, &start, 0)?;
    let mut trainer = HeadTrainer::new(&cpu, &spec, &start, AdamW::with_decay(0.1), 0)?;
    let losses = (0..20).map(|_| trainer.step(&batch, 2e-4)).collect();

    let mut results = Weights::default();
    for (group, weights) in [("start", start), ("gradient", gradients), ("trained", trainer.weights())] {
        results.tensors.extend(weights.tensors.into_iter().map(|(name, tensor)| (format!("{group}/{name}"), tensor)));
    }
    for (name, values) in [("scores", scores), ("logits", logits), ("tile_logits", tile_logits), ("losses", losses)] {
        results.tensors.insert(name.into(), Tensor::new(vec![values.len()], values));
    }
    Ok(fs::write(output, results.to_safetensors()?)?)
}
