//! Agreement among human readers, and of each with the label.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF};

use crate::bootstrap::{PatientIndex, Patients, REPLICATES_PER_PASS, ReplicateWeights};
use crate::comparison::holm;
use crate::estimate::p_value_over_folds;
use crate::kappa::{beyond_chance, fleiss_null_variance, informative_patients};
use crate::{ClassSummary, Estimate, Kappa, Outcomes, Summary};

/// Several readers' answers, one entry a case.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// The names that labels and ratings index.
    pub classes: Vec<String>,
    /// The label, where there is one.
    pub truth: Vec<Option<usize>>,
    /// Any number that is the same for all cases of one patient.
    pub patient: Vec<usize>,
    /// Each reader's name and ratings; `None` is a blank.
    pub readers: Vec<(String, Vec<Option<usize>>)>,
}

/// One reader against the label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReaderScore {
    /// The reader.
    pub name: String,
    /// How many labelled cases they rated.
    pub cases: usize,
    /// The share of those on which they gave the label.
    pub accuracy: Estimate,
    /// Cohen's kappa against the label.
    pub kappa: Kappa,
    /// Each class, in the order given.
    pub classes: Vec<ReaderClass>,
    /// Their cases by label and then by rating, in the order of `classes`.
    #[serde(default)]
    pub confusion: Vec<Vec<usize>>,
    /// The test of their accuracy against a model's, if the two share any case.
    #[serde(default)]
    pub against_model: Option<ReaderTest>,
}

/// A reader and a model, on the labelled cases that both answered.
///
/// The test is the exact sign test over patients, so that a patient's cases count as one piece of evidence. With one
/// case for each patient it is McNemar's exact test.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReaderTest {
    /// How many such cases there are.
    pub cases: usize,
    /// The reader's accuracy on them.
    pub reader_accuracy: f64,
    /// The model's.
    pub model_accuracy: f64,
    /// The patients of whom the reader got more cases right.
    pub reader_better: usize,
    /// Those of whom the model did.
    pub model_better: usize,
    /// Two-sided, against no difference.
    pub p_value: f64,
    /// With Holm's correction over the readers.
    pub holm_p_value: f64,
}

/// One reader on one class against all the others: a point on that class's ROC plot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ReaderClass {
    /// The class.
    pub name: String,
    /// The share of its cases that they found.
    pub sensitivity: Estimate,
    /// The share of other cases that they did not give it.
    pub specificity: Estimate,
}

/// How far readers agree with one another and with the label.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Agreement {
    /// Fleiss's kappa among the readers.
    pub fleiss_kappa: Kappa,
    /// How many cases it rests on: those with two ratings or more.
    pub shared_cases: usize,
    /// Each reader, in the order given.
    pub readers: Vec<ReaderScore>,
}

impl Agreement {
    /// Computes every metric and its interval. The same `seed` gives the same result on any number of threads.
    ///
    /// # Panics
    /// If a list of `readings` is shorter than `truth`, or indexes a class that is not named.
    pub fn of(readings: &Readings, seed: u64) -> Self {
        let shared: Vec<usize> = (0..readings.truth.len()).filter(|&case| readings.ratings(case).count() > 1).collect();
        Self {
            fleiss_kappa: fleiss_kappa(readings, &shared, seed),
            shared_cases: shared.len(),
            readers: readings.readers.iter().map(|(name, ratings)| readings.score(name, ratings, seed)).collect(),
        }
    }

    /// Tests each reader of the same `readings` against a model. `predicted` has its class for each case on which it
    /// can be judged, and `folds` is as [`Outcomes::folds`].
    ///
    /// # Panics
    /// If a list is shorter than the readings' `truth`.
    pub fn test_against_model(&mut self, readings: &Readings, predicted: &[Option<usize>], folds: usize) {
        for (reader, (_, ratings)) in self.readers.iter_mut().zip(&readings.readers) {
            reader.against_model = ReaderTest::of(readings, ratings, predicted, folds);
        }
        let tests = self.readers.iter_mut().filter_map(|reader| reader.against_model.as_mut());
        for (test, corrected) in holm(tests.map(|test| (test.p_value, test))) {
            test.holm_p_value = corrected;
        }
    }
}

impl ReaderTest {
    fn of(readings: &Readings, ratings: &[Option<usize>], predicted: &[Option<usize>], folds: usize) -> Option<Self> {
        let mut cases = 0;
        // For each patient, how many cases the reader got right, and how many the model did.
        let mut right = BTreeMap::<usize, [usize; 2]>::new();
        for (case, &truth) in readings.truth.iter().enumerate() {
            if truth.is_some() && ratings[case].is_some() && predicted[case].is_some() {
                let [reader, model] = right.entry(readings.patient[case]).or_default();
                *reader += usize::from(ratings[case] == truth);
                *model += usize::from(predicted[case] == truth);
                cases += 1;
            }
        }
        if cases == 0 {
            return None;
        }
        let accuracy = |who: usize| right.values().map(|right| right[who]).sum::<usize>() as f64 / cases as f64;
        let reader_better = right.values().filter(|[reader, model]| reader > model).count();
        let model_better = right.values().filter(|[reader, model]| reader < model).count();
        let tail = Binomial::new(0.5, (reader_better + model_better) as u64).ok()?;
        let exact = (2.0 * tail.cdf(reader_better.min(model_better) as u64)).min(1.0);
        let p_value = p_value_over_folds(exact, folds);
        Some(Self {
            cases,
            reader_accuracy: accuracy(0),
            model_accuracy: accuracy(1),
            reader_better,
            model_better,
            p_value,
            holm_p_value: p_value,
        })
    }
}

impl Readings {
    fn ratings(&self, case: usize) -> impl Iterator<Item = usize> {
        self.readers.iter().filter_map(move |(_, ratings)| ratings[case])
    }

    fn score(&self, name: &str, ratings: &[Option<usize>], seed: u64) -> ReaderScore {
        let rated = |case: usize| Some((self.truth[case]?, ratings[case]?, self.patient[case]));
        let (truth, predicted, patient) = (0..self.truth.len()).filter_map(rated).collect();
        let outcomes =
            Outcomes { classes: self.classes.clone(), truth, predicted, probabilities: None, patient, folds: 0 };
        let Summary { cases, accuracy, kappa, classes, confusion, .. } = Summary::of(&outcomes, seed);
        let point = |class: ClassSummary| ReaderClass {
            name: class.name,
            sensitivity: class.recall,
            specificity: class.specificity,
        };
        let classes = classes.into_iter().map(point).collect();
        ReaderScore { name: name.to_owned(), cases, accuracy, kappa, classes, confusion, against_model: None }
    }
}

/// Cases whose ratings are the same, whoever gave them.
struct RatingPattern {
    /// Each class that was given, with its share of the ratings.
    shares: Vec<(usize, f64)>,
    /// How many pairs of ratings a case has.
    pairs: f64,
    agreeing_pairs: f64,
    cases: Vec<PatientIndex>,
}

impl RatingPattern {
    fn new(sorted_ratings: &[usize], cases: Vec<PatientIndex>) -> Self {
        let pairs = |ratings: &[usize]| (ratings.len() * (ratings.len() - 1) / 2) as f64;
        let alike = || sorted_ratings.chunk_by(|a, b| a == b);
        Self {
            shares: alike().map(|same| (same[0], same.len() as f64 / sorted_ratings.len() as f64)).collect(),
            pairs: pairs(sorted_ratings),
            agreeing_pairs: alike().map(pairs).sum(),
            cases,
        }
    }
}

/// Sums over the cases of one replicate. Every case counts the same, however many readers rated it.
struct AgreementSums {
    cases: f64,
    agreement: f64,
    class_totals: Vec<f64>,
}

impl AgreementSums {
    fn of(patterns: &[RatingPattern], classes: usize, weights: &ReplicateWeights) -> [Self; REPLICATES_PER_PASS] {
        let mut resampled =
            std::array::from_fn(|_| Self { cases: 0.0, agreement: 0.0, class_totals: vec![0.0; classes] });
        for pattern in patterns {
            for (sums, cases) in resampled.iter_mut().zip(weights.total(&pattern.cases)) {
                sums.cases += cases;
                sums.agreement += cases * pattern.agreeing_pairs / pattern.pairs;
                pattern.shares.iter().for_each(|&(class, share)| sums.class_totals[class] += cases * share);
            }
        }
        resampled
    }

    fn shares(&self) -> impl Iterator<Item = f64> {
        self.class_totals.iter().map(|total| total / self.cases)
    }

    fn kappa(&self) -> f64 {
        beyond_chance(self.agreement / self.cases, self.shares().map(|share| share * share).sum())
    }
}

fn fleiss_kappa(readings: &Readings, cases: &[usize], seed: u64) -> Kappa {
    let classes = readings.classes.len();
    // Cases without a label are resampled as one more class.
    let (ids, strata): (Vec<_>, Vec<_>) =
        cases.iter().map(|&case| (readings.patient[case], readings.truth[case].unwrap_or(classes))).unzip();
    let patients = Patients::new(&ids, &strata, classes + 1);

    let mut by_ratings: BTreeMap<Vec<usize>, Vec<PatientIndex>> = BTreeMap::new();
    for (&case, &patient) in cases.iter().zip(&patients.of_case) {
        let mut ratings: Vec<usize> = readings.ratings(case).collect();
        ratings.sort_unstable();
        by_ratings.entry(ratings).or_default().push(patient);
    }
    let patterns: Vec<_> = by_ratings.into_iter().map(|(ratings, cases)| RatingPattern::new(&ratings, cases)).collect();

    let resampled = patients.resample(seed, |weights| AgreementSums::of(&patterns, classes, weights));
    let shares: Vec<f64> = resampled.observed.shares().collect();
    let per_pair: f64 = patterns.iter().map(|pattern| pattern.cases.len() as f64 / pattern.pairs).sum();
    let null_variance = fleiss_null_variance(&shares) * per_pair / cases.len() as f64 / patients.effective();
    Kappa::new(&resampled, AgreementSums::kappa, informative_patients(patients.count, &shares), null_variance)
}
