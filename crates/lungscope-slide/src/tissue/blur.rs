//! The focus rule. Blur removes fine detail and leaves coarse, so their ratio measures it whatever the contrast, and
//! pale or sparse tiles are not taken for blurred ones.

use crate::pixels::Pixels;

/// Coarse detail is this many times the size of fine.
const COARSE: usize = 4;
/// A tile is blurred when its fine detail has less than this share of the energy of its coarse.
const SHARP_RATIO: f64 = 0.02;
/// Below this mean energy a tile is one flat tint.
const FEATURELESS: f64 = 0.25;
const ROWS: usize = 32;

/// `detail` is the size in pixels of the finest detail that a sharp tile would have.
#[inline(always)]
pub(super) fn is_blurred(tile: &Pixels, detail: usize) -> bool {
    let (bytes, stride, margin) = (tile.rgb.as_flattened(), tile.width * 3, detail * COARSE);
    if tile.width <= 4 * margin {
        return false;
    }
    let length = stride - 6 * margin;
    // Whole vectors, where the tile is wide enough.
    let length = if length > 64 { length - length % 64 } else { length };
    let mut energy = [0.0; 2];
    for row in 0..ROWS {
        let start = (margin + row * (tile.height - 2 * margin) / ROWS) * stride + 3 * margin;
        let line = |start: usize| &bytes[start..][..length];
        for (energy, reach) in energy.iter_mut().zip([detail, margin]) {
            for step in [3 * reach, stride * reach] {
                *energy += f64::from(curvature(line(start - step), line(start), line(start + step)));
            }
        }
    }
    let [fine, coarse] = energy;
    coarse < FEATURELESS * (2 * ROWS * length) as f64 || fine < SHARP_RATIO * coarse
}

/// The sum of squared second differences. A row of the largest tile cannot overflow it.
#[inline(always)]
fn curvature(before: &[u8], middle: &[u8], after: &[u8]) -> u32 {
    let mut sum = 0;
    for ((&a, &b), &c) in before.iter().zip(middle).zip(after) {
        let bend = i32::from(i16::from(a) + i16::from(c) - 2 * i16::from(b));
        sum += (bend * bend) as u32;
    }
    sum
}
