//! Finds a second subtype in a tumour, as in adenosquamous carcinoma.

use itertools::Itertools;
use lungscope_stats::quantile;
use serde::{Deserialize, Serialize};

use super::{CLEAR, CalibrationCase};
use crate::recipe::tree::{Classes, likeliest};

/// The WHO's line for adenosquamous carcinoma: each component is at least this share of the tumour.
pub(crate) const LEAST_SHARE: f64 = 0.1;
/// In a small tumour a tenth is one tile, which may be a single mistake.
const FEWEST_TILES: usize = 3;
/// A tile never counts for a second subtype with a lower probability than this.
const LEAST_PROBABILITY: f64 = 0.75;
/// A tile counts for a subtype only if it is as plain as this share of that subtype's own tiles. A true component has
/// many such tiles, while a model's mistakes are seldom so sure.
const PLAIN_SHARE: f64 = 2.0 / 3.0;
/// A tile with this probability is always plain.
const ALWAYS_PLAIN: f64 = 0.99;
/// The threshold for a class without validation tiles.
const FIXED_THRESHOLD: f64 = 0.93;
/// The share of pure validation tumours that may lose a confident call to this rule.
const LOST_CALLS: f64 = 0.03;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MixtureRule {
    /// For each class, the probability above which a tile counts for it as a second subtype.
    thresholds: Vec<f64>,
}

/// Two classes, each with the share of the tumour tiles for which it is the likeliest. The larger comes first.
pub(crate) type Mixture = [(usize, f64); 2];

/// The tiles that are plainly tumour, each with its probabilities given that it is one. With a lower bar, the false
/// positives of much benign tissue would pass for a small tumour's second subtype.
fn tumour_tiles(tiles: &[f64], classes: &Classes) -> Vec<Vec<f64>> {
    let is_tumour = (0..classes.leaves.len()).map(|class| f64::from(classes.is_tumour(class))).collect_vec();
    let given_tumour = |tile: &[f64]| {
        let masses = || tile.iter().zip(&is_tumour).map(|(probability, counts)| probability * counts);
        let total: f64 = masses().sum();
        (total >= CLEAR).then(|| masses().map(|mass| mass / total).collect())
    };
    tiles.chunks(is_tumour.len()).filter_map(given_tumour).collect()
}

/// Each class other than `main`, with the probability that it reaches in [`LEAST_SHARE`] of the `tumour`.
fn rivals(tumour: &[Vec<f64>], main: usize) -> impl Iterator<Item = (usize, f64)> {
    let needed = ((LEAST_SHARE * tumour.len() as f64).ceil() as usize).max(FEWEST_TILES);
    let reached = move |class: usize| {
        let mut highest = tumour.iter().map(|tile| tile[class]).k_largest_by(needed, f64::total_cmp);
        Some((class, highest.nth(needed - 1)?))
    };
    (0..tumour.first().map_or(0, Vec::len)).filter(move |&class| class != main).filter_map(reached)
}

impl MixtureRule {
    /// Takes each labelled tumour to be pure. Heads differ in how far single tiles stray from their slide's class.
    pub(super) fn fit(cases: &[CalibrationCase], classes: &Classes) -> Self {
        let mut true_class_probabilities = vec![Vec::new(); classes.leaves.len()];
        // Of each pure tumour, how high a threshold must be to leave it its confident call.
        let mut needed_thresholds = Vec::new();
        for case in cases {
            let Some(class) = classes.leaf_of(case.subject.label).filter(|&class| classes.is_tumour(class)) else {
                continue;
            };
            let tumour = tumour_tiles(&case.tiles, classes);
            true_class_probabilities[class].extend(tumour.iter().map(|tile| tile[class]));
            let strongest = rivals(&tumour, class).map(|(_, probability)| probability).fold(0.0, f64::max);
            needed_thresholds.push(if case.probabilities[class] >= CLEAR { strongest } else { 0.0 });
        }
        let least = quantile(&needed_thresholds, 1.0 - LOST_CALLS).unwrap_or_default().max(LEAST_PROBABILITY);
        let threshold = |probabilities: &Vec<f64>| {
            quantile(probabilities, 1.0 - PLAIN_SHARE).unwrap_or(FIXED_THRESHOLD).min(ALWAYS_PLAIN).max(least)
        };
        Self { thresholds: true_class_probabilities.iter().map(threshold).collect() }
    }

    /// The `predicted` class and a second one, if `tiles` × classes show one.
    pub fn find(&self, tiles: &[f64], predicted: usize, classes: &Classes) -> Option<Mixture> {
        let tumour = tumour_tiles(tiles, classes);
        let found = rivals(&tumour, predicted).filter(|&(class, probability)| probability > self.thresholds[class]);
        let (second, _) = found.max_by(|a, b| a.1.total_cmp(&b.1))?;
        let count = |class| tumour.iter().filter(|tile| likeliest(tile) == class).count();
        let mut mixture = [predicted, second].map(|class| (class, count(class) as f64 / tumour.len() as f64));
        mixture.sort_by(|a, b| b.1.total_cmp(&a.1));
        Some(mixture)
    }

    pub fn is_sound(&self, classes: usize) -> bool {
        self.thresholds.len() == classes
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cohort::split::Subject;

    /// So many doubtful, ADC and SCC tiles.
    fn slide(counts: [usize; 3]) -> Vec<f64> {
        let tiles = [[0.2, 0.79, 0.01], [0.0, 0.95, 0.05], [0.0, 0.05, 0.95]];
        tiles.iter().zip(counts).flat_map(|(tile, count)| tile.repeat(count)).collect()
    }

    #[test]
    fn a_second_subtype_needs_a_tenth_of_the_tumour_and_doubtful_tiles_do_not_count() {
        let classes = Classes::of_biopsy();
        let find = |counts| MixtureRule::fit(&[], &classes).find(&slide(counts), 2, &classes);
        assert_eq!(find([900, 10, 90]), Some([(2, 0.9), (1, 0.1)]));
        assert_eq!([find([900, 9, 91]), find([0, 2, 7]), find([50, 0, 0])], [None; 3]);
    }

    #[test]
    fn what_pure_tumours_show_is_no_second_subtype() {
        let classes = Classes::of_biopsy();
        let tiles = slide([0, 20, 80]);
        let pure = CalibrationCase {
            subject: Subject { group: 0, label: classes.leaves[2], site: None, annotated: 0 },
            probabilities: vec![0.0, 0.05, 0.95],
            tiles,
        };
        assert_eq!(MixtureRule::fit(&vec![pure.clone(); 20], &classes).find(&pure.tiles, 2, &classes), None);
    }
}
