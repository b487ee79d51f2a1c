//! `engine_speed [THREADS] [SECONDS] [WEIGHTS]`: the instruction peak and ResNet-50's speed at each precision, as JSON.
//!
//! Every thread encodes its own 224 px tiles for that many seconds. Without a file of weights, seeded ones are used.
//! Peaks are for all the threads together. Winograd saves multiplications, so f32 can pass its peak.

use std::time::Instant;
use std::{env, fs, thread};

use lungscope_nn::{Architecture, Cpu, Device, Encoder, EncoderSpec, Weights};
use rand::{RngCore, SeedableRng};
use serde_json::json;

/// The sum of what each of some `threads` measures at the same time.
fn together(threads: u64, measure: impl Fn(u64) -> f64 + Sync) -> f64 {
    thread::scope(|scope| {
        let measure = &measure;
        let running: Vec<_> = (0..threads).map(|index| scope.spawn(move || measure(index))).collect();
        running.into_iter().map(|thread| thread.join().expect("a measurement failed")).sum()
    })
}

fn tiles_per_second(encoder: &Encoder, seed: u64, seconds: f64) -> f64 {
    let mut tile = vec![0; 224 * 224 * 3];
    let mut features = vec![0.0; encoder.features()];
    rand_pcg::Pcg64::seed_from_u64(seed).fill_bytes(&mut tile);
    encoder.encode(&tile, &mut features);
    let start = Instant::now();
    let mut count = 0.0;
    while start.elapsed().as_secs_f64() < seconds {
        encoder.encode(&tile, &mut features);
        count += 1.0;
    }
    count / start.elapsed().as_secs_f64()
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let threads = env::args().nth(1).map_or(Ok(1), |text| text.parse())?;
    let seconds = env::args().nth(2).map_or(Ok(3.0), |text| text.parse())?;
    let cpu = Cpu::new()?;
    let architecture = Architecture::ResNet50Layer3;
    let weights = match env::args().nth(3) {
        Some(path) => Weights::from_safetensors(&fs::read(path)?)?,
        None => architecture.seeded_weights(0),
    };
    let mut report = json!({ "isa": cpu.isa().name(), "threads": threads });
    for precision in cpu.precisions() {
        let encoder = Encoder::new(&cpu, &EncoderSpec::new(architecture, 224, precision), &weights)?;
        let peak = together(threads, |_| cpu.peak(precision).expect("the precision was offered"));
        let speed = together(threads, |seed| tiles_per_second(&encoder, seed, seconds));
        report["multiply_adds_per_tile"] = encoder.multiply_adds().into();
        report["precisions"][precision.to_string()] = json!({
            "peak_multiply_adds_per_second": peak,
            "tiles_per_second": speed,
            "share_of_peak": speed * encoder.multiply_adds() as f64 / peak,
        });
    }
    println!("{report}");
    Ok(())
}
