//! A trained classical model: for each fold a selection of features and a classifier.

use itertools::{Itertools, izip};
use lungscope_nn::Weights;
use lungscope_stats::{Classifier, ClassifierKind, Selection};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::ClassicalConfig;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::probability::{calibrated, mean};
use crate::base::text::counted;
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::heads::shared::columns::Columns;
use crate::heads::shared::export::{ExportedScores, ModelExport};
use crate::heads::shared::fusion::Fusion;
use crate::heads::shared::scaling::RunningMoments;
use crate::heads::tilewise::NetworkEncoder;
use crate::heads::{Predictor, RunningPrediction, Scores};
use crate::recipe::Recipe;

/// It is added before the logarithm: five neighbours may all agree, which is no certainty.
const LEAST_PROBABILITY: f64 = 0.01;

#[derive(Clone)]
pub(crate) struct ClassicalPredictor {
    pub(super) folds: Vec<FoldModel>,
    /// The networks whose `layer` gives the features. Empty if no layer is read.
    pub networks: Vec<NetworkEncoder>,
    layer: String,
    /// The columns that it learnt from, if its cohort was a table.
    pub columns: Option<Columns>,
    kind: ClassifierKind,
    /// Only a slide's tiles mean something by themselves.
    scores_tiles: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FoldModel {
    pub selection: Selection,
    /// The clinical columns, which join the selected features. Formats before 6 have none.
    #[serde(default)]
    pub fusion: Fusion,
    pub classifier: Classifier,
    pub temperature: f64,
    /// The temperature at which its held-out cases were tested, if `temperature` was then fitted on those cases.
    #[serde(default)]
    pub tested_temperature: Option<f64>,
    /// Logistic regression on single tiles, in the same selection, since a classifier of slides' means misjudges a
    /// tile. Format 2 has none, and nor has a model of scans or of a table.
    #[serde(default)]
    pub tile_classifier: Option<Classifier>,
    /// Its index among [`ClassicalPredictor::networks`], or 0 if there are none.
    #[serde(rename = "layer")]
    pub network: usize,
}

/// One case, as a classical model is given it.
#[derive(Clone, Copy)]
pub(super) struct CaseInputs<'a> {
    pub features: &'a [f32],
    pub markers: &'a [Option<f64>],
}

/// The `selected` features, followed by the markers.
pub(super) fn with_markers(mut selected: Vec<f64>, fusion: &Fusion, markers: &[Option<f64>]) -> Vec<f64> {
    selected.extend(fusion.extras(markers).into_iter().map(f64::from));
    selected
}

impl FoldModel {
    fn classifier_inputs(&self, case: &CaseInputs) -> Vec<f64> {
        with_markers(self.selection.apply(case.features), &self.fusion, case.markers)
    }

    /// For each of many cases, before calibration.
    pub fn logits_of_all(&self, cases: &[CaseInputs]) -> Vec<Vec<f64>> {
        let rows: Vec<_> = cases.par_iter().map(|case| self.classifier_inputs(case)).collect();
        self.classifier.probabilities_of_all(&rows).iter().map(|probabilities| logits(probabilities)).collect()
    }

    pub fn probabilities(&self, features: &[f32], markers: &[Option<f64>]) -> Vec<f64> {
        let row = self.classifier_inputs(&CaseInputs { features, markers });
        calibrated(&logits(&self.classifier.probabilities(&row)), self.temperature)
    }

    /// Tiles × classes, from `rows` of `width` features.
    pub fn tile_probabilities(&self, width: usize, rows: &[f32]) -> Vec<f64> {
        let of_tile = |features| match &self.tile_classifier {
            Some(classifier) => classifier.probabilities(&self.selection.apply(features)),
            None => self.probabilities(features, &[]),
        };
        rows.par_chunks(width).flat_map_iter(of_tile).collect()
    }
}

fn logits(probabilities: &[f64]) -> Vec<f64> {
    probabilities.iter().map(|probability| (probability + LEAST_PROBABILITY).ln()).collect()
}

pub(super) fn layer_extractor<'a>(
    network: &NetworkEncoder,
    layer: &str,
    context: &'a Context,
) -> Result<Extractor<'a>> {
    Extractor::at_layer(&network.spec, &*network.fetch_weights(context)?, layer, context)
}

impl ClassicalPredictor {
    pub(super) fn new(
        folds: Vec<FoldModel>,
        networks: Vec<NetworkEncoder>,
        columns: Option<Columns>,
        config: &ClassicalConfig,
        recipe: &Recipe,
    ) -> Self {
        let scores_tiles = columns.is_none() && !recipe.is_for_ct();
        Self { folds, networks, layer: config.layer.clone(), columns, kind: config.classifiers[0], scores_tiles }
    }
}

impl Predictor for ClassicalPredictor {
    fn start(&self) -> Box<dyn RunningPrediction + '_> {
        let moments = (0..self.networks.len().max(1)).map(|_| RunningMoments::default()).collect();
        Box::new(RunningClassical { predictor: self, moments, tiles: vec![Vec::new(); self.folds.len()] })
    }

    fn folds(&self) -> usize {
        self.folds.len()
    }

    fn of_fold(&self, fold: usize) -> Box<dyn Predictor> {
        let model = &self.folds[fold];
        Box::new(Self {
            folds: vec![FoldModel {
                network: 0,
                temperature: model.tested_temperature.unwrap_or(model.temperature),
                ..model.clone()
            }],
            networks: self.networks.get(model.network).cloned().into_iter().collect(),
            layer: self.layer.clone(),
            columns: self.columns.clone(),
            ..*self
        })
    }

    fn save(&self, tensors: &mut Weights) -> serde_json::Value {
        super::save::save(self, tensors)
    }

    fn export(&self, _export: &mut ModelExport) -> Result<ExportedScores> {
        Err(Error::Request(
            "a classical model cannot be written as ONNX. Export its encoder, or train with head.kind=mean".into(),
        ))
    }

    fn describe(&self, patients: usize) -> Vec<(&'static str, String)> {
        let features = match &self.columns {
            Some(columns) => counted(columns.names.len(), "column"),
            None if self.networks.is_empty() => "features".into(),
            None => format!("features of {}", self.layer),
        };
        let selection = &self.folds[0].selection;
        let kept = selection.kept();
        let components = counted(selection.components(), "component");
        let model = format!("{} on {kept} of {components} of the {features}, from {patients} patients", self.kind);
        let columns = self.columns.iter().map(|columns| ("Columns", columns.names.join(", ")));
        columns.chain([("Model", model)]).collect()
    }

    fn has_own_encoders(&self) -> bool {
        !self.networks.is_empty()
    }

    fn own_encoders<'a>(&self, context: &'a Context) -> Result<Vec<Extractor<'a>>> {
        self.networks.iter().map(|network| layer_extractor(network, &self.layer, context)).collect()
    }

    fn holds_encoder_weights(&self) -> bool {
        self.networks.iter().any(|network| network.weights.is_some())
    }

    fn accepts(&self, bags: &[&Bag]) -> bool {
        self.folds
            .iter()
            .all(|model| bags.get(model.network).is_some_and(|bag| model.selection.check(bag.width).is_ok()))
    }

    fn table_columns(&self) -> Option<&Columns> {
        self.columns.as_ref()
    }

    fn uses_marker(&self, marker: usize) -> bool {
        self.folds.iter().any(|model| model.fusion.markers().contains(&marker))
    }

    fn why_needs_whole_slide(&self) -> Option<&'static str> {
        Some("a classical model needs the whole slide")
    }
}

struct RunningClassical<'a> {
    predictor: &'a ClassicalPredictor,
    /// For each encoder.
    moments: Vec<RunningMoments>,
    /// Each fold's tiles × classes.
    tiles: Vec<Vec<f64>>,
}

impl RunningPrediction for RunningClassical<'_> {
    fn push(&mut self, encoder: usize, width: usize, rows: &[f32]) {
        rows.chunks(width).for_each(|row| self.moments[encoder].add(row));
        for (model, tiles) in izip!(&self.predictor.folds, &mut self.tiles) {
            if self.predictor.scores_tiles && model.network == encoder {
                tiles.extend(model.tile_probabilities(width, rows));
            }
        }
    }

    fn scores(&self, markers: &[Option<f64>]) -> Scores {
        let vectors = self.moments.iter().map(|running| running.moments().mean).collect_vec();
        Scores {
            probabilities: mean(
                self.predictor.folds.iter().map(|model| model.probabilities(&vectors[model.network], markers)),
            ),
            estimate: None,
            members: Vec::new(),
            tiles: mean(self.tiles.iter().cloned()),
        }
    }
}
