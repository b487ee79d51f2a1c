//! Paints cartoons of slides and scans. They prove that the pipeline runs and learns, never that it is accurate.

pub(crate) mod carpet;
pub(crate) mod chest;
pub(crate) mod resection;
pub(crate) mod section;
pub(crate) mod smear;

use lungscope_slide::SVS_TILE_SIDE;
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;

const SIDE: f32 = SVS_TILE_SIDE as f32;

type Colour = [f32; 3];
const GLASS: Colour = [243.0, 242.0, 245.0];

/// One tile being painted.
struct Canvas {
    origin: [f32; 2],
    pixels: Vec<Colour>,
    seed: u64,
}

impl Canvas {
    fn new([x, y]: [u32; 2], ground: Colour, seed: u64) -> Self {
        Self { origin: [x as f32, y as f32], pixels: vec![ground; SVS_TILE_SIDE.pow(2) as usize], seed }
    }

    /// Calls `draw` for the places of a jittered grid. Each has its own seed, so that neighbouring tiles agree.
    fn scatter(&mut self, spacing: f32, jitter: f32, mut draw: impl FnMut(&mut Self, [f32; 2], &mut Pcg32)) {
        let [columns, rows] =
            self.origin.map(|start| (start / spacing) as i64 - 1..=((start + SIDE) / spacing) as i64 + 2);
        for (row, column) in itertools::iproduct!(rows, columns) {
            let mut random = Pcg32::seed_from_u64(
                self.seed.wrapping_add((row * 65_536 + column) as u64) ^ u64::from(spacing.to_bits()),
            );
            let centre = [column, row].map(|place| (place as f32 + random.random_range(-jitter..jitter)) * spacing);
            draw(self, centre, &mut random);
        }
    }

    fn disc(&mut self, centre: [f32; 2], radius: f32, colour: Colour) {
        let x = centre[0] - self.origin[0];
        let y = centre[1] - self.origin[1];
        let within = |from: f32, to: f32| from.clamp(0.0, SIDE) as usize..to.clamp(0.0, SIDE) as usize;
        for row in within(y - radius, y + radius + 1.0) {
            let half = (radius.powi(2) - (row as f32 - y).powi(2)).max(0.0).sqrt();
            self.pixels[row * SVS_TILE_SIDE as usize..][within(x - half, x + half)].fill(colour);
        }
    }

    /// Writes the tile with some grain. `stain` multiplies each colour's distance from white.
    fn render(self, stain: Colour, rgb: &mut [u8]) {
        let mut grain = Pcg32::seed_from_u64(self.seed ^ (self.origin[0] + 7.0 * self.origin[1]) as u64);
        for (out, colour) in rgb.chunks_mut(3).zip(self.pixels) {
            let noise = if colour == GLASS { 1.0 } else { grain.random_range(0.9..1.1) };
            for (out, colour, stain) in itertools::izip!(out, colour, stain) {
                *out = (255.0 - (255.0 - colour) * stain * noise) as u8;
            }
        }
    }
}

/// Each site's stain leans its own way, and each slide's is a little stronger or weaker.
fn stain(site: usize, random: &mut impl Rng) -> Colour {
    let strength = random.random_range(0.94..1.06);
    [0, 1, 2].map(|colour| strength * if colour == site % 3 { 1.06 } else { 1.0 })
}
