//! How far a result can be relied on.

use std::fmt;

use serde::{Deserialize, Serialize};

/// How far a case's result can be relied on. It is displayed as it is serialised: `out_of_scope`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    /// One class is left, with a high calibrated probability.
    Confident,
    /// More than one class remains possible.
    #[default]
    Uncertain,
    /// There is too little material to judge.
    Inadequate,
    /// The case is unlike those that the model was trained on.
    OutOfScope,
    /// The model gives a number or a risk, and the case is like those that it was trained on.
    Estimated,
}

impl Status {
    /// Every status of a model of classes, in the order in which reports list them.
    pub const ALL: [Self; 4] = [Self::Confident, Self::Uncertain, Self::Inadequate, Self::OutOfScope];

    /// The status that is displayed as `name`.
    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().chain([Self::Estimated]).find(|status| status.to_string() == name)
    }

    /// Whether the model gives no diagnosis for such a case.
    pub fn is_declined(self) -> bool {
        matches!(self, Self::Inadequate | Self::OutOfScope)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Confident => "confident",
            Self::Uncertain => "uncertain",
            Self::Inadequate => "inadequate",
            Self::OutOfScope => "out_of_scope",
            Self::Estimated => "estimated",
        })
    }
}
