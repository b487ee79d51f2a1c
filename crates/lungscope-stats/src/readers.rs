//! Agreement among human readers, and of each with the label.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::bootstrap::{PatientIndex, Patients, REPLICATES_PER_PASS, ReplicateWeights};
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
        let Summary { cases, accuracy, kappa, classes, .. } = Summary::of(&outcomes, seed);
        let point = |class: ClassSummary| ReaderClass {
            name: class.name,
            sensitivity: class.recall,
            specificity: class.specificity,
        };
        ReaderScore { name: name.to_owned(), cases, accuracy, kappa, classes: classes.into_iter().map(point).collect() }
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
