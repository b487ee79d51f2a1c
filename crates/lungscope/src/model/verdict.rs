//! From probabilities to what we stand behind.

use lungscope_report::Status;
use lungscope_stats::Conformal;

use super::scope::Scope;
use crate::error::Result;
use crate::features::bag::Bag;
use crate::recipe::tree::{Branch, Classes, Node};

/// The calibrated probability that a call needs.
pub(crate) const CONFIDENCE: f64 = 0.9;

/// What stands between a probability and a call.
pub(crate) struct Safeguards {
    pub scope: Scope,
    pub conformal: Conformal,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Verdict {
    pub status: Status,
    /// The deepest node on the likeliest path that holds all the possible classes and reaches [`CONFIDENCE`].
    pub call: Option<Node>,
    /// The class at the end of that path. Nothing if no tile was read.
    pub prediction: Option<usize>,
    /// Of each class. Empty if no tile was read.
    pub probabilities: Vec<f64>,
    /// For each class, whether it has not been ruled out. Empty if the case was declined.
    pub possible: Vec<bool>,
}

impl Verdict {
    /// For a case without a tile.
    pub fn inadequate() -> Self {
        Self { status: Status::Inadequate, ..Self::default() }
    }

    /// For the case whose `bag` gave these class probabilities.
    pub fn new(probabilities: Vec<f64>, bag: &Bag, classes: &Classes, safeguards: &Safeguards) -> Result<Self> {
        let Safeguards { scope, conformal } = safeguards;
        let prediction = classes.predict(&probabilities);
        let mut verdict = Self { prediction: Some(prediction), probabilities, ..Self::default() };
        if bag.tiles < scope.fewest_tiles {
            return Ok(Self { status: Status::Inadequate, ..verdict });
        }
        if scope.distance(bag)? > scope.limit {
            return Ok(Self { status: Status::OutOfScope, ..verdict });
        }
        verdict.possible = conformal.set(&verdict.probabilities);
        verdict.possible[prediction] = true;
        // A tumour may lie in whatever was not read.
        if bag.unread() > 0 && !classes.is_tumour(prediction) {
            verdict.possible.fill(true);
        }
        let holds_all = |branch: &Branch| {
            (0..classes.leaves.len()).all(|class| !verdict.possible[class] || branch.leaves.contains(&class))
        };
        let path = classes.likeliest_path(&verdict.probabilities).into_iter();
        let sure = path.take_while(|(branch, probability)| *probability >= CONFIDENCE && holds_all(branch)).last();
        let status =
            if sure.is_some_and(|(branch, _)| branch.next.is_none()) { Status::Confident } else { Status::Uncertain };
        Ok(Self { status, call: sure.map(|(branch, _)| branch.shown), ..verdict })
    }

    pub fn is_declined(&self) -> bool {
        matches!(self.status, Status::Inadequate | Status::OutOfScope)
    }
}
