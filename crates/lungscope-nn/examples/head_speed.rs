//! `head_speed FOLDER THREADS [EPOCHS]`: bags a second when every thread trains its own head, as folds do, as JSON.
//!
//! The heads have CLAM's layers and take one bag a step, from a folder of f32 `.npy` files. Labels do not change the
//! work, so the bags are given two in turn.

use std::time::Instant;
use std::{env, fs, thread};

use lungscope_nn::{AdamW, BagBatch, Cpu, HeadSpec, HeadTrainer, Projection};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (Some(folder), Some(threads)) = (env::args().nth(1), env::args().nth(2)) else {
        return Err("usage: head_speed FOLDER THREADS [EPOCHS]".into());
    };
    let threads = threads.parse()?;
    let epochs = env::args().nth(3).map_or(Ok(5), |text| text.parse())?;
    let mut bags = Vec::new();
    let mut features = 0;
    for entry in fs::read_dir(folder)? {
        let bytes = fs::read(entry?.path())?;
        let file = npyz::NpyFile::new(&bytes[..])?;
        features = *file.shape().get(1).ok_or("a bag must have rows and columns")? as usize;
        bags.push(file.into_vec::<f32>()?);
    }
    let projection = Some(Projection { width: 512, dropout: 0.25 });
    let cpu = Cpu::new()?;
    let spec = HeadSpec { features, projection, attention: 256, extras: 0, classes: 2 };

    let start = Instant::now();
    let trainer = |seed| HeadTrainer::new(&cpu, &spec, &spec.seeded_weights(seed)?, AdamW::with_decay(1e-5), seed);
    let trainers = (0..threads).map(trainer).collect::<Result<Vec<_>, _>>()?;
    let steps = epochs * bags.len();
    thread::scope(|scope| {
        for mut trainer in trainers {
            let batches = bags.iter().zip([[1.0, 0.0], [0.0, 1.0]].iter().cycle()).cycle().take(steps);
            scope.spawn(move || {
                for (rows, targets) in batches {
                    trainer.step(
                        &BagBatch { rows, lengths: &[rows.len() / features], targets, ..BagBatch::default() },
                        2e-4,
                    );
                }
            });
        }
    });
    let speed = steps as f64 * threads as f64 / start.elapsed().as_secs_f64();
    println!("{}", serde_json::json!({ "isa": cpu.isa().name(), "threads": threads, "bags_per_second": speed }));
    Ok(())
}
