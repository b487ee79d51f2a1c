//! The patient-level bootstrap, stratified by class.
//!
//! A replicate copies no rows: it is a weight per patient, the number of times that patient was drawn. The weights of
//! several replicates lie side by side, so one pass over the rows serves them all with vector additions.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use rand::distr::{Distribution, Uniform};
use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;
use statrs::distribution::{ContinuousCDF, Normal};
use statrs::statistics::Statistics;

use crate::Outcomes;
use crate::estimate::{Design, Estimate, TAIL, training_inflation, unseen_share};

/// Replicates computed in one pass.
pub(crate) const REPLICATES_PER_PASS: usize = 16;

/// A patient's number, counted from zero without gaps.
pub(crate) type PatientIndex = u32;

/// How often each patient counts in each of [`REPLICATES_PER_PASS`] replicates.
pub(crate) struct ReplicateWeights(Vec<[u8; REPLICATES_PER_PASS]>);

impl ReplicateWeights {
    /// In each replicate, the total weight of some cases, given by their patients.
    pub fn total(&self, cases: &[PatientIndex]) -> [f64; REPLICATES_PER_PASS] {
        let mut total = [0_u32; REPLICATES_PER_PASS];
        for &patient in cases {
            for (sum, weight) in total.iter_mut().zip(self.0[patient as usize]) {
                *sum += u32::from(weight);
            }
        }
        total.map(f64::from)
    }

    /// In each replicate, the weighted sum of one value for each patient.
    pub fn weighted_sum(&self, of_patient: &[f64]) -> [f64; REPLICATES_PER_PASS] {
        let mut sums = [0.0; REPLICATES_PER_PASS];
        for (weights, value) in self.0.iter().zip(of_patient) {
            for (sum, &weight) in sums.iter_mut().zip(weights) {
                *sum += value * f64::from(weight);
            }
        }
        sums
    }
}

/// The patients of a cohort, grouped for resampling.
pub(crate) struct Patients {
    /// The patient of each case.
    pub of_case: Vec<PatientIndex>,
    /// How many patients there are.
    pub count: usize,
    /// The patients of each class.
    pub strata: Vec<Vec<PatientIndex>>,
    /// As [`Outcomes::folds`].
    folds: usize,
}

impl Patients {
    /// Groups patients by class. One with cases of several classes joins the rarest, so that no replicate lacks it.
    pub fn new(ids: &[usize], class_of_case: &[usize], classes: usize) -> Self {
        let mut numbers = HashMap::new();
        let mut number = |id| {
            let next = numbers.len() as PatientIndex;
            *numbers.entry(id).or_insert(next)
        };
        let of_case: Vec<PatientIndex> = ids.iter().map(&mut number).collect();

        let mut pairs: Vec<(PatientIndex, usize)> =
            of_case.iter().copied().zip(class_of_case.iter().copied()).collect();
        pairs.sort_unstable();
        pairs.dedup();
        let mut class_size = vec![0_usize; classes];
        pairs.iter().for_each(|&(_, class)| class_size[class] += 1);

        let mut strata = vec![Vec::new(); classes];
        let rarest = |of_patient: &[(PatientIndex, usize)]| {
            of_patient.iter().copied().min_by_key(|&(_, class)| class_size[class])
        };
        for (patient, class) in pairs.chunk_by(|a, b| a.0 == b.0).filter_map(rarest) {
            strata[class].push(patient);
        }
        Self { of_case, count: numbers.len(), strata, folds: 0 }
    }

    /// The patients of a model's outcomes, grouped by their true class.
    pub fn of(outcomes: &Outcomes) -> Self {
        Self::new(&outcomes.patient, &outcomes.truth, outcomes.classes.len()).over_folds(outcomes.folds)
    }

    /// The same patients, whose predictions are pooled over so many folds of a cross-validation.
    pub fn over_folds(self, folds: usize) -> Self {
        Self { folds, ..self }
    }

    /// How many different patients the given cases come from.
    pub fn distinct<'a>(&self, cases: impl IntoIterator<Item = &'a PatientIndex>) -> f64 {
        let mut seen = vec![false; self.count];
        cases.into_iter().filter(|&&patient| !std::mem::replace(&mut seen[patient as usize], true)).count() as f64
    }

    /// Kish's effective number of independent cases, if a patient's cases were perfectly correlated.
    pub fn effective(&self) -> f64 {
        let mut cases = vec![0.0; self.count];
        self.of_case.iter().for_each(|&patient| cases[patient as usize] += 1.0);
        effective_count(&cases)
    }

    /// By how much cross-validation raises the variance of a metric on these patients.
    pub fn training_inflation(&self) -> f64 {
        training_inflation(self.folds)
    }

    /// Applies `measure` to the cohort as it is and to each replicate.
    pub fn resample<T: Send>(
        &self,
        seed: u64,
        measure: impl Fn(&ReplicateWeights) -> [T; REPLICATES_PER_PASS] + Sync,
    ) -> Resampled<T> {
        let [observed, ..] = measure(&ReplicateWeights(vec![[1; REPLICATES_PER_PASS]; self.count]));
        let passes = repeats(self.of_case.len()).div_ceil(REPLICATES_PER_PASS);
        let replicates =
            generators(seed, passes).flat_map_iter(|mut random| measure(&self.draw(&mut random))).collect();
        let effective = self.effective();
        let strata = self.strata.iter().filter(|stratum| !stratum.is_empty()).count() as f64;
        let design = Design {
            effective_fraction: effective / self.count as f64,
            variance_inflation: 1.0 / (1.0 - strata / effective).max(0.5),
            training_inflation: self.training_inflation(),
        };
        Resampled { observed, replicates, design }
    }

    /// The same for a `measure` that takes one weight for each case.
    pub fn resample_cases<T: Send>(&self, seed: u64, measure: impl Fn(&[f64]) -> T + Sync) -> Resampled<T> {
        self.resample(seed, |weights| {
            std::array::from_fn(|replicate| {
                measure(&Vec::from_iter(
                    self.of_case.iter().map(|&patient| f64::from(weights.0[patient as usize][replicate])),
                ))
            })
        })
    }

    fn draw(&self, random: &mut Pcg64Mcg) -> ReplicateWeights {
        let mut weights = vec![[0; REPLICATES_PER_PASS]; self.count];
        for stratum in &self.strata {
            let Ok(pick) = Uniform::new(0, stratum.len() as u32) else { continue };
            // Draws are counted in one byte for each patient, so the random writes stay in the CPU's cache even for a
            // million patients.
            let mut drawn = vec![0_u8; stratum.len() * REPLICATES_PER_PASS];
            for replicate in drawn.chunks_exact_mut(stratum.len()) {
                for _ in 0..stratum.len() {
                    let times = &mut replicate[pick.sample(random) as usize];
                    *times = times.saturating_add(1);
                }
            }
            for (place, &patient) in stratum.iter().enumerate() {
                weights[patient as usize] = std::array::from_fn(|replicate| drawn[replicate * stratum.len() + place]);
            }
        }
        ReplicateWeights(weights)
    }
}

/// One measurement of the cohort and of each replicate.
pub(crate) struct Resampled<T> {
    pub observed: T,
    replicates: Vec<T>,
    design: Design,
}

impl<T> Resampled<T> {
    /// A `metric` that ranges from `worst` to 1, with its interval for a sample size of `patients`.
    pub fn estimate(&self, worst: f64, patients: f64, metric: impl Fn(&T) -> f64) -> Estimate {
        Estimate::new(metric(&self.observed), self.replicates.iter().map(&metric), worst, patients, self.design)
    }

    /// A `metric` that has no bound on one side, with a normal interval that is cut to its `range`.
    pub fn estimate_within(&self, range: RangeInclusive<f64>, metric: impl Fn(&T) -> f64) -> Estimate {
        let value = metric(&self.observed);
        let variance = self.replicates.iter().map(&metric).filter(|replicate| replicate.is_finite()).variance();
        let deviation = (variance * self.design.variance_inflation * self.design.training_inflation).sqrt();
        let margin = Normal::standard().inverse_cdf(1.0 - TAIL) * deviation;
        let [value, low, high] = [value, value - margin, value + margin]
            .map(|end| end.is_finite().then(|| end.clamp(*range.start(), *range.end())));
        Estimate { value, low, high }
    }

    /// An AUC with its interval. `patients` is the size of the smaller of the positive and the negative group.
    ///
    /// A randomly ranked patient lowers an AUC by half as much as a misclassified one lowers an accuracy, so the sample
    /// size is doubled. The lower limit is still capped at that of a perfect accuracy on `patients`.
    pub fn estimate_auc(&self, patients: f64, auc: impl Fn(&T) -> f64) -> Estimate {
        let estimate = self.estimate(0.0, 2.0 * patients, auc);
        Estimate { low: estimate.low.map(|low| low.min(1.0 - unseen_share(patients))), ..estimate }
    }
}

/// How many random repeats to make. Very large tables get fewer, as their intervals are narrow anyway.
pub(crate) fn repeats(rows: usize) -> usize {
    (100_000_000 / rows.max(1)).clamp(200, 2000)
}

/// One generator for each parallel job, so that results do not depend on the number of threads.
pub(crate) fn generators(seed: u64, jobs: usize) -> impl IndexedParallelIterator<Item = Pcg64Mcg> {
    let mut parent = Pcg64Mcg::seed_from_u64(seed);
    let seeds: Vec<u64> = (0..jobs).map(|_| parent.random()).collect();
    seeds.into_par_iter().map(Pcg64Mcg::seed_from_u64)
}

/// The number of equally weighted values whose mean is as precise as a mean with these weights.
pub(crate) fn effective_count(weights: &[f64]) -> f64 {
    weights.iter().sum::<f64>().powi(2) / weights.iter().map(|weight| weight * weight).sum::<f64>()
}
