//! No benign call while any part of a slide looks malignant.
//!
//! A tile's score is its log odds of tumour. The more tiles a slide has, the higher its top score by chance alone, so
//! the threshold follows the Benjamini–Hochberg procedure: the k highest of n tiles are suspicious if each scores more
//! than all but a share 0.1 × k / n of benign tiles do. That share is read off an exponential tail, fitted to the top
//! tenth of the tiles of benign validation cases.

use itertools::Itertools;
use lungscope_stats::quantile;
use serde::{Deserialize, Serialize};

use super::{CLEAR, CalibrationCase};
use crate::base::probability::mean;
use crate::features::bag::Bag;
use crate::recipe::tree::Classes;

/// The top share of benign tiles that the tail is fitted to, and also the false discovery rate.
const TAIL_SHARE: f64 = 0.1;
const FEWEST_BENIGN_CASES: usize = 5;
const FEWEST_BENIGN_TILES: usize = 50;
/// The share of a slide that a tumour must not be able to hide in.
const SMALL_TUMOUR: f64 = 0.01;
/// So much of a slide at this probability is always suspicious, even if a "benign" training case held a tumour.
const ALWAYS_SUSPICIOUS: f64 = 0.99;
/// From this share and this number of clearly malignant tiles on, they speak for the slide.
const OVERRULING_SHARE: f64 = 0.05;
const OVERRULING_TILES: usize = 8;

/// All values are scores.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct BenignGuard {
    /// Where the tail of the benign tiles starts.
    tail_start: f64,
    /// Their mean excess over that.
    tail_scale: f64,
    /// The highest threshold for [`SMALL_TUMOUR`] of a slide or more.
    ceiling: f64,
    /// What a clearly malignant tile exceeds. Nothing if benign tiles have not been measured.
    clearly_malignant: Option<f64>,
}

fn log_odds(probability: f64) -> f64 {
    (probability / (1.0 - probability)).ln()
}

/// Each tile's score, from tiles × classes. Both sides are summed, since 1 − p rounds to zero for a plain tumour.
fn scores<'a>(tiles: &'a [f64], classes: &Classes) -> impl Iterator<Item = f64> + use<'a> {
    let is_tumour = (0..classes.leaves.len()).map(|class| classes.is_tumour(class)).collect_vec();
    tiles.chunks(is_tumour.len()).map(move |tile| {
        let mut sides = [f64::MIN_POSITIVE; 2];
        tile.iter().zip(&is_tumour).for_each(|(probability, &side)| sides[usize::from(side)] += probability);
        sides[1].ln() - sides[0].ln()
    })
}

/// Each tile's index and score, the most malignant first. `tiles` is tiles × classes.
pub(crate) fn by_malignancy(tiles: &[f64], classes: &Classes) -> Vec<(usize, f64)> {
    scores(tiles, classes).enumerate().sorted_by(|a, b| b.1.total_cmp(&a.1)).collect()
}

impl BenignGuard {
    /// The least thresholds, and the only ones without calibration: a tenth of a slide at a probability of 0.54,
    /// a hundredth at 0.79, a thousandth at 0.92.
    fn fixed() -> Self {
        Self { tail_start: -1.0, tail_scale: 0.5, ceiling: log_odds(ALWAYS_SUSPICIOUS), clearly_malignant: None }
    }

    pub(super) fn fit(cases: &[CalibrationCase], classes: &Classes) -> Self {
        let (benign, tumours): (Vec<_>, Vec<_>) =
            cases.iter().partition(|case| classes.tree.is_benign(case.subject.label));
        let benign_scores = benign.iter().flat_map(|case| scores(&case.tiles, classes)).collect_vec();
        if benign.len() < FEWEST_BENIGN_CASES || benign_scores.len() < FEWEST_BENIGN_TILES {
            return Self::fixed();
        }
        let tail_start = quantile(&benign_scores, 1.0 - TAIL_SHARE).unwrap_or_default();
        let excess: f64 = benign_scores.iter().map(|score| (score - tail_start).max(0.0)).sum();
        let tail_scale = excess / (TAIL_SHARE * benign_scores.len() as f64);

        // Some heads' scores never come near ALWAYS_SUSPICIOUS, so the ceiling must also be within tumours' reach:
        // three tumour cases in four have a tenth of their tiles above it.
        let top_tenth = |case: &&CalibrationCase| quantile(&scores(&case.tiles, classes).collect_vec(), 0.9);
        let reached = quantile(&tumours.iter().filter_map(top_tenth).collect_vec(), 0.25);
        let ceiling = log_odds(ALWAYS_SUSPICIOUS).min(reached.map_or(f64::INFINITY, |score| score - 1e-6));

        let guard = Self { tail_start, tail_scale, ceiling, clearly_malignant: None };
        Self { clearly_malignant: Some(guard.tail(SMALL_TUMOUR).max(log_odds(CLEAR))), ..guard }
    }

    pub(super) fn without_overruling(self) -> Self {
        Self { clearly_malignant: None, ..self }
    }

    /// The score that one in 10 / `share` benign tiles exceeds.
    fn tail(&self, share: f64) -> f64 {
        self.tail_start - self.tail_scale * share.ln()
    }

    /// The score above which this `share` of a slide is suspicious. A tile that leans to benign never is.
    fn threshold(&self, share: f64) -> f64 {
        let ceiling = self.ceiling + (SMALL_TUMOUR / share).ln().max(0.0);
        // A head whose benign scores all lie at its floor shows no tail, yet it errs more often in more tiles too.
        let level = self.tail(share).max(Self::fixed().tail(share));
        level.min(ceiling).max(0.0)
    }

    /// How many of the first of the `ranked` tiles are suspicious.
    pub fn suspicious(&self, ranked: &[(usize, f64)]) -> usize {
        let passes = |&count: &usize| ranked[count - 1].1 > self.threshold(count as f64 / ranked.len() as f64);
        (1..=ranked.len()).rev().find(passes).unwrap_or(0)
    }

    /// The mean probabilities of the clearly malignant ones among `tiles`, if they are enough to speak for the slide.
    pub fn overruling(&self, ranked: &[(usize, f64)], tiles: &[f64], bag: &Bag) -> Option<Vec<f64>> {
        let level = self.clearly_malignant?;
        let clear = &ranked[..ranked.partition_point(|(_, score)| *score > level)];
        // One misread tile must not count many times over for the tiles that it represents.
        let independent = clear.iter().filter(|(tile, _)| bag.is_read_closely(*tile)).count();
        if independent < OVERRULING_TILES || (clear.len() as f64) < OVERRULING_SHARE * ranked.len() as f64 {
            return None;
        }
        let width = tiles.len() / ranked.len();
        Some(mean(clear.iter().map(|(tile, _)| tiles[tile * width..][..width].to_vec())))
    }
}

#[cfg(test)]
mod tests {
    use rand::Rng;
    use rand_distr::StandardNormal;

    use super::*;
    use crate::base::seeds::Seed;
    use crate::cohort::split::Subject;

    const BENIGN: f64 = -3.0;
    const TUMOUR: f64 = 8.0;

    /// Tiles × classes whose scores scatter round `centre`.
    fn tiles(count: usize, centre: f64, random: &mut impl Rng) -> Vec<f64> {
        let scores = (0..count).map(|_| centre + 1.5 * random.sample::<f64, _>(StandardNormal));
        scores.flat_map(|score| [1.0 / (1.0 + score.exp()), 1.0 / (1.0 + (-score).exp()), 0.0]).collect()
    }

    /// Calibrated on twenty cases of each kind, of which the first `mislabelled` benign ones are tumours.
    fn guard(mislabelled: usize, random: &mut impl Rng) -> BenignGuard {
        let classes = Classes::of_biopsy();
        let cases = (0..40).map(|case| CalibrationCase {
            subject: Subject { group: 0, label: classes.leaves[case / 20], site: None, annotated: 0 },
            probabilities: Vec::new(),
            tiles: tiles(100, if (mislabelled..20).contains(&case) { BENIGN } else { TUMOUR }, random),
        });
        BenignGuard::fit(&cases.collect_vec(), &classes)
    }

    fn suspicious(guard: &BenignGuard, [benign, tumour]: [usize; 2], random: &mut impl Rng) -> usize {
        let slide = [tiles(benign, BENIGN, random), tiles(tumour, TUMOUR, random)].concat();
        guard.suspicious(&by_malignancy(&slide, &Classes::of_biopsy()))
    }

    #[test]
    fn benign_slides_of_any_size_pass_and_a_hundredth_of_tumour_never_does() {
        let random = &mut Seed(0).generator();
        let guard = guard(0, random);
        for size in [100, 1000, 30_000] {
            let false_alarms = (0..40).filter(|_| suspicious(&guard, [size, 0], random) > 0).count();
            assert!(false_alarms <= 6, "{false_alarms} of 40 with {size} tiles");
            assert!((0..40).all(|_| suspicious(&guard, [size, size / 100], random) > 0));
        }
    }

    #[test]
    fn tumours_that_are_labelled_benign_do_not_blind_the_guard() {
        let random = &mut Seed(1).generator();
        let guard = guard(2, random);
        assert!((0..40).all(|_| suspicious(&guard, [396, 4], random) > 0));
    }
}
