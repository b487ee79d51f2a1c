//! `encode ARCHITECTURE WEIGHTS SIDE PRECISION TILES FEATURES`: features of raw RGB tiles, written as raw f32.
//!
//! `PRECISION` may also be `sparse`, which is `auto` for tiles that are mostly glass.
//! Prints the precision that it used. The reference checks drive it.

use std::{env, fs};

use lungscope_nn::{Cpu, Encoder, EncoderSpec, Precision, Weights};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, architecture, weights, side, precision, tiles, output] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: encode ARCHITECTURE WEIGHTS SIDE PRECISION TILES FEATURES".into());
    };
    let cpu = Cpu::new()?;
    let precision = if precision == "sparse" { Precision::Auto.for_sparse_tiles(&cpu) } else { precision.parse()? };
    let spec = EncoderSpec::new(architecture.parse()?, side.parse()?, precision);
    let encoder = Encoder::new(&cpu, &spec, &Weights::from_safetensors(&fs::read(weights)?)?)?;
    let tiles = fs::read(tiles)?;
    let tile_bytes = spec.side * spec.side * 3;
    let mut features = vec![0.0; tiles.len() / tile_bytes * encoder.features()];
    for (tile, features) in tiles.chunks(tile_bytes).zip(features.chunks_mut(encoder.features())) {
        encoder.encode(tile, features);
    }
    fs::write(output, bytemuck::cast_slice(&features))?;
    println!("{}", encoder.precision());
    Ok(())
}
