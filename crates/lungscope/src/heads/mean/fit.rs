//! Trains a linear layer for each fold, decision and ensemble member, and fits each decision's temperature.

use itertools::{Itertools, izip};
use lungscope_nn::BagBatch;
use rayon::prelude::*;

use super::predict::{DecisionModel, FoldModel, MeanPredictor};
use crate::base::error::Result;
use crate::base::seeds::Seed;
use crate::cohort::split::Fold;
use crate::heads::casewise::{
    CasewiseConfig, Example, InputScaling, Labelled, Shift, labelled_at, member_seed, shuffled_passes,
};
use crate::heads::shared::descent::{temperature_for, weighted_targets};
use crate::heads::shared::fusion::Fusion;
use crate::heads::shared::linear_layer::{LayerOptimiser, LinearLayer};
use crate::heads::shared::scaling::Scaling;
use crate::heads::{CalibrationCase, CohortBags, FitResult, FoldFit, Task, Trainer, calibration_rows};

pub(super) struct MeanTrainer<'a> {
    pub config: &'a CasewiseConfig,
    pub task: &'a Task<'a>,
    pub examples: Vec<Example<'a>>,
    pub bags: CohortBags,
}

impl Trainer for MeanTrainer<'_> {
    fn fit(&self, stage: &str, folds: &[Fold]) -> Result<FitResult> {
        let context = self.task.setup.context;
        let fit = |(number, fold)| self.fit_fold(number, fold).inspect(|_| context.progress.advance(1));
        let models: Vec<_> = context
            .stage(stage, folds.len() as u64, || folds.par_iter().enumerate().map(fit).collect::<Result<_>>())?;
        let mut fits = Vec::new();
        for (fold, model) in izip!(folds, &models) {
            let predictor = Box::new(self.predictor(vec![model.clone()]));
            let calibration = self.calibration_cases(fold, model)?;
            fits.push(FoldFit { predictor, bags: vec![self.bags.clone()], calibration });
        }
        Ok(FitResult::new(self.predictor(models), fits))
    }

    fn ood_bags(&self, _training: &[usize]) -> CohortBags {
        self.bags.clone()
    }
}

impl MeanTrainer<'_> {
    fn predictor(&self, folds: Vec<FoldModel>) -> MeanPredictor {
        MeanPredictor { folds, classes: self.task.classes.clone(), is_bagged: self.config.ensemble.bagging }
    }

    fn fit_fold(&self, number: usize, fold: &Fold) -> Result<FoldModel> {
        let recipe = self.task.setup.recipe;
        let classes = self.task.classes;
        let scaling = InputScaling::fit(fold, &self.examples, &recipe.markers, classes, self.config);
        let mut decisions = Vec::new();
        for (index, node, fusion) in izip!(0.., &classes.decisions, scaling.markers) {
            let branches = node.branches.len();
            let train = |member: usize| {
                let cases = labelled_at(node, &fold.splits[member].train, &self.examples, classes);
                self.train_layer(
                    &cases,
                    branches,
                    &scaling.features,
                    &fusion,
                    member_seed(recipe, number, index, member),
                )
            };
            let members: Vec<_> = (0..fold.splits.len()).into_par_iter().map(train).collect::<Result<_>>()?;

            let mut logits = Vec::new();
            let mut truth = Vec::new();
            for (layer, split) in izip!(&members, &fold.splits) {
                for (example, branch) in labelled_at(node, &split.validation, &self.examples, classes) {
                    logits.push(layer.logits_with_extras(&example.moments.mean, &fusion.extras(&example.case.markers)));
                    truth.push(branch);
                }
            }
            decisions.push(DecisionModel::new(members, fusion, temperature_for(&logits, branches, &truth)));
        }
        Ok(FoldModel { decisions })
    }

    /// The layer that it gives takes unscaled features, followed by the markers.
    fn train_layer(
        &self,
        cases: &[Labelled],
        branches: usize,
        scaling: &Scaling,
        fusion: &Fusion,
        seed: Seed,
    ) -> Result<LinearLayer> {
        let descent = &self.config.descent;
        let setup = &self.task.setup;
        let first = LinearLayer::zeros(branches, scaling.mean.len() + fusion.width());
        let mut trainer = LayerOptimiser::from_layer(first, fusion.width(), descent, setup.context.device)?;
        let targets =
            weighted_targets(cases.iter().map(|(_, branch)| *branch), branches, setup.recipe.train.class_weights);
        let mut shift = Shift::measure(cases, scaling, self.config);
        let mut passes = shuffled_passes(cases, seed);
        let mut random = seed.and("draws").generator();
        let lengths = vec![1; descent.batch.min(cases.len())];
        let steps = descent.epochs * descent.steps_per_epoch(cases.len());
        for step in 0..steps {
            let mut rows = Vec::new();
            let mut extras = Vec::new();
            let mut batch_targets = Vec::new();
            for (example, branch) in passes.by_ref().take(lengths.len()) {
                let start = rows.len();
                rows.extend(&example.moments.mean);
                scaling.apply_shifted(&mut rows[start..], shift.draw(&mut random));
                extras.extend(fusion.extras(&self.config.markers_with_dropout(example.case, &mut random)));
                batch_targets.extend(&targets[branch]);
            }
            let batch =
                BagBatch { rows: &rows, lengths: &lengths, log_weights: &[], extras: &extras, targets: &batch_targets };
            trainer.step(&batch, descent.rate_at(step, steps));
        }
        Ok(trainer.layer()?.for_unscaled_features(scaling))
    }

    /// Each validation case, as scored by the member that did not train on it.
    fn calibration_cases(&self, fold: &Fold, model: &FoldModel) -> Result<Vec<CalibrationCase>> {
        let classes = self.task.classes;
        let members = (0..fold.splits.len()).map(|member| model.of_member(member)).collect_vec();
        let score = |(member, case): (usize, usize)| {
            let example = &self.examples[case];
            let probabilities = |features: &[f32], markers| {
                classes.leaf_probabilities(&members[member].branch_probabilities(features, markers))
            };
            let rows = calibration_rows(example.bag)?;
            Ok(CalibrationCase {
                subject: example.subject,
                probabilities: probabilities(&example.moments.mean, &example.case.markers[..]),
                tiles: rows.chunks(example.bag.width).flat_map(|tile| probabilities(tile, &[])).collect(),
            })
        };
        fold.validation_cases().collect_vec().into_par_iter().map(score).collect()
    }
}
