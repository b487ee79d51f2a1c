//! Passes trained networks between the processes of a job that a cluster shares.

use std::fs;

use itertools::Itertools;
use lungscope_nn::Weights;

use super::fit::AttentionTrainer;
use super::member::MemberTraining;
use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::encoder;
use crate::heads::casewise::Labelled;

impl AttentionTrainer<'_> {
    /// Only a shared job has a checkpoint folder. Otherwise a network trains too quickly to be worth saving.
    pub fn restore_or_train(&self, training: &MemberTraining) -> Result<Weights> {
        let context = self.setup.context;
        if !self.setup.checkpoint_dir.exists() {
            return training.run(context);
        }
        let path = self.setup.checkpoint_dir.join(format!("{}.head", self.checkpoint_name(training)));
        if let Some(saved) = fs::read(&path).ok().and_then(|bytes| Weights::from_safetensors(&bytes).ok()) {
            context.progress.advance(self.config.casewise.descent.epochs as u64);
            return Ok(saved);
        }
        let trained = training.run(context)?;
        files::write(&path, trained.to_safetensors().writing(&path)?)?;
        Ok(trained)
    }

    /// A hash of all that decides the weights. A bag is known by its mean, which changes with any of its tiles.
    fn checkpoint_name(&self, training: &MemberTraining) -> String {
        let describe = |(example, branch): &Labelled| {
            let mean = files::sha256(bytemuck::cast_slice::<_, u8>(&example.moments.mean));
            format!("{:?}", (mean, example.bag.tiles, &example.case.markers, example.subject, branch))
        };
        let cases = [training.cases, training.validation].map(|cases| cases.iter().map(describe).collect_vec());
        let benign = training.benign.iter().map(|&example| describe(&(example, 0))).collect_vec();
        let init_weights = training.init_weights.map(encoder::hash);
        let settings = (env!("CARGO_PKG_VERSION"), self.setup.recipe.to_toml(), &self.config, training.seed.0);
        files::name_for((settings, training.fusion, &training.scaling.gain, init_weights, cases, benign))
    }
}
