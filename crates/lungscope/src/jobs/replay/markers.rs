//! The answer with other marker values, without reading a tile again.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::model::fresh_answer;
use super::{CaseFile, OpenModel};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::{Case, markers};
use crate::model::Ensemble;
use crate::model::attention::Reading;
use crate::model::inference::{Examined, Inference};
use crate::results::case::{CaseResult, by_class};
use crate::results::folder::answer::Answer;
use crate::results::folder::cases::Job;
use crate::validate::decision::Decision;

self_cell::self_cell!(
    struct Pooled {
        owner: (Arc<OpenModel>, Case, Examined),
        #[covariant]
        dependent: Reading,
    }
);

/// A case whose tiles have been pooled by the model's attention. Markers join only after that, so other values of them
/// are answered at once.
pub struct PooledCase(Pooled);

impl PooledCase {
    /// Encodes the case, unless its features are in the cache. Fails if it has no tissue.
    pub fn new(model: Arc<OpenModel>, case: CaseFile, context: &Context) -> Result<Self> {
        let case = model.with_marker_slots(case).opened(&model.0.recipe.tiles)?.into_owned();
        let examined = Inference::new(&model.0, std::slice::from_ref(&case), None, context)?.examine(&case, None)?;
        let pooled = Pooled::try_new((model, case, examined), |(model, case, examined)| match &model.0.ensemble {
            Ensemble::Attention(members) if examined.bag.tiles > 0 => {
                Reading::of(members, &model.0.classes, &examined.bag)
            }
            _ => Err(Error::file(&case.path, "has no tissue, so markers cannot change its answer")),
        });
        pooled.map(Self)
    }

    /// The model that pooled it.
    pub fn model(&self) -> &OpenModel {
        &self.0.borrow_owner().0
    }

    /// The answer if each of `typed`, a marker's name and its value as a laboratory writes it, replaced the recorded
    /// one. A blank value is a missing one. `job` is the one that first answered the case.
    ///
    /// Fails on a name or a value that the model cannot take.
    pub fn answer_with(&self, typed: &BTreeMap<String, String>, job: Job) -> Result<Answer> {
        let (model, case, examined) = self.0.borrow_owner();
        let model = &model.0;
        let reading = self.0.borrow_dependent();
        let mut case = case.clone();
        for (name, value) in typed {
            markers::replace_typed(&mut case.markers, name, value, &model.recipe.markers)?;
        }
        let scores = |values| reading.scores(values, model.recipe.train.bagging);
        let decision = Decision::new(&scores(&case.markers), &examined.bag, &model.classes, &model.safeguards)?;
        let result = CaseResult { decision: &decision, ..CaseResult::new(model, &case, examined, None) };
        let without_markers = by_class(&model.classes, &scores(&[]).probabilities);
        Ok(Answer { without_markers, ..fresh_answer(&result, job)? })
    }
}
