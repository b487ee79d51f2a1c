//! Every figure as a function of per-class counts. NaN stands for undefined, as 0 / 0 gives it.

use crate::kappa::beyond_chance;

/// One class against the rest, in one replicate.
#[derive(Clone, Copy)]
pub(crate) struct ClassTally {
    /// Cases of the class that were called so.
    pub hits: f64,
    /// Cases of the class.
    pub actual: f64,
    /// Cases called so.
    pub called: f64,
    pub auc: f64,
}

impl ClassTally {
    pub fn precision(&self) -> f64 {
        self.hits / self.called
    }

    pub fn recall(&self) -> f64 {
        self.hits / self.actual
    }

    pub fn f1(&self) -> f64 {
        2.0 * self.hits / (self.actual + self.called)
    }

    pub fn specificity(&self, cases: f64) -> f64 {
        1.0 - (self.called - self.hits) / (cases - self.actual)
    }

    /// Whether the class occurs, in the truth or in the predictions.
    pub fn occurs(&self) -> bool {
        self.actual + self.called > 0.0
    }
}

/// All classes in one replicate.
pub(crate) struct Tally {
    pub classes: Vec<ClassTally>,
    pub cases: f64,
}

impl Tally {
    pub fn new(classes: Vec<ClassTally>) -> Self {
        Self { cases: classes.iter().map(|class| class.actual).sum(), classes }
    }

    pub fn accuracy(&self) -> f64 {
        self.sum(|class| class.hits) / self.cases
    }

    /// The mean over the classes for which the figure is defined.
    pub fn defined_mean(&self, figure: fn(&ClassTally) -> f64) -> f64 {
        self.mean(figure, |class| f64::from(!figure(class).is_nan()))
    }

    /// The mean over the classes that occur.
    pub fn macro_mean(&self, figure: fn(&ClassTally) -> f64) -> f64 {
        self.mean(figure, |class| f64::from(class.occurs()))
    }

    /// The mean weighted by each class's cases.
    pub fn weighted_mean(&self, figure: fn(&ClassTally) -> f64) -> f64 {
        self.mean(figure, |class| class.actual)
    }

    /// Chance agreement comes from the model's and the truth's own class shares.
    pub fn cohen_kappa(&self) -> f64 {
        beyond_chance(self.accuracy(), self.sum(|class| class.actual * class.called) / self.cases.powi(2))
    }

    /// Chance agreement comes from their pooled class shares.
    pub fn fleiss_kappa(&self) -> f64 {
        beyond_chance(self.accuracy(), self.pooled_shares().map(|share| share * share).sum())
    }

    pub fn pooled_shares(&self) -> impl Iterator<Item = f64> {
        self.classes.iter().map(|class| (class.actual + class.called) / (2.0 * self.cases))
    }

    /// An undefined figure counts as zero, as in scikit-learn: never calling a class must not raise a mean.
    fn mean(&self, figure: fn(&ClassTally) -> f64, weight: impl Fn(&ClassTally) -> f64) -> f64 {
        self.sum(|class| weight(class) * figure(class).max(0.0)) / self.sum(&weight)
    }

    fn sum(&self, term: impl Fn(&ClassTally) -> f64) -> f64 {
        self.classes.iter().map(term).sum()
    }
}
