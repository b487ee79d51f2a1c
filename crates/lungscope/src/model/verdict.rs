//! From probabilities to what we stand behind.

use lungscope_report::Status;

use super::scope::Scope;
use crate::error::Result;
use crate::features::bag::Bag;
use crate::recipe::tree::{Classes, Node};

/// The calibrated probability that a call needs.
pub(crate) const CONFIDENCE: f64 = 0.9;

#[derive(Clone, Debug, Default)]
pub(crate) struct Verdict {
    pub status: Status,
    /// The deepest node on the likeliest path that reaches [`CONFIDENCE`].
    pub call: Option<Node>,
    /// The class at the end of that path. Nothing if no tile was read.
    pub prediction: Option<usize>,
    /// Of each class. Empty if no tile was read.
    pub probabilities: Vec<f64>,
}

impl Verdict {
    /// For a case without a tile.
    pub fn inadequate() -> Self {
        Self { status: Status::Inadequate, ..Self::default() }
    }

    /// For the case whose `bag` gave these class probabilities.
    pub fn new(probabilities: Vec<f64>, bag: &Bag, classes: &Classes, scope: &Scope) -> Result<Self> {
        let path = classes.likeliest_path(&probabilities);
        let sure = path.iter().take_while(|(_, probability)| *probability >= CONFIDENCE).last();
        let (status, call) = match sure {
            _ if bag.tiles < scope.fewest_tiles => (Status::Inadequate, None),
            _ if scope.distance(bag)? > scope.limit => (Status::OutOfScope, None),
            Some((branch, _)) if branch.next.is_none() => (Status::Confident, Some(branch.shown)),
            _ => (Status::Uncertain, sure.map(|(branch, _)| branch.shown)),
        };
        Ok(Self { status, call, prediction: Some(classes.predict(&probabilities)), probabilities })
    }
}
