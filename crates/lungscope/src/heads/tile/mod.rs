//! Fine-tunes a whole network, or trains one from scratch, on labelled tiles or on a lesion's CT views.

mod activation_cache;
mod checkpoint;
mod fit;
mod methods;
mod network;

use lungscope_nn::Optimiser;
use lungscope_report::Methods;
use serde::{Deserialize, Serialize};

use super::methods::DescribedModel;
use super::storage::{Damage, StoredHead};
use super::tilewise::{self, TileStores, TileTraining, TilewiseConfig};
use super::{CaseCache, CaseSize, Dataset, Head, InitModel, Predictor, Setup, Task, Trainer};
use crate::base::context::Progress;
use crate::base::error::Result;
use crate::cohort::split::EnsembleSize;
use crate::cohort::training::TrainingCohort;
use crate::encoder;
use crate::recipe::checks::KeyRange;
use crate::recipe::tree::Classes;
use crate::recipe::{Capabilities, Recipe};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct TileConfig {
    #[serde(flatten)]
    tilewise: TilewiseConfig,
    /// The share of the layers, from the first on, that do not learn.
    #[serde(rename = "encoder.frozen")]
    frozen_share: f64,
    /// Whether batch norm keeps its statistics in the layers that do learn.
    #[serde(rename = "encoder.frozen_batch_norm")]
    frozen_batch_norm: bool,
    /// The share of the last layer's input that is dropped in training.
    #[serde(rename = "head.dropout")]
    dropout: f64,
    #[serde(rename = "train.optimiser")]
    optimiser: OptimiserKind,
    /// Whether tiles are flipped and turned at random.
    #[serde(rename = "train.flips")]
    flips: bool,
    /// How far stain colours vary at random.
    #[serde(rename = "train.stain_jitter")]
    stain_jitter: f64,
}

impl Default for TileConfig {
    fn default() -> Self {
        Self {
            tilewise: TilewiseConfig::default(),
            frozen_share: 0.0,
            frozen_batch_norm: false,
            dropout: 0.25,
            optimiser: OptimiserKind::AdamW,
            flips: true,
            stain_jitter: 0.0,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OptimiserKind {
    /// With no weight decay this is Adam.
    #[serde(alias = "adam")]
    AdamW,
    /// Nadam with Keras's defaults.
    Nadam,
    /// Gradient descent with a momentum of 0.9.
    Sgd,
    /// TensorFlow's RMSProp, with decay and momentum of 0.9 and an epsilon of 1.
    RmsProp,
}

impl TileConfig {
    fn optimiser(&self) -> Optimiser {
        let weight_decay = self.tilewise.descent.weight_decay as f32;
        match self.optimiser {
            OptimiserKind::AdamW => Optimiser::AdamW { weight_decay },
            OptimiserKind::Nadam => Optimiser::Nadam,
            OptimiserKind::Sgd => Optimiser::Sgd { momentum: 0.9, weight_decay },
            OptimiserKind::RmsProp => Optimiser::RmsProp { decay: 0.9, momentum: 0.9, epsilon: 1.0 },
        }
    }
}

impl Head for TileConfig {
    fn capabilities(&self) -> Capabilities {
        Capabilities { labels_tiles: true, trains_encoder: true, inherits_encoder: true, ..Capabilities::default() }
    }

    fn ranges(&self, recipe: &Recipe) -> Vec<KeyRange> {
        let most_stain_jitter = if recipe.is_for_ct() { 0.0 } else { 1.0 };
        let mut ranges = self.tilewise.ranges(recipe);
        ranges.extend([
            ("encoder.frozen", self.frozen_share, 0.0, 1.0),
            ("head.dropout", self.dropout, 0.0, 0.9),
            ("train.stain_jitter", self.stain_jitter, 0.0, most_stain_jitter),
        ]);
        ranges
    }

    fn why_unused(&self, key: &str, recipe: &Recipe) -> Option<&'static str> {
        let has_decay = matches!(self.optimiser, OptimiserKind::AdamW | OptimiserKind::Sgd);
        match key {
            "train.weight_decay" if !has_decay => Some("only the adamw and sgd optimisers have weight decay"),
            "train.stain_jitter" if recipe.is_for_ct() => Some("CT has no stain"),
            _ => None,
        }
    }

    fn ensemble_size(&self) -> EnsembleSize {
        self.tilewise.ensemble
    }

    fn warm_start(&self, recipe: Recipe, init_model: &InitModel, progress: &dyn Progress) -> Result<Recipe, String> {
        tilewise::warm_start(recipe, init_model, progress)
    }

    fn case_cache<'a>(&self, setup: &Setup<'a>, classes: &'a Classes) -> Result<Option<Box<dyn CaseCache + 'a>>> {
        if let (Some(spec), None) = (setup.feature_spec, setup.init_model) {
            // The nodes that will train often have no network.
            encoder::fetch(&spec.encoder, setup.context)?;
        }
        tilewise::case_cache(setup, classes, self.tilewise.max_tiles)
    }

    fn read_cases(&self, cohort: &mut TrainingCohort, setup: &Setup, classes: &Classes) -> Result<Box<dyn Dataset>> {
        let stores = TileStores::read(cohort, setup, classes, self.tilewise.max_tiles)?;
        Ok(Box::new(TileDataset { config: self.clone(), stores }))
    }

    fn load(&self, stored: StoredHead) -> Result<Box<dyn Predictor>, Damage> {
        tilewise::load(&stored, self.tilewise.ensemble)
    }

    fn describe_methods(&self, model: &DescribedModel, methods: &mut Methods) {
        methods::describe(self, model, methods);
    }
}

struct TileDataset {
    config: TileConfig,
    stores: TileStores,
}

impl Dataset for TileDataset {
    fn sizes(&self) -> Vec<CaseSize> {
        self.stores.sizes()
    }

    fn trainer<'a>(&'a self, task: &'a Task<'a>) -> Result<Box<dyn Trainer + 'a>> {
        let training = TileTraining::new(task, &self.config.tilewise, &self.stores)?;
        Ok(Box::new(fit::TileTrainer { config: &self.config, training }))
    }
}
