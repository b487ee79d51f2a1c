//! Trains attention to find a little tumour in much benign tissue.
//!
//! Cohorts are often patches and resections that are nearly all tumour, while a biopsy may have a few tiles of it. So
//! tumour cases are mixed with tiles of benign training cases. A few such tiles stand for many, by their weight in the
//! attention, which costs far less than a bag a hundred times the size. Benign cases are mixed in the same way, so that
//! attention learns not to seize on the oddest tile of a benign slide.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use rand::Rng;
use rand::seq::{IndexedRandom, index};

use crate::base::error::Result;
use crate::heads::casewise::Example;

/// The smallest share of a diluted bag that comes from the case itself.
const LEAST_SHARE: f32 = 0.01;
/// The benign cases in one diluted bag.
const BENIGN_CASES: usize = 4;

/// Appends benign tiles to the `rows` of a case, of which there are `case_tiles`. Gives the logarithm of how
/// many tiles each new row stands for, such that the case's share is log-uniform from [`LEAST_SHARE`] to a half.
pub(super) fn dilute(
    rows: &mut Vec<f32>,
    case_tiles: usize,
    benign: &[&Example],
    random: &mut impl Rng,
) -> Result<Vec<f32>> {
    let mut benign_tiles = 0;
    for Example { bag, .. } in benign.choose_multiple(random, BENIGN_CASES) {
        let drawn = case_tiles.div_ceil(2 * BENIGN_CASES).min(bag.tiles);
        bag.gather(index::sample(random, bag.tiles, drawn), rows)?;
        benign_tiles += drawn;
    }
    let share = random.random_range(LEAST_SHARE.ln()..0.5f32.ln()).exp();
    let weight = (1.0 - share) / share * case_tiles as f32 / benign_tiles as f32;
    Ok(vec![weight.ln(); benign_tiles])
}

/// Shrinks the `logits` of rightly decided cases, so that each branch of the `truth` has the same mean margin.
///
/// Dilution makes the margins of whole tumours very large. A temperature that tempered those would leave benign cases
/// short of the probability that a call needs. Mistakes keep their full size.
pub(super) fn equalise_margins(logits: &mut [Vec<f64>], truth: &[usize]) {
    let margin = |logits: &[f64], branch: usize| {
        let others = logits.iter().enumerate().filter(|(other, _)| *other != branch);
        logits[branch] - others.map(|(_, logit)| *logit).fold(f64::MIN, f64::max)
    };
    let right = izip!(&*logits, truth).map(|(logits, &branch)| (branch, margin(logits, branch)));
    let margins = right.filter(|(_, margin)| *margin > 0.0).into_group_map();
    let means: HashMap<_, _> =
        margins.iter().map(|(&branch, all)| (branch, all.iter().sum::<f64>() / all.len() as f64)).collect();
    let least = means.values().copied().fold(f64::INFINITY, f64::min);
    for (logits, branch) in izip!(logits, truth).filter(|(logits, branch)| margin(logits, **branch) > 0.0) {
        logits.iter_mut().for_each(|logit| *logit *= least / means[branch]);
    }
}
