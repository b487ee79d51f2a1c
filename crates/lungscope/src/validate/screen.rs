//! A two-class model as a screening test, whose threshold is set for a chosen sensitivity or specificity.

use itertools::Itertools;
use lungscope_stats::{ClassThreshold, Conformal, Estimate};
use serde::{Deserialize, Serialize};

use super::safeguards::HeldOutScore;
use crate::base::text::counted;
use crate::heads::methods::percent;
use crate::recipe::tree::Classes;

const INTERVAL_SEED: u64 = 0;

/// What a screen must reach on average in new patients, as a share from 0 to 1.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScreenGoal {
    /// The share of the positive class that is found.
    Sensitivity(f64),
    /// The share of the other class that is cleared.
    Specificity(f64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Screen {
    /// The class that it looks for.
    pub positive: usize,
    pub goal: ScreenGoal,
    /// A case is positive from this probability of that class on.
    pub threshold: f64,
    /// This and the next are on the calibration cases.
    pub sensitivity: Estimate,
    pub specificity: Estimate,
}

impl Screen {
    /// The threshold is the conformal one, so the goal holds for a new patient and not only for these.
    /// Fails with the cause if the patients are too few for that.
    pub fn fit(cases: &[HeldOutScore], classes: &Classes, positive: usize, goal: ScreenGoal) -> Result<Self, String> {
        let of_class = |class| cases.iter().filter(move |case| classes.leaf_of(case.label) == Some(class));
        let negative = 1 - positive;
        let (class, share) = match goal {
            ScreenGoal::Sensitivity(share) => (positive, share),
            ScreenGoal::Specificity(share) => (negative, share),
        };
        let scores = of_class(class).map(|case| (case.probabilities[class], case.patient)).collect_vec();
        let fitted = ClassThreshold::fit(scores, 1.0 - share);
        let needed = Conformal::patients_needed(1.0 - share);
        if fitted.patients < needed {
            return Err(format!(
                "was calibrated on {} with {}, and a goal of {} requires {needed} patients. Choose a lower goal",
                counted(fitted.patients, "patient"),
                classes.names()[class],
                percent(share)
            ));
        }
        let threshold = if class == positive {
            fitted.threshold
        } else {
            let cleared = of_class(negative).filter(|case| case.probabilities[negative] >= fitted.threshold);
            cleared.map(|case| case.probabilities[positive]).fold(0.0, f64::max).next_up()
        };
        let share_right = |class| {
            let is_right = |case: &HeldOutScore| (case.probabilities[positive] >= threshold) == (class == positive);
            Estimate::proportion(of_class(class).map(|case| (is_right(case), case.patient)), INTERVAL_SEED)
        };
        Ok(Self { positive, goal, threshold, sensitivity: share_right(positive), specificity: share_right(negative) })
    }

    pub fn is_positive(&self, probabilities: &[f64]) -> bool {
        probabilities[self.positive] >= self.threshold
    }

    /// The class that a positive or a negative result stands for.
    pub fn class(&self, is_positive: bool) -> usize {
        if is_positive { self.positive } else { 1 - self.positive }
    }
}
