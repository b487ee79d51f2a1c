//! One-vs-rest metrics of a model, of other classifiers, and of single clinical variables.

use lungscope_stats::{Discrimination, Estimate, KruskalWallis, Quartiles};
use serde::{Deserialize, Serialize};

use crate::AucScope;

/// One class against some others.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct OneVsRest {
    /// The question: "SCC against ADC". The class that it names first is the positive one.
    pub name: String,
    /// Which pairs of cases the AUCs and their tests compare.
    #[serde(default)]
    pub scope: AucScope,
    /// The model comes first.
    #[serde(rename = "contenders")]
    pub candidates: Vec<Candidate>,
}

/// A model, another classifier or a clinical variable, on the cases for which it has an answer.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    /// Its AUC over all pairs of those cases, whatever their sites.
    #[serde(default)]
    pub pooled_auc: Estimate,
    /// The share of cases that it classified correctly.
    pub accuracy: Estimate,
    /// The same among the positive cases.
    pub sensitivity: Estimate,
    /// The same among the negative cases.
    pub specificity: Estimate,
}

/// One class's probability among the cases of each label, where the model lacks some of those labels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LabelSpread {
    /// The class.
    pub class: String,
    /// Each label, with the probability's quartiles over its patients.
    pub labels: Vec<(String, Quartiles)>,
    /// Whether the labels differ, overall and in pairs.
    pub test: KruskalWallis,
}
