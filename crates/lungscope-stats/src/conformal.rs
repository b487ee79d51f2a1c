//! Class-conditional (Mondrian) conformal prediction: which classes a case's probabilities rule out, at a stated error
//! rate for every class.
//!
//! Each class is calibrated on its own cases. Each patient has a total weight of 1, split evenly among their cases, so
//! no case is discarded and the coverage guarantee holds however correlated a patient's cases are. With one case for
//! each patient, the threshold is the usual order statistic.
//!
//! [`Conformal::fit_tree`] also makes the most of classes with too few patients for the error rate.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Serialize};

/// Allowance for rounding, so that 20 × 0.05 counts as 1.
const ROUNDING: f64 = 1e-9;
/// These support an error rate of 20%. A higher one would promise nothing of use.
const FEWEST_PATIENTS: usize = 4;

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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ClassThreshold {
    /// How many patients had a case of the class.
    pub patients: usize,
    /// The class is ruled out below this probability. It is 0 where the patients are too few to rule it out at all.
    pub threshold: f64,
    /// Only [`Conformal::fit_tree`] sets this, for a class with too few patients for the error rate.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    branches_above: Option<Vec<BranchThreshold>>,
}

/// A branch of the label tree, which is ruled out if its classes' probabilities add up to less than the threshold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct BranchThreshold {
    classes: Vec<usize>,
    threshold: f64,
}

/// A calibration case whose label is a node of a label tree.
#[derive(Clone, Debug)]
pub struct TreeCase<'a> {
    /// The classes at or beneath its label.
    pub classes: Vec<usize>,
    /// Of each class.
    pub probabilities: &'a [f64],
    /// Any number that is the same for all cases of one patient.
    pub patient: usize,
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
            cases[class].push((probabilities[case * classes + class], patient));
        }
        Self {
            error_rate,
            classes: cases.into_iter().map(|of_class| ClassThreshold::fit(of_class, error_rate)).collect(),
        }
    }

    /// The same, but a class with too few patients for the error rate can still be ruled out, in two ways:
    ///
    /// - by itself, at the lowest rate that its n patients support, 1 / (n + 1), if it has four or more;
    /// - with any of the `branches` above it, each of which is calibrated at the error rate on all the
    ///   patients beneath it.
    ///
    /// Each branch is given as its classes.
    ///
    /// # Panics
    /// As [`Self::fit`] does.
    pub fn fit_tree(classes: usize, branches: &[Vec<usize>], cases: &[TreeCase], error_rate: f64) -> Self {
        assert!(is_rate(error_rate), "an error rate lies between 0 and 1");
        // The cases whose label lies `within` some classes, each with its probability of the classes of `branch`.
        let scored = |within: &[usize], branch: &[usize]| -> Vec<_> {
            let is_within =
                |case: &&TreeCase| !case.classes.is_empty() && case.classes.iter().all(|class| within.contains(class));
            cases.iter().filter(is_within).map(|case| (total(case.probabilities, branch), case.patient)).collect()
        };
        let fit_class = |class: usize| {
            let mut fitted = ClassThreshold::fit_at_best_rate(scored(&[class], &[class]), error_rate);
            if fitted.patients < Self::patients_needed(error_rate) {
                let above = branches.iter().filter(|branch| branch.len() > 1 && branch.contains(&class));
                let thresholds = above.map(|branch| {
                    let of_all = ClassThreshold::fit(scored(branch, branch), error_rate).threshold;
                    // The branch's error rate could otherwise be spent wholly on this class.
                    let of_class = scored(&[class], branch).into_iter().map(|(probability, _)| probability);
                    BranchThreshold { classes: branch.clone(), threshold: of_class.fold(of_all, f64::min) }
                });
                fitted.branches_above = Some(thresholds.collect());
            }
            fitted
        };
        Self { error_rate, classes: (0..classes).map(fit_class).collect() }
    }

    /// For each class, whether one case's `probabilities` leave it possible. A NaN rules nothing out.
    ///
    /// The set may be empty, or lack the likeliest class. Adding classes to it keeps the coverage guarantee.
    ///
    /// # Panics
    /// If there is not one probability a class.
    pub fn set(&self, probabilities: &[f64]) -> Vec<bool> {
        self.set_keeping_branches(probabilities, &[])
    }

    /// The same, but no branch that holds one of the `kept` classes is ruled out as a whole.
    ///
    /// # Panics
    /// As [`Self::set`] does.
    pub fn set_keeping_branches(&self, probabilities: &[f64], kept: &[usize]) -> Vec<bool> {
        assert_eq!(probabilities.len(), self.classes.len(), "one probability a class");
        let is_ruled_out = |(class, &probability): (&ClassThreshold, &f64)| {
            let above = class.branches_above.iter().flatten();
            let mut above = above.filter(|branch| !branch.classes.iter().any(|class| kept.contains(class)));
            probability < class.threshold
                || above.any(|branch| total(probabilities, &branch.classes) < branch.threshold)
        };
        self.classes.iter().zip(probabilities).map(|class| !is_ruled_out(class)).collect()
    }

    /// The guaranteed upper limit on the probability of ruling out the true class.
    pub fn error_rate(&self) -> f64 {
        self.error_rate
    }

    /// Each class's patients and threshold.
    pub fn classes(&self) -> &[ClassThreshold] {
        &self.classes
    }

    /// The error rate at which `class` is ruled out by itself. Nothing if it never is.
    pub fn error_rate_of(&self, class: usize) -> Option<f64> {
        if self.is_guaranteed(class) {
            return Some(self.error_rate);
        }
        let patients = self.classes.get(class)?.patients;
        (self.is_relaxed(class) && patients >= FEWEST_PATIENTS).then(|| best_rate(patients))
    }

    /// Whether [`Self::fit_tree`] found `class` to have too few patients for the error rate.
    pub fn is_relaxed(&self, class: usize) -> bool {
        self.classes.get(class).is_some_and(|class| class.branches_above.is_some())
    }

    /// Whether `class` had enough patients for the error rate.
    pub fn is_guaranteed(&self, class: usize) -> bool {
        self.classes.get(class).is_some_and(|class| class.patients >= Self::patients_needed(self.error_rate))
    }

    /// The fewest patients with which a class can be ruled out at this `error_rate`: 19 at 5%.
    pub fn patients_needed(error_rate: f64) -> usize {
        ((1.0 - ROUNDING) / error_rate - 1.0).ceil().max(1.0) as usize
    }

    /// Whether a value read from a file could have come from [`Self::fit`] with so many `classes`.
    pub fn is_valid(&self, classes: usize) -> bool {
        let highest = |class| f64::from(self.error_rate_of(class).is_some());
        let branches = self.classes.iter().flat_map(|class| class.branches_above.iter().flatten());
        is_rate(self.error_rate)
            && self.classes.len() == classes
            && branches.flat_map(|branch| &branch.classes).all(|&class| class < classes)
            && self.classes.iter().enumerate().all(|(class, fitted)| (0.0..=highest(class)).contains(&fitted.threshold))
    }
}

impl ClassThreshold {
    /// At the error rate, or else at the lowest that the patients support, if there is one.
    fn fit_at_best_rate(cases: Vec<(f64, usize)>, error_rate: f64) -> Self {
        let patients = cases.iter().map(|case| case.1).collect::<HashSet<_>>().len();
        Self::fit(cases, if patients >= FEWEST_PATIENTS { error_rate.max(best_rate(patients)) } else { error_rate })
    }

    /// The highest threshold below which a new patient's case falls with a chance of at most `error_rate`.
    /// `cases` are those of one class, each given as (its probability, patient).
    pub fn fit(mut cases: Vec<(f64, usize)>, error_rate: f64) -> Self {
        for (probability, _) in &mut cases {
            *probability = if *probability > 0.0 { probability.min(1.0) } else { 0.0 };
        }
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
        Self { patients: sizes.len(), threshold, branches_above: None }
    }
}

fn best_rate(patients: usize) -> f64 {
    1.0 / (patients as f64 + 1.0)
}

fn total(probabilities: &[f64], classes: &[usize]) -> f64 {
    classes.iter().map(|&class| probabilities[class]).sum()
}

fn is_rate(error_rate: f64) -> bool {
    error_rate > 0.0 && error_rate < 1.0
}
