//! What the heads that learn from labelled tiles have in common. Each ensemble member is a network that classifies
//! single tiles, and `slide_rule` turns its tiles into a slide's probabilities.

mod dataset;
mod epochs;
mod export;
pub(crate) mod grad_cam;
mod methods;
mod overlap;
pub(crate) mod patterns;
mod predict;
mod save;
mod slide_rule;
mod store;
mod training;

pub(super) use dataset::{TileStores, case_cache};
pub(super) use epochs::{Epoch, EpochPlan, Sample};
pub(super) use predict::{NetworkEncoder, TilePredictor};
pub(super) use save::{load, network_prefix};
use serde::{Deserialize, Serialize};
pub(super) use store::TileStore;
pub(super) use training::{TileTraining, TrainedMember};

use super::InitModel;
use super::classical::ClassicalPredictor;
use super::shared::descent::GradientDescent;
use crate::base::context::Progress;
use crate::cohort::split::EnsembleSize;
use crate::encoder;
use crate::recipe::Recipe;
use crate::recipe::checks::KeyRange;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TilewiseConfig {
    #[serde(flatten)]
    pub descent: GradientDescent,
    #[serde(flatten)]
    pub ensemble: EnsembleSize,
    /// Training stops at the end of the epoch in which it reaches this many steps. 0 sets no limit.
    #[serde(rename = "train.max_steps")]
    pub max_steps: usize,
    /// Training stops after this many epochs without a lower validation loss, and keeps the best. 0 keeps the last.
    #[serde(rename = "train.patience")]
    pub patience: usize,
    /// The most tiles of one class from one patient.
    #[serde(rename = "train.max_tiles")]
    pub max_tiles: usize,
}

impl Default for TilewiseConfig {
    fn default() -> Self {
        Self {
            descent: GradientDescent::default(),
            ensemble: EnsembleSize::default(),
            max_steps: 0,
            patience: 0,
            max_tiles: 128,
        }
    }
}

impl TilewiseConfig {
    pub fn ranges(&self, recipe: &Recipe) -> Vec<KeyRange> {
        let mut ranges = self.descent.ranges();
        ranges.push(self.ensemble.range(&recipe.split));
        ranges.push(("train.max_tiles", self.max_tiles as f64, 1.0, 1_000_000.0));
        ranges
    }
}

/// Checks that the model given as `--init` has an encoder that the recipe can start from.
pub(super) fn warm_start(recipe: Recipe, init_model: &InitModel, progress: &dyn Progress) -> Result<Recipe, String> {
    if init_model.predictor_as::<ClassicalPredictor>().is_some() {
        return Err("is a classical model, which cannot initialise another model".into());
    }
    let spec = init_model.feature_spec.ok_or("learnt from stored features, so it has no encoder to start from")?;
    let architecture = spec.encoder.architecture;
    if encoder::named_architecture(&recipe.encoder.name).is_some_and(|named| named != architecture) {
        return Err(format!("has the encoder {architecture}, and the recipe another. Give --encoder {architecture}"));
    }
    if !init_model.predictor.holds_encoder_weights() {
        progress
            .note(&format!("{} never trained its encoder, so only its split is reused.", init_model.path.display()));
    }
    Ok(recipe)
}
