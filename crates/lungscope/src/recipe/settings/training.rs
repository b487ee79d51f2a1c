//! The keys of training, validation and calibration that every head has.

use serde::{Deserialize, Serialize};

/// The training settings that every head has.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Training {
    /// Whether each class weighs the same in the loss, however rare.
    pub class_weights: bool,
    /// Decides the split, the initial weights and every random draw.
    pub seed: u64,
}

impl Default for Training {
    fn default() -> Self {
        Self { class_weights: true, seed: 0 }
    }
}

/// How patients are held out, unless the sheet has a `split` column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Split {
    /// Folds by patient; 1 holds out a single test set.
    pub folds: usize,
    /// The share of patients in that single test set.
    pub test: f64,
    /// The share of the training patients that each ensemble member keeps for early stopping and calibration.
    pub validation: f64,
    /// Whether to train again on folds by site, for metrics on unseen sites.
    pub by_site: bool,
    /// How many times the validation is run, each time with another seed and split.
    pub repeats: usize,
}

impl Default for Split {
    fn default() -> Self {
        Self { folds: 5, test: 0.2, validation: 0.2, by_site: true, repeats: 1 }
    }
}

impl Split {
    /// Training patients are cut into this many parts, and each ensemble member validates on another.
    pub(crate) fn validation_parts(&self) -> usize {
        self.validation.recip().round() as usize
    }
}

/// The guarantee of the conformal sets, and the test against chance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trust {
    /// The share of each class's patients for whom a call may rule their class out.
    pub error_rate: f64,
    /// The calibrated probability that a call needs.
    pub confidence: f64,
    /// How many times the validation is run again on permuted labels.
    pub permutations: usize,
}

impl Default for Trust {
    fn default() -> Self {
        Self { error_rate: 0.05, confidence: 0.9, permutations: 0 }
    }
}
