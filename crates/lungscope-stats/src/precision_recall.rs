//! Precision-recall curves and average precision, from the same ranking as the ROC curve.

use serde::{Deserialize, Serialize};

use crate::bootstrap::{REPLICATES_PER_PASS, ReplicateWeights};
use crate::roc::Ranking;

/// A thinned curve has about this many points.
const POINTS: usize = 200;
/// Replicates give only the variance, for which about this many thresholds serve as well as a million.
const RESAMPLED_THRESHOLDS: usize = 1000;

/// A point of a precision-recall curve. Its precision holds from the recall of the point before.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PrecisionRecallPoint {
    /// The share of the class's cases that reach the threshold.
    pub recall: f64,
    /// The share of the cases reaching it that are of the class.
    pub precision: f64,
}

impl Ranking {
    /// The mean, over the positives, of the precision at their scores. Nothing is interpolated, which would be
    /// optimistically biased.
    pub fn average_precision(&self) -> f64 {
        let mut sum = 0.0;
        let mut found_before = 0;
        for &(true_positives, false_positives) in &self.thresholds {
            sum += (true_positives - found_before) as f64 * precision(true_positives, false_positives);
            found_before = true_positives;
        }
        sum / self.positives.len() as f64
    }

    /// The same in each replicate.
    pub fn resampled_average_precision(&self, weights: &ReplicateWeights) -> [f64; REPLICATES_PER_PASS] {
        let mut sum = [0.0; REPLICATES_PER_PASS];
        let mut found = [0.0; REPLICATES_PER_PASS];
        let mut passed = [0.0; REPLICATES_PER_PASS];
        let mut start = (0, 0);
        for end in self.spaced_thresholds(RESAMPLED_THRESHOLDS) {
            let positives = weights.total(&self.positives[start.0..end.0]);
            let negatives = weights.total(&self.negatives[start.1..end.1]);
            for replicate in 0..REPLICATES_PER_PASS {
                found[replicate] += positives[replicate];
                passed[replicate] += positives[replicate] + negatives[replicate];
                // A replicate may have drawn none of the cases so far.
                sum[replicate] += positives[replicate] * found[replicate] / f64::max(passed[replicate], 1.0);
            }
            start = end;
        }
        std::array::from_fn(|replicate| sum[replicate] / found[replicate])
    }

    /// The curve in rising order of recall, thinned.
    pub fn precision_recall_curve(&self) -> Vec<PrecisionRecallPoint> {
        let point = |(true_positives, false_positives)| PrecisionRecallPoint {
            recall: true_positives as f64 / self.positives.len() as f64,
            precision: precision(true_positives, false_positives),
        };
        self.spaced_thresholds(POINTS).map(point).collect()
    }

    /// The first threshold to reach each of so many equal `steps` of recall. With as few positives, that is all of them.
    fn spaced_thresholds(&self, steps: usize) -> impl Iterator<Item = (usize, usize)> {
        let mut previous = None;
        (1..=steps).filter_map(move |step| {
            let needed = (step * self.positives.len()).div_ceil(steps);
            let index = self.thresholds.partition_point(|&(true_positives, _)| true_positives < needed);
            (previous.replace(index) != Some(index)).then(|| self.thresholds[index])
        })
    }
}

fn precision(true_positives: usize, false_positives: usize) -> f64 {
    true_positives as f64 / (true_positives + false_positives) as f64
}
