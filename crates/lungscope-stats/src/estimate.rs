//! A metric with its 95% interval.

use serde::{Deserialize, Serialize};
use statrs::distribution::{ContinuousCDF, Normal, StudentsT};
use statrs::statistics::Statistics;

use crate::bootstrap::Patients;

/// The probability left outside each end of an interval.
pub(crate) const TAIL: f64 = 0.025;

/// A metric and its 95% interval. All three are `None` where the metric is undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Estimate {
    /// The metric on the cases as they are.
    pub value: Option<f64>,
    /// The lower end of the interval.
    pub low: Option<f64>,
    /// The upper end of the interval.
    pub high: Option<f64>,
}

/// Small-sample corrections to a cohort's bootstrap variance.
#[derive(Clone, Copy)]
pub(crate) struct Design {
    /// The effective sample size over the number of patients: 1 if all have as many rows, and less where a few have
    /// most.
    pub effective_fraction: f64,
    /// The true variance over the bootstrap's. Stratified resampling loses one degree of freedom in each class.
    pub variance_inflation: f64,
    /// The further factor from [`training_inflation`].
    pub training_inflation: f64,
}

/// The variance of a metric that is pooled over so many `folds`, over its variance on an independent test set.
///
/// Each patient is tested in one fold and trains the others, so the folds' errors are correlated, which resampling the
/// predictions cannot see. This is the correction of Nadeau and Bengio, "Inference for the Generalization Error": the
/// variance of a mean over k folds grows from 1/k of a fold's to 1/k + n_test/n_train of it.
pub(crate) fn training_inflation(folds: usize) -> f64 {
    if folds < 2 { 1.0 } else { 1.0 + folds as f64 / (folds - 1) as f64 }
}

/// A two-sided p-value from a normal statistic, with that statistic's variance raised by [`training_inflation`].
pub(crate) fn p_value_over_folds(p_value: f64, folds: usize) -> f64 {
    if folds < 2 {
        return p_value;
    }
    let normal = Normal::standard();
    2.0 * normal.cdf(normal.inverse_cdf(p_value / 2.0) / training_inflation(folds).sqrt())
}

impl Estimate {
    /// The proportion of successes among `cases`, each given as (is a success, patient). It is undefined without any.
    pub fn proportion(cases: impl IntoIterator<Item = (bool, usize)>, seed: u64) -> Self {
        Self::proportion_over_folds(cases, 0, seed)
    }

    /// The same for cases that are pooled over so many `folds`, as in [`Outcomes::folds`](crate::Outcomes::folds).
    pub fn proportion_over_folds(cases: impl IntoIterator<Item = (bool, usize)>, folds: usize, seed: u64) -> Self {
        let (counts, ids): (Vec<bool>, Vec<usize>) = cases.into_iter().unzip();
        let patients = Patients::new(&ids, &vec![0; ids.len()], 1).over_folds(folds);
        let counted = Vec::from_iter(patients.of_case.iter().zip(counts).filter(|case| case.1).map(|case| *case.0));
        let shares = patients.resample(seed, |weights| {
            let part = weights.total(&counted);
            let whole = weights.total(&patients.of_case);
            std::array::from_fn(|replicate| part[replicate] / whole[replicate])
        });
        shares.estimate(0.0, patients.count as f64, |&share| share)
    }

    /// The same estimate on a scale that is larger by a positive `factor`.
    pub(crate) fn times(self, factor: f64) -> Self {
        let [value, low, high] = [self.value, self.low, self.high].map(|part| Some(part? * factor));
        Self { value, low, high }
    }

    /// The interval of a metric that ranges from `worst` to 1, for a sample size of `patients`.
    /// NaN marks an undefined value or replicate.
    ///
    /// Resampling cannot show a kind of patient that the cohort happens to lack, so alone it gives a perfect score an
    /// interval of no width. Each end therefore reaches at least as far as the metric would move if such patients were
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
        let variance = design.training_inflation * replicates.filter(|replicate| replicate.is_finite()).variance();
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

/// The Clopper-Pearson upper limit of a proportion when none of `patients` shows the event.
pub(crate) fn unseen_share(patients: f64) -> f64 {
    1.0 - TAIL.powf(1.0 / f64::max(patients, 1.0))
}

/// Student's t with at least one degree of freedom. Beyond a few thousand it is the normal distribution for our
/// purposes.
pub(crate) fn student(freedom: f64) -> StudentsT {
    StudentsT::new(0.0, 1.0, if freedom > 1.0 { freedom.min(5000.0) } else { 1.0 }).expect("the freedom is positive")
}

/// Wilson's interval, for the number of independent trials that would give a `share` this bootstrap `variance`.
/// The percentile interval would be too narrow, and optimistically biased near a perfect score.
fn wilson(share: f64, variance: f64, patients: f64, design: Design) -> [f64; 2] {
    let bernoulli_variance = share * (1.0 - share);
    if !(bernoulli_variance > 0.0 && variance > 0.0) {
        return [share; 2];
    }
    let student = student(patients * design.effective_fraction - 1.0);
    let t = student.inverse_cdf(1.0 - TAIL);
    let z_squared_over_n =
        t * t * design.variance_inflation.max(1.0 + 1.0 / student.freedom()) * variance / bernoulli_variance;
    let half_width = (z_squared_over_n * bernoulli_variance + z_squared_over_n * z_squared_over_n / 4.0).sqrt();
    [-half_width, half_width]
        .map(|half_width| ((share + z_squared_over_n / 2.0 + half_width) / (1.0 + z_squared_over_n)).clamp(0.0, 1.0))
}
