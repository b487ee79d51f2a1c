//! `transformer FOLDER PRECISION SIDE TILES FEATURES`: a published transformer's features of raw RGB tiles,
//! written as raw f32.
//!
//! Prints the precision that it used and its speed, as JSON. The reference checks and the benchmark drive it.

use std::path::Path;
use std::time::Instant;
use std::{env, fs};

use lungscope_nn::{Architecture, Cpu, Encoder, EncoderSpec, TransformerConfig, Weights};
use rayon::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, folder, precision, side, tiles, output] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: transformer FOLDER PRECISION SIDE TILES FEATURES".into());
    };
    let file = |name| Path::new(folder).join(name);
    let config = TransformerConfig::parse(&fs::read_to_string(file("config.json"))?)?;
    let preprocessing =
        config.preprocessing(&fs::read_to_string(file("preprocessor_config.json")).unwrap_or_default())?;
    let weights = Weights::from_safetensors(&fs::read(file("model.safetensors"))?)?;
    let architecture = Architecture::Transformer(config.transformer(&weights, preprocessing)?);
    let spec = EncoderSpec::new(architecture, side.parse()?, precision.parse()?);
    let encoder = Encoder::new(&Cpu::new()?, &spec, &weights)?;

    let tiles = fs::read(tiles)?;
    let tile_bytes = spec.side * spec.side * 3;
    let count = tiles.len() / tile_bytes;
    let start = Instant::now();
    let mut features = vec![0.0; count * encoder.features()];
    let rows = tiles.par_chunks(tile_bytes).zip(features.par_chunks_mut(encoder.features()));
    rows.with_max_len(1).for_each(|(tile, features)| encoder.encode(tile, features));
    let report = serde_json::json!({
        "precision": encoder.precision(),
        "tiles_per_second": count as f64 / start.elapsed().as_secs_f64(),
        "multiply_adds_per_tile": encoder.multiply_adds(),
    });
    println!("{report}");
    Ok(fs::write(output, bytemuck::cast_slice(&features))?)
}
