//! A figure with its 95% interval.

use serde::Serialize;
use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

use crate::bootstrap::Patients;

/// The probability left outside each end of an interval.
pub(crate) const TAIL: f64 = 0.025;

/// A figure and its 95% interval. All three are `None` where the figure is undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Estimate {
    /// The figure on the cases as they are.
    pub value: Option<f64>,
    /// The lower end of the interval.
    pub low: Option<f64>,
    /// The upper end of the interval.
    pub high: Option<f64>,
}

/// How far the replicates of a cohort can be trusted.
#[derive(Clone, Copy)]
pub(crate) struct Design {
    /// The effective share of the patients: 1 if all have as many rows, and less where a few have most.
    pub evenness: f64,
    /// The true variance over the replicates'. Resampling within class loses one patient's worth in each class.
    pub shortfall: f64,
}

impl Estimate {
    /// The share of `cases`, given as (whether it counts, patient), that count. It is undefined without any.
    pub fn proportion(cases: impl IntoIterator<Item = (bool, usize)>, seed: u64) -> Self {
        let (counts, ids): (Vec<bool>, Vec<usize>) = cases.into_iter().unzip();
        let patients = Patients::new(&ids, &vec![0; ids.len()], 1);
        let counted = Vec::from_iter(patients.of_case.iter().zip(counts).filter(|case| case.1).map(|case| *case.0));
        let shares = patients.resample(seed, |weights| {
            let part = weights.total(&counted);
            let whole = weights.total(&patients.of_case);
            std::array::from_fn(|lane| part[lane] / whole[lane])
        });
        shares.estimate(0.0, patients.count as f64, |&share| share)
    }

    /// The interval of a figure that runs from `worst` to 1 and rests on so many `patients`.
    /// NaN marks an undefined value or replicate.
    ///
    /// Resampling cannot show a kind of patient that the cohort happens to lack, so alone it gives a perfect score an
    /// interval of no width. Each end therefore reaches at least as far as the figure would move if such patients were
    /// all wrong, or all right. For a proportion of 0 or 1 that is the exact (Clopper-Pearson) bound; in a large
    /// cohort it lies well inside the interval and changes nothing.
    pub(crate) fn new(
        value: f64,
        replicates: impl Iterator<Item = f64>,
        worst: f64,
        patients: f64,
        design: Design,
    ) -> Self {
        if !value.is_finite() {
            return Self::default();
        }
        let variance = replicates.filter(|replicate| replicate.is_finite()).variance();
        let range = 1.0 - worst;
        let share = ((value - worst) / range).clamp(0.0, 1.0);
        let [low, high] = wilson(share, variance / (range * range), patients, design);
        let unseen = unseen_share(patients);
        Self {
            value: Some(value),
            low: Some(f64::min(value, worst + range * f64::min(low, share - unseen * share))),
            high: Some(f64::max(value, worst + range * f64::max(high, share + unseen * (1.0 - share)))),
        }
    }
}

/// The largest share of a population that a sample of so many patients could plausibly miss altogether.
pub(crate) fn unseen_share(patients: f64) -> f64 {
    1.0 - TAIL.powf(1.0 / f64::max(patients, 1.0))
}

/// Student's t with at least one degree of freedom. Beyond a few thousand it is the normal distribution for our purposes.
pub(crate) fn student(freedom: f64) -> StudentsT {
    StudentsT::new(0.0, 1.0, if freedom > 1.0 { freedom.min(5000.0) } else { 1.0 }).expect("the freedom is positive")
}

/// Wilson's interval, for the number of independent trials that would give a `share` this bootstrap `variance`.
/// The replicates' own percentiles would be too narrow, and too hopeful near a perfect score.
fn wilson(share: f64, variance: f64, patients: f64, design: Design) -> [f64; 2] {
    let spread = share * (1.0 - share);
    if !(spread > 0.0 && variance > 0.0) {
        return [share; 2];
    }
    let student = student(patients * design.evenness - 1.0);
    let t = student.inverse_cdf(1.0 - TAIL);
    let pull = t * t * design.shortfall.max(1.0 + 1.0 / student.freedom()) * variance / spread;
    let reach = (pull * spread + pull * pull / 4.0).sqrt();
    [-reach, reach].map(|reach| ((share + pull / 2.0 + reach) / (1.0 + pull)).clamp(0.0, 1.0))
}
