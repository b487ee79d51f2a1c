//! `train_steps SETTINGS WEIGHTS BATCH RESULTS`: encodes one batch, then trains a network on it.
//!
//! `SETTINGS` is JSON; the others are safetensors files. The reference checks compare the results with timm's.

use std::{env, fs};

use lungscope_nn::{
    Architecture, Cpu, Encoder, EncoderSpec, NetworkTrainer, Optimiser, Precision, Probe, Tensor, TrainerSpec, Weights,
};

#[derive(serde::Deserialize)]
struct Settings {
    architecture: Architecture,
    precision: Precision,
    frozen_share: f32,
    frozen_norms: bool,
    optimiser: Optimiser,
    rate: f32,
    steps: usize,
    /// To probe after the steps, with the first row of targets as the weights of the classes.
    #[serde(default)]
    layers: Vec<String>,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, settings, weights, batch, output] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: train_steps SETTINGS WEIGHTS BATCH RESULTS".into());
    };
    let Settings { architecture, precision, frozen_share, frozen_norms, optimiser, rate, steps, layers } =
        serde_json::from_str(settings)?;
    let cpu = Cpu::new()?;
    let weights = Weights::from_safetensors(&fs::read(weights)?)?;
    let batch = Weights::from_safetensors(&fs::read(batch)?)?.tensors;
    let rgb = Vec::from_iter(batch["rgb"].values().iter().map(|&value| value as u8));
    let targets = &batch["targets"];
    let encoder = EncoderSpec::new(architecture, batch["rgb"].shape()[1], precision);

    let mut features = vec![0.0; targets.shape()[0] * architecture.features()];
    let frozen = Encoder::new(&cpu, &encoder, &weights)?;
    for (tile, features) in rgb.chunks(encoder.side * encoder.side * 3).zip(features.chunks_mut(frozen.features())) {
        frozen.encode(tile, features);
    }
    drop(frozen);

    let spec = TrainerSpec {
        encoder,
        classes: targets.shape()[1],
        frozen_share,
        frozen_norms,
        dropout: 0.0,
        optimiser,
        seed: 1,
    };
    let mut trainer = NetworkTrainer::new(&cpu, &spec, Some(&weights))?;
    let classifier = trainer.weights().tensors.remove("classifier.weight").ok_or("no classifier")?;
    let losses = (0..steps).map(|_| trainer.step(&rgb, targets.values(), rate)).collect();
    let mut results = trainer.weights();
    let mut vectors = vec![("encoded".to_owned(), features), ("losses".into(), losses)];
    for layer in layers {
        let probe = Probe::new(&cpu, &encoder, &results, &layer)?;
        let heat = probe.grad_cam(&rgb[..encoder.side * encoder.side * 3], &targets.values()[..spec.classes]);
        vectors.extend([
            (format!("features of {layer}"), probe.features(&rgb)),
            (format!("heat of {layer}"), heat.values),
        ]);
    }
    results.metadata.insert("layers".into(), architecture.layers().join(" "));
    results.tensors.insert("first classifier".into(), classifier);
    for (name, values) in vectors {
        results.tensors.insert(name, Tensor::new(vec![values.len()], values));
    }
    Ok(fs::write(output, results.to_safetensors()?)?)
}
