//! The sections of a recipe, with their defaults.

use lungscope_slide::TissueRule;
use serde::{Deserialize, Serialize};

use crate::table::key;

/// Each learner leaves one of this many parts of its training patients out, for calibration.
pub(crate) const VALIDATION_PARTS: usize = 5;

/// How slides are cut.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tiles {
    /// Microns per pixel.
    pub mpp: f64,
    /// A tile's side in pixels at that scale.
    pub size: u32,
    /// Which tiles are kept.
    pub tissue: TissueRule,
}

impl Default for Tiles {
    fn default() -> Self {
        Self { mpp: 0.5, size: 256, tissue: TissueRule::default() }
    }
}

/// What turns a tile into features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EncoderChoice {
    /// A built-in encoder's name, or the path of ResNet-50 weights in timm's layout.
    pub name: String,
    /// The side in pixels to which tiles are resized.
    pub input: u32,
    /// Declares that stored features which do not say how they were made came from this encoder and tiling.
    pub made_stored_features: bool,
}

impl Default for EncoderChoice {
    fn default() -> Self {
        Self { name: crate::features::weights::RESNET50.into(), input: 224, made_stored_features: false }
    }
}

/// The gated-attention network that makes each decision.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Head {
    /// Whether each feature is standardised on the training cases.
    pub standardise: bool,
    /// The width of the layer that each tile passes first; 0 pools the features as they are.
    pub projection: usize,
    /// The width of the two attention branches.
    pub attention: usize,
    /// The share of the projection that is dropped in training.
    pub dropout: f64,
}

impl Default for Head {
    fn default() -> Self {
        Self { standardise: true, projection: 128, attention: 32, dropout: 0.25 }
    }
}

/// How heads learn, with AdamW.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Training {
    /// Passes over the training cases.
    pub epochs: usize,
    /// Lengthens the epochs of a small cohort, which would otherwise end before anything is learnt.
    pub min_steps_per_epoch: usize,
    /// Cases in one step.
    pub batch: usize,
    /// The learning rate at the start.
    pub rate: f64,
    /// How the rate changes.
    pub schedule: Schedule,
    /// Decoupled weight decay.
    pub weight_decay: f64,
    /// Whether each branch of a decision weighs the same in the loss, however rare.
    pub class_weights: bool,
    /// The share of a case's tiles drawn for one step.
    pub tile_share: f64,
    /// The most tiles drawn from one case for one step.
    pub max_tiles: usize,
    /// How far cases are moved at random along the differences between sites, in units of those differences.
    pub site_shift: f64,
    /// The same for the differences between cases of one class, and for noise in every direction.
    pub case_shift: f64,
    /// How often a marker is hidden, so that any may be missing later.
    pub marker_dropout: f64,
    /// Heads per decision and fold, each with its own validation patients.
    pub learners: usize,
    /// Decides the split, the initial weights and every draw.
    pub seed: u64,
}

impl Default for Training {
    fn default() -> Self {
        Self {
            epochs: 30,
            min_steps_per_epoch: 8,
            batch: 16,
            rate: 0.002,
            schedule: Schedule::Cosine,
            weight_decay: 0.05,
            class_weights: true,
            tile_share: 0.35,
            max_tiles: 256,
            site_shift: 2.5,
            case_shift: 0.5,
            marker_dropout: 0.2,
            learners: 5,
            seed: 0,
        }
    }
}

/// How the learning rate changes.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Schedule {
    /// It stays.
    Constant,
    /// It falls to zero along half a cosine.
    Cosine,
}

/// How patients are held out, unless the sheet has a `split` column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Split {
    /// Folds by patient; 1 holds out a single test set.
    pub folds: usize,
    /// The share of patients in that single test set.
    pub test: f64,
    /// Whether to train again on folds by site, for figures on unseen sites.
    pub by_site: bool,
}

impl Default for Split {
    fn default() -> Self {
        Self { folds: 5, test: 0.2, by_site: true }
    }
}

/// A serum marker.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Marker {
    /// Its name in sheets and reports.
    pub name: String,
    /// Other names that a column may have.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// The unit of values that state none, such as `ng/mL`.
    pub unit: String,
    /// The labels beneath which it is used; `all` is the first decision. Empty means every decision.
    #[serde(default)]
    pub decisions: Vec<String>,
}

impl Marker {
    pub(crate) fn keys(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.name).chain(&self.aliases).map(|name| key(name))
    }
}
