//! From a model's predictions to its metrics.

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::bootstrap::{PatientIndex, Patients, REPLICATES_PER_PASS, ReplicateWeights, Resampled};
use crate::confusion::{ClassCounts, ConfusionCounts};
use crate::kappa::{cohen_null_variance, fleiss_null_variance, informative_patients};
use crate::roc::{self, Ranking};
use crate::{Calibration, Estimate, Kappa, NetBenefit, PrecisionRecallPoint, RocPoint, decision_curve, forecasts};

/// A model's predictions and the true labels, one entry a case.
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
    /// How many folds of a cross-validation are pooled here. With 0 or 1 the cases test one fixed model. With more,
    /// intervals and tests also allow for the variance of training.
    #[serde(default)]
    pub folds: usize,
}

/// One class against all the others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// The negative predictive value: the share of the cases not given it that were of another class.
    #[serde(default)]
    pub npv: Estimate,
    /// The harmonic mean of precision and recall.
    pub f1: Estimate,
    /// The area under its ROC curve.
    pub auc: Estimate,
    /// Its ROC curve, thinned; empty where the AUC is undefined.
    pub roc: Vec<RocPoint>,
    /// The area under its precision-recall curve, without interpolation.
    #[serde(default)]
    pub average_precision: Estimate,
    /// That curve, thinned; empty where the AUC is undefined.
    #[serde(default)]
    pub precision_recall: Vec<PrecisionRecallPoint>,
    /// The mean squared error of its probability.
    #[serde(default)]
    pub brier_score: Estimate,
    /// The calibration slope and intercept of its probability.
    #[serde(default)]
    pub calibration: Calibration,
    /// Its decision curve; empty where the AUC or the Brier score is undefined.
    #[serde(default)]
    pub decision_curve: Vec<NetBenefit>,
}

/// All the metrics of one set of [`Outcomes`]. Values are scikit-learn's.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
    /// The mean average precision of the same classes.
    #[serde(default)]
    pub macro_average_precision: Estimate,
    /// The sum of the classes' Brier scores, from 0 to 2. With two classes it is their mean, from 0 to 1.
    #[serde(default)]
    pub brier_score: Estimate,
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
    /// Computes every metric and its interval. The same `seed` gives the same result on any number of threads.
    ///
    /// # Panics
    /// If the lists of `outcomes` disagree in length, or index a class that is not named.
    pub fn of(outcomes: &Outcomes, seed: u64) -> Self {
        let cases = outcomes.truth.len();
        let classes = outcomes.classes.len();
        assert!(outcomes.predicted.len() == cases && outcomes.patient.len() == cases, "one entry a case");
        assert!(outcomes.probabilities.as_ref().is_none_or(|all| all.len() == cases * classes), "one row a case");

        let patients = Patients::of(outcomes);
        let groups: Vec<_> =
            (0..classes).into_par_iter().map(|class| ClassCases::new(outcomes, &patients, class)).collect();
        let mut resampled = patients.resample(seed, |weights| {
            let by_class: Vec<_> = groups.iter().map(|group| group.counts(weights)).collect();
            std::array::from_fn(|replicate| {
                ConfusionCounts::new(by_class.iter().map(|class| class[replicate]).collect())
            })
        });
        // Resampling skips thresholds in a large cohort, which the value itself must not.
        for (counts, group) in resampled.observed.classes.iter_mut().zip(&groups) {
            counts.average_precision = group.ranking.as_ref().map_or(f64::NAN, Ranking::average_precision);
        }
        let curves: Vec<_> = groups.iter().filter_map(|group| group.ranking.as_ref()).map(Ranking::curve).collect();

        let overall = |metric: fn(&ConfusionCounts) -> f64| resampled.estimate(0.0, patients.count as f64, metric);
        // The smallest classes limit the precision of a macro average, so its sample size is from their harmonic mean.
        let (in_truth, each) = harmonic_mean(groups.iter().map(|group| group.actual_patients));
        let macro_averaged = |metric: fn(&ConfusionCounts) -> f64| resampled.estimate(0.0, in_truth * each, metric);
        let (ranked, each) = harmonic_mean(groups.iter().map(ClassCases::ranked_patients));
        // One misranked patient lowers two classes' AUCs, so one class fewer counts towards the sample size.
        let macro_auc =
            resampled.estimate_auc((ranked - 1.0).max(1.0) * each, |all| all.defined_mean(|class| class.auc));
        let [kappa, kappa_fleiss_form] = kappas(&resampled, &patients);
        Self {
            cases,
            patients: patients.count,
            accuracy: overall(ConfusionCounts::accuracy),
            balanced_accuracy: macro_averaged(|all| all.defined_mean(ClassCounts::recall)),
            macro_auc,
            macro_average_precision: resampled
                .estimate(0.0, (ranked - 1.0).max(1.0) * each, |all| all.defined_mean(|class| class.average_precision)),
            brier_score: overall(ConfusionCounts::half_brier_score).times(if classes > 2 { 2.0 } else { 1.0 }),
            macro_f1: macro_averaged(|all| all.macro_mean(ClassCounts::f1)),
            weighted_f1: overall(|all| all.weighted_mean(ClassCounts::f1)),
            macro_precision: macro_averaged(|all| all.macro_mean(ClassCounts::precision)),
            weighted_precision: overall(|all| all.weighted_mean(ClassCounts::precision)),
            macro_recall: macro_averaged(|all| all.macro_mean(ClassCounts::recall)),
            weighted_recall: overall(ConfusionCounts::accuracy),
            kappa,
            kappa_fleiss_form,
            classes: groups.par_iter().map(|group| group.summary(outcomes, &patients, &resampled)).collect(),
            macro_roc: roc::thin(&roc::average(&curves)),
            confusion: confusion_matrix(outcomes),
        }
    }
}

/// The cases that bear on one class, each given by its patient.
struct ClassCases {
    class: usize,
    true_positives: Vec<PatientIndex>,
    false_negatives: Vec<PatientIndex>,
    false_positives: Vec<PatientIndex>,
    ranking: Option<Ranking>,
    /// Each patient's part of the Brier score, if there are probabilities.
    squared_errors: Option<Vec<f64>>,
    /// How many patients have a case of the class.
    actual_patients: f64,
    /// How many have a case of another class.
    other_patients: f64,
}

impl ClassCases {
    fn new(outcomes: &Outcomes, patients: &Patients, class: usize) -> Self {
        let mut true_positives = Vec::new();
        let mut false_negatives = Vec::new();
        let mut false_positives = Vec::new();
        let cases = || outcomes.truth.iter().map(|&truth| truth == class).zip(&patients.of_case);
        for ((actual, &patient), &predicted) in cases().zip(&outcomes.predicted) {
            match (actual, predicted == class) {
                (true, true) => true_positives.push(patient),
                (true, false) => false_negatives.push(patient),
                (false, true) => false_positives.push(patient),
                (false, false) => {}
            }
        }
        let ranking = outcomes.probabilities.as_ref().and_then(|all| {
            let rows = all.chunks_exact(outcomes.classes.len());
            Ranking::new(rows.zip(cases()).map(|(row, (actual, &patient))| (row[class], actual, patient)).collect())
        });
        let actual_patients = patients.distinct(true_positives.iter().chain(&false_negatives));
        let other_patients = patients.distinct(cases().filter(|(actual, _)| !actual).map(|(_, patient)| patient));
        let squared_errors = forecasts::of_class(outcomes, patients, class)
            .map(|forecasts| forecasts::squared_errors(&forecasts, patients));
        Self {
            class,
            true_positives,
            false_negatives,
            false_positives,
            ranking,
            squared_errors,
            actual_patients,
            other_patients,
        }
    }

    /// How many patients the AUC rests on: those of the smaller side.
    fn ranked_patients(&self) -> f64 {
        self.actual_patients.min(self.other_patients)
    }

    fn counts(&self, weights: &ReplicateWeights) -> [ClassCounts; REPLICATES_PER_PASS] {
        let [true_positives, false_negatives, false_positives] =
            [&self.true_positives, &self.false_negatives, &self.false_positives].map(|cases| weights.total(cases));
        let undefined = [f64::NAN; REPLICATES_PER_PASS];
        let ranking = self.ranking.as_ref();
        let auc = ranking.map_or(undefined, |ranking| ranking.auc(weights));
        let average_precision = ranking.map_or(undefined, |ranking| ranking.resampled_average_precision(weights));
        let squared_error = self.squared_errors.as_ref().map_or(undefined, |errors| weights.weighted_sum(errors));
        std::array::from_fn(|replicate| ClassCounts {
            true_positives: true_positives[replicate],
            actual: true_positives[replicate] + false_negatives[replicate],
            predicted: true_positives[replicate] + false_positives[replicate],
            auc: auc[replicate],
            average_precision: average_precision[replicate],
            squared_error: squared_error[replicate],
        })
    }

    fn summary(
        &self,
        outcomes: &Outcomes,
        patients: &Patients,
        resampled: &Resampled<ConfusionCounts>,
    ) -> ClassSummary {
        let class = self.class;
        let estimate = |patients, metric: fn(&ClassCounts) -> f64| {
            resampled.estimate(0.0, patients, |all| metric(&all.classes[class]))
        };
        let predicted = || self.true_positives.iter().chain(&self.false_positives);
        let cases = outcomes.predicted.iter().zip(&patients.of_case);
        let not_predicted = patients.distinct(cases.filter(|case| *case.0 != class).map(|(_, patient)| patient));
        // Only a class with cases on both sides has a calibration or a decision curve.
        let forecasts = self.ranking.as_ref().and_then(|_| forecasts::of_class(outcomes, patients, class));
        let calibration = |forecasts| Calibration::of(forecasts, patients, self.ranked_patients());
        ClassSummary {
            name: outcomes.classes[class].clone(),
            support: self.true_positives.len() + self.false_negatives.len(),
            precision: estimate(patients.distinct(predicted()), ClassCounts::precision),
            recall: estimate(self.actual_patients, ClassCounts::recall),
            specificity: resampled.estimate(0.0, self.other_patients, |all| all.classes[class].specificity(all.cases)),
            npv: resampled.estimate(0.0, not_predicted, |all| all.classes[class].negative_predictive_value(all.cases)),
            f1: estimate(patients.distinct(predicted().chain(&self.false_negatives)), ClassCounts::f1),
            auc: resampled.estimate_auc(self.ranked_patients(), |all| all.classes[class].auc),
            roc: self.ranking.as_ref().map(|ranking| roc::thin(&ranking.curve())).unwrap_or_default(),
            average_precision: estimate(self.actual_patients, |counts| counts.average_precision),
            precision_recall: self.ranking.as_ref().map(Ranking::precision_recall_curve).unwrap_or_default(),
            brier_score: resampled
                .estimate(0.0, patients.count as f64, |all| all.classes[class].squared_error / all.cases),
            calibration: forecasts.as_deref().map(calibration).unwrap_or_default(),
            decision_curve: forecasts.as_deref().map(decision_curve::of).unwrap_or_default(),
        }
    }
}

/// Cohen's kappa, and Fleiss's.
fn kappas(resampled: &Resampled<ConfusionCounts>, patients: &Patients) -> [Kappa; 2] {
    let all = &resampled.observed;
    let marginals: Vec<_> =
        all.classes.iter().map(|class| (class.actual / all.cases, class.predicted / all.cases)).collect();
    let pooled: Vec<_> = all.pooled_shares().collect();
    let informative = informative_patients(patients.count, &pooled);
    let independent = patients.effective() / patients.training_inflation();
    [
        Kappa::new(resampled, ConfusionCounts::cohen_kappa, informative, cohen_null_variance(&marginals) / independent),
        Kappa::new(resampled, ConfusionCounts::fleiss_kappa, informative, fleiss_null_variance(&pooled) / independent),
    ]
}

/// How many of the sizes are above zero, and the harmonic mean of those.
fn harmonic_mean(sizes: impl Iterator<Item = f64>) -> (f64, f64) {
    let (count, sum) = sizes.filter(|&size| size > 0.0).fold((0.0, 0.0), |(n, sum), size| (n + 1.0, sum + 1.0 / size));
    (count, count / sum)
}

fn confusion_matrix(outcomes: &Outcomes) -> Vec<Vec<usize>> {
    let mut counts = vec![vec![0; outcomes.classes.len()]; outcomes.classes.len()];
    outcomes.truth.iter().zip(&outcomes.predicted).for_each(|(&truth, &predicted)| counts[truth][predicted] += 1);
    counts
}
