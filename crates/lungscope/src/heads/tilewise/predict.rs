//! A trained tile model: networks that each have an encoder, a last layer, and a rule for the whole slide.

use std::sync::Arc;

use itertools::{Itertools, izip};
use lungscope_nn::Weights;

use super::grad_cam::GradCam;
use super::slide_rule::SlideRule;
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::probability::{calibrated, mean};
use crate::base::text::counted;
use crate::cohort::split::EnsembleSize;
use crate::encoder::{self, Unprepared};
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::heads::shared::export::{ExportedScores, ModelExport};
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::{Predictor, RunningPrediction, Scores, TileClasses, TileView, vote};
use crate::recipe::tree::Classes;
use crate::recipe::{Patterns, Recipe};

#[derive(Clone)]
pub(crate) struct NetworkEncoder {
    /// Names the encoder by its weights' hash, so that its features are cached like any others.
    pub spec: FeatureSpec,
    /// Nothing for a public encoder, whose weights can be fetched.
    pub weights: Option<Arc<Weights>>,
}

impl NetworkEncoder {
    pub fn id(&self) -> &str {
        &self.spec.encoder.sha256
    }

    pub fn fetch_weights(&self, context: &Context) -> Result<Arc<Weights>> {
        self.weights.clone().map_or_else(|| encoder::fetch(&self.spec.encoder, context).map(Arc::new), Ok)
    }

    pub fn extractor<'a>(&self, context: &'a Context) -> Result<Extractor<'a>> {
        let weights = || self.fetch_weights(context).map(Arc::unwrap_or_clone);
        let encoder = Unprepared { identity: &self.spec.encoder, weights: &weights, context }.prepare()?;
        Extractor::new(self.spec.clone(), encoder, context)
    }
}

#[derive(Clone)]
pub(super) struct Network {
    /// Networks that learnt only their last layers share one.
    pub encoder: Arc<NetworkEncoder>,
    pub layer: LinearLayer,
    /// Calibrates each tile's probabilities.
    pub temperature: f64,
    pub rule: SlideRule,
}

impl Network {
    /// Tiles × classes, from `rows` of its encoder's features.
    fn probabilities(&self, width: usize, rows: &[f32]) -> impl Iterator<Item = f64> {
        rows.chunks(width).flat_map(|row| calibrated(&self.layer.logits(row), self.temperature))
    }

    /// The same for a whole bag.
    pub fn tile_probabilities(&self, bag: &Bag) -> Result<Vec<f64>> {
        let mut probabilities = Vec::new();
        bag.stream(|rows| {
            probabilities.extend(self.probabilities(bag.width, rows));
            Ok(())
        })?;
        Ok(probabilities)
    }
}

#[derive(Clone)]
pub(crate) struct TilePredictor {
    /// By fold and member.
    pub(super) networks: Vec<Network>,
    ensemble: EnsembleSize,
    pub(super) classes: Classes,
    pub(super) patterns: Option<Patterns>,
    pub(super) is_for_ct: bool,
}

impl TilePredictor {
    pub(super) fn new(networks: Vec<Network>, ensemble: EnsembleSize, recipe: &Recipe, classes: &Classes) -> Self {
        Self {
            networks,
            ensemble,
            classes: classes.clone(),
            patterns: recipe.patterns.clone(),
            is_for_ct: recipe.is_for_ct(),
        }
    }

    /// Each encoder once, since it runs once however many networks share it.
    pub fn encoders(&self) -> impl Iterator<Item = &NetworkEncoder> {
        self.networks.iter().map(|network| &*network.encoder).unique_by(|encoder| encoder.id())
    }

    /// That of the fold's first member.
    pub fn encoder_of_fold(&self, fold: usize) -> &NetworkEncoder {
        &self.networks[fold * self.ensemble.members].encoder
    }
}

impl Predictor for TilePredictor {
    fn start(&self) -> Box<dyn RunningPrediction + '_> {
        let encoders = self.encoders().map(NetworkEncoder::id).collect();
        Box::new(RunningTiles { predictor: self, encoders, of_members: vec![Vec::new(); self.networks.len()] })
    }

    fn folds(&self) -> usize {
        self.networks.len() / self.ensemble.members
    }

    fn of_fold(&self, fold: usize) -> Box<dyn Predictor> {
        let members = self.ensemble.members;
        Box::new(Self { networks: self.networks[fold * members..][..members].to_vec(), ..self.clone() })
    }

    fn save(&self, tensors: &mut Weights) -> serde_json::Value {
        super::save::save(self, tensors)
    }

    fn export(&self, export: &mut ModelExport) -> Result<ExportedScores> {
        super::export::export(self, export)
    }

    fn describe(&self, patients: usize) -> Vec<(&'static str, String)> {
        let networks = counted(self.networks.len(), "network");
        if self.is_for_ct {
            return vec![("Model", format!("{networks}, from {patients} patients"))];
        }
        let mut facts = vec![("Model", format!("{networks} trained on tiles, from {patients} patients"))];
        if self.classes.has_benign_and_tumour() {
            let thresholds = self.networks.iter().map(|network| format!("{:.1}%", 100.0 * network.rule.threshold));
            facts.push(("Tumour area needed", thresholds.unique().join(", ")));
        }
        facts
    }

    fn has_own_encoders(&self) -> bool {
        true
    }

    fn own_encoders<'a>(&self, context: &'a Context) -> Result<Vec<Extractor<'a>>> {
        self.encoders().map(|encoder| encoder.extractor(context)).collect()
    }

    fn holds_encoder_weights(&self) -> bool {
        self.encoders().any(|encoder| encoder.weights.is_some())
    }

    fn grad_cam(&self, layer: Option<&str>, context: &Context) -> Result<Option<GradCam>> {
        GradCam::new(self, layer, context)
    }
}

struct RunningTiles<'a> {
    predictor: &'a TilePredictor,
    /// The id of each encoder.
    encoders: Vec<&'a str>,
    /// Each network's tiles × classes.
    of_members: Vec<Vec<f64>>,
}

impl RunningTiles<'_> {
    fn mean_over_members(&self) -> Vec<f64> {
        mean(self.of_members.iter().cloned())
    }

    /// Each tile's class, given its `mean` probabilities.
    fn tile_classes(&self, mean: &[f64]) -> Vec<usize> {
        let TilePredictor { classes, ensemble, .. } = self.predictor;
        let width = classes.leaves.len();
        let class = |(tile, mean): (usize, &[f64])| {
            if ensemble.bagging {
                vote(self.of_members.iter().map(|tiles| &tiles[tile * width..][..width]), mean, classes)
            } else {
                classes.predict(mean)
            }
        };
        mean.chunks(width).enumerate().map(class).collect()
    }

    /// Each growth pattern's share of the tumour, if this is a model of patterns and there is an area to measure.
    fn pattern_shares(&self, tiles: &[f64]) -> Option<Vec<f64>> {
        let TilePredictor { classes, patterns, .. } = self.predictor;
        let patterns = patterns.as_ref()?;
        if tiles.len() == classes.leaves.len() {
            return None;
        }
        patterns.shares(tiles, &self.tile_classes(tiles), classes)
    }
}

impl RunningPrediction for RunningTiles<'_> {
    fn push(&mut self, encoder: usize, width: usize, rows: &[f32]) {
        for (network, tiles) in izip!(&self.predictor.networks, &mut self.of_members) {
            if network.encoder.id() == self.encoders[encoder] {
                tiles.extend(network.probabilities(width, rows));
            }
        }
    }

    fn scores(&self, _markers: &[Option<f64>]) -> Scores {
        let TilePredictor { networks, classes, ensemble, is_for_ct, .. } = self.predictor;
        let of_case = |(network, tiles): (&Network, &Vec<f64>)| {
            if *is_for_ct {
                // The views all show one lesion, and no part of it is more tumour than another.
                mean(tiles.chunks(classes.leaves.len()).map(Vec::from))
            } else {
                network.rule.probabilities(tiles, classes)
            }
        };
        let members = izip!(networks, &self.of_members).map(of_case).collect_vec();
        let mut scores = Scores {
            estimate: None,
            probabilities: mean(members.iter().cloned()),
            members: Vec::new(),
            tiles: self.mean_over_members(),
        };
        if let Some(shares) = self.pattern_shares(&scores.tiles) {
            // A slide's class is then its predominant pattern, which must be the one with the largest share.
            scores.probabilities = networks[0].rule.with_subtypes(&scores.probabilities, &shares, classes);
        } else if ensemble.bagging {
            scores.members = members;
        }
        scores
    }

    fn tile_view(&self) -> TileView {
        let probabilities = self.mean_over_members();
        TileView::Classes(TileClasses {
            classes: self.tile_classes(&probabilities),
            probabilities,
            of_members: self.of_members.clone(),
            is_bagged: self.predictor.ensemble.bagging,
        })
    }
}
