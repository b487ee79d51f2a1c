//! How a model learns, is tested and is trusted.

use lungscope_nn::Optimiser;
use serde::{Deserialize, Serialize};

/// How a model learns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Training {
    /// Passes over the training cases, or over a tile model's tiles.
    pub epochs: usize,
    /// A network stops at the end of the epoch in which it reaches this many steps. 0 sets no limit.
    pub max_steps: usize,
    /// Lengthens the epochs of a small cohort, which would otherwise end before anything is learnt.
    pub min_steps_per_epoch: usize,
    /// Cases in one step, or a tile model's tiles.
    pub batch: usize,
    /// For a tile model; attention always uses AdamW.
    pub optimiser: OptimiserKind,
    /// A learner stops after this many epochs without a lower validation loss, and keeps its best. 0 keeps the last.
    pub patience: usize,
    /// Whether a tile model sees its tiles flipped and turned at random.
    pub flips: bool,
    /// How far a tile model's stain colours vary at random.
    pub stain_jitter: f64,
    /// The learning rate at the start.
    pub rate: f64,
    /// How the rate changes.
    pub schedule: Schedule,
    /// For AdamW and SGD.
    pub weight_decay: f64,
    /// Whether each branch of a decision weighs the same in the loss, however rare.
    pub class_weights: bool,
    /// The share of a case's tiles drawn for one step.
    pub tile_share: f64,
    /// The most tiles drawn from one case for one step; for a tile model, the most of one class that a patient gives.
    pub max_tiles: usize,
    /// How far cases are moved at random along the differences between sites, in units of those differences.
    pub site_shift: f64,
    /// The same for the differences between cases of one class, and for noise in every direction.
    pub case_shift: f64,
    /// How often a case is diluted with tiles of benign cases, down to 1% of its bag.
    pub dilution: f64,
    /// How often a marker is hidden, so that any may be missing later.
    pub marker_dropout: f64,
    /// Heads per decision, or networks, in each fold, each with its own validation patients.
    pub learners: usize,
    /// Whether each learner draws its patients with replacement, validates on those left out, and has a vote.
    pub bagging: bool,
    /// Decides the split, the initial weights and every draw.
    pub seed: u64,
}

impl Default for Training {
    fn default() -> Self {
        Self {
            epochs: 60,
            min_steps_per_epoch: 8,
            batch: 16,
            optimiser: OptimiserKind::AdamW,
            patience: 0,
            flips: true,
            stain_jitter: 0.0,
            rate: 0.002,
            schedule: Schedule::Cosine,
            weight_decay: 0.05,
            class_weights: true,
            tile_share: 0.35,
            max_tiles: 128,
            site_shift: 3.0,
            case_shift: 1.0,
            dilution: 0.05,
            marker_dropout: 0.2,
            learners: 5,
            max_steps: 0,
            bagging: false,
            seed: 0,
        }
    }
}

impl Training {
    pub(crate) fn optimiser(&self) -> Optimiser {
        let weight_decay = self.weight_decay as f32;
        match self.optimiser {
            OptimiserKind::AdamW => Optimiser::AdamW { weight_decay },
            OptimiserKind::Nadam => Optimiser::Nadam,
            OptimiserKind::Sgd => Optimiser::Sgd { momentum: 0.9, weight_decay },
            OptimiserKind::RmsProp => Optimiser::RmsProp { decay: 0.9, momentum: 0.9, epsilon: 1.0 },
        }
    }
}

/// The rule by which a tile model's weights change.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum OptimiserKind {
    /// AdamW, which is Adam without weight decay.
    #[serde(alias = "adam")]
    AdamW,
    /// Nadam with Keras's defaults.
    Nadam,
    /// Gradient descent with a momentum of 0.9.
    Sgd,
    /// TensorFlow's RMSProp, with decay and momentum of 0.9 and an epsilon of 1.
    RmsProp,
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
    /// The share of a learner's patients that it does not learn from, but is stopped and calibrated on.
    pub validation: f64,
    /// Whether to train again on folds by site, for figures on unseen sites.
    pub by_site: bool,
}

impl Default for Split {
    fn default() -> Self {
        Self { folds: 5, test: 0.2, validation: 0.2, by_site: true }
    }
}

impl Split {
    /// Training patients are cut into this many parts, and each learner validates on another.
    pub(crate) fn validation_parts(&self) -> usize {
        self.validation.recip().round() as usize
    }
}

/// How far results are relied on, and what is trained only to be compared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Trust {
    /// The share of each class's patients for whom a call may rule their class out.
    pub error_rate: f64,
    /// Whether attention is also trained without markers, on markers alone, and without the tree.
    pub ablations: bool,
}

impl Default for Trust {
    fn default() -> Self {
        Self { error_rate: 0.05, ablations: false }
    }
}
