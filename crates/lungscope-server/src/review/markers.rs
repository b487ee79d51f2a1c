//! A case's markers, and its answer with other values of them.

use std::collections::BTreeMap;

use lungscope::replay::{OpenModel, PooledCase};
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
        let answer = pooled.answer_with(typed, self.stored().job)?;
        Ok(AnswerWithTree::new(answer, Some(pooled.model())))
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
