//! A case's markers, and its answer with other values of them.

use std::collections::BTreeMap;

use lungscope::replay::{OpenModel, PooledCase, StoredCase};
use lungscope::{Context, Error, Result};
use lungscope_report::MarkerValue;
use serde::Serialize;

use super::{AnswerWithTree, ReviewedCase};

/// A marker that the reader may change.
#[derive(Serialize)]
pub(super) struct MarkerField {
    name: String,
    unit: String,
    /// Empty if its value is a number.
    categories: Vec<String>,
    value: Option<FieldValue>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum FieldValue {
    Number(f64),
    Category(String),
}

impl ReviewedCase<'_> {
    /// The answer if each of `typed`, a marker's name and its value as a laboratory writes it, replaced the recorded
    /// one. A blank value is a missing one. Nothing is saved.
    ///
    /// Fails on a name or a value that the model cannot take, or without the case's file and its model.
    pub fn answer_with(&self, typed: &BTreeMap<String, String>, context: &Context) -> Result<AnswerWithTree> {
        let pooled = self.review.pooled.get_or_make(&self.cache_key(), || self.pool(context))?;
        let model = pooled.model();
        let StoredCase { answer: recorded, job, .. } = self.stored();
        let Some(answer) = pooled.answer_with(typed, *job)? else { return Ok(self.recorded_answer(Some(model))) };
        let now = pooled.answer_as_recorded(*job)?;
        let is_reproduced = model.check_reproduces(recorded, &now).is_ok()
            && (now.status, &now.call) == (recorded.status, &recorded.call);
        let cause = if recorded.ran_out_of_time() {
            "The whole slide has now been read"
        } else {
            "The recorded answer was decided by other thresholds"
        };
        let caveat = (recorded.ran_out_of_time() || !is_reproduced).then(|| {
            format!(
                "{cause}, so not only the markers differ. With the recorded markers the answer is now: {}",
                now.explanation
            )
        });
        Ok(AnswerWithTree::new(answer, Some(model)).with_caveat(caveat))
    }

    /// The markers that the model uses, with the values that gave the recorded answer.
    pub(super) fn markers(&self, model: &OpenModel) -> Vec<MarkerField> {
        let field = |(MarkerValue { name, value, text, unit }, categories)| {
            let value = text.map(FieldValue::Category).or(value.map(FieldValue::Number));
            MarkerField { name, unit, categories, value }
        };
        model.markers_of(self.stored()).into_iter().map(field).collect()
    }

    fn pool(&self, context: &Context) -> Result<PooledCase> {
        let context = &self.stored().job_context(context);
        let file = self.locate()?;
        let model = self.answering_model(&file, context)?;
        if self.markers(&model).is_empty() {
            return Err(Error::Request("this case's model uses no markers".into()));
        }
        PooledCase::new(model, file, context)
    }
}
