//! `--then`: a model of growth patterns that reads each case which the first model finds to be adenocarcinoma.

use lungscope_report::Status;

use super::Diagnose;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::Case;
use crate::model::Model;
use crate::model::inference::Inference;
use crate::recipe::tree::Node;
use crate::results::case::CaseResult;

pub(super) struct PatternModel {
    model: Model,
    /// The class of the first model whose cases it reads.
    subtype: Node,
}

impl PatternModel {
    /// The job's second model, if it has one. Fails unless that can follow the `first`.
    pub fn open(job: &Diagnose, first: &Model, context: &Context) -> Result<Option<Self>> {
        let Some(path) = &job.then else { return Ok(None) };
        if job.budget.is_some() {
            return Err(Error::Request("growth patterns need the whole slide. Leave out --budget or --then".into()));
        }
        let model = Model::open(path, context.device)?;
        let (None, Some(patterns)) = (&first.recipe.patterns, &model.recipe.patterns) else {
            let cause =
                "cannot follow the first model. Give a subtype model first, and a growth-pattern model to --then";
            return Err(Error::file(path, cause));
        };
        match first.classes.tree.find(&patterns.follows) {
            Some(subtype) if first.classes.leaves.contains(&subtype) => Ok(Some(Self { model, subtype })),
            _ => {
                let cause = format!(
                    "has no class {}, so the growth-pattern model cannot follow it. Leave out --then",
                    patterns.follows
                );
                Err(Error::file(&job.model, cause))
            }
        }
    }

    pub fn prepare<'a>(&'a self, cases: &[Case], context: &'a Context) -> Result<PatternInference<'a>> {
        Ok(PatternInference { inference: Inference::new(&self.model, cases, None, context)?, subtype: self.subtype })
    }
}

/// A [`PatternModel`] with its encoders ready.
pub(super) struct PatternInference<'a> {
    pub inference: Inference<'a>,
    subtype: Node,
}

impl PatternInference<'_> {
    /// Whether the `first` model predicts the subtype that has growth patterns.
    pub fn applies_to(&self, first: &CaseResult) -> bool {
        let predicted = first.decision.prediction.map(|class| first.model.classes.leaves[class]);
        !first.decision.is_declined() && predicted == Some(self.subtype)
    }

    /// What qualifies the growth patterns in `second`, or why there are none.
    pub fn notes(&self, first: &CaseResult, second: Option<&CaseResult>, fingerprint: &str) -> Vec<String> {
        let subtype = first.model.classes.tree.name(self.subtype);
        let Some(second) = second else {
            return vec![format!("Growth patterns were not assessed, as the case was not found to be {subtype}.")];
        };
        let mut notes = Vec::new();
        if second.decision.is_declined() {
            notes.push(format!("Not assessed. {}", second.explanation()));
        }
        notes.extend(second.training_note(fingerprint));
        notes.extend(second.grade_note());
        notes.extend(second.model.cautions.iter().cloned());
        let mut notes: Vec<_> = notes.iter().map(|note| format!("Growth patterns: {note}")).collect();
        if first.decision.status != Status::Confident {
            notes.push(format!("The growth patterns hold only if this is {subtype}, which is not certain."));
        }
        notes
    }
}
