//! Resampling as Pillow and PyTorch do it. A transformer's features show a difference of one grey level.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// How a picture is resized. Both are antialiased, as in Pillow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Interpolation {
    /// Over two pixels.
    Bilinear,
    /// Over four.
    Bicubic,
}

/// The positions that one output reads along an axis, each with its weight.
pub type Taps = Vec<(usize, f64)>;

/// Keys's kernel.
fn cubic(distance: f64, a: f64) -> f64 {
    match distance.abs() {
        x if x < 1.0 => ((a + 2.0) * x - (a + 3.0)) * x * x + 1.0,
        x if x < 2.0 => (((x - 5.0) * x + 8.0) * x - 4.0) * a,
        _ => 0.0,
    }
}

/// Pillow's taps, which PyTorch uses too with `antialias`: the kernel widens when shrinking, and stops at the edge.
pub fn antialiased(interpolation: Interpolation, from: usize, to: usize) -> Vec<Taps> {
    let scale = from as f64 / to as f64;
    let (radius, kernel): (f64, fn(f64) -> f64) = match interpolation {
        Interpolation::Bilinear => (1.0, |x| (1.0 - x.abs()).max(0.0)),
        Interpolation::Bicubic => (2.0, |x| cubic(x, -0.5)),
    };
    let taps = |output: usize| {
        let centre = (output as f64 + 0.5) * scale;
        let width = scale.max(1.0);
        let span = (centre - radius * width + 0.5) as usize..from.min((centre + radius * width + 0.5) as usize);
        let weight = |at: usize| kernel((at as f64 - centre + 0.5) / width);
        let total: f64 = span.clone().map(weight).sum();
        span.map(|at| (at, weight(at) / total)).collect()
    };
    (0..to).map(taps).collect()
}

/// PyTorch's plain bicubic taps: always four, with the edge repeated.
pub fn plain_bicubic(from: usize, to: usize) -> Vec<Taps> {
    let taps = |output: usize| {
        let centre = (output as f64 + 0.5) * from as f64 / to as f64 - 0.5;
        let tap = |at: f64| ((at as usize).min(from - 1), cubic(at - centre, -0.75));
        [-1.0, 0.0, 1.0, 2.0].map(|step| tap(centre.floor() + step)).into()
    };
    (0..to).map(taps).collect()
}

/// A square `grid` of vectors, resampled with the same `taps` along both axes.
pub fn grid(grid: &[f32], channels: usize, taps: &[Taps]) -> Vec<f32> {
    let side = (grid.len() / channels).isqrt();
    let mut out = vec![0.0; taps.len().pow(2) * channels];
    for (index, sums) in out.chunks_mut(channels).enumerate() {
        for &(y, down) in &taps[index / taps.len()] {
            for &(x, across) in &taps[index % taps.len()] {
                let values = sums.iter_mut().zip(&grid[(y * side + x) * channels..]);
                values.for_each(|(sum, value)| *sum += (down * across) as f32 * value);
            }
        }
    }
    out
}

/// Resizes square RGB tiles and keeps a square of the result, byte for byte as Pillow would.
pub struct Resizer {
    side: usize,
    taps: Vec<Vec<(usize, i32)>>,
}

impl Resizer {
    /// Pillow's weights are whole numbers, with this many bits after the point.
    const BITS: u32 = 22;

    pub(crate) fn new(interpolation: Interpolation, side: usize, resized: usize, kept: Range<usize>) -> Self {
        let whole = |&(at, weight): &(usize, f64)| (at, (weight * f64::from(1 << Self::BITS)).round() as i32);
        let row = |taps: &Taps| taps.iter().map(whole).filter(|&(_, weight)| weight != 0).collect();
        Self { side, taps: antialiased(interpolation, side, resized)[kept].iter().map(row).collect() }
    }

    /// Panics unless `rgb` holds one tile.
    pub fn resize(&self, rgb: &[u8]) -> Vec<u8> {
        assert_eq!(rgb.len(), self.side * self.side * 3, "the tile must have the encoder's side");
        let half = 1 << (Self::BITS - 1);
        let length = self.taps.len() * 3;
        let byte = |sum: i32| (sum >> Self::BITS).clamp(0, 255) as u8;
        let mut narrow = Vec::with_capacity(self.side * length);
        for line in rgb.as_chunks::<3>().0.chunks(self.side) {
            for taps in &self.taps {
                let add = |sums: [i32; 3], &(x, weight): &(usize, i32)| {
                    std::array::from_fn(|colour| sums[colour] + weight * i32::from(line[x][colour]))
                };
                narrow.extend(taps.iter().fold([half; 3], add).map(byte));
            }
        }
        let mut out = Vec::with_capacity(self.taps.len() * length);
        let mut sums = vec![0; length];
        for taps in &self.taps {
            sums.fill(half);
            for &(y, weight) in taps {
                sums.iter_mut().zip(&narrow[y * length..]).for_each(|(sum, &value)| *sum += weight * i32::from(value));
            }
            out.extend(sums.iter().copied().map(byte));
        }
        out
    }
}
