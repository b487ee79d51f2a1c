//! Calibration: whether a prediction given 80% is right 80 times in 100.

use serde::{Deserialize, Serialize};

use crate::{Estimate, Outcomes};

/// Bins of equal width between 0 and 1.
const BINS: usize = 10;
/// Steps of confidence between 0 and 1.
const THRESHOLDS: usize = 20;

/// The predictions grouped by the probability that the model gave them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reliability {
    /// The tenths of probability that hold a case, from the lowest.
    pub bins: Vec<ReliabilityBin>,
    /// The expected calibration error: the gap between a bin's mean probability and its accuracy, averaged over
    /// the cases.
    pub calibration_error: f64,
}

/// The predictions with a probability in one tenth, its upper end included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReliabilityBin {
    /// How many there are.
    pub cases: usize,
    /// Their mean probability.
    pub probability: f64,
    /// The share that were right.
    pub accuracy: Estimate,
}

impl Reliability {
    /// Bins the cases whose predicted class has a finite probability, or gives `None` if there are none.
    ///
    /// # Panics
    /// As [`Summary::of`](crate::Summary::of) does.
    pub fn of(outcomes: &Outcomes, seed: u64) -> Option<Self> {
        let probabilities = outcomes.probabilities.as_ref()?;
        let mut members = vec![(0.0, Vec::new()); BINS];
        for (case, &predicted) in outcomes.predicted.iter().enumerate() {
            let confidence = probabilities[case * outcomes.classes.len() + predicted];
            if confidence.is_finite() {
                let bin = (1..BINS).filter(|&edge| edge as f64 / (BINS as f64) < confidence).count();
                let (sum, cases) = &mut members[bin];
                *sum += confidence;
                cases.push((predicted == outcomes.truth[case], outcomes.patient[case]));
            }
        }
        let bins = members.into_iter().filter(|(_, cases)| !cases.is_empty()).map(|(sum, cases)| ReliabilityBin {
            cases: cases.len(),
            probability: sum / cases.len() as f64,
            accuracy: Estimate::proportion_over_folds(cases, outcomes.folds, seed),
        });
        let bins: Vec<_> = bins.collect();
        let cases: usize = bins.iter().map(|bin| bin.cases).sum();
        let gap = |bin: &ReliabilityBin| Some(bin.cases as f64 * (bin.accuracy.value? - bin.probability).abs());
        let calibration_error = bins.iter().filter_map(gap).sum::<f64>() / cases as f64;
        (cases > 0).then_some(Self { bins, calibration_error })
    }
}

/// The predictions that were given at least some probability: one point of accuracy against confidence.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct SelectiveAccuracy {
    /// That probability.
    pub threshold: f64,
    /// How many there are.
    pub cases: usize,
    /// Their share of all cases.
    pub share: f64,
    /// The share of them that were right.
    pub accuracy: Estimate,
}

impl SelectiveAccuracy {
    /// A point at each multiple of 0.05 from 1 / classes, rounded down, to 0.95, if any case reaches it. There are none
    /// without probabilities.
    ///
    /// # Panics
    /// As [`Summary::of`](crate::Summary::of) does.
    pub fn by_threshold(outcomes: &Outcomes, seed: u64) -> Vec<Self> {
        let Some(probabilities) = &outcomes.probabilities else { return Vec::new() };
        let classes = outcomes.classes.len();
        let all = outcomes.truth.len();
        let point = |step: usize| {
            let threshold = step as f64 / THRESHOLDS as f64;
            let confident =
                (0..all).filter(|&case| probabilities[case * classes + outcomes.predicted[case]] >= threshold);
            let is_right_and_patient =
                |case: usize| (outcomes.predicted[case] == outcomes.truth[case], outcomes.patient[case]);
            let cases = confident.clone().count();
            if cases == 0 {
                return None;
            }
            let accuracy = Estimate::proportion_over_folds(confident.map(is_right_and_patient), outcomes.folds, seed);
            Some(Self { threshold, cases, share: cases as f64 / all as f64, accuracy })
        };
        (THRESHOLDS / classes.max(1)..THRESHOLDS).filter_map(point).collect()
    }
}
