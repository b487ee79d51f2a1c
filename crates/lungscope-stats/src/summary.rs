//! From a model's answers to its figures.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::bootstrap::{LANES, Patient, Patients, Resampled, Weights};
use crate::kappa::{cohen_null_variance, fleiss_null_variance, informative_patients};
use crate::roc::{self, Ranking};
use crate::tally::{ClassTally, Tally};
use crate::{Estimate, Kappa, RocPoint};

/// A model's answers beside the truth, one entry a case.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Outcomes {
    /// The names that `truth` and `predicted` index.
    pub classes: Vec<String>,
    /// The true class.
    pub truth: Vec<usize>,
    /// The predicted class.
    pub predicted: Vec<usize>,
    /// Cases × classes, row-major. Without them there is no ROC curve or AUC; nor for a class with a NaN.
    pub probabilities: Option<Vec<f64>>,
    /// Any number that is the same for all cases of one patient.
    pub patient: Vec<usize>,
}

/// One class against all the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct ClassSummary {
    /// The class.
    pub name: String,
    /// How many cases truly belong to it.
    pub support: usize,
    /// The share of its predictions that were right.
    pub precision: Estimate,
    /// The share of its cases that were found: the sensitivity.
    pub recall: Estimate,
    /// The share of other cases that were not given it.
    pub specificity: Estimate,
    /// The harmonic mean of precision and recall.
    pub f1: Estimate,
    /// The area under its ROC curve.
    pub auc: Estimate,
    /// Its ROC curve, thinned; empty where the AUC is undefined.
    pub roc: Vec<RocPoint>,
}

/// All the figures of one set of [`Outcomes`]. Values are scikit-learn's.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Summary {
    /// How many cases were scored.
    pub cases: usize,
    /// How many patients they come from.
    pub patients: usize,
    /// The share of cases predicted rightly.
    pub accuracy: Estimate,
    /// The mean recall of the classes in the truth.
    pub balanced_accuracy: Estimate,
    /// The mean AUC of the classes that have one.
    pub macro_auc: Estimate,
    /// The mean F1 of the classes in the truth or the predictions.
    pub macro_f1: Estimate,
    /// The mean F1, weighted by support.
    pub weighted_f1: Estimate,
    /// The mean precision of the classes in the truth or the predictions.
    pub macro_precision: Estimate,
    /// The mean precision, weighted by support.
    pub weighted_precision: Estimate,
    /// The mean recall of the classes in the truth or the predictions.
    pub macro_recall: Estimate,
    /// The mean recall, weighted by support, which equals the accuracy.
    pub weighted_recall: Estimate,
    /// Cohen's kappa between prediction and truth.
    pub kappa: Kappa,
    /// Fleiss's kappa with prediction and truth as the two raters.
    pub kappa_fleiss_form: Kappa,
    /// Each class, in the order given.
    pub classes: Vec<ClassSummary>,
    /// The mean of the classes' ROC curves, thinned.
    pub macro_roc: Vec<RocPoint>,
    /// Cases by true class (rows) and predicted class (columns).
    pub confusion: Vec<Vec<usize>>,
}

impl Summary {
    /// Computes every figure and its interval. The same `seed` gives the same result on any number of threads.
    ///
    /// # Panics
    /// If the lists of `outcomes` disagree in length, or index a class that is not named.
    pub fn of(outcomes: &Outcomes, seed: u64) -> Self {
        let cases = outcomes.truth.len();
        let classes = outcomes.classes.len();
        assert!(outcomes.predicted.len() == cases && outcomes.patient.len() == cases, "one entry a case");
        assert!(outcomes.probabilities.as_ref().is_none_or(|all| all.len() == cases * classes), "one row a case");

        let patients = Patients::new(&outcomes.patient, &outcomes.truth, classes);
        let groups: Vec<_> =
            (0..classes).into_par_iter().map(|class| ClassCases::new(outcomes, &patients, class)).collect();
        let tallies = patients.resample(seed, |weights| {
            let by_class: Vec<_> = groups.iter().map(|group| group.tally(weights)).collect();
            std::array::from_fn(|lane| Tally::new(by_class.iter().map(|class| class[lane]).collect()))
        });
        let curves: Vec<_> = groups.iter().filter_map(|group| group.ranking.as_ref()).map(Ranking::curve).collect();

        let overall = |figure: fn(&Tally) -> f64| tallies.estimate(0.0, patients.count as f64, figure);
        // A mean over classes is only as sure as its smallest classes.
        let (in_truth, each) = harmonic_mean(groups.iter().map(|group| group.actual_patients));
        let over_classes = |figure: fn(&Tally) -> f64| tallies.estimate(0.0, in_truth * each, figure);
        let (ranked, each) = harmonic_mean(groups.iter().map(ClassCases::ranked_patients));
        // One wrong patient lowers two classes' AUCs, so two classes are no surer than one.
        let macro_auc = tallies.estimate_auc((ranked - 1.0).max(1.0) * each, |all| all.defined_mean(|class| class.auc));
        let [kappa, kappa_fleiss_form] = kappas(&tallies, &patients);
        Self {
            cases,
            patients: patients.count,
            accuracy: overall(Tally::accuracy),
            balanced_accuracy: over_classes(|all| all.defined_mean(ClassTally::recall)),
            macro_auc,
            macro_f1: over_classes(|all| all.macro_mean(ClassTally::f1)),
            weighted_f1: overall(|all| all.weighted_mean(ClassTally::f1)),
            macro_precision: over_classes(|all| all.macro_mean(ClassTally::precision)),
            weighted_precision: overall(|all| all.weighted_mean(ClassTally::precision)),
            macro_recall: over_classes(|all| all.macro_mean(ClassTally::recall)),
            weighted_recall: overall(Tally::accuracy),
            kappa,
            kappa_fleiss_form,
            classes: groups.par_iter().map(|group| group.summary(outcomes, &patients, &tallies)).collect(),
            macro_roc: roc::thin(&roc::average(&curves)),
            confusion: confusion(outcomes),
        }
    }
}

/// The cases that bear on one class, each given by its patient.
struct ClassCases {
    class: usize,
    hits: Vec<Patient>,
    misses: Vec<Patient>,
    false_alarms: Vec<Patient>,
    ranking: Option<Ranking>,
    /// How many patients have a case of the class.
    actual_patients: f64,
    /// How many have a case of another class.
    other_patients: f64,
}

impl ClassCases {
    fn new(outcomes: &Outcomes, patients: &Patients, class: usize) -> Self {
        let mut hits = Vec::new();
        let mut misses = Vec::new();
        let mut false_alarms = Vec::new();
        let cases = || outcomes.truth.iter().map(|&truth| truth == class).zip(&patients.of_case);
        for ((actual, &patient), &predicted) in cases().zip(&outcomes.predicted) {
            match (actual, predicted == class) {
                (true, true) => hits.push(patient),
                (true, false) => misses.push(patient),
                (false, true) => false_alarms.push(patient),
                (false, false) => {}
            }
        }
        let ranking = outcomes.probabilities.as_ref().and_then(|all| {
            let rows = all.chunks_exact(outcomes.classes.len());
            Ranking::new(rows.zip(cases()).map(|(row, (actual, &patient))| (row[class], actual, patient)).collect())
        });
        let actual_patients = patients.distinct(hits.iter().chain(&misses));
        let other_patients = patients.distinct(cases().filter(|(actual, _)| !actual).map(|(_, patient)| patient));
        Self { class, hits, misses, false_alarms, ranking, actual_patients, other_patients }
    }

    /// How many patients the AUC rests on: those of the smaller side.
    fn ranked_patients(&self) -> f64 {
        self.actual_patients.min(self.other_patients)
    }

    fn tally(&self, weights: &Weights) -> [ClassTally; LANES] {
        let [hits, misses, alarms] = [&self.hits, &self.misses, &self.false_alarms].map(|cases| weights.total(cases));
        let auc = self.ranking.as_ref().map_or([f64::NAN; LANES], |ranking| ranking.auc(weights));
        std::array::from_fn(|lane| ClassTally {
            hits: hits[lane],
            actual: hits[lane] + misses[lane],
            called: hits[lane] + alarms[lane],
            auc: auc[lane],
        })
    }

    fn summary(&self, outcomes: &Outcomes, patients: &Patients, tallies: &Resampled<Tally>) -> ClassSummary {
        let class = self.class;
        let estimate = |patients, figure: fn(&ClassTally) -> f64| {
            tallies.estimate(0.0, patients, |all| figure(&all.classes[class]))
        };
        let called = || self.hits.iter().chain(&self.false_alarms);
        ClassSummary {
            name: outcomes.classes[class].clone(),
            support: self.hits.len() + self.misses.len(),
            precision: estimate(patients.distinct(called()), ClassTally::precision),
            recall: estimate(self.actual_patients, ClassTally::recall),
            specificity: tallies.estimate(0.0, self.other_patients, |all| all.classes[class].specificity(all.cases)),
            f1: estimate(patients.distinct(called().chain(&self.misses)), ClassTally::f1),
            auc: tallies.estimate_auc(self.ranked_patients(), |all| all.classes[class].auc),
            roc: self.ranking.as_ref().map(|ranking| roc::thin(&ranking.curve())).unwrap_or_default(),
        }
    }
}

/// Cohen's kappa, and Fleiss's.
fn kappas(tallies: &Resampled<Tally>, patients: &Patients) -> [Kappa; 2] {
    let all = &tallies.observed;
    let own: Vec<_> = all.classes.iter().map(|class| (class.actual / all.cases, class.called / all.cases)).collect();
    let pooled: Vec<_> = all.pooled_shares().collect();
    let informative = informative_patients(patients.count, &pooled);
    let independent = patients.effective();
    [
        Kappa::new(tallies, Tally::cohen_kappa, informative, cohen_null_variance(&own) / independent),
        Kappa::new(tallies, Tally::fleiss_kappa, informative, fleiss_null_variance(&pooled) / independent),
    ]
}

/// How many of the sizes are above zero, and the harmonic mean of those.
fn harmonic_mean(sizes: impl Iterator<Item = f64>) -> (f64, f64) {
    let (count, sum) = sizes.filter(|&size| size > 0.0).fold((0.0, 0.0), |(n, sum), size| (n + 1.0, sum + 1.0 / size));
    (count, count / sum)
}

fn confusion(outcomes: &Outcomes) -> Vec<Vec<usize>> {
    let mut counts = vec![vec![0; outcomes.classes.len()]; outcomes.classes.len()];
    outcomes.truth.iter().zip(&outcomes.predicted).for_each(|(&truth, &predicted)| counts[truth][predicted] += 1);
    counts
}
