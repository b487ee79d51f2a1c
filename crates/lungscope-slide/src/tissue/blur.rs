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
pub(super) fn is_blurred(tile: &Pixels, detail: usize) -> bool {
    let (bytes, stride, margin) = (tile.rgb.as_flattened(), tile.width * 3, detail * COARSE);
    if tile.width <= 4 * margin {
        return false;
    }
    let length = stride - 6 * margin;
    let energy = |reach: usize| {
        let starts = (0..ROWS).map(|row| (margin + row * (tile.height - 2 * margin) / ROWS) * stride + 3 * margin);
        let line = |start: usize| &bytes[start..][..length];
        let along = |start: usize, step: usize| curvature(line(start - step), line(start), line(start + step));
        starts.map(|start| f64::from(along(start, 3 * reach)) + f64::from(along(start, stride * reach))).sum::<f64>()
    };
    let coarse = energy(margin);
    coarse < FEATURELESS * (2 * ROWS * length) as f64 || energy(detail) < SHARP_RATIO * coarse
}

/// The sum of squared second differences. A row of the largest tile cannot overflow it.
fn curvature(before: &[u8], middle: &[u8], after: &[u8]) -> u32 {
    let bends =
        before.iter().zip(middle).zip(after).map(|((&a, &b), &c)| i16::from(a) + i16::from(c) - 2 * i16::from(b));
    bends.map(|bend| (i32::from(bend) * i32::from(bend)) as u32).sum()
}
