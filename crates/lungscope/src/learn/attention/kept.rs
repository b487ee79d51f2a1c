//! Heads that other processes of the same job have trained, or will want.

use std::fs;

use lungscope_nn::Weights;
use rayon::prelude::*;

use super::{Course, Example, head};
use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::cohort::split::Fold;
use crate::encoder;

impl Course<'_> {
    /// Trains the heads of one round into the workshop.
    pub(super) fn keep_round(&self, stage: &str, rounds: &[Fold], round: usize) -> Result<()> {
        files::prepare_folder(self.workshop)?;
        let (scaling, fusions) = self.inputs(&rounds[round]);
        let settings = &self.recipe.train;
        let decisions = &self.classes.decisions;
        let heads = decisions.len() * settings.learners;
        self.context.stage(stage, (heads * settings.epochs) as u64, || {
            (0..heads).into_par_iter().with_max_len(1).try_for_each(|head| {
                let decision = head / settings.learners;
                let learner = head % settings.learners;
                let seed = self.seed(round, decision, learner);
                self.learn(&rounds[round], learner, &decisions[decision], &scaling, &fusions[decision], seed).map(drop)
            })
        })
    }

    /// The task's head. Only a shared job has a workshop: by itself a head is too quick to be worth saving.
    pub(super) fn kept_or_trained(&self, task: &head::Task) -> Result<Weights> {
        let settings = &self.recipe.train;
        if !self.workshop.exists() {
            return task.train(settings, self.context);
        }
        let path = self.workshop.join(format!("{}.head", self.key(task)));
        if let Some(kept) = fs::read(&path).ok().and_then(|bytes| Weights::from_safetensors(&bytes).ok()) {
            self.context.progress.advance(settings.epochs as u64);
            return Ok(kept);
        }
        let trained = task.train(settings, self.context)?;
        files::write(&path, trained.to_safetensors().writing(&path)?).map(|()| trained)
    }

    /// Changes with all that decides the head. A bag's mean follows every one of its tiles.
    fn key(&self, task: &head::Task) -> String {
        let describe = |(example, branch): &(&Example, usize)| {
            let mean = files::sha256(bytemuck::cast_slice::<_, u8>(&example.moments.mean));
            format!("{:?}", (mean, example.bag.tiles, &example.case.markers, branch))
        };
        let cases = [task.cases, task.validation].map(|cases| cases.iter().map(describe).collect::<Vec<_>>());
        let benign = task.benign.iter().map(|&example| describe(&(example, 0))).collect::<Vec<_>>();
        let earlier = task.earlier.map(encoder::hash);
        let scaling = &task.scaling.gain;
        let method = (env!("CARGO_PKG_VERSION"), self.recipe, task.fusion, task.seed.0, self.is_blind);
        files::name_for((method, scaling, earlier, cases, benign))
    }
}
