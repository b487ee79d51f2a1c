//! The answer with other marker values, without reading a tile again.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use super::Reviewed;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::{Case, markers};
use crate::model::attention::Reading;
use crate::model::inference::{Examined, Inference};
use crate::model::{Ensemble, Model};
use crate::results::case_result::CaseResult;
use crate::results::folder::answer::by_name;
use crate::validate::decision::Decision;

self_cell::self_cell!(
    /// A case whose tiles have been through the model's attention. Markers join only after that.
    pub(super) struct Pooled {
        owner: (Arc<Model>, Case, Examined),
        #[covariant]
        dependent: Reading,
    }
);

impl Reviewed<'_> {
    /// The answer if each of `typed`, a marker's name and its value as a laboratory writes it, replaced the recorded
    /// one. A blank value is a missing one. Nothing is saved.
    ///
    /// Fails on a name or a value that the model cannot take, or without the case's file and its model.
    pub fn answer_with(&self, typed: &BTreeMap<String, String>, context: &Context) -> Result<Value> {
        let pooled = self.review.pooled.get_or_make(&self.identity(), || self.pool(&self.as_then(context)))?;
        let (model, case, examined) = pooled.borrow_owner();
        let reading = pooled.borrow_dependent();
        let mut case = case.clone();
        for (name, value) in typed {
            markers::replace_typed(&mut case.markers, name, value, &model.recipe.markers)?;
        }
        let scores = |values| reading.scores(values, model.recipe.train.bagging);
        let decision = Decision::new(&scores(&case.markers), &examined.bag, &model.classes, &model.safeguards)?;
        let result = CaseResult { decision: &decision, ..CaseResult::new(model, &case, examined, None) };
        let mut answer = self.afresh(&result)?;
        answer.rest.insert("without_markers".into(), by_name(&model.classes, &scores(&[]).probabilities).into());
        Ok(json!(answer))
    }

    /// The markers that the model uses, with the values that the case was judged with.
    pub(super) fn markers(&self, model: &Model) -> Vec<Value> {
        // An older folder does not say what they were, and a blank would pass for a missing value.
        let Some(source) = &self.entry.source else { return Vec::new() };
        let used =
            model.recipe.markers.iter().zip(&source.markers).enumerate().filter(|(at, _)| model.uses_marker(*at));
        let describe = |(_, (marker, value)): (_, (&crate::recipe::Marker, &Option<f64>))| {
            let value = value.map(|value| marker.category(value).map_or(json!(value), Value::from));
            json!({ "name": marker.name, "unit": marker.unit, "categories": marker.values, "value": value })
        };
        used.map(describe).collect()
    }

    fn pool(&self, context: &Context) -> Result<Pooled> {
        let mut case = self.locate()?;
        let model = self.judge(&case, context)?;
        if self.markers(&model).is_empty() {
            return Err(Error::Request("this case was not judged by a model that uses markers".into()));
        }
        case.markers.resize(model.recipe.markers.len(), None);
        let case = case.opened(&model.recipe.tiles)?.into_owned();
        let examined = Inference::new(&model, std::slice::from_ref(&case), None, context)?.examine(&case, None)?;
        Pooled::try_new((model, case, examined), |(model, case, examined)| match &model.ensemble {
            Ensemble::Attention(members) if examined.bag.tiles > 0 => {
                Reading::of(members, &model.classes, &examined.bag)
            }
            _ => Err(Error::file(&case.path, "has no tissue, so markers cannot change its answer")),
        })
    }
}
