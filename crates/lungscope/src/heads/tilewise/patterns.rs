//! Growth patterns: each one's share of a tumour, and the grade that follows.

use itertools::Itertools;

use crate::heads::TileClasses;
use crate::recipe::tree::Classes;
use crate::recipe::{Count, Patterns};

/// From this share of high-grade patterns on, the IASLC grade is 3.
pub(crate) const HIGH_GRADE_SHARE: f64 = 0.2;
/// Pathologists record patterns in steps of 5%. Less than that is a few stray tiles.
const LEAST_PATTERN: f64 = 0.05;

/// A share by the ensemble, with the least and the greatest by any one member.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Share {
    pub value: f64,
    pub low: f64,
    pub high: f64,
}

pub(crate) struct Composition {
    /// Each tumour class with its share of the tumour, the largest first.
    pub shares: Vec<(usize, Share)>,
    pub high_grade: Share,
    /// As if it were a resection.
    pub grade: u8,
}

/// Each class's share of the tumour, from how much of each class there is. Nothing if there is no tumour.
pub(crate) fn tumour_shares(amounts: &[f64], classes: &Classes) -> Option<Vec<f64>> {
    let total = Some(classes.tumour_probability(amounts)).filter(|&total| total > 0.0)?;
    Some((0..amounts.len()).map(|class| if classes.is_tumour(class) { amounts[class] / total } else { 0.0 }).collect())
}

/// Allows for rounding, as a sum of shares can fall just short of the line.
fn is_high_grade(share: f64) -> bool {
    share >= HIGH_GRADE_SHARE - 1e-9
}

/// The predominant class, and the secondary one if there is any.
pub(crate) fn leading(shares: &[f64]) -> (usize, Option<usize>) {
    let order = (0..shares.len()).sorted_by(|&a, &b| shares[b].total_cmp(&shares[a])).collect_vec();
    (order[0], order.get(1).copied().filter(|&class| shares[class] >= LEAST_PATTERN))
}

impl Patterns {
    /// The shares of the tumour, from tiles × classes and each tile's class.
    pub(crate) fn shares(&self, probabilities: &[f64], of_tiles: &[usize], classes: &Classes) -> Option<Vec<f64>> {
        let mut amounts = vec![0.0; classes.leaves.len()];
        of_tiles.iter().for_each(|&class| amounts[class] += 1.0);
        let counted = tumour_shares(&amounts, classes)?;
        let sum = |class| probabilities.iter().skip(class).step_by(amounts.len()).sum();
        match self.count {
            Count::Tiles => Some(counted),
            Count::Probabilities => tumour_shares(&(0..amounts.len()).map(sum).collect_vec(), classes),
        }
    }
}

impl Composition {
    /// Nothing if no tile is tumour.
    pub fn of(tiles: &TileClasses, settings: &Patterns, classes: &Classes) -> Option<Self> {
        let shares = settings.shares(&tiles.probabilities, &tiles.classes, classes)?;
        let of_member = |tiles: &Vec<f64>| {
            settings.shares(tiles, &tiles.chunks(shares.len()).map(|tile| classes.predict(tile)).collect_vec(), classes)
        };
        let members = tiles.of_members.iter().filter_map(of_member).collect_vec();
        let share = |wanted: &dyn Fn(usize) -> bool| {
            let sum = |shares: &Vec<f64>| {
                (0..shares.len()).filter(|&class| wanted(class)).fold(0.0, |sum, class| sum + shares[class])
            };
            let value = sum(&shares);
            Share {
                value,
                low: members.iter().map(sum).fold(value, f64::min),
                high: members.iter().map(sum).fold(value, f64::max),
            }
        };
        let is_among = |names: &[String], class: usize| {
            names.iter().any(|name| classes.tree.find(name) == Some(classes.leaves[class]))
        };
        let high_grade = share(&|class| is_among(&settings.high_grade, class));
        let grade = if is_high_grade(high_grade.value) {
            3
        } else if is_among(&settings.low_grade, leading(&shares).0) {
            1
        } else {
            2
        };
        let tumours = (0..shares.len())
            .filter(|&class| classes.is_tumour(class))
            .map(|class| (class, share(&|other| other == class)));
        Some(Self { shares: tumours.sorted_by(|a, b| b.1.value.total_cmp(&a.1.value)).collect(), high_grade, grade })
    }

    pub fn predominant(&self) -> usize {
        self.shares[0].0
    }

    pub fn secondary(&self) -> Option<usize> {
        self.shares.get(1).filter(|(_, share)| share.value >= LEAST_PATTERN).map(|(class, _)| *class)
    }

    /// Whether the members fall on both sides of the line for grade 3.
    pub fn is_borderline(&self) -> bool {
        is_high_grade(self.high_grade.low) != is_high_grade(self.high_grade.high)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::recipe::Recipe;

    /// Each member's count of normal, lepidic, acinar and solid tiles. The first stands for the ensemble too.
    fn composition(members: &[[usize; 4]]) -> Option<Composition> {
        let recipe = Recipe::load("patterns", &[]).unwrap();
        let tree = recipe.tree().unwrap();
        let leaves = ["normal", "lepidic", "acinar", "solid"].map(|name| tree.find(name).unwrap());
        let of_tiles = |counts: &[usize; 4]| (0..4).flat_map(|class| vec![class; counts[class]]).collect_vec();
        let tiles = |counts| {
            of_tiles(counts)
                .into_iter()
                .flat_map(|tile_class| [0, 1, 2, 3].map(|class| f64::from(class == tile_class)))
                .collect_vec()
        };
        let tiles = TileClasses {
            probabilities: tiles(&members[0]),
            classes: of_tiles(&members[0]),
            of_members: members.iter().map(tiles).collect(),
            is_bagged: true,
        };
        Composition::of(&tiles, recipe.patterns.as_ref().unwrap(), &Classes::new(tree, leaves.into()))
    }

    #[test]
    fn normal_tissue_is_not_counted_and_the_grade_follows_the_iaslc_rule() {
        for (counts, predominant, secondary, grade) in
            [([900, 60, 21, 19], 1, Some(2), 1), ([0, 60, 20, 20], 1, Some(2), 3), ([50, 2, 98, 0], 2, None, 2)]
        {
            let found = composition(&[counts]).unwrap();
            assert_eq!((found.predominant(), found.secondary(), found.grade), (predominant, secondary, grade));
            assert!(!found.is_borderline());
        }
        assert!(composition(&[[9, 0, 0, 0]]).is_none());
    }

    #[test]
    fn a_grade_is_flagged_when_the_learners_straddle_the_line() {
        let found = composition(&[[0, 0, 82, 18], [0, 0, 77, 23]]).unwrap();
        assert_eq!((found.grade, found.high_grade), (2, Share { value: 0.18, low: 0.18, high: 0.23 }));
        assert!(found.is_borderline());
    }
}
