//! From probabilities to what we stand behind.

use lungscope_report::Status;
use lungscope_stats::Conformal;

use super::scope::Scope;
use crate::error::Result;
use crate::features::bag::Bag;
use crate::recipe::tree::{Branch, Classes, Node, likeliest};

/// The calibrated probability that a call needs.
pub(crate) const CONFIDENCE: f64 = 0.9;

/// What stands between a probability and a call.
pub(crate) struct Safeguards {
    pub scope: Scope,
    pub conformal: Conformal,
}

/// What an ensemble makes of a case, before any safeguard.
#[derive(Clone, Debug, Default)]
pub(crate) struct Opinion {
    /// Of each class.
    pub probabilities: Vec<f64>,
    /// Each learner's own, where they are bagged and so have a vote.
    pub learners: Vec<Vec<f64>>,
}

/// The class that most `learners` predict. Their `mean` probabilities settle a tie.
pub(crate) fn vote<'a>(learners: impl Iterator<Item = &'a [f64]>, mean: &[f64], classes: &Classes) -> usize {
    let mut scores = mean.iter().map(|probability| probability / 2.0).collect::<Vec<_>>();
    learners.for_each(|learner| scores[classes.predict(learner)] += 1.0);
    likeliest(&scores)
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Verdict {
    pub status: Status,
    /// The deepest node on the likeliest path that holds all the possible classes and reaches [`CONFIDENCE`].
    pub call: Option<Node>,
    /// The class at the end of that path, or the one that bagged learners vote for. Nothing if no tile was read.
    pub prediction: Option<usize>,
    /// Of each class. Empty if no tile was read.
    pub probabilities: Vec<f64>,
    /// For each class, whether it has not been ruled out. Empty if the case was declined.
    pub possible: Vec<bool>,
    /// As [`Opinion::learners`].
    pub learners: Vec<Vec<f64>>,
}

impl Verdict {
    /// For a case without a tile.
    pub fn inadequate() -> Self {
        Self { status: Status::Inadequate, ..Self::default() }
    }

    /// For the case whose `bag` gave this opinion.
    pub fn new(
        Opinion { probabilities, learners }: Opinion,
        bag: &Bag,
        classes: &Classes,
        safeguards: &Safeguards,
    ) -> Result<Self> {
        let Safeguards { scope, conformal } = safeguards;
        let likeliest = classes.predict(&probabilities);
        let prediction = if learners.is_empty() {
            likeliest
        } else {
            vote(learners.iter().map(Vec::as_slice), &probabilities, classes)
        };
        let mut verdict = Self { prediction: Some(prediction), probabilities, learners, ..Self::default() };
        if bag.tiles < scope.fewest_tiles {
            return Ok(Self { status: Status::Inadequate, ..verdict });
        }
        if scope.distance(bag)? > scope.limit {
            return Ok(Self { status: Status::OutOfScope, ..verdict });
        }
        verdict.possible = conformal.set(&verdict.probabilities);
        (verdict.possible[prediction], verdict.possible[likeliest]) = (true, true);
        // A tumour may lie in whatever was not read.
        if bag.is_partly_read() && !(classes.is_tumour(prediction) && classes.is_tumour(likeliest)) {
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
