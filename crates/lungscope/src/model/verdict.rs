//! From probabilities to what we stand behind.

use lungscope_report::Status;

use super::member::{self, Member, Reading};
use super::scope::Scope;
use crate::cohort::markers::MarkerValues;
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

/// One or all of a model's members, with the scope that goes with them.
pub(crate) struct Judge<'a> {
    pub classes: &'a Classes,
    pub members: &'a [Member],
    pub scope: &'a Scope,
}

impl Judge<'_> {
    /// The verdict, and the reading that it rests on if there was a tile to read.
    pub fn judge(&self, bag: &Bag, markers: &MarkerValues) -> Result<(Verdict, Option<Reading>)> {
        if bag.tiles == 0 {
            return Ok((Verdict { status: Status::Inadequate, ..Verdict::default() }, None));
        }
        let reading = member::read(self.members, bag, markers)?;
        let probabilities = self.classes.leaf_probabilities(&reading.probabilities);
        let path = self.classes.likeliest_path(&probabilities);
        let sure = path.iter().take_while(|(_, probability)| *probability >= CONFIDENCE).last();
        let (status, call) = match sure {
            _ if bag.tiles < self.scope.fewest_tiles => (Status::Inadequate, None),
            _ if self.scope.distance(bag)? > self.scope.limit => (Status::OutOfScope, None),
            Some((branch, _)) if branch.next.is_none() => (Status::Confident, Some(branch.shown)),
            _ => (Status::Uncertain, sure.map(|(branch, _)| branch.shown)),
        };
        let prediction = Some(self.classes.predict(&probabilities));
        Ok((Verdict { status, call, prediction, probabilities }, Some(reading)))
    }
}
