//! A model's answer for one case, as far as a folder records it.

use lungscope_report::{Status, TreeNode};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::base::error::{Error, Result};
use crate::recipe::tree::Classes;
use crate::results::case_result::tree;
use crate::validate::decision::Decision;

/// Probabilities that are further apart come from another model, or from other features.
const AGREEMENT: f64 = 0.05;
pub(crate) const SYNTHETIC_KEY: &str = "synthetic_model";

/// The keys of a diagnosis's JSON, as far as they are known, and the label tree.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Answer {
    /// Nothing for a table that was given to `score`.
    pub status: Option<Status>,
    pub call: Option<String>,
    pub prediction: Option<String>,
    pub probabilities: Map<String, Value>,
    pub possible: Vec<String>,
    pub explanation: String,
    pub notes: Vec<String>,
    #[serde(skip_deserializing)]
    pub tree: Vec<TreeNode>,
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Answer {
    pub fn is_declined(&self) -> bool {
        matches!(self.status, Some(Status::Inadequate | Status::OutOfScope))
    }

    /// It is known even when the model is no longer at hand.
    pub fn is_from_synthetic_model(&self) -> bool {
        self.rest.get(SYNTHETIC_KEY) == Some(&Value::Bool(true))
    }

    pub fn probability(&self, class: &str) -> Option<f64> {
        self.probabilities.get(class)?.as_f64()
    }

    /// The probabilities in the order of `classes`, if they are of those classes.
    pub fn probabilities_of(&self, classes: &Classes) -> Option<Vec<f64>> {
        let own: Vec<_> = classes.names().iter().map(|class| self.probability(class)).collect::<Option<_>>()?;
        (own.len() == self.probabilities.len()).then_some(own)
    }

    /// Whether these probabilities, in the order of `classes`, are its own but for another processor's arithmetic.
    pub fn check_agrees(&self, probabilities: &[f64], classes: &Classes) -> Result<()> {
        let own = self.probabilities_of(classes).unwrap_or_default();
        let is_near = own.iter().zip(probabilities).all(|(own, other)| (own - other).abs() <= AGREEMENT);
        let differs = || Error::Request("The model does not give the recorded answer again".into());
        (is_near && own.len() == probabilities.len()).then_some(()).ok_or_else(differs)
    }

    /// Without the model's classes, the tree is flat.
    pub fn with_tree(mut self, classes: Option<&Classes>) -> Self {
        self.tree = match classes.and_then(|classes| Some((classes, self.probabilities_of(classes)?))) {
            Some((classes, probabilities)) => {
                let possible = classes.names().iter().map(|class| self.possible.contains(class)).collect();
                let decision = Decision { probabilities, possible, ..Decision::default() };
                tree(classes, 0, &decision, &classes.likeliest_path(&decision.probabilities))
            }
            None => {
                let leaf = |class: &String| TreeNode {
                    name: class.clone(),
                    probability: self.probability(class).unwrap_or_default(),
                    followed: self.prediction.as_ref() == Some(class),
                    possible: self.possible.contains(class),
                    children: Vec::new(),
                };
                self.probabilities.keys().map(leaf).collect()
            }
        };
        self
    }
}

pub(crate) fn by_name(classes: &Classes, probabilities: &[f64]) -> Map<String, Value> {
    classes.names().into_iter().zip(probabilities.iter().map(|&probability| probability.into())).collect()
}
