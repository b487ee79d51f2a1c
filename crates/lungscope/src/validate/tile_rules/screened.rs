//! The rule for benign calls, for the tiles that only the screening encoder has seen.
//!
//! Under `tiles.select`, the head judges a tile by its representative, which could hide a small tumour. So a logistic
//! regression scores every tile from its screening features, and those scores pass through a [`BenignGuard`] too.

use itertools::{Itertools, izip};
use lungscope_stats::{Classifier, ClassifierKind, ClassifierSettings};
use serde::{Deserialize, Serialize};

use super::{BenignGuard, by_malignancy};
use crate::base::error::Result;
use crate::base::sampling::scatter;
use crate::cohort::split::{Subject, TrainValSplit};
use crate::features::bag::Bag;
use crate::features::selection::SCREEN_WIDTH;
use crate::heads::{CalibrationCase, calibration_tiles};
use crate::recipe::tree::Classes;

/// About so many tiles fit the regression. Each takes its case's label.
const FITTED_TILES: usize = 8192;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct ScreeningGuard {
    scorer: Scorer,
    guard: BenignGuard,
}

/// Tells tumour from benign.
#[derive(Clone, Serialize, Deserialize)]
struct Scorer {
    /// Features are centred on this and multiplied by `gain`, so that the penalty suits any encoder.
    mean: Vec<f64>,
    gain: f64,
    classifier: Classifier,
}

impl ScreeningGuard {
    /// Nothing unless the training cases were screened, and include both benign and tumour cases.
    pub fn fit(bags: &[&Bag], subjects: &[Subject], split: &TrainValSplit, classes: &Classes) -> Result<Option<Self>> {
        let mut rows = Vec::new();
        let mut labels = Vec::new();
        for &case in &split.train {
            let tiles = scatter(bags[case].tiles, FITTED_TILES.div_ceil(split.train.len()));
            rows.extend(screen_features(bags[case], tiles)?.unwrap_or_default());
            labels.resize(rows.len() / SCREEN_WIDTH, usize::from(!classes.tree.is_benign(subjects[case].label)));
        }
        let Some(scorer) = Scorer::fit(&rows, &labels) else { return Ok(None) };

        let mut calibration = Vec::new();
        for &case in &split.validation {
            if let Some(rows) = screen_features(bags[case], calibration_tiles(bags[case].tiles))? {
                let tiles = scorer.tile_probabilities(&rows, classes);
                calibration.push(CalibrationCase { subject: subjects[case], probabilities: Vec::new(), tiles });
            }
        }
        Ok(Some(Self { scorer, guard: BenignGuard::fit(&calibration, classes) }))
    }

    /// The suspicious tiles that were not read closely, the most malignant first. Nothing if the bag lacks its
    /// screening features.
    pub fn suspicious(&self, bag: &Bag, classes: &Classes) -> Result<Option<Vec<usize>>> {
        let Some(rows) = screen_features(bag, 0..bag.tiles)? else { return Ok(None) };
        let ranked = by_malignancy(&self.scorer.tile_probabilities(&rows, classes), classes);
        let suspicious = ranked[..self.guard.suspicious(&ranked)].iter().map(|&(tile, _)| tile);
        Ok(Some(suspicious.filter(|&tile| !bag.is_read_closely(tile)).collect()))
    }

    pub fn is_sound(&self) -> bool {
        self.scorer.mean.len() == SCREEN_WIDTH && self.scorer.classifier.check(SCREEN_WIDTH, 2).is_ok()
    }
}

fn screen_features(bag: &Bag, tiles: impl Iterator<Item = usize>) -> Result<Option<Vec<f32>>> {
    bag.selection.as_ref().map_or(Ok(None), |selection| selection.screen_features(tiles))
}

fn scaled(row: &[f32], mean: &[f64], gain: f64) -> Vec<f64> {
    izip!(row, mean).map(|(&value, mean)| gain * (f64::from(value) - mean)).collect()
}

impl Scorer {
    /// A label is 1 for tumour.
    fn fit(rows: &[f32], labels: &[usize]) -> Option<Self> {
        let rows = rows.chunks(SCREEN_WIDTH);
        let column_mean = |at: usize| rows.clone().map(|row| f64::from(row[at])).sum::<f64>() / labels.len() as f64;
        let mean = (0..SCREEN_WIDTH).map(column_mean).collect_vec();
        let squares: f64 = rows.clone().flat_map(|row| scaled(row, &mean, 1.0)).map(|value| value * value).sum();
        // The rows then have a mean square length of 1.
        let gain = (labels.len() as f64 / squares).sqrt();
        let rows = rows.map(|row| scaled(row, &mean, gain)).collect_vec();
        let settings = ClassifierSettings { weigh_classes: true, ..ClassifierSettings::default() };
        let classifier = Classifier::fit(ClassifierKind::Logistic, &rows, labels, 2, &settings).ok()?;
        Some(Self { mean, gain, classifier })
    }

    /// Tiles × classes. The classes on each side share that side's probability equally.
    fn tile_probabilities(&self, rows: &[f32], classes: &Classes) -> Vec<f64> {
        let sides = (0..classes.leaves.len()).map(|class| usize::from(classes.is_tumour(class))).collect_vec();
        let sizes = sides.iter().counts();
        let of_tile = |row: &[f32]| {
            let probabilities = self.classifier.probabilities(&scaled(row, &self.mean, self.gain));
            sides.iter().map(|side| probabilities[*side] / sizes[side] as f64).collect_vec()
        };
        rows.chunks(SCREEN_WIDTH).flat_map(of_tile).collect()
    }
}
