//! Finds a second subtype in a tumour, as in adenosquamous carcinoma.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::CalibrationCase;
use crate::model::verdict::CONFIDENCE;
use crate::recipe::tree::{Classes, likeliest};

/// The WHO's line for adenosquamous carcinoma: each component is at least this share of the tumour.
const LEAST_SHARE: f64 = 0.1;
/// In a small tumour a tenth is one tile, which may be a single mistake.
const FEWEST_TILES: usize = 3;
/// A tile never counts for a second subtype with a lower probability than this.
const LEAST_PROBABILITY: f64 = 0.75;
/// The share of pure validation tumours that may lose a confident call to this rule.
const LOST_CALLS: f64 = 0.03;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct MixtureRule {
    /// A tile counts for a second subtype above this probability.
    threshold: f64,
}

/// Two classes, each with the share of the tumour tiles for which it is the likeliest. The larger comes first.
pub(crate) type Mixture = [(usize, f64); 2];

/// The tiles that lean to tumour, each with its probabilities given that it is one.
fn tumour_tiles(tiles: &[f64], classes: &Classes) -> Vec<Vec<f64>> {
    let is_tumour = (0..classes.leaves.len()).map(|class| f64::from(classes.is_tumour(class))).collect_vec();
    let given_tumour = |tile: &[f64]| {
        let masses = || tile.iter().zip(&is_tumour).map(|(probability, counts)| probability * counts);
        let total: f64 = masses().sum();
        (total > 0.5).then(|| masses().map(|mass| mass / total).collect())
    };
    tiles.chunks(is_tumour.len()).filter_map(given_tumour).collect()
}

/// The strongest class other than `main`, with the probability that it reaches in [`LEAST_SHARE`] of the `tumour`.
fn rival(tumour: &[Vec<f64>], main: usize) -> Option<(usize, f64)> {
    let needed = ((LEAST_SHARE * tumour.len() as f64).ceil() as usize).max(FEWEST_TILES);
    let reached = |class: usize| {
        let mut highest = tumour.iter().map(|tile| tile[class]).k_largest_by(needed, f64::total_cmp);
        Some((class, highest.nth(needed - 1)?))
    };
    let others = (0..tumour.first()?.len()).filter(|&class| class != main);
    others.filter_map(reached).max_by(|a, b| a.1.total_cmp(&b.1))
}

impl MixtureRule {
    /// Takes each labelled tumour to be pure. Heads differ in how far single tiles stray from their slide's class.
    pub(super) fn fit(cases: &[CalibrationCase], classes: &Classes) -> Self {
        let tumours = cases.iter().filter_map(|case| Some((case, classes.leaf_of(case.label)?)));
        let tumours = tumours.filter(|&(_, class)| classes.is_tumour(class)).collect_vec();
        let confident = tumours.iter().filter(|(case, class)| case.probabilities[*class] >= CONFIDENCE);
        let rivals = confident.filter_map(|(case, class)| rival(&tumour_tiles(&case.tiles, classes), *class));
        let mut strengths = rivals.map(|(_, probability)| probability).sorted_by(|a, b| b.total_cmp(a));
        let calibrated = strengths.nth((LOST_CALLS * tumours.len() as f64) as usize);
        Self { threshold: calibrated.unwrap_or_default().max(LEAST_PROBABILITY) }
    }

    /// The `predicted` class and a second one, if `tiles` × classes show one.
    pub fn find(&self, tiles: &[f64], predicted: usize, classes: &Classes) -> Option<Mixture> {
        let tumour = tumour_tiles(tiles, classes);
        let (second, _) = rival(&tumour, predicted).filter(|(_, probability)| *probability > self.threshold)?;
        let count = |class| tumour.iter().filter(|tile| likeliest(tile) == class).count();
        let mut mixture = [predicted, second].map(|class| (class, count(class) as f64 / tumour.len() as f64));
        mixture.sort_by(|a, b| b.1.total_cmp(&a.1));
        Some(mixture)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// So many benign, ADC and SCC tiles.
    fn slide(counts: [usize; 3]) -> Vec<f64> {
        let tiles = [[0.9, 0.09, 0.01], [0.0, 0.9, 0.1], [0.0, 0.1, 0.9]];
        tiles.iter().zip(counts).flat_map(|(tile, count)| tile.repeat(count)).collect()
    }

    #[test]
    fn a_second_subtype_needs_a_tenth_of_the_tumour_and_benign_tiles_do_not_count() {
        let classes = Classes::of_biopsy();
        let find = |counts| MixtureRule::fit(&[], &classes).find(&slide(counts), 2, &classes);
        assert_eq!(find([900, 10, 90]), Some([(2, 0.9), (1, 0.1)]));
        assert_eq!([find([900, 9, 91]), find([0, 2, 7]), find([50, 0, 0])], [None; 3]);
    }

    #[test]
    fn what_pure_tumours_show_is_no_second_subtype() {
        let (classes, tiles) = (Classes::of_biopsy(), slide([0, 20, 80]));
        let pure = CalibrationCase { label: classes.leaves[2], probabilities: vec![0.0, 0.05, 0.95], tiles };
        assert_eq!(MixtureRule::fit(&vec![pure.clone(); 20], &classes).find(&pure.tiles, 2, &classes), None);
    }
}
