//! Gated attention over a case's frozen tile features (Ilse et al., "Attention-based Deep Multiple Instance
//! Learning"), with one small network for each decision of the label tree.

mod ablation;
mod calibration;
mod checkpoint;
mod dilution;
mod discriminant;
mod export;
mod fit;
mod member;
mod methods;
mod predict;
mod save;

use lungscope_nn::{HeadSpec, Projection};
use lungscope_report::{LayerTable, Methods};
use predict::AttentionPredictor;
use serde::{Deserialize, Serialize};

use super::casewise::{self, CasewiseConfig, TileSampling};
use super::methods::DescribedModel;
use super::regression::{NetworkConfig, RegressionPredictor, RegressionTrainer};
use super::shared::bags::{self, Bags};
use super::storage::{Damage, StoredHead};
use super::{CaseCache, CaseSize, Dataset, Head, InitModel, Predictor, Setup, Task, Trainer};
use crate::base::context::Progress;
use crate::base::error::Result;
use crate::cohort::split::EnsembleSize;
use crate::cohort::training::TrainingCohort;
use crate::recipe::checks::KeyRange;
use crate::recipe::tree::Classes;
use crate::recipe::{Capabilities, Recipe};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct AttentionConfig {
    #[serde(flatten)]
    casewise: CasewiseConfig,
    /// The width of the layer that each tile passes first. 0 pools the features as they are.
    #[serde(rename = "head.projection")]
    projection: usize,
    /// The width of the two attention branches.
    #[serde(rename = "head.attention")]
    attention: usize,
    /// The share of the projection that is dropped in training.
    #[serde(rename = "head.dropout")]
    dropout: f64,
    /// Whether a linear discriminant on the mean features joins the networks.
    #[serde(rename = "head.discriminant")]
    discriminant: bool,
    /// The share of a case's tiles that is drawn for one step.
    #[serde(rename = "train.tile_share")]
    tile_share: f64,
    /// The most tiles drawn from one case for one step.
    #[serde(rename = "train.max_tiles")]
    max_tiles: usize,
    /// How often a case is diluted with tiles of benign cases, down to 1% of its bag.
    #[serde(rename = "train.dilution")]
    dilution: f64,
    /// Training stops after this many epochs without a lower validation loss, and keeps the best. 0 keeps the last.
    #[serde(rename = "train.patience")]
    patience: usize,
    /// Whether it is also trained without markers, on markers alone, and without the tree.
    #[serde(rename = "trust.ablations")]
    ablations: bool,
}

impl Default for AttentionConfig {
    fn default() -> Self {
        Self {
            casewise: CasewiseConfig::default(),
            projection: 128,
            attention: 32,
            dropout: 0.25,
            discriminant: true,
            tile_share: 0.35,
            max_tiles: 128,
            dilution: 0.05,
            patience: 0,
            ablations: false,
        }
    }
}

impl AttentionConfig {
    fn sampling(&self) -> TileSampling {
        TileSampling { share: self.tile_share, most: self.max_tiles }
    }

    fn spec(&self, features: usize, extras: usize, classes: usize) -> HeadSpec {
        let projection =
            (self.projection > 0).then_some(Projection { width: self.projection, dropout: self.dropout as f32 });
        HeadSpec { features, projection, attention: self.attention, extras, classes }
    }

    /// Whether it learns to find tumour among benign tiles. A scan's views all show its lesion, so on CT it does not.
    fn dilutes(&self, recipe: &Recipe, classes: &Classes) -> bool {
        self.dilution > 0.0 && !recipe.is_for_ct() && classes.has_benign_and_tumour()
    }
}

impl Head for AttentionConfig {
    fn capabilities(&self) -> Capabilities {
        Capabilities { uses_markers: true, learns_regression: true, ..Capabilities::default() }
    }

    fn ranges(&self, recipe: &Recipe) -> Vec<KeyRange> {
        let mut ranges = self.casewise.ranges(recipe);
        ranges.extend([
            ("head.projection", self.projection as f64, 0.0, 4096.0),
            ("head.attention", self.attention as f64, 1.0, 4096.0),
            ("head.dropout", self.dropout, 0.0, 0.9),
            ("train.tile_share", self.tile_share, 0.001, 1.0),
            ("train.max_tiles", self.max_tiles as f64, 1.0, 1_000_000.0),
            ("train.dilution", self.dilution, 0.0, 0.5),
        ]);
        ranges
    }

    fn why_unused(&self, key: &str, recipe: &Recipe) -> Option<&'static str> {
        match key {
            "head.dropout" if self.projection == 0 => Some("it acts on the projection, and head.projection is 0"),
            "train.dilution" if recipe.is_for_ct() => Some("it is for slides, and this recipe reads CT"),
            _ => self.casewise.why_unused(key, recipe),
        }
    }

    fn ensemble_size(&self) -> EnsembleSize {
        self.casewise.ensemble
    }

    fn warm_start(&self, recipe: Recipe, init_model: &InitModel, _progress: &dyn Progress) -> Result<Recipe, String> {
        let Some(predictor) = init_model.predictor_as::<AttentionPredictor>() else {
            let kind = &init_model.recipe.head.kind;
            let starts_tile_model = init_model.recipe.head.capabilities.labels_tiles;
            let other_remedy = if starts_tile_model { ", or use a recipe whose head.kind is tile" } else { "" };
            return Err(format!(
                "is a {kind} model, which cannot initialise an attention head. Give an attention model{other_remedy}"
            ));
        };
        let spec = predictor.folds[0].decisions[0].spec;
        let projection = spec.projection.map_or(0, |projection| projection.width);
        if projection != self.projection || spec.attention != self.attention {
            let attention = spec.attention;
            return Err(format!("has other layers. Set head.projection={projection} and head.attention={attention}"));
        }
        Ok(recipe)
    }

    fn case_cache<'a>(&self, setup: &Setup<'a>, _classes: &'a Classes) -> Result<Option<Box<dyn CaseCache + 'a>>> {
        bags::case_cache(setup)
    }

    fn read_cases(&self, cohort: &mut TrainingCohort, setup: &Setup, _classes: &Classes) -> Result<Box<dyn Dataset>> {
        Ok(Box::new(AttentionDataset { config: self.clone(), bags: Bags::read(cohort, setup)? }))
    }

    fn load(&self, stored: StoredHead) -> Result<Box<dyn Predictor>, Damage> {
        if stored.recipe.regression_loss().is_some() {
            return Ok(Box::new(RegressionPredictor::load(&stored, self.casewise.ensemble)?));
        }
        Ok(Box::new(save::load(&stored, self.casewise.ensemble)?))
    }

    fn describe_methods(&self, model: &DescribedModel, methods: &mut Methods) {
        methods::describe(self, model, methods);
    }

    fn layer_tables(&self, model: &DescribedModel) -> Vec<LayerTable> {
        methods::layer_tables(model)
    }
}

struct AttentionDataset {
    config: AttentionConfig,
    bags: Bags,
}

impl Dataset for AttentionDataset {
    fn sizes(&self) -> Vec<CaseSize> {
        bags::sizes(&self.bags.bags)
    }

    fn trainer<'a>(&'a self, task: &'a Task<'a>) -> Result<Box<dyn Trainer + 'a>> {
        let network =
            NetworkConfig { spec: self.config.spec(self.bags.bags[0].width, 0, 2), sampling: self.config.sampling() };
        if let Some(trainer) = RegressionTrainer::of(task, &self.bags, &self.config.casewise, Some(network)) {
            return Ok(Box::new(trainer));
        }
        Ok(Box::new(fit::AttentionTrainer {
            config: self.config.clone(),
            setup: task.setup,
            classes: task.classes.clone(),
            markers: task.setup.recipe.markers.clone(),
            examples: casewise::examples(task, &self.bags).into(),
            bags: self.bags.bags.clone(),
            hides_features: false,
        }))
    }
}
