//! An answer as the viewer draws it.

use lungscope::replay::{Answer, OpenModel};
use lungscope_report::TreeNode;
use serde::Serialize;

/// An answer, and its probabilities as a label tree.
#[derive(Serialize)]
pub(crate) struct AnswerWithTree {
    #[serde(flatten)]
    answer: Answer,
    tree: Vec<TreeNode>,
    /// What else than the reader's change sets it apart from the recorded answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    caveat: Option<String>,
}

impl AnswerWithTree {
    /// The tree is flat unless `model` has the answer's classes.
    pub fn new(answer: Answer, model: Option<&OpenModel>) -> Self {
        let tree = model.and_then(|model| model.label_tree(&answer)).unwrap_or_else(|| flat_tree(&answer));
        Self { answer, tree, caveat: None }
    }

    pub fn with_caveat(self, caveat: Option<String>) -> Self {
        Self { caveat, ..self }
    }
}

fn flat_tree(answer: &Answer) -> Vec<TreeNode> {
    let leaf = |class: &String| TreeNode {
        name: class.clone(),
        probability: answer.probability(class).unwrap_or_default(),
        followed: answer.prediction.as_ref() == Some(class),
        possible: answer.possible.contains(class),
        children: Vec::new(),
    };
    answer.probabilities.names().map(leaf).collect()
}
