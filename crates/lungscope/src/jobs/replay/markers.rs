//! The answer with other marker values, without reading a tile again.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::model::fresh_answer;
use super::{CaseFile, OpenModel};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::{Case, markers};
use crate::heads::{RunningPrediction, predict};
use crate::model::adaptation::ScoredCase;
use crate::model::inference::{Inference, ModelOutput};
use crate::results::case::{CaseResult, by_class};
use crate::results::folder::answer::Answer;
use crate::results::folder::cases::Job;

type Pooling<'a> = Box<dyn RunningPrediction + 'a>;

self_cell::self_cell!(
    struct Pooled {
        owner: (Arc<OpenModel>, Case, ModelOutput),
        #[covariant]
        dependent: Pooling,
    }
);

/// A case whose tiles have been pooled by the model's head. Markers join only after that, so other values of them
/// are answered at once.
pub struct PooledCase(Pooled);

impl PooledCase {
    /// Encodes the case, unless its features are in the cache. Fails if it has no tissue.
    pub fn new(model: Arc<OpenModel>, case: CaseFile, context: &Context) -> Result<Self> {
        let case = model.with_marker_slots(case).opened(&model.0.recipe.tiles)?.into_owned();
        let output = Inference::new(&model.0, std::slice::from_ref(&case), None, context)?.run(&case, None)?;
        let pooled = Pooled::try_new((model, case, output), |(model, case, output)| {
            let predictor = &*model.0.predictor;
            if !model.0.recipe.head.capabilities.uses_markers || output.bag.tiles == 0 {
                return Err(Error::file(
                    &case.path,
                    "has no tissue or its model takes no markers, so none can change its answer",
                ));
            }
            predict(predictor, &[&output.bag])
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
    /// Nothing if every value is the recorded one. Fails on a name or a value that the model cannot take.
    pub fn answer_with(&self, typed: &BTreeMap<String, String>, job: Job) -> Result<Option<Answer>> {
        let (model, recorded, _) = self.0.borrow_owner();
        let mut case = recorded.clone();
        for (name, value) in typed {
            markers::replace_typed(&mut case.markers, name, value, &model.0.recipe.markers)?;
        }
        (case.markers != recorded.markers).then(|| self.answer_for(&case, job)).transpose()
    }

    /// The answer that the recorded markers give now.
    pub fn answer_as_recorded(&self, job: Job) -> Result<Answer> {
        self.answer_for(&self.0.borrow_owner().1, job)
    }

    fn answer_for(&self, case: &Case, job: Job) -> Result<Answer> {
        let (model, _, output) = self.0.borrow_owner();
        let model = &model.0;
        let pooling = self.0.borrow_dependent();

        let judge = |markers: &[Option<f64>]| {
            let scores = &pooling.scores(markers);
            model
                .judge(ScoredCase {
                    scores,
                    head_bag: &output.bag,
                    ood_bag: output.ood_bag.as_ref().unwrap_or(&output.bag),
                })
                .map(|judged| judged.decision)
        };
        let decision = judge(&case.markers)?;
        let result = CaseResult { decision: &decision, ..CaseResult::new(model, case, output, None) };
        let without_markers = by_class(&model.classes, &judge(&[])?.probabilities);
        Ok(Answer { without_markers, ..fresh_answer(&result, job)? })
    }
}
