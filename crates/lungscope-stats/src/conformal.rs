//! Class-conditional (Mondrian) conformal prediction: which classes a case's probabilities rule out, at a stated error
//! rate for every class.
//!
//! Each class is calibrated on its own cases. Each patient has a total weight of 1, split evenly among their cases, so
//! no case is discarded and the coverage guarantee holds however correlated a patient's cases are. With one case for
//! each patient, the threshold is the usual order statistic.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

/// Allowance for rounding, so that 20 × 0.05 counts as 1.
const ROUNDING: f64 = 1e-9;

/// The lowest probability at which each class stays in a case's set.
///
/// For a new patient like those it was fitted on, a case's true class is left out with a chance of at most the error
/// rate, whichever class that is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conformal {
    error_rate: f64,
    classes: Vec<ClassThreshold>,
}

/// What calibration found for one class.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassThreshold {
    /// How many patients had a case of the class.
    pub patients: usize,
    /// The class is ruled out below this probability. It is 0 where the patients are too few to rule it out at all.
    pub threshold: f64,
}

impl Conformal {
    /// Calibrates on held-out cases. `probabilities` is cases × `classes`, row-major, and a NaN there counts as 0.
    /// `patient` is any number that is the same for all cases of one patient.
    ///
    /// # Panics
    /// If the lists disagree in length, `truth` indexes no class, or `error_rate` is not between 0 and 1.
    pub fn fit(classes: usize, truth: &[usize], probabilities: &[f64], patient: &[usize], error_rate: f64) -> Self {
        assert!(probabilities.len() == truth.len() * classes && patient.len() == truth.len(), "one row a case");
        assert!(is_rate(error_rate), "an error rate lies between 0 and 1");
        let mut cases = vec![Vec::new(); classes];
        for (case, (&class, &patient)) in truth.iter().zip(patient).enumerate() {
            let probability = probabilities[case * classes + class];
            cases[class].push((if probability > 0.0 { probability.min(1.0) } else { 0.0 }, patient));
        }
        Self {
            error_rate,
            classes: cases.into_iter().map(|of_class| ClassThreshold::fit(of_class, error_rate)).collect(),
        }
    }

    /// For each class, whether one case's `probabilities` leave it possible. A NaN rules nothing out.
    ///
    /// The set may be empty, or lack the likeliest class. Adding classes to it keeps the coverage guarantee.
    ///
    /// # Panics
    /// If there is not one probability a class.
    pub fn set(&self, probabilities: &[f64]) -> Vec<bool> {
        assert_eq!(probabilities.len(), self.classes.len(), "one probability a class");
        self.classes
            .iter()
            .zip(probabilities)
            .map(|(class, &probability)| probability >= class.threshold || probability.is_nan())
            .collect()
    }

    /// The guaranteed upper limit on the probability of ruling out the true class.
    pub fn error_rate(&self) -> f64 {
        self.error_rate
    }

    /// Each class's patients and threshold.
    pub fn classes(&self) -> &[ClassThreshold] {
        &self.classes
    }

    /// Whether `class` had enough patients for the error rate. If not, it is never ruled out.
    pub fn is_guaranteed(&self, class: usize) -> bool {
        self.classes.get(class).is_some_and(|class| class.patients >= Self::patients_needed(self.error_rate))
    }

    /// The fewest patients with which a class can be ruled out at this `error_rate`: 19 at 5%.
    pub fn patients_needed(error_rate: f64) -> usize {
        ((1.0 - ROUNDING) / error_rate - 1.0).ceil().max(1.0) as usize
    }

    /// Whether a value read from a file could have come from [`Self::fit`] with so many `classes`.
    pub fn is_valid(&self, classes: usize) -> bool {
        let highest = |class| f64::from(self.is_guaranteed(class));
        is_rate(self.error_rate)
            && self.classes.len() == classes
            && self.classes.iter().enumerate().all(|(class, fitted)| (0.0..=highest(class)).contains(&fitted.threshold))
    }
}

impl ClassThreshold {
    /// From the class's cases, given as (its probability, patient).
    fn fit(mut cases: Vec<(f64, usize)>, error_rate: f64) -> Self {
        let mut sizes: HashMap<usize, f64> = HashMap::new();
        cases.iter().for_each(|case| *sizes.entry(case.1).or_default() += 1.0);
        cases.sort_unstable_by(|a, b| a.0.total_cmp(&b.0));
        // The new patient has a weight of 1 too, and at worst all of it lies below the threshold.
        let mut spare_weight = error_rate * (sizes.len() + 1) as f64 - 1.0;
        let mut threshold = 0.0;
        for (probability, patient) in cases {
            if spare_weight < -ROUNDING {
                break;
            }
            threshold = probability;
            spare_weight -= 1.0 / sizes[&patient];
        }
        Self { patients: sizes.len(), threshold }
    }
}

fn is_rate(error_rate: f64) -> bool {
    error_rate > 0.0 && error_rate < 1.0
}
