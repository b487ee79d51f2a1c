//! Trains one network after another, and reads every case with each.

use std::path::PathBuf;
use std::sync::Arc;

use itertools::Itertools;
use lungscope_nn::{Precision, TrainerSpec};
use lungscope_report::LearningCurve;

use super::TileConfig;
use super::network::NetworkTraining;
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::files;
use crate::cohort::split::{Fold, TrainValSplit};
use crate::encoder;
use crate::features::provenance::FeatureSpec;
use crate::heads::shared::descent::training_failed;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::tilewise::{EpochPlan, NetworkEncoder, TileTraining, TrainedMember};
use crate::heads::{CohortBags, FitResult, Setup, Trainer};

pub(super) struct TileTrainer<'a> {
    pub config: &'a TileConfig,
    pub training: TileTraining<'a>,
}

impl Trainer for TileTrainer<'_> {
    fn fit(&self, stage: &str, folds: &[Fold]) -> Result<FitResult> {
        let total = self.parts(folds);
        let mut members = Vec::new();
        let mut curves = Vec::new();
        for (fold_number, fold) in folds.iter().enumerate() {
            let mut of_fold = Vec::new();
            for member in 0..fold.splits.len() {
                let number = self.training.member_number(fold_number, member);
                let which = if total > 1 { format!(" {number} of {total}") } else { String::new() };
                let (trained, curve) = self.train_member(&format!("{stage}{which}"), fold, member, number)?;
                of_fold.push(trained);
                curves.push(LearningCurve { name: format!("Network{which}"), ..curve });
            }
            members.push(of_fold);
        }
        Ok(FitResult { curves, ..self.training.assemble(folds, members)? })
    }

    fn ood_bags(&self, _training: &[usize]) -> CohortBags {
        self.training.ood_bags.clone()
    }

    fn parts(&self, folds: &[Fold]) -> usize {
        folds.len() * self.config.tilewise.ensemble.members
    }

    fn fit_part(&self, stage: &str, folds: &[Fold], part: usize) -> Result<()> {
        let members = self.config.tilewise.ensemble.members;
        let fold = part / members;
        let member = part % members;
        self.train_member(stage, &folds[fold], member, self.training.member_number(fold, member)).map(drop)
    }
}

impl TileTrainer<'_> {
    fn train_member(
        &self,
        stage: &str,
        fold: &Fold,
        member: usize,
        number: usize,
    ) -> Result<(TrainedMember, LearningCurve)> {
        let Setup { context, checkpoint_dir, .. } = self.training.task.setup;
        let split = &fold.splits[member];
        let first = self.training.first_encoder(fold);
        let plan = self.training.plan(fold, member, number)?;
        let network = NetworkTraining {
            config: self.config,
            spec: self.trainer_spec(&first.spec, &plan),
            plan: &plan,
            checkpoint: self.checkpoint_path(&first.spec, split, number),
            context,
        };
        let is_from_scratch = first.weights.is_none() && first.spec.encoder.is_seeded();
        let pretrained = if is_from_scratch { None } else { Some(first.fetch_weights(context)?) };
        let (weights, epochs) = network.train(stage, pretrained.as_deref())?;

        let logits = network.validation_logits(&weights)?;
        let mut spec = first.spec;
        let architecture = spec.encoder.architecture;
        spec.encoder.name = format!("a trained {architecture}");
        spec.encoder.sha256 = encoder::hash(&weights);
        let layer = LinearLayer::of(&weights, plan.classes, architecture.features()).map_err(training_failed)?;
        let encoder = Arc::new(NetworkEncoder { spec, weights: Some(Arc::new(weights)) });
        // The features of a network that may never become a model stay out of the shared cache.
        let bags =
            self.training.encode(&encoder.extractor(&Context { cache: checkpoint_dir.into(), ..context.clone() })?)?;
        let trained = self.training.calibrate(encoder, layer, bags, split, &plan.validation, &logits)?;
        let kept = Some(plan.kept(&epochs));
        Ok((trained, LearningCurve { name: String::new(), kept, epochs: epochs.into_iter().map_into().collect() }))
    }

    fn trainer_spec(&self, first: &FeatureSpec, plan: &EpochPlan) -> TrainerSpec {
        let precision = match self.training.task.setup.context.precision {
            Precision::Int8 => Precision::Auto,
            other => other,
        };
        TrainerSpec {
            encoder: encoder::spec(first.encoder.architecture, first.encoder.input, precision),
            classes: plan.classes,
            frozen_share: self.config.frozen_share as f32,
            frozen_norms: self.config.frozen_batch_norm,
            dropout: self.config.dropout as f32,
            optimiser: self.config.optimiser(),
            seed: plan.seed.0,
        }
    }

    /// Its name is a hash of all that decides the network.
    fn checkpoint_path(&self, first: &FeatureSpec, split: &TrainValSplit, number: usize) -> PathBuf {
        let Setup { recipe, context, checkpoint_dir, .. } = self.training.task.setup;
        let stores = [&split.train, &split.validation].map(|cases| {
            self.training.stores_of(cases.iter().copied()).map(|store| store.path.file_name()).collect_vec()
        });
        let patients = split.train.iter().map(|&case| self.training.task.subjects[case].group).collect_vec();
        checkpoint_dir.join(files::name_for((recipe.to_toml(), first, number, context.precision, stores, patients)))
    }
}
