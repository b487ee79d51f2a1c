//! Trains only the last layer, on the features of a frozen encoder that has run once for all learners.

use itertools::{Itertools, izip};
use lungscope_nn::{AdamW, BagBatch, HeadSpec, HeadTrainer, Weights};
use rayon::prelude::*;

use super::checkpoint::Epoch;
use super::epochs::{Run, Sample};
use crate::base::error::Result;
use crate::features::extract::Extractor;
use crate::heads::tilewise::store::TileStore;
use crate::learn::{diverged, rate, targets};
use crate::model::network::Classifier;
use crate::model::scaling::{Moments, Scaling};

/// The features of a store's tiles.
pub(super) fn encode(store: &TileStore, extractor: &Extractor) -> Result<Vec<f32>> {
    let width = extractor.encoder.features();
    let mut rows = vec![0.0; store.classes().len() * width];
    rows.par_chunks_mut(width).enumerate().try_for_each_init(
        || vec![0; store.tile_bytes()],
        |rgb, (tile, row)| {
            if store.holds_features {
                store.read(tile, bytemuck::cast_slice_mut(row))
            } else {
                store.read(tile, rgb).and_then(|()| extractor.encode(rgb)).map(|own| row.copy_from_slice(&own))
            }
        },
    )?;
    Ok(rows)
}

impl Run<'_> {
    /// Gives weights that hold the last layer alone. `features` gives a sample's.
    pub fn train_last_layer<'f>(
        &self,
        features: &(dyn Fn(&Sample) -> &'f [f32] + Sync),
    ) -> Result<(Weights, Vec<Epoch>)> {
        let settings = &self.recipe.train;
        let classes = self.spec.classes;
        let width = features(&self.train[0]).len();
        let scaling = Scaling::fit(&[&Moments::of_rows(self.train.iter().map(features))], self.recipe.head.standardise);
        // Attention over a bag of one tile is that tile.
        let spec = HeadSpec { features: width, projection: None, attention: 1, extras: 0, classes };
        let start = spec.seeded_weights(self.spec.seed).map_err(diverged)?;
        let optimiser = AdamW::with_decay(settings.weight_decay as f32);
        let mut trainer =
            HeadTrainer::new(self.context.device, &spec, &start, optimiser, self.spec.seed).map_err(diverged)?;
        let rows_of_targets = targets(self.train.iter().map(|sample| sample.class), classes, settings.class_weights);
        let mut epochs = Vec::new();
        let mut kept = Weights::default();
        let steps = self.steps_per_epoch();
        while epochs.len() < self.epochs() && !self.has_stalled(&epochs) {
            let mut loss = 0.0;
            for (step, samples) in self.batches(epochs.len()).enumerate() {
                let mut rows = samples.iter().map(features).collect_vec().concat();
                scaling.apply(&mut rows);
                let targets = samples.iter().flat_map(|sample| &rows_of_targets[sample.class]).copied().collect_vec();
                let batch = BagBatch {
                    rows: &rows,
                    lengths: &vec![1; samples.len()],
                    targets: &targets,
                    ..BagBatch::default()
                };
                loss +=
                    f64::from(trainer.step(&batch, rate(settings, epochs.len() * steps + step, self.epochs() * steps)));
            }
            let classifier = unscaled(Classifier::of(&trainer.weights(), classes, width).map_err(diverged)?, &scaling);
            let logits =
                self.validation.par_iter().map(|sample| classifier.logits(features(sample))).collect::<Vec<_>>();
            epochs.push(Epoch { loss: loss / steps as f64, validation: self.score(&logits) });
            if self.kept(&epochs) == epochs.len() {
                classifier.put_in(&mut kept);
            }
        }
        Ok((kept, epochs))
    }
}

/// The layer that gives on raw features what `classifier` gives on scaled ones.
fn unscaled(mut classifier: Classifier, scaling: &Scaling) -> Classifier {
    for (row, bias) in classifier.matrix.chunks_mut(scaling.mean.len()).zip(&mut classifier.bias) {
        for (weight, mean, gain) in izip!(row, &scaling.mean, &scaling.gain) {
            *weight *= gain;
            *bias -= *weight * mean;
        }
    }
    classifier
}
