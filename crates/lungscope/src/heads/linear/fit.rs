//! Runs the frozen encoder once, and trains every member's last layer on its features.

use std::collections::HashMap;
use std::path::Path;
use std::sync::Arc;

use itertools::Itertools;
use lungscope_nn::BagBatch;
use rayon::prelude::*;

use super::LinearConfig;
use crate::base::error::Result;
use crate::cohort::split::Fold;
use crate::features::extract::Extractor;
use crate::heads::shared::linear_layer::{LayerOptimiser, LinearLayer};
use crate::heads::shared::scaling::{Moments, Scaling};
use crate::heads::tilewise::{Epoch, EpochPlan, Sample, TileStore, TileTraining};
use crate::heads::{CohortBags, FitResult, Trainer};

pub(super) struct LinearHeadTrainer<'a> {
    pub config: &'a LinearConfig,
    pub training: TileTraining<'a>,
}

/// The features of all training tiles.
struct TileFeatures<'a> {
    by_store: HashMap<&'a Path, Vec<f32>>,
    width: usize,
}

impl TileFeatures<'_> {
    fn of(&self, sample: &Sample) -> &[f32] {
        &self.by_store[sample.store.path.as_path()][sample.tile * self.width..][..self.width]
    }

    fn logits(&self, layer: &LinearLayer, samples: &[Sample]) -> Vec<Vec<f64>> {
        samples.par_iter().map(|sample| layer.logits(self.of(sample))).collect()
    }
}

impl Trainer for LinearHeadTrainer<'_> {
    fn fit(&self, _stage: &str, folds: &[Fold]) -> Result<FitResult> {
        let training = &self.training;
        let mut members = Vec::new();
        // Folds have different encoders only if they inherit them from different folds of another model.
        for group in folds.chunk_by(|a, b| a.init_fold == b.init_fold) {
            let encoder = Arc::new(training.first_encoder(&group[0]));
            let extractor = encoder.extractor(training.task.setup.context)?;
            let features = self.encode_training_tiles(&extractor)?;
            let bags = training.encode(&extractor)?;
            for fold in group {
                let fold_number = members.len();
                let train = |member: usize| {
                    let plan = training.plan(fold, member, training.member_number(fold_number, member))?;
                    let layer = self.train_layer(&plan, &features)?;
                    let logits = features.logits(&layer, &plan.validation);
                    training.calibrate(
                        encoder.clone(),
                        layer,
                        bags.clone(),
                        &fold.splits[member],
                        &plan.validation,
                        &logits,
                    )
                };
                members.push((0..fold.splits.len()).into_par_iter().map(train).collect::<Result<_>>()?);
            }
        }
        training.assemble(folds, members)
    }

    fn ood_bags(&self, _training: &[usize]) -> CohortBags {
        self.training.ood_bags.clone()
    }
}

impl LinearHeadTrainer<'_> {
    fn encode_training_tiles(&self, extractor: &Extractor) -> Result<TileFeatures<'_>> {
        let task = self.training.task;
        let context = task.setup.context;
        let stores = self.training.stores_of(0..task.cases.len()).collect_vec();
        let by_store = context.stage("Encoding training tiles", stores.len() as u64, || {
            let encode = |store| encode_store(store, extractor).inspect(|_| context.progress.advance(1));
            stores.par_iter().map(|&store| Ok((store.path.as_path(), encode(store)?))).collect::<Result<_>>()
        })?;
        Ok(TileFeatures { by_store, width: extractor.encoder.features() })
    }

    /// Gives the last epoch's layer or, with early stopping, the best one's. It takes unscaled features.
    fn train_layer(&self, plan: &EpochPlan, features: &TileFeatures) -> Result<LinearLayer> {
        let moments = Moments::of_rows(plan.train.iter().map(|sample| features.of(sample)));
        let scaling = Scaling::fit(&[&moments], self.config.standardise);
        let device = self.training.task.setup.context.device;
        let mut trainer = LayerOptimiser::from_seed(
            plan.classes,
            features.width,
            plan.seed.0,
            &self.config.tilewise.descent,
            device,
        )?;
        let class_targets = plan.targets();
        let mut epochs = Vec::new();
        let mut kept = LinearLayer::zeros(plan.classes, features.width);
        while !plan.is_finished(&epochs) {
            let mut loss = 0.0;
            for (step, samples) in plan.batches(epochs.len()).enumerate() {
                let mut rows = samples.iter().map(|sample| features.of(sample)).collect_vec().concat();
                scaling.apply(&mut rows);
                let targets = samples.iter().flat_map(|sample| &class_targets[sample.class]).copied().collect_vec();
                let batch = BagBatch {
                    rows: &rows,
                    lengths: &vec![1; samples.len()],
                    targets: &targets,
                    ..BagBatch::default()
                };
                loss += f64::from(trainer.step(&batch, plan.rate_at(epochs.len(), step)));
            }
            let layer = trainer.layer()?.for_unscaled_features(&scaling);
            let validation = plan.validation_scores(&features.logits(&layer, &plan.validation));
            epochs.push(Epoch { loss: loss / plan.steps_per_epoch() as f64, validation });
            if plan.kept(&epochs) == epochs.len() {
                kept = layer;
            }
        }
        Ok(kept)
    }
}

/// The features of a store's tiles, which it may hold already.
fn encode_store(store: &TileStore, extractor: &Extractor) -> Result<Vec<f32>> {
    let tiles = store.classes().len();
    if !store.holds_features {
        return extractor.encoder.encode_all(tiles, |tile| {
            let mut rgb = vec![0; store.tile_bytes()];
            store.read(tile, &mut rgb).map(|()| rgb)
        });
    }
    let width = extractor.encoder.features();
    let mut rows = vec![0.0; tiles * width];
    rows.par_chunks_mut(width)
        .enumerate()
        .try_for_each(|(tile, row)| store.read(tile, bytemuck::cast_slice_mut(row)))?;
    Ok(rows)
}
