//! One interface to the five classifiers.

use std::fmt;

use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::forest::Forest;
use super::logistic::Logistic;
use super::neighbours::Neighbours;
use super::svm::Svm;
use super::{FitError, classes_present, require};

/// Products of larger values would overflow an SVM's kernel.
const LARGEST: f64 = 1e15;

/// A kind of classifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClassifierKind {
    /// A vote of the nearest training rows.
    Knn,
    /// A support vector machine with a linear kernel.
    LinearSvm,
    /// A support vector machine with a Gaussian kernel.
    RbfSvm,
    /// A random forest.
    Forest,
    /// Logistic regression with an L2 penalty.
    Logistic,
}

impl fmt::Display for ClassifierKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(match self {
            Self::Knn => "k-nearest neighbours",
            Self::LinearSvm => "linear SVM",
            Self::RbfSvm => "RBF SVM",
            Self::Forest => "random forest",
            Self::Logistic => "logistic regression",
        })
    }
}

/// How a [`Classifier`] is fitted. The defaults are scikit-learn's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClassifierSettings {
    /// How many neighbours vote, or all rows if there are fewer.
    pub neighbours: usize,
    /// The weight of the loss against the penalty, C, in an SVM and in logistic regression.
    pub cost: f64,
    /// The size of a forest.
    pub trees: usize,
    /// Whether rows are weighted inversely to their class's frequency, as by `class_weight="balanced"`.
    pub weigh_classes: bool,
    /// Fixes a forest's draws and an SVM's folds.
    pub seed: u64,
}

impl Default for ClassifierSettings {
    fn default() -> Self {
        Self { neighbours: 5, cost: 1.0, trees: 100, weigh_classes: false, seed: 0 }
    }
}

impl ClassifierSettings {
    /// # Errors
    /// Names the first setting that is out of range.
    pub fn check(&self) -> Result<(), FitError> {
        require(self.neighbours > 0, FitError::Setting("neighbours must be 1 or more"))?;
        require((1e-6..=1e6).contains(&self.cost), FitError::Setting("cost must be from 0.000001 to 1,000,000"))?;
        require((1..=10_000).contains(&self.trees), FitError::Setting("trees must be from 1 to 10,000"))
    }
}

/// Training rows of two or more classes, numbered without gaps.
pub(super) struct TrainingData<'a> {
    pub rows: &'a [Vec<f64>],
    pub labels: Vec<usize>,
    /// How much a row of each class counts.
    pub class_weights: Vec<f64>,
    pub settings: &'a ClassifierSettings,
}

/// A fitted [`ClassifierKind`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Classifier {
    inputs: usize,
    classes: usize,
    /// The classes that had training rows, which are all that `fitted` knows.
    present: Vec<usize>,
    fitted: FittedClassifier,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum FittedClassifier {
    Neighbours(Neighbours),
    Svm(Svm),
    Forest(Forest),
    Logistic(Logistic),
}

impl Classifier {
    /// Learns from `rows` as they are, so their columns should be on like scales. The result is the same on any
    /// number of threads.
    ///
    /// # Errors
    /// If a setting is out of range, or the rows are uneven, of one class, or hold a value that is NaN or beyond 10¹⁵.
    pub fn fit(
        kind: ClassifierKind,
        rows: &[Vec<f64>],
        labels: &[usize],
        classes: usize,
        settings: &ClassifierSettings,
    ) -> Result<Self, FitError> {
        settings.check()?;
        let present = classes_present(rows, labels, classes)?;
        let inputs = rows[0].len();
        require(rows.iter().flatten().all(|value| value.abs() <= LARGEST), FitError::NotFinite)?;
        let size = |class: &usize| labels.iter().filter(|&label| label == class).count();
        let weight =
            |class| if settings.weigh_classes { rows.len() as f64 / (present.len() * size(class)) as f64 } else { 1.0 };
        let training = TrainingData {
            rows,
            labels: labels.iter().map(|label| present.partition_point(|class| class < label)).collect(),
            class_weights: present.iter().map(weight).collect(),
            settings,
        };
        let fitted = match kind {
            ClassifierKind::Knn => FittedClassifier::Neighbours(Neighbours::fit(training)),
            ClassifierKind::LinearSvm => FittedClassifier::Svm(Svm::fit(&training, false)),
            ClassifierKind::RbfSvm => FittedClassifier::Svm(Svm::fit(&training, true)),
            ClassifierKind::Forest => FittedClassifier::Forest(Forest::fit(&training)),
            ClassifierKind::Logistic => FittedClassifier::Logistic(Logistic::fit(&training)),
        };
        Ok(Self { inputs, classes, present, fitted })
    }

    /// Each class's probability for a row as long as those fitted. A class without training rows has none.
    pub fn probabilities(&self, row: &[f64]) -> Vec<f64> {
        assert_eq!(row.len(), self.inputs, "a row of the fitted width");
        let shares = match &self.fitted {
            FittedClassifier::Neighbours(neighbours) => neighbours.votes(row),
            FittedClassifier::Svm(svm) => svm.probabilities(row, self.present.len()),
            FittedClassifier::Forest(forest) => forest.votes(row, self.present.len()),
            FittedClassifier::Logistic(logistic) => logistic.probabilities(row),
        };
        self.of_all_classes(shares)
    }

    /// The same for each of many `rows`, in parallel.
    pub fn probabilities_of_all(&self, rows: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let FittedClassifier::Neighbours(neighbours) = &self.fitted else {
            return rows.par_iter().map(|row| self.probabilities(row)).collect();
        };
        assert!(rows.iter().all(|row| row.len() == self.inputs), "rows of the fitted width");
        neighbours.votes_of_all(rows).into_iter().map(|votes| self.of_all_classes(votes)).collect()
    }

    /// From `shares` of the classes that are present.
    fn of_all_classes(&self, shares: Vec<f64>) -> Vec<f64> {
        let total = shares.iter().sum::<f64>();
        let mut all = vec![0.0; self.classes];
        self.present.iter().zip(shares).for_each(|(&class, share)| all[class] = share / total);
        all
    }

    /// Makes sure that a stored classifier turns rows of `inputs` values into `classes` probabilities.
    ///
    /// # Errors
    /// [`FitError::Damaged`] if it does not.
    pub fn check(&self, inputs: usize, classes: usize) -> Result<(), FitError> {
        let known = self.present.len();
        let ordered = known >= 2 && self.present.is_sorted_by(|a, b| a < b) && self.present[known - 1] < classes;
        require(ordered && (self.inputs, self.classes) == (inputs, classes), FitError::Damaged)?;
        let is_valid = match &self.fitted {
            FittedClassifier::Neighbours(neighbours) => neighbours.is_valid(inputs, known),
            FittedClassifier::Svm(svm) => svm.is_valid(inputs, known),
            FittedClassifier::Forest(forest) => forest.is_valid(inputs, known),
            FittedClassifier::Logistic(logistic) => logistic.is_valid(inputs, known),
        };
        require(is_valid, FitError::Damaged)
    }
}
