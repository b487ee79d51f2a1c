//! The focus rule. Blur removes fine detail and leaves coarse, so their ratio measures it whatever the contrast, and
//! pale or sparse tiles are not taken for blurred ones.

use crate::pixels::Pixels;

/// The energy of detail is measured at these multiples of the finest size: about 1, 2 and 8 µm.
const REACHES: [usize; 3] = [1, 2, 8];
/// A tile is soft when its middle detail has less than this share of the energy of its coarse.
const SOFT: f64 = 0.15;
/// A soft tile is blurred when less than this share is left after taking away the finest detail, which is then only
/// noise and JPEG's block edges. That is a Gaussian blur of 1.5 to 2 µm, at which nuclei have lost their outlines.
const BLURRED: f64 = 0.045;
/// Below this mean energy, which is one grey level of noise, a tile is a flat tint.
const FEATURELESS: f64 = 3.0;
const ROWS: usize = 32;

/// `detail` is the size in pixels of the finest detail that a sharp tile would have.
#[inline(always)]
pub(super) fn is_blurred(tile: &Pixels, detail: usize) -> bool {
    if tile.width <= 4 * detail * REACHES[2] {
        return false;
    }
    let fine = energy(tile, detail * REACHES[0]);
    let middle = energy(tile, detail * REACHES[1]);
    let coarse = energy(tile, detail * REACHES[2]);
    middle.max(coarse) < FEATURELESS || (middle < SOFT * coarse && middle - fine < BLURRED * coarse)
}

/// The mean squared second difference between pixels `reach` apart, across and down, on rows spread over the tile.
/// It goes as near the edge as it can, or a cell there would count as coarse detail only.
#[inline(always)]
fn energy(tile: &Pixels, reach: usize) -> f64 {
    let bytes = tile.rgb.as_flattened();
    let stride = 3 * tile.width;
    let mut sum = 0.0;
    for row in 0..ROWS {
        let start = (reach + row * (tile.height - 2 * reach - 1) / (ROWS - 1)) * stride;
        let line = |start: usize| &bytes[start..][..stride];
        let down = curvature(line(start - reach * stride), line(start), line(start + reach * stride));
        let across = curvature(line(start), &line(start)[3 * reach..], &line(start)[6 * reach..]);
        sum += f64::from(down) + f64::from(across);
    }
    sum / (2 * ROWS * stride) as f64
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
