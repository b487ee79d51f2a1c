//! What is done with the classes: dropping, merging, and reading them as growth patterns.

use serde::{Deserialize, Serialize};

/// Makes a tile model's tumour classes growth patterns, with shares of the tumour and a grade.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Patterns {
    /// The class that an earlier model must predict for this one to follow it.
    pub follows: String,
    /// What a pattern's share is made of.
    pub count: Count,
    /// The patterns that make grade 3 if together they have 20% of the tumour.
    pub high_grade: Vec<String>,
    /// Those that otherwise make grade 1 if they predominate.
    pub low_grade: Vec<String>,
}

/// What a pattern's share is made of.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Count {
    /// The tiles that are given it.
    Tiles,
    /// Its probability, summed over all tiles.
    Probabilities,
}

/// Changes to the label tree, for training and for scoring alike.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClassChanges {
    /// Labels whose cases are left out.
    pub drop: Vec<String>,
    /// Inner labels that become one class with all that is beneath them.
    pub merge: Vec<String>,
}

impl ClassChanges {
    /// The option that drops these classes too, as it is typed in a shell. It replaces the list, so it repeats it.
    pub(crate) fn setting_to_drop(&self, further: &[String]) -> String {
        format!("--set \"classes.drop={}\"", [&self.drop[..], further].concat().join(","))
    }
}
