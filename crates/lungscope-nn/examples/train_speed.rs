//! `train_speed ARCHITECTURE BATCH [PRECISION] [STEPS] [FROZEN_SHARE]`: images a second in training, as JSON.
//!
//! It trains with Nadam, on random tiles of the architecture's usual side, after one step to warm up. Any frozen layers
//! are computed once, beforehand. `RAYON_NUM_THREADS` sets the threads.

use std::env;
use std::time::Instant;

use lungscope_nn::{Architecture, Cpu, EncoderSpec, NetworkTrainer, Optimiser, TrainerSpec};
use rand::{RngCore, SeedableRng};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (Some(architecture), Some(batch)) = (env::args().nth(1), env::args().nth(2)) else {
        return Err("usage: train_speed ARCHITECTURE BATCH [PRECISION] [STEPS] [FROZEN_SHARE]".into());
    };
    let architecture: Architecture = architecture.parse()?;
    let batch: usize = batch.parse()?;
    let precision = env::args().nth(3).as_deref().unwrap_or("auto").parse()?;
    let steps = env::args().nth(4).map_or(Ok(5), |text| text.parse())?;
    let frozen_share = env::args().nth(5).map_or(Ok(0.0), |text| text.parse())?;
    let encoder = EncoderSpec::new(architecture, architecture.side(), precision);
    let optimiser = Optimiser::Nadam;
    let spec = TrainerSpec { encoder, classes: 5, frozen_share, frozen_norms: false, dropout: 0.0, optimiser, seed: 0 };
    let mut trainer = NetworkTrainer::new(&Cpu::new()?, &spec, None)?;

    let mut rgb = vec![0; batch * encoder.side * encoder.side * 3];
    rand_pcg::Pcg64::seed_from_u64(0).fill_bytes(&mut rgb);
    let targets: Vec<_> = (0..batch * 5).map(|index| f32::from(index % 5 == index / 5 % 5)).collect();
    let frozen = trainer.frozen_outputs(&rgb);
    let mut step = || match &frozen {
        Some(frozen) => trainer.step_from(frozen, &targets, 1e-4),
        None => trainer.step(&rgb, &targets, 1e-4),
    };
    step();
    let start = Instant::now();
    for _ in 0..steps {
        step();
    }
    let report = serde_json::json!({
        "architecture": architecture,
        "precision": trainer.precision(),
        "threads": rayon::current_num_threads(),
        "images_per_second": (steps * batch) as f64 / start.elapsed().as_secs_f64(),
        "planned_bytes": trainer.memory(batch),
    });
    println!("{report}");
    Ok(())
}
