//! A linear probe: one linear layer on a frozen encoder, trained on labelled tiles or on a lesion's CT views.

mod fit;

use lungscope_report::Methods;
use serde::{Deserialize, Serialize};

use super::methods::DescribedModel;
use super::recipes::KIND;
use super::storage::{Damage, StoredHead};
use super::tilewise::{self, TileStores, TileTraining, TilewiseConfig};
use super::{CaseCache, CaseSize, Dataset, Head, InitModel, Predictor, Setup, Task, Trainer};
use crate::base::context::Progress;
use crate::base::error::Result;
use crate::cohort::split::EnsembleSize;
use crate::cohort::training::TrainingCohort;
use crate::recipe::checks::KeyRange;
use crate::recipe::keys::Keys;
use crate::recipe::tree::Classes;
use crate::recipe::{Capabilities, Recipe};

const FROZEN_SHARE: &str = "encoder.frozen";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct LinearConfig {
    #[serde(flatten)]
    tilewise: TilewiseConfig,
    /// Whether each feature is standardised on the training tiles.
    #[serde(rename = "head.standardise")]
    standardise: bool,
}

impl Default for LinearConfig {
    fn default() -> Self {
        Self { tilewise: TilewiseConfig::default(), standardise: true }
    }
}

/// A tile head with every layer frozen is a linear head, and a linear head with fewer frozen is a tile head. Recipes
/// may say it either way, so this sets `head.kind` in the `merged` keys after the latest `changes`.
pub(super) fn choose_kind_by_frozen_share(merged: &mut Keys, changes: &Keys) {
    let kind_in = |keys: &Keys| keys.get(KIND).and_then(toml::Value::as_str).map(String::from);
    if kind_in(changes).as_deref() == Some("linear") && !changes.contains_key(FROZEN_SHARE) {
        merged.remove(FROZEN_SHARE);
    }
    let (Some("tile" | "linear"), Some(share)) = (kind_in(merged).as_deref(), merged.get(FROZEN_SHARE)) else { return };
    let is_all_frozen = share.as_float() == Some(1.0) || share.as_integer() == Some(1);
    merged.insert(KIND.into(), if is_all_frozen { "linear" } else { "tile" }.into());
}

/// Whether this key, though it is the tile head's, is what made the recipe's head linear.
pub(super) fn is_chosen_by(key: &str, recipe: &Recipe) -> bool {
    key == FROZEN_SHARE && recipe.head.kind == "linear"
}

impl Head for LinearConfig {
    fn capabilities(&self) -> Capabilities {
        Capabilities { labels_tiles: true, inherits_encoder: true, ..Capabilities::default() }
    }

    fn ranges(&self, recipe: &Recipe) -> Vec<KeyRange> {
        self.tilewise.ranges(recipe)
    }

    fn why_unused(&self, _key: &str, _recipe: &Recipe) -> Option<&'static str> {
        None
    }

    fn ensemble_size(&self) -> EnsembleSize {
        self.tilewise.ensemble
    }

    fn warm_start(&self, recipe: Recipe, init_model: &InitModel, progress: &dyn Progress) -> Result<Recipe, String> {
        tilewise::warm_start(recipe, init_model, progress)
    }

    fn case_cache<'a>(&self, setup: &Setup<'a>, classes: &'a Classes) -> Result<Option<Box<dyn CaseCache + 'a>>> {
        tilewise::case_cache(setup, classes, self.tilewise.max_tiles)
    }

    fn read_cases(&self, cohort: &mut TrainingCohort, setup: &Setup, classes: &Classes) -> Result<Box<dyn Dataset>> {
        let stores = TileStores::read(cohort, setup, classes, self.tilewise.max_tiles)?;
        Ok(Box::new(LinearDataset { config: self.clone(), stores }))
    }

    fn load(&self, stored: StoredHead) -> Result<Box<dyn Predictor>, Damage> {
        tilewise::load(&stored, self.tilewise.ensemble)
    }

    fn describe_methods(&self, model: &DescribedModel, methods: &mut Methods) {
        let noun = model.tile_noun();
        let standardised = if self.standardise { " standardised" } else { "" };
        methods.begin_paragraph(format!(
    "The encoder was frozen, and a linear layer on its{standardised} features was trained to classify single {noun}s."
));
        let optimiser = self.tilewise.descent.describe_adamw(methods);
        self.tilewise.describe_training(model, optimiser, methods);
    }
}

struct LinearDataset {
    config: LinearConfig,
    stores: TileStores,
}

impl Dataset for LinearDataset {
    fn sizes(&self) -> Vec<CaseSize> {
        self.stores.sizes()
    }

    fn trainer<'a>(&'a self, task: &'a Task<'a>) -> Result<Box<dyn Trainer + 'a>> {
        let training = TileTraining::new(task, &self.config.tilewise, &self.stores)?;
        Ok(Box::new(fit::LinearHeadTrainer { config: &self.config, training }))
    }
}
