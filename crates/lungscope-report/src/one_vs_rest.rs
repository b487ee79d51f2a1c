//! A model beside other learners and beside what single clinical variables can do.

use lungscope_stats::{Discrimination, Estimate, KruskalWallis, Quartiles};
use serde::Serialize;

/// One class against some others.
#[derive(Clone, Debug, Serialize)]
pub struct OneVsRest {
    /// The question: "SCC against ADC". The class that it names first is the positive one.
    pub name: String,
    /// The model comes first.
    #[serde(rename = "contenders")]
    pub candidates: Vec<Candidate>,
}

/// A model, a learner or a clinical variable, on the cases for which it has an answer.
#[derive(Clone, Debug, Serialize)]
pub struct Candidate {
    /// Its name.
    pub name: String,
    /// Whether it is a single clinical variable.
    pub is_baseline: bool,
    /// How many cases it answered.
    pub cases: usize,
    /// Its AUC and the rank-sum test.
    #[serde(flatten)]
    pub discrimination: Discrimination,
    /// The share of cases that it put on the right side.
    pub accuracy: Estimate,
    /// That of the positive cases.
    pub sensitivity: Estimate,
    /// That of the others.
    pub specificity: Estimate,
}

/// One class's probability among the cases of each label, where the model lacks some of those labels.
#[derive(Clone, Debug, Serialize)]
pub struct LabelSpread {
    /// The class.
    pub class: String,
    /// Each label, with the probability's quartiles over its patients.
    pub labels: Vec<(String, Quartiles)>,
    /// Whether the labels differ, overall and in pairs.
    pub test: KruskalWallis,
}
