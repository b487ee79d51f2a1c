//! A model's answer as the viewer gets it, whether it was read from a folder or has just been worked out.

use itertools::Itertools;
use serde_json::Map;

use super::Reviewed;
use crate::base::error::Result;
use crate::results::case_result::CaseResult;
use crate::results::folder::answer::{Answer, SYNTHETIC_KEY, by_name};
use crate::results::folder::cases::Job;

impl Reviewed<'_> {
    /// The answer in `result` that were made just now, with other markers or another seed than the recorded one's.
    pub(super) fn afresh(&self, result: &CaseResult) -> Result<Answer> {
        let CaseResult { model, decision, bag, .. } = result;
        let classes = &model.classes;
        let names = model.classes.names();
        let fingerprint = bag.fingerprint()?;
        let mut notes = [result.notes(&fingerprint), model.cautions.clone()].concat();
        if self.entry.job == Job::HeldOut {
            let flattery = result.training_note(&fingerprint);
            notes.retain(|own| Some(own) != flattery.as_ref());
            let note =
                "These probabilities are held out. The status is not: its thresholds were set with this patient.";
            notes.insert(0, note.into());
        }
        let possible = decision.possible.iter().positions(|&possible| possible);
        let answer = Answer {
            status: Some(decision.status),
            call: decision.call.map(|call| classes.tree.name(call).into()),
            prediction: decision.prediction.map(|class| names[class].clone()),
            probabilities: by_name(classes, &decision.probabilities),
            possible: possible.map(|class| names[class].clone()).collect(),
            explanation: result.explanation(),
            notes,
            rest: Map::from_iter([
                ("tiles".into(), bag.tiles.into()),
                ("examined".into(), result.share_examined().into()),
                ("suspicious_tiles".into(), decision.suspicious.into()),
                (SYNTHETIC_KEY.into(), model.recipe.synthetic.into()),
            ]),
            ..Answer::default()
        };
        Ok(answer.with_tree(Some(classes)))
    }
}
