//! Teaches attention to find a little tumour in much benign tissue.
//!
//! Cohorts are often patches and resections that are nearly all tumour, while a biopsy may have a few tiles of it. So
//! tumour cases are mixed with tiles of benign training cases. A few such tiles stand for many, by their weight in the
//! attention, which costs far less than a bag a hundred times the size. Benign cases are mixed in the same way, so that
//! attention learns not to seize on the oddest tile of a benign slide.

use rand::Rng;
use rand::seq::{IndexedRandom, index};

use super::Example;
use crate::error::Result;

/// The smallest share of a diluted bag that is the tumour case's.
const LEAST_SHARE: f32 = 0.01;
/// The benign cases in one diluted bag.
const BENIGN_CASES: usize = 4;

/// Appends benign tiles to the `rows` of a tumour case, of which there are `tumour_tiles`. Gives the logarithm of how
/// many tiles each new row stands for, such that the case's share is log-uniform from [`LEAST_SHARE`] to a half.
pub(super) fn dilute(
    rows: &mut Vec<f32>,
    tumour_tiles: usize,
    benign: &[&Example],
    random: &mut impl Rng,
) -> Result<Vec<f32>> {
    let mut benign_tiles = 0;
    for Example { bag, .. } in benign.choose_multiple(random, BENIGN_CASES) {
        let drawn = tumour_tiles.div_ceil(2 * BENIGN_CASES).min(bag.tiles);
        bag.gather(index::sample(random, bag.tiles, drawn), rows)?;
        benign_tiles += drawn;
    }
    let share = random.random_range(LEAST_SHARE.ln()..0.5f32.ln()).exp();
    let weight = (1.0 - share) / share * tumour_tiles as f32 / benign_tiles as f32;
    Ok(vec![weight.ln(); benign_tiles])
}
