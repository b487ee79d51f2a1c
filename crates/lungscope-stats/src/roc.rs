//! ROC curves and the area under them. Cases are sorted once; a replicate only reweights them.

use serde::{Deserialize, Serialize};

use crate::bootstrap::{PatientIndex, REPLICATES_PER_PASS, ReplicateWeights};

/// A thinned curve has a point at least this often along the way, in false plus true positive rate.
const SPACING: f64 = 0.005;

/// A point of an ROC curve.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct RocPoint {
    /// The false positive rate, or one less the specificity.
    pub fpr: f64,
    /// The true positive rate, or sensitivity.
    pub tpr: f64,
}

/// The cases in falling order of one class's probability.
pub(crate) struct Ranking {
    pub positives: Vec<PatientIndex>,
    pub negatives: Vec<PatientIndex>,
    /// How many positives and negatives reach each score that a positive has.
    pub thresholds: Vec<(usize, usize)>,
    /// How many positives and negatives have been passed at each corner of the curve, starting with none.
    corners: Vec<(usize, usize)>,
}

impl Ranking {
    /// Ranks cases given as (score, is positive, patient). `None` without both outcomes, or with a score of NaN.
    pub fn new(mut cases: Vec<(f64, bool, PatientIndex)>) -> Option<Self> {
        if cases.iter().any(|case| case.0.is_nan()) {
            return None;
        }
        cases.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        let mut positives = Vec::new();
        let mut negatives = Vec::new();
        let mut thresholds = Vec::new();
        let mut corners = vec![(0, 0)];
        for tied in cases.chunk_by(|a, b| a.0 == b.0) {
            for &(_, positive, patient) in tied {
                if positive { &mut positives } else { &mut negatives }.push(patient);
            }
            let corner = (positives.len(), negatives.len());
            if tied.iter().any(|case| case.1) {
                thresholds.push(corner);
            }
            // A run of one outcome is a straight line under any weights, so only its end is kept.
            if matches!(corners[..], [.., start, _] if start.0 == corner.0 || start.1 == corner.1) {
                corners.pop();
            }
            corners.push(corner);
        }
        (!positives.is_empty() && !negatives.is_empty()).then_some(Self { positives, negatives, thresholds, corners })
    }

    /// The area in each replicate; a tie counts half.
    pub fn auc(&self, weights: &ReplicateWeights) -> [f64; REPLICATES_PER_PASS] {
        let mut area = [0.0; REPLICATES_PER_PASS];
        let mut height = [0.0; REPLICATES_PER_PASS];
        let mut width = [0.0; REPLICATES_PER_PASS];
        for step in self.corners.windows(2) {
            let rise = weights.total(&self.positives[step[0].0..step[1].0]);
            let run = weights.total(&self.negatives[step[0].1..step[1].1]);
            for replicate in 0..REPLICATES_PER_PASS {
                area[replicate] += run[replicate] * (height[replicate] + 0.5 * rise[replicate]);
                height[replicate] += rise[replicate];
                width[replicate] += run[replicate];
            }
        }
        std::array::from_fn(|replicate| area[replicate] / (height[replicate] * width[replicate]))
    }

    /// Every corner of the curve.
    pub fn curve(&self) -> Vec<RocPoint> {
        let positives = self.positives.len() as f64;
        let negatives = self.negatives.len() as f64;
        let point = |&(true_positives, false_positives): &(usize, usize)| RocPoint {
            fpr: false_positives as f64 / negatives,
            tpr: true_positives as f64 / positives,
        };
        self.corners.iter().map(point).collect()
    }
}

/// The mean sensitivity of the curves at each false positive rate. Its area is the mean of their areas.
pub(crate) fn average(curves: &[Vec<RocPoint>]) -> Vec<RocPoint> {
    let mut rates: Vec<f64> = curves.iter().flatten().map(|point| point.fpr).collect();
    rates.sort_unstable_by(f64::total_cmp);
    rates.dedup();
    // A curve may rise vertically at a rate, so each rate has a foot and a top.
    let mut sums = vec![[0.0; 2]; rates.len()];
    for curve in curves {
        let mut first = 0;
        for (&rate, sum) in rates.iter().zip(&mut sums) {
            first += curve[first..].iter().take_while(|point| point.fpr < rate).count();
            let top = curve[first..].iter().take_while(|point| point.fpr == rate).last();
            let after = curve[first];
            let [foot, top] = top.map(|top| [after.tpr, top.tpr]).unwrap_or_else(|| {
                let before = curve[first - 1];
                [before.tpr + (after.tpr - before.tpr) * (rate - before.fpr) / (after.fpr - before.fpr); 2]
            });
            *sum = [sum[0] + foot, sum[1] + top];
        }
    }
    let points = |(&fpr, sum): (&f64, [f64; 2])| sum.map(|sum| RocPoint { fpr, tpr: sum / curves.len() as f64 });
    let mut mean: Vec<RocPoint> = rates.iter().zip(sums).flat_map(points).collect();
    mean.dedup();
    mean
}

/// Drops points until a few hundred at most are left. No dropped point is further than [`SPACING`] from a kept one.
pub(crate) fn thin(curve: &[RocPoint]) -> Vec<RocPoint> {
    let along = |point: &RocPoint| point.fpr + point.tpr;
    let mut kept: Vec<RocPoint> = Vec::new();
    for (index, point) in curve.iter().enumerate() {
        let neighbours = kept.last().zip(curve.get(index + 1));
        if neighbours.is_none_or(|(last, next)| along(next) - along(last) > SPACING) {
            kept.push(*point);
        }
    }
    kept
}
