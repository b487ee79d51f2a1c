//! From tiles to a slide: first "tumour" by its share of the area, then the subtype from the tumour tiles alone.

use itertools::Itertools;

use serde::{Deserialize, Serialize};

use crate::base::probability::{mean, softmax};
use crate::heads::shared::descent::temperature_for;
use crate::recipe::tree::Classes;

/// The highest threshold, however large the training tumours were, unless benign slides have shares near it.
const SMALL_TUMOUR: f64 = 0.04;
/// Otherwise the threshold is at most this multiple of the highest share in a benign slide.
const CLEARANCE: f64 = 1.5;
/// Tumour shares are held this far from 0 and 1, which have no odds.
pub(super) const LEAST_SHARE: f64 = 1e-4;
/// The weight of the mean tumour probability in a slide's tumour share. It ranks the slides that have no tumour tile.
pub(super) const SOFT_PART: f64 = 0.05;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SlideRule {
    /// The share of tumour tiles at which tumour and benign are equally likely.
    pub threshold: f64,
    pub(super) tumour_temperature: f64,
    pub(super) subtype_temperature: f64,
}

/// What a slide's tiles add up to.
pub(crate) struct SlideSummary {
    tiles: usize,
    tumour_share: f64,
    /// Each class's share within its side, benign or tumour, over the tiles of that side.
    within_side: Vec<f64>,
}

/// A training patient's slide.
pub(crate) struct TrainingSlide {
    pub summary: SlideSummary,
    pub is_tumour: bool,
    /// Its class, if it has one and the network did not learn from it.
    pub validation_class: Option<usize>,
}

impl SlideSummary {
    /// `tiles` is tiles × classes, and not empty.
    pub fn of(tiles: &[f64], classes: &Classes) -> Self {
        let tiles =
            tiles.chunks(classes.leaves.len()).map(|tile| (tile, classes.tumour_probability(tile))).collect_vec();
        let count = tiles.len() as f64;
        let hard = tiles.iter().filter(|(_, tumour)| *tumour > 0.5).count() as f64 / count;
        let soft = tiles.iter().map(|(_, tumour)| tumour).sum::<f64>() / count;
        let [benign, tumour] = [false, true].map(|side| {
            let on_side = tiles.iter().filter(|(_, tumour)| (*tumour > 0.5) == side).collect_vec();
            let used = if on_side.is_empty() { tiles.iter().collect() } else { on_side };
            let masses = mean(used.into_iter().map(|(tile, _)| tile.to_vec()));
            let mass_on_side = |class: usize| {
                if classes.is_tumour(class) == side { masses[class].max(f64::MIN_POSITIVE) } else { 0.0 }
            };
            let total: f64 = (0..masses.len()).map(mass_on_side).sum();
            (0..masses.len()).map(|class| mass_on_side(class) / total).collect_vec()
        });
        let within_side =
            (0..classes.leaves.len()).map(|class| if classes.is_tumour(class) { tumour[class] } else { benign[class] });
        Self {
            tiles: tiles.len(),
            tumour_share: (1.0 - SOFT_PART) * hard + SOFT_PART * soft,
            within_side: within_side.collect(),
        }
    }
}

pub(super) fn log_odds(share: f64) -> f64 {
    let share = share.clamp(LEAST_SHARE, 1.0 - LEAST_SHARE);
    (share / (1.0 - share)).ln()
}

impl SlideRule {
    /// `false_positive_rate` is the share of unseen benign tiles that the network takes for tumour.
    pub fn fit(slides: &[TrainingSlide], false_positive_rate: f64, classes: &Classes) -> Self {
        // An image of one tile has no area to measure.
        let slides = slides.iter().filter(|case| case.summary.tiles > 1).collect_vec();
        let shares = slides.iter().map(|slide| (slide.summary.tumour_share, slide.is_tumour)).collect_vec();
        // Slides that the network learnt from show fewer false alarms than new ones will.
        let (benign_top, midpoint) = youden_gap(shares).unwrap_or((0.0, 1.0));
        let noise = benign_top.max(false_positive_rate);
        let threshold = midpoint.min(SMALL_TUMOUR.max(CLEARANCE * noise)).max(false_positive_rate).clamp(0.005, 0.95);
        let fit = |width: usize, cases: Vec<(Vec<f64>, usize)>| {
            let (logits, truth): (Vec<_>, Vec<_>) = cases.into_iter().unzip();
            temperature_for(&logits, width, &truth)
        };
        let tumour = slides
            .iter()
            .map(|slide| (vec![log_odds(threshold), log_odds(slide.summary.tumour_share)], slide.is_tumour.into()));
        let subtypes = (0..classes.leaves.len()).filter(|&class| classes.is_tumour(class)).collect_vec();
        let subtype = slides.iter().filter_map(|slide| {
            let truth = subtypes.iter().position(|&class| Some(class) == slide.validation_class)?;
            Some((subtypes.iter().map(|&class| (slide.summary.within_side[class] + LEAST_SHARE).ln()).collect(), truth))
        });
        Self {
            threshold,
            tumour_temperature: fit(2, tumour.collect()),
            subtype_temperature: fit(subtypes.len().max(1), subtype.collect()),
        }
    }

    /// The slide's class probabilities, from tiles × classes.
    pub fn probabilities(&self, tiles: &[f64], classes: &Classes) -> Vec<f64> {
        if tiles.len() == classes.leaves.len() {
            return tiles.to_vec();
        }
        let SlideSummary { tumour_share, within_side, .. } = SlideSummary::of(tiles, classes);
        let (subtypes, benign): (Vec<_>, Vec<_>) = (0..within_side.len()).partition(|&class| classes.is_tumour(class));
        let tumour = match (subtypes.is_empty(), benign.is_empty()) {
            (true, _) => 0.0,
            (_, true) => 1.0,
            _ => softmax(
                [self.threshold, tumour_share].into_iter().map(|share| log_odds(share) / self.tumour_temperature),
            )[1],
        };
        let weighted = |class: usize| within_side[class] * if classes.is_tumour(class) { tumour } else { 1.0 - tumour };
        self.with_subtypes(&(0..within_side.len()).map(weighted).collect_vec(), &within_side, classes)
    }

    /// `probabilities` with the tumour's part shared out again, as calibrated `shares` of the tumour.
    pub fn with_subtypes(&self, probabilities: &[f64], shares: &[f64], classes: &Classes) -> Vec<f64> {
        let subtypes = (0..shares.len()).filter(|&class| classes.is_tumour(class)).collect_vec();
        let calibrated =
            softmax(subtypes.iter().map(|&class| (shares[class] + LEAST_SHARE).ln() / self.subtype_temperature));
        let tumour = classes.tumour_probability(probabilities);
        let mut probabilities = probabilities.to_vec();
        subtypes.iter().zip(calibrated).for_each(|(&class, share)| probabilities[class] = tumour * share);
        probabilities
    }

    pub fn is_sound(&self) -> bool {
        [self.threshold, self.tumour_temperature, self.subtype_temperature].iter().all(|&value| value > 0.0)
    }
}

/// The gap between neighbouring shares in which a threshold maximises Youden's index: its lower end and its middle.
fn youden_gap(mut slides: Vec<(f64, bool)>) -> Option<(f64, f64)> {
    slides.sort_by(|a, b| a.0.total_cmp(&b.0));
    let tumours = slides.iter().filter(|(_, is_tumour)| *is_tumour).count();
    let benign = Some(slides.len() - tumours).filter(|&benign| benign > 0 && tumours > 0)?;
    // Youden's index, in whole numbers so that ties are exact.
    let youden = slides.iter().scan(0, |index, (_, is_tumour)| {
        *index += if *is_tumour { -(benign as i64) } else { tumours as i64 };
        Some(-*index)
    });
    let below = youden.take(slides.len() - 1).position_min()?;
    Some((slides[below].0, (slides[below].0.max(LEAST_SHARE) * slides[below + 1].0).sqrt()))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A hundred tiles. The benign ones lean to ADC, and the tumour is SCC.
    fn slide(tumour_tiles: usize) -> Vec<f64> {
        (0..100).flat_map(|tile| if tile < tumour_tiles { [0.02, 0.08, 0.9] } else { [0.8, 0.19, 0.01] }).collect()
    }

    fn rule(benign: &[usize], tumours: &[usize], false_positive_rate: f64) -> SlideRule {
        let slides = |tiles: usize, is_tumour| TrainingSlide {
            summary: SlideSummary::of(&slide(tiles), &Classes::of_biopsy()),
            is_tumour,
            validation_class: None,
        };
        let cases =
            benign.iter().map(|&tiles| slides(tiles, false)).chain(tumours.iter().map(|&tiles| slides(tiles, true)));
        SlideRule::fit(&cases.collect_vec(), false_positive_rate, &Classes::of_biopsy())
    }

    fn predicted(rule: &SlideRule, tumour_tiles: usize) -> usize {
        let probabilities = rule.probabilities(&slide(tumour_tiles), &Classes::of_biopsy());
        assert!((probabilities.iter().sum::<f64>() - 1.0).abs() < 1e-9);
        Classes::of_biopsy().predict(&probabilities)
    }

    #[test]
    fn a_tenth_of_tumour_is_not_benign_and_is_subtyped_by_its_own_tiles() {
        for rule in [rule(&[0, 0, 1], &[80, 100, 100], 0.01), rule(&[], &[], 0.01)] {
            assert_eq!([0, 10, 100].map(|tiles| predicted(&rule, tiles)), [0, 2, 2]);
        }
    }

    #[test]
    fn the_threshold_clears_what_benign_slides_show() {
        assert_eq!([15, 30].map(|tiles| predicted(&rule(&[5, 9, 14], &[40, 70], 0.1), tiles)), [0, 2]);
        assert_eq!(predicted(&rule(&[0, 0], &[40, 70], 0.12), 10), 0);
    }

    #[test]
    fn an_image_of_one_tile_keeps_its_probabilities() {
        assert_eq!(rule(&[], &[], 0.0).probabilities(&[0.6, 0.3, 0.1], &Classes::of_biopsy()), [0.6, 0.3, 0.1]);
    }
}
