//! Attention heads on every instruction set that this machine has.

use lungscope_nn::{AdamW, AttentionHead, BagBatch, Cpu, HeadSpec, HeadTrainer, Projection, Tensor, Weights};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

fn spec(width: Option<usize>, dropout: f32, extras: usize) -> HeadSpec {
    HeadSpec {
        features: 21,
        projection: width.map(|width| Projection { width, dropout }),
        attention: 33,
        extras,
        classes: 3,
    }
}

fn numbers(count: usize, seed: u64) -> Vec<f32> {
    let mut random = Pcg64::seed_from_u64(seed);
    (0..count).map(|_| random.random_range(-2.0..2.0)).collect()
}

fn assert_close(ours: &[f32], exact: &[f32]) {
    assert_eq!(ours.len(), exact.len());
    assert!(ours.iter().zip(exact).all(|(ours, exact)| (ours - exact).abs() < 2e-5), "{ours:?} for {exact:?}");
}

fn linear(weights: &Weights, name: &str, row: &[f32]) -> Vec<f32> {
    let bias = |output: usize| weights.tensors.get(&format!("{name}.bias")).map_or(0.0, |bias| bias.values()[output]);
    let filters = weights.tensors[&format!("{name}.weight")].values().chunks(row.len()).enumerate();
    filters.map(|(output, filter)| bias(output) + filter.iter().zip(row).map(|(w, x)| w * x).sum::<f32>()).collect()
}

/// The scores and the logits of one bag.
fn naive(spec: &HeadSpec, weights: &Weights, rows: &[f32], extras: &[f32]) -> (Vec<f32>, Vec<f32>) {
    let project = |row: &[f32]| match spec.projection {
        Some(_) => linear(weights, "projection", row).iter().map(|x| x.max(0.0)).collect(),
        None => row.to_vec(),
    };
    let tiles: Vec<Vec<f32>> = rows.chunks(spec.features).map(project).collect();
    let score = |tile: &Vec<f32>| {
        let branches =
            linear(weights, "attention.tanh", tile).into_iter().zip(linear(weights, "attention.sigmoid", tile));
        linear(weights, "attention.score", &branches.map(|(a, b)| a.tanh() / (1.0 + (-b).exp())).collect::<Vec<_>>())[0]
    };
    let scores: Vec<_> = tiles.iter().map(score).collect();
    let total: f32 = scores.iter().map(|score| score.exp()).sum();
    let pooled =
        (0..tiles[0].len()).map(|c| tiles.iter().zip(&scores).map(|(tile, s)| tile[c] * s.exp() / total).sum());
    let logits = linear(weights, "classifier", &pooled.chain(extras.iter().copied()).collect::<Vec<_>>());
    (scores, logits)
}

#[test]
fn streaming_matches_a_naive_head_however_the_bag_is_cut() {
    for cpu in Cpu::all() {
        for (spec, tiles, chunk) in
            [(spec(None, 0.0, 0), 1, 1), (spec(Some(70), 0.5, 2), 45, 7), (spec(Some(128), 0.0, 1), 401, 500)]
        {
            let weights = spec.seeded_weights(1).unwrap();
            let rows = numbers(tiles * 21, 2);
            let extras = numbers(spec.extras, 3);
            let head = AttentionHead::new(&cpu, &spec, &weights).unwrap();
            let (scores, logits) = naive(&spec, &weights, &rows, &extras);
            let mut bag = head.pool();
            assert_eq!((bag.push(&[]).scores, bag.finish(&extras)), (vec![], None));
            assert_close(&rows.chunks(chunk * 21).flat_map(|rows| bag.push(rows).scores).collect::<Vec<_>>(), &scores);
            assert_close(&bag.finish(&extras).unwrap(), &logits);
            let alone: Vec<_> = rows.chunks(21).flat_map(|row| naive(&spec, &weights, row, &extras).1).collect();
            assert_close(&head.tile_logits(&head.pool().push(&rows), &extras), &alone);
        }
    }
}

#[test]
fn huge_scores_do_not_overflow() {
    let spec = spec(None, 0.0, 0);
    let mut weights = spec.seeded_weights(1).unwrap();
    let rows = numbers(300 * 21, 2);
    weights.tensors.insert("attention.score.weight".into(), Tensor::new(vec![1, 33], vec![1e6; 33]));
    let head = AttentionHead::new(&Cpu::all()[0], &spec, &weights).unwrap();
    let mut bag = head.pool();
    let scores = bag.push(&rows).scores;
    let best = (0..300).max_by(|&a, &b| scores[a].total_cmp(&scores[b])).unwrap();
    assert_close(&bag.finish(&[]).unwrap(), &head.tile_logits(&head.pool().push(&rows[best * 21..][..21]), &[]));
}

#[test]
fn gradients_match_finite_differences_with_dropout() {
    let rows = numbers(131 * 21, 4);
    let extras = numbers(6, 5);
    let batch = BagBatch {
        rows: &rows,
        lengths: &[1, 103, 27],
        log_weights: &numbers(131, 6),
        extras: &extras,
        targets: &[1., 0., 0., 0., 2., 0., 0.2, 0.3, 0.5],
    };
    let spec = spec(Some(70), 0.3, 2);
    let weights = spec.seeded_weights(6).unwrap();
    for cpu in Cpu::all() {
        let gradients = batch.gradients(&cpu, &spec, &weights, 7).unwrap().tensors;
        assert_eq!(gradients.len(), weights.tensors.len());
        for (name, gradient) in gradients {
            let length = gradient.values().iter().map(|value| value * value).sum::<f32>().sqrt();
            let loss_at = |distance: f32| {
                let moved = weights.tensors[&name]
                    .values()
                    .iter()
                    .zip(gradient.values())
                    .map(|(w, g)| w + distance * g / length);
                let mut weights = weights.clone();
                weights.tensors.insert(name.clone(), Tensor::new(gradient.shape().to_vec(), moved.collect()));
                HeadTrainer::new(&cpu, &spec, &weights, AdamW::with_decay(0.0), 7).unwrap().step(&batch, 0.0)
            };
            let slope = (loss_at(0.02) - loss_at(-0.02)) / 0.04;
            assert!((slope - length).abs() < 0.02 * length + 2e-5, "{name} on {}: {slope} for {length}", cpu.isa());
        }
    }
}

#[test]
fn a_weighted_tile_counts_as_its_copies() {
    let spec = spec(Some(32), 0.0, 0);
    let weights = spec.seeded_weights(1).unwrap();
    let rows = numbers(2 * 21, 2);
    let copied = [&rows[..21], &rows[21..].repeat(5)].concat();
    let gradients =
        |batch: BagBatch| BagBatch { targets: &[0., 1., 0.], ..batch }.gradients(&Cpu::all()[0], &spec, &weights, 0);
    let weighted =
        gradients(BagBatch { rows: &rows, lengths: &[2], log_weights: &[0.0, 5f32.ln()], ..BagBatch::default() });
    let repeated = gradients(BagBatch { rows: &copied, lengths: &[6], ..BagBatch::default() }).unwrap();
    for (name, gradient) in weighted.unwrap().tensors {
        assert_close(gradient.values(), repeated.tensors[&name].values());
    }
}

#[test]
fn training_finds_the_one_telling_tile_and_repeats_for_a_seed() {
    let cpu = Cpu::all()[0];
    let spec = spec(Some(32), 0.1, 0);
    let bag = |seed: u64| {
        let mut rows = numbers((3 + seed as usize % 7) * 21, seed);
        rows[2 * 21 + seed as usize % 3] += 9.0;
        rows
    };
    let train = |seed| {
        let mut trainer =
            HeadTrainer::new(&cpu, &spec, &spec.seeded_weights(0).unwrap(), AdamW::with_decay(0.01), seed).unwrap();
        for step in 0..600 {
            let rows = bag(step);
            let targets = [0, 1, 2].map(|class| f32::from(step % 3 == class));
            trainer.step(
                &BagBatch { rows: &rows, lengths: &[rows.len() / 21], targets: &targets, ..BagBatch::default() },
                5e-3,
            );
        }
        trainer.weights()
    };
    let weights = train(1);
    assert!(weights == train(1) && weights != train(2));
    let head = AttentionHead::new(&cpu, &spec, &weights).unwrap();
    let first = |values: Vec<f32>| (0..values.len()).max_by(|&a, &b| values[a].total_cmp(&values[b])).unwrap();
    let right = (1000..1100).filter(|&seed| {
        let mut unseen = head.pool();
        first(unseen.push(&bag(seed)).scores) == 2 && first(unseen.finish(&[]).unwrap()) == seed as usize % 3
    });
    assert!(right.count() >= 90);
}

#[test]
fn impossible_layers_are_refused() {
    for spec in [spec(Some(0), 0.0, 0), spec(Some(1 << 40), 0.0, 0), spec(Some(8), 1.0, 0), spec(Some(8), f32::NAN, 0)]
    {
        assert!(spec.seeded_weights(0).unwrap_err().to_string().contains("must be from"));
    }
}
