//! The focus rule. Blur removes fine detail and leaves coarse detail, so the ratio of their energies measures focus
//! whatever the contrast. Pale or sparse tiles are therefore not mistaken for blurred ones.

use crate::pixels::Pixels;

/// Energy is measured at these multiples of the finest detail: about 1, 2 and 8 µm.
const SCALES: [usize; 3] = [1, 2, 8];
/// A blurred tile has a ratio of middle to coarse energy below this.
const MAX_BLURRED_RATIO: f64 = 0.15;
/// Its ratio is also below this once the fine energy is subtracted, which in a blurred tile is only noise and JPEG
/// block edges. That corresponds to a Gaussian blur of 1.5 to 2 µm, at which nuclei have lost their contours.
const MAX_BLURRED_DENOISED_RATIO: f64 = 0.045;
/// Below this mean energy, which is one grey level of noise, a tile is a uniform colour.
const FEATURELESS_ENERGY: f64 = 3.0;
/// How many of the tile's rows are sampled.
const ROWS: usize = 32;

/// `detail` is the size in pixels of the finest detail that a sharp tile would have.
#[inline(always)]
pub(super) fn is_blurred(tile: &Pixels, detail: usize) -> bool {
    if tile.width <= 4 * detail * SCALES[2] {
        return false;
    }
    let fine = energy(tile, detail * SCALES[0]);
    let middle = energy(tile, detail * SCALES[1]);
    let coarse = energy(tile, detail * SCALES[2]);
    let is_featureless = middle.max(coarse) < FEATURELESS_ENERGY;
    let lacks_detail = middle < MAX_BLURRED_RATIO * coarse && middle - fine < MAX_BLURRED_DENOISED_RATIO * coarse;
    is_featureless || lacks_detail
}

/// The mean squared second difference between pixels `step` apart, across and down, on rows spread over the tile.
/// The rows reach as near the tile's edge as `step` allows, or a cell at the edge would add to the coarse energy only.
#[inline(always)]
fn energy(tile: &Pixels, step: usize) -> f64 {
    let bytes = tile.rgb.as_flattened();
    let stride = 3 * tile.width;
    let mut sum = 0.0;
    for row in 0..ROWS {
        let start = (step + row * (tile.height - 2 * step - 1) / (ROWS - 1)) * stride;
        let line = |start: usize| &bytes[start..][..stride];
        let down = squared_second_differences(line(start - step * stride), line(start), line(start + step * stride));
        let across = squared_second_differences(line(start), &line(start)[3 * step..], &line(start)[6 * step..]);
        sum += f64::from(down) + f64::from(across);
    }
    sum / (2 * ROWS * stride) as f64
}

/// Their sum, which a row of the largest tile cannot overflow.
#[inline(always)]
fn squared_second_differences(before: &[u8], middle: &[u8], after: &[u8]) -> u32 {
    let mut sum = 0;
    for ((&a, &b), &c) in before.iter().zip(middle).zip(after) {
        let difference = i32::from(i16::from(a) + i16::from(c) - 2 * i16::from(b));
        sum += (difference * difference) as u32;
    }
    sum
}
