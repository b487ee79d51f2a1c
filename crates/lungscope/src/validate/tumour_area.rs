//! How much of a slide looks malignant.

use itertools::Itertools;
use lungscope_report::TumourArea;
use lungscope_slide::UnreadCause;

use crate::features::bag::Bag;
use crate::recipe::tree::Classes;

/// The tiles that are more likely tumour than not. `probabilities` is tiles × classes.
pub(crate) fn malignant_tiles(probabilities: &[f64], classes: &Classes) -> Vec<usize> {
    probabilities.chunks(classes.leaves.len()).positions(|tile| classes.tumour_probability(tile) > 0.5).collect()
}

/// Nothing unless the model tells tumour from benign, and the case has several tiles. Nor if time ran out:
/// cellular tiles are read first, which would overstate the share.
pub(super) fn of(probabilities: &[f64], bag: &Bag, classes: &Classes) -> Option<TumourArea> {
    let tiles = probabilities.len() / classes.leaves.len();
    let is_cut_short = bag.coverage().is_some_and(|coverage| coverage.unread_mm2.contains_key(&UnreadCause::Time));
    if tiles < 2 || is_cut_short || !classes.has_benign_and_tumour() {
        return None;
    }
    let tumour_share = malignant_tiles(probabilities, classes).len() as f64 / tiles as f64;
    let tissue_mm2 = bag.coverage().filter(|_| !bag.scale_assumed()).map(|coverage| coverage.read_mm2);
    Some(TumourArea { tumour_share, tissue_mm2, tumour_mm2: tissue_mm2.map(|area| area * tumour_share) })
}
