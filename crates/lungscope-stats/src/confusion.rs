//! Every metric as a function of the one-vs-rest confusion counts. An undefined metric is NaN, as 0 / 0 gives it.

use crate::kappa::beyond_chance;

/// One class against the rest, in one replicate.
#[derive(Clone, Copy)]
pub(crate) struct ClassCounts {
    /// Cases of the class that were predicted as it.
    pub true_positives: f64,
    /// Cases of the class.
    pub actual: f64,
    /// Cases predicted as it.
    pub predicted: f64,
    pub auc: f64,
    pub average_precision: f64,
    /// The squared errors of its probability, added over all cases.
    pub squared_error: f64,
}

impl ClassCounts {
    pub fn precision(&self) -> f64 {
        self.true_positives / self.predicted
    }

    pub fn recall(&self) -> f64 {
        self.true_positives / self.actual
    }

    pub fn f1(&self) -> f64 {
        2.0 * self.true_positives / (self.actual + self.predicted)
    }

    pub fn specificity(&self, cases: f64) -> f64 {
        1.0 - (self.predicted - self.true_positives) / (cases - self.actual)
    }

    pub fn negative_predictive_value(&self, cases: f64) -> f64 {
        1.0 - (self.actual - self.true_positives) / (cases - self.predicted)
    }

    /// Whether the class occurs, in the truth or in the predictions.
    pub fn occurs(&self) -> bool {
        self.actual + self.predicted > 0.0
    }
}

/// All classes in one replicate.
pub(crate) struct ConfusionCounts {
    pub classes: Vec<ClassCounts>,
    pub cases: f64,
}

impl ConfusionCounts {
    pub fn new(classes: Vec<ClassCounts>) -> Self {
        Self { cases: classes.iter().map(|class| class.actual).sum(), classes }
    }

    pub fn accuracy(&self) -> f64 {
        self.sum(|class| class.true_positives) / self.cases
    }

    /// Half of the squared error over all classes, for the mean case. It ranges from 0 to 1.
    pub fn half_brier_score(&self) -> f64 {
        self.sum(|class| class.squared_error) / (2.0 * self.cases)
    }

    /// The mean over the classes for which the metric is defined.
    pub fn defined_mean(&self, metric: fn(&ClassCounts) -> f64) -> f64 {
        self.mean(metric, |class| f64::from(!metric(class).is_nan()))
    }

    /// The mean over the classes that occur.
    pub fn macro_mean(&self, metric: fn(&ClassCounts) -> f64) -> f64 {
        self.mean(metric, |class| f64::from(class.occurs()))
    }

    /// The mean weighted by each class's cases.
    pub fn weighted_mean(&self, metric: fn(&ClassCounts) -> f64) -> f64 {
        self.mean(metric, |class| class.actual)
    }

    /// Chance agreement comes from the model's and the truth's own class shares.
    pub fn cohen_kappa(&self) -> f64 {
        beyond_chance(self.accuracy(), self.sum(|class| class.actual * class.predicted) / self.cases.powi(2))
    }

    /// Chance agreement comes from their pooled class shares.
    pub fn fleiss_kappa(&self) -> f64 {
        beyond_chance(self.accuracy(), self.pooled_shares().map(|share| share * share).sum())
    }

    pub fn pooled_shares(&self) -> impl Iterator<Item = f64> {
        self.classes.iter().map(|class| (class.actual + class.predicted) / (2.0 * self.cases))
    }

    /// An undefined metric counts as zero, as in scikit-learn: never predicting a class must not raise a mean.
    fn mean(&self, metric: fn(&ClassCounts) -> f64, weight: impl Fn(&ClassCounts) -> f64) -> f64 {
        self.sum(|class| weight(class) * metric(class).max(0.0)) / self.sum(&weight)
    }

    fn sum(&self, term: impl Fn(&ClassCounts) -> f64) -> f64 {
        self.classes.iter().map(term).sum()
    }
}
