//! Whether two images show the same tissue, by the mean brightness of 8 × 8 blocks. Where a file's tags do not say,
//! this tells a reduced level or a focal plane from a scan of other tissue.

use std::collections::HashMap;

use crate::SlideProblem;
use crate::level::Level;
use crate::pixels::Pixels;

/// Pictures are compared in this many blocks a side.
const BLOCKS: usize = 8;
/// Blur and reduction hardly change a block's brightness, so two views of one tissue have block means whose mean
/// absolute difference is below this.
const MAX_DIFFERENCE: f64 = 24.0;
/// The block means of two views of one tissue have a Pearson correlation above this.
const MIN_CORRELATION: f64 = 0.7;
/// Two levels are compared in up to this many patches with tissue, which are sought among [`PATCHES_SEARCHED`].
const PATCHES_COMPARED: usize = 8;
const PATCHES_SEARCHED: u64 = 256;
const PATCH_SIDE: u32 = 256;
const DARKER_THAN_GLASS: f64 = 190.0;
/// Beyond this downsample a block has too few pixels to compare. A separate scan that is so much smaller and has the
/// same aspect ratio is not plausible, so the image is taken as a reduced level.
const MAX_DOWNSAMPLE: f64 = 8.5;

/// Whether two decoded tiles show the same tissue.
pub(super) fn tiles_are_alike(a: &Pixels, b: &Pixels) -> bool {
    are_alike(&tile_block_means(a), &tile_block_means(b))
}

/// Whether two lists of block means are close and well correlated.
fn are_alike(a: &[f64], b: &[f64]) -> bool {
    let mean =
        |term: &dyn Fn(f64, f64) -> f64| a.iter().zip(b).map(|(&a, &b)| term(a, b)).sum::<f64>() / a.len() as f64;
    let centre = [mean(&|a, _| a), mean(&|_, b| b)];
    let covariance = mean(&|a, b| (a - centre[0]) * (b - centre[1]));
    let variances = [mean(&|a, _| (a - centre[0]).powi(2)), mean(&|_, b| (b - centre[1]).powi(2))];
    mean(&|a, b| (a - b).abs()) < MAX_DIFFERENCE && covariance > MIN_CORRELATION * (variances[0] * variances[1]).sqrt()
}

/// Whether `other`, taken at its downsample, shows other tissue than `base` does.
pub(super) fn shows_other_tissue(base: &Level, other: &Level) -> Result<bool, SlideProblem> {
    if other.info.downsample > MAX_DOWNSAMPLE {
        return Ok(false);
    }
    let side = PATCH_SIDE.min(base.info.width).min(base.info.height).max(1);
    let columns = u64::from(base.info.width / side);
    let count = columns * u64::from(base.info.height / side);
    let mut compared = 0;
    let mut alike = 0;
    for step in 0..count.min(PATCHES_SEARCHED) {
        // A prime stride spreads the first few patches over the whole image.
        let index = step * 1_000_003 % count;
        let corner = [(index % columns) as u32 * side, (index / columns) as u32 * side];
        let Some((base_means, other_means)) =
            sampled_block_means(base, corner, side)?.zip(sampled_block_means(other, corner, side)?)
        else {
            continue;
        };
        if base_means.iter().chain(&other_means).any(|&brightness| brightness < DARKER_THAN_GLASS) {
            compared += 1;
            alike += usize::from(are_alike(&base_means, &other_means));
        }
        if compared == PATCHES_COMPARED {
            break;
        }
    }
    Ok(4 * alike < compared)
}

/// The mean of the green channel in each block of a decoded tile of any shape, from all of its pixels.
fn tile_block_means(tile: &Pixels) -> Vec<f64> {
    let mut blocks = [(0_u32, 0_u32); BLOCKS * BLOCKS];
    let block_width = tile.width.div_ceil(BLOCKS);
    for (y, row) in tile.rgb.chunks_exact(tile.width).enumerate() {
        let first_block = y * BLOCKS / tile.height * BLOCKS;
        for ((sum, count), pixels) in blocks[first_block..].iter_mut().zip(row.chunks(block_width)) {
            *sum += pixels.iter().map(|pixel| u32::from(pixel[1])).sum::<u32>();
            *count += pixels.len() as u32;
        }
    }
    blocks.into_iter().filter(|&(_, count)| count > 0).map(|(sum, count)| f64::from(sum) / f64::from(count)).collect()
}

/// Estimates the block means of a square of level-0 pixels from a subsample. The square may span several stored tiles,
/// and its blocks cover the same tissue at every downsample. `None` if a part of it is unreadable.
fn sampled_block_means(level: &Level, corner: [u32; 2], side: u32) -> Result<Option<Vec<f64>>, SlideProblem> {
    let reduced = |length: u32| (f64::from(length) / level.info.downsample) as u32;
    let start = corner.map(reduced);
    let side = reduced(side);
    let fits = start[0] + side <= level.info.width && start[1] + side <= level.info.height;
    if !fits || (side as usize) < BLOCKS {
        return Ok(None);
    }
    let mut tiles = HashMap::new();
    for row in start[1] / level.tile[1]..=(start[1] + side - 1) / level.tile[1] {
        for column in start[0] / level.tile[0]..=(start[0] + side - 1) / level.tile[0] {
            let mut pixels = Pixels::default();
            if level.store.decode([column, row], 1, &mut Vec::new(), &mut pixels)?.is_err() {
                return Ok(None);
            }
            tiles.insert([column, row], pixels);
        }
    }
    let mut blocks = [(0.0, 0.0); BLOCKS * BLOCKS];
    // Some 8 × 8 pixels of a block are enough for its mean.
    let step = (side as usize / (8 * BLOCKS)).max(1);
    for down in (0..side).step_by(step) {
        for across in (0..side).step_by(step) {
            let x = start[0] + across;
            let y = start[1] + down;
            let tile = &tiles[&[x / level.tile[0], y / level.tile[1]]];
            let at = (y % level.tile[1]) as usize * tile.width + (x % level.tile[0]) as usize;
            let Some(pixel) = tile.rgb.get(at) else { return Ok(None) };
            let [column, row] = [across, down].map(|offset| offset as usize * BLOCKS / side as usize);
            let (sum, count) = &mut blocks[row * BLOCKS + column];
            *sum += f64::from(pixel[1]);
            *count += 1.0;
        }
    }
    Ok(Some(blocks.iter().map(|(sum, count)| sum / count).collect()))
}
