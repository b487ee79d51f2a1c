//! Heads turn a case's tiles into class probabilities. Each kind is one folder, and one line of [`HEADS`].
//!
//! | Folder | `head.kind` | Learns |
//! |---|---|---|
//! | `attention` | `attention` | gated attention over a case's frozen features, for each decision of the label tree |
//! | `mean` | `mean` | a linear layer on the mean of those features, for each decision |
//! | `tile` | `tile` | the encoder and a last layer, from labelled tiles |
//! | `linear` | `linear` | a last layer on a frozen encoder, from labelled tiles |
//! | `classical` | `classical` | PCA, LASSO and a classical classifier, on one vector for each case |
//!
//! `casewise` has what the first two share, `tilewise` what the next two share, and `shared` what any may use.
//! `regression` is how the first two learn a number or survival.
//!
//! A head's config type implements [`Head`]. That reads a cohort into a [`Dataset`], whose [`Trainer`] fits a
//! [`Predictor`]. The rest of the crate reaches a head only through these traits. It also uses some parts that are no
//! head's own: Grad-CAM and growth patterns from `tilewise`, and a few from `shared`.

mod attention;
mod casewise;
mod classical;
mod linear;
mod mean;
pub(crate) mod methods;
mod predictor;
pub(crate) mod recipes;
mod regression;
pub(crate) mod shared;
pub(crate) mod storage;
mod tile;
pub(crate) mod tilewise;
mod trainer;

use lungscope_report::{LayerTable, Methods};
use methods::DescribedModel;
pub(crate) use predictor::{Predictor, RunningPrediction, Scores, TileClasses, TileView, predict, vote};
use recipes::{Registration, register};
use storage::{Damage, StoredHead};
pub(crate) use trainer::*;

use crate::base::context::Progress;
use crate::base::error::Result;
use crate::cohort::Case;
use crate::cohort::split::EnsembleSize;
use crate::cohort::training::TrainingCohort;
use crate::recipe::checks::KeyRange;
use crate::recipe::tree::Classes;
use crate::recipe::{Capabilities, Recipe};

/// Each value of `head.kind`, with its config type.
const HEADS: &[Registration] = &[
    register::<attention::AttentionConfig>("attention"),
    register::<mean::MeanConfig>("mean"),
    register::<tile::TileConfig>("tile"),
    register::<linear::LinearConfig>("linear"),
    register::<classical::ClassicalConfig>("classical"),
];

/// A kind of head, with its settings. It is implemented by the head's config type, whose serde names are recipe keys.
pub(crate) trait Head: Sync {
    fn capabilities(&self) -> Capabilities;

    /// The allowed range of each of its numeric keys.
    fn ranges(&self, recipe: &Recipe) -> Vec<KeyRange>;

    /// Why a key has no effect beside the recipe's other keys, if it has none.
    fn why_unused(&self, key: &str, recipe: &Recipe) -> Option<&'static str>;

    /// How many members it trains in each fold.
    fn ensemble_size(&self) -> EnsembleSize;

    /// The recipe with whatever it takes over from the model given as `--init`, or why it cannot start from that.
    fn warm_start(&self, recipe: Recipe, init_model: &InitModel, progress: &dyn Progress) -> Result<Recipe, String>;

    /// Whether it would have to encode these cases itself, so that stored features among them are of no use.
    fn needs_pixels(&self, _cases: &[&Case], _has_init_model: bool) -> bool {
        self.capabilities().labels_tiles
    }

    /// The work on each slide or scan that a cluster can do ahead of [`Head::read_cases`], if there is any.
    fn case_cache<'a>(&self, setup: &Setup<'a>, classes: &'a Classes) -> Result<Option<Box<dyn CaseCache + 'a>>>;

    /// Reads or encodes what it needs of each case. A case that fails is moved to the cohort's failures.
    fn read_cases(&self, cohort: &mut TrainingCohort, setup: &Setup, classes: &Classes) -> Result<Box<dyn Dataset>>;

    /// The reverse of [`Predictor::save`].
    fn load(&self, stored: StoredHead) -> Result<Box<dyn Predictor>, Damage>;

    /// Adds its paragraph to a paper's methods section: how features become probabilities, and how that was trained.
    fn describe_methods(&self, model: &DescribedModel, methods: &mut Methods);

    /// The layers of the model's networks.
    fn layer_tables(&self, model: &DescribedModel) -> Vec<LayerTable> {
        let classes = self.capabilities().labels_tiles.then_some(model.classes.leaves.len());
        Vec::from_iter(model.encoder_table(classes))
    }
}
