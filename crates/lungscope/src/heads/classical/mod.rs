//! One vector of features for each case, reduced by PCA and LASSO, and a classical classifier on what is left.

mod dataset;
mod fit;
mod importance;
mod methods;
mod predict;
mod save;

use lungscope_report::{LayerTable, Methods};
use lungscope_stats::ClassifierKind;
pub(super) use predict::ClassicalPredictor;
use serde::{Deserialize, Serialize};

use super::methods::DescribedModel;
use super::storage::{Damage, StoredHead};
use super::tilewise::TilePredictor;
use super::{CaseCache, Dataset, Head, InitModel, Predictor, Setup};
use crate::base::context::Progress;
use crate::base::error::Result;
use crate::cohort::Case;
use crate::cohort::split::EnsembleSize;
use crate::cohort::training::TrainingCohort;
use crate::recipe::checks::KeyRange;
use crate::recipe::tree::Classes;
use crate::recipe::{Capabilities, ClassChanges, Recipe, Split};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ClassicalConfig {
    /// The network's layer that gives the features. Empty is the encoder's last.
    #[serde(rename = "head.layer")]
    layer: String,
    /// The share of the total variance that PCA keeps. 0 leaves PCA out.
    #[serde(rename = "head.variance")]
    variance: f64,
    /// LASSO's alpha. 0 leaves LASSO out.
    #[serde(rename = "head.lasso")]
    lasso: f64,
    /// The classifiers to report side by side. The first is the model's.
    #[serde(rename = "head.classifiers")]
    classifiers: Vec<ClassifierKind>,
    /// For kNN.
    #[serde(rename = "head.neighbours")]
    neighbours: usize,
    /// The C of the SVMs and of logistic regression.
    #[serde(rename = "head.cost")]
    cost: f64,
    /// For the random forest.
    #[serde(rename = "head.trees")]
    trees: usize,
}

impl Default for ClassicalConfig {
    fn default() -> Self {
        use ClassifierKind::{Forest, Knn, LinearSvm, RbfSvm};
        let classifiers = vec![Knn, LinearSvm, RbfSvm, Forest];
        Self { layer: String::new(), variance: 0.95, lasso: 0.01, classifiers, neighbours: 5, cost: 1.0, trees: 100 }
    }
}

impl ClassicalConfig {
    /// Whether the features come from a named layer of a network. Stored features and tables are taken as they are.
    fn reads_layer(&self, cases: &[&Case], has_init_model: bool) -> bool {
        has_init_model || (!self.layer.is_empty() && cases.iter().any(|case| case.has_pixels()))
    }
}

impl Head for ClassicalConfig {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            inherits_encoder: true,
            uses_markers: true,
            takes_feature_tables: true,
            ..Capabilities::default()
        }
    }

    fn ranges(&self, _recipe: &Recipe) -> Vec<KeyRange> {
        vec![
            ("head.variance", self.variance, 0.0, 1.0),
            ("head.lasso", self.lasso, 0.0, 100.0),
            ("the number of head.classifiers", self.classifiers.len() as f64, 1.0, 5.0),
            ("head.neighbours", self.neighbours as f64, 1.0, 1000.0),
            ("head.cost", self.cost, 1e-6, 1e6),
            ("head.trees", self.trees as f64, 1.0, 2000.0),
        ]
    }

    fn why_unused(&self, key: &str, _recipe: &Recipe) -> Option<&'static str> {
        match key {
            "head.neighbours" if !self.classifiers.contains(&ClassifierKind::Knn) => {
                Some("head.classifiers has no knn")
            }
            "head.trees" if !self.classifiers.contains(&ClassifierKind::Forest) => {
                Some("head.classifiers has no forest")
            }
            _ => None,
        }
    }

    fn ensemble_size(&self) -> EnsembleSize {
        EnsembleSize::ONE
    }

    /// The features must be read as the network reads them, so the recipe takes its tiles, its encoder and its split.
    fn warm_start(
        &self,
        mut recipe: Recipe,
        init_model: &InitModel,
        _progress: &dyn Progress,
    ) -> Result<Recipe, String> {
        let networks = init_model.predictor_as::<TilePredictor>();
        let networks = networks.ok_or("has no network to take features from. Give a tile model")?;
        let layers = networks.encoder_of_fold(0).spec.encoder.architecture.layers();
        let layer = if self.layer.is_empty() { layers.last().cloned().unwrap_or_default() } else { self.layer.clone() };
        if !layers.iter().any(|known| known.eq_ignore_ascii_case(&layer)) {
            return Err(format!("has no layer \"{layer}\". Set head.layer to one of {}", layers.join(", ")));
        }
        if recipe.tiles.select.is_some() {
            return Err("is a tile model, whose networks read every tile. Leave out tiles.select".into());
        }
        let inherited = init_model.recipe.clone();
        recipe.head.keys.insert("head.layer".into(), layer.into());
        recipe.tiles = inherited.tiles;
        recipe.encoder = inherited.encoder;
        recipe.split = Split { repeats: recipe.split.repeats, ..inherited.split };
        recipe.synthetic |= inherited.synthetic;
        if recipe.classes == ClassChanges::default() && recipe.labels == inherited.labels {
            recipe.classes = inherited.classes;
        }
        Ok(recipe)
    }

    fn needs_pixels(&self, cases: &[&Case], has_init_model: bool) -> bool {
        self.reads_layer(cases, has_init_model)
    }

    fn case_cache<'a>(&self, _setup: &Setup<'a>, _classes: &'a Classes) -> Result<Option<Box<dyn CaseCache + 'a>>> {
        Ok(None)
    }

    fn read_cases(&self, cohort: &mut TrainingCohort, setup: &Setup, _classes: &Classes) -> Result<Box<dyn Dataset>> {
        Ok(Box::new(dataset::ClassicalDataset::read(self, cohort, setup)?))
    }

    fn load(&self, stored: StoredHead) -> Result<Box<dyn Predictor>, Damage> {
        Ok(Box::new(save::load(&stored, self)?))
    }

    fn describe_methods(&self, model: &DescribedModel, methods: &mut Methods) {
        methods::describe(self, model, methods);
    }

    fn layer_tables(&self, model: &DescribedModel) -> Vec<LayerTable> {
        Vec::from_iter(methods::layer_table_of(self, model))
    }
}
