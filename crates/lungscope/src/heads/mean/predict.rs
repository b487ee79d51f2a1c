//! A trained mean-pooling ensemble: how it scores a case, and how it is stored.

use itertools::{Itertools, izip};
use lungscope_nn::Weights;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use crate::base::error::Result;
use crate::base::probability::{calibrated, mean};
use crate::base::text::counted;
use crate::cohort::split::EnsembleSize;
use crate::heads::shared::export::{self, ExportedScores, ModelExport};
use crate::heads::shared::fusion::Fusion;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::scaling::RunningMoments;
use crate::heads::storage::{Damage, StoredHead, add_tensors_under, ensure, to_header};
use crate::heads::{Predictor, RunningPrediction, Scores, TileView};
use crate::recipe::tree::Classes;

pub(super) struct MeanPredictor {
    pub folds: Vec<FoldModel>,
    pub classes: Classes,
    pub is_bagged: bool,
}

/// What one fold learnt.
#[derive(Clone)]
pub(super) struct FoldModel {
    pub decisions: Vec<DecisionModel>,
}

/// Each member's layer for one decision. Their logits are averaged and then divided by the temperature.
#[derive(Clone)]
pub(super) struct DecisionModel {
    members: Vec<LinearLayer>,
    /// The members' mean weights. The layers are linear, so this gives their mean logits in one pass.
    average: LinearLayer,
    fusion: Fusion,
    temperature: f64,
}

impl DecisionModel {
    pub fn new(members: Vec<LinearLayer>, fusion: Fusion, temperature: f64) -> Self {
        let average = LinearLayer::sum(members.iter().map(|layer| (layer, members.len() as f32)));
        Self { members, average, fusion, temperature }
    }
}

impl FoldModel {
    pub fn of_member(&self, member: usize) -> Self {
        let alone = |decision: &DecisionModel| {
            DecisionModel::new(vec![decision.members[member].clone()], decision.fusion.clone(), decision.temperature)
        };
        Self { decisions: self.decisions.iter().map(alone).collect() }
    }

    /// By decision and branch, for a case's mean `features` or for those of one tile.
    pub fn branch_probabilities(&self, features: &[f32], markers: &[Option<f64>]) -> Vec<Vec<f64>> {
        let decide = |decision: &DecisionModel| {
            let logits = decision.average.logits_with_extras(features, &decision.fusion.extras(markers));
            calibrated(&logits, decision.temperature)
        };
        self.decisions.iter().map(decide).collect()
    }
}

#[derive(Serialize, Deserialize)]
struct Header {
    /// By fold and decision.
    #[serde(rename = "mean")]
    folds: Vec<Vec<DecisionHeader>>,
}

#[derive(Serialize, Deserialize)]
struct DecisionHeader {
    fusion: Fusion,
    temperature: f64,
}

fn layer_prefix(fold: usize, decision: usize, member: usize) -> String {
    format!("fold.{fold}.decision.{decision}.member.{member}.")
}

impl MeanPredictor {
    /// The folds' probabilities are averaged at each decision, and then multiplied down the tree.
    fn probabilities(&self, features: &[f32], markers: &[Option<f64>]) -> Vec<f64> {
        let mut of_folds = self.folds.iter().map(|model| model.branch_probabilities(features, markers)).collect_vec();
        let of_decision = |decision: usize| mean(of_folds.iter_mut().map(|fold| std::mem::take(&mut fold[decision])));
        self.classes.leaf_probabilities(&(0..self.classes.decisions.len()).map(of_decision).collect_vec())
    }

    pub fn load(stored: &StoredHead, ensemble: EnsembleSize) -> Result<Self, Damage> {
        let Header { folds: fold_headers } = stored.header()?;
        ensure(!fold_headers.is_empty())?;
        let mut folds = Vec::new();
        for (fold, headers) in fold_headers.into_iter().enumerate() {
            ensure(headers.len() == stored.classes.decisions.len())?;
            let mut decisions = Vec::new();
            for (index, node, DecisionHeader { fusion, temperature }) in izip!(0.., &stored.classes.decisions, headers)
            {
                ensure(fusion.markers().all(|marker| marker < stored.recipe.markers.len()) && temperature > 0.0)?;
                let layer = |member| {
                    let weights = stored.tensors_under(&layer_prefix(fold, index, member));
                    LinearLayer::of(&weights, node.branches.len(), stored.width + fusion.width())
                };
                let members = (0..ensemble.members).map(layer).try_collect()?;
                decisions.push(DecisionModel::new(members, fusion, temperature));
            }
            folds.push(FoldModel { decisions });
        }
        Ok(Self { folds, classes: stored.classes.clone(), is_bagged: ensemble.bagging })
    }
}

impl Predictor for MeanPredictor {
    fn start(&self) -> Box<dyn RunningPrediction + '_> {
        Box::new(RunningMean { predictor: self, moments: RunningMoments::default(), tiles: Vec::new() })
    }

    fn folds(&self) -> usize {
        self.folds.len()
    }

    fn of_fold(&self, fold: usize) -> Box<dyn Predictor> {
        Box::new(Self { folds: vec![self.folds[fold].clone()], classes: self.classes.clone(), ..*self })
    }

    fn save(&self, tensors: &mut Weights) -> serde_json::Value {
        let mut folds = Vec::new();
        for (fold, model) in self.folds.iter().enumerate() {
            let mut headers = Vec::new();
            for (index, decision) in model.decisions.iter().enumerate() {
                for (member, layer) in decision.members.iter().enumerate() {
                    add_tensors_under(tensors, &layer_prefix(fold, index, member), &layer.to_weights());
                }
                headers.push(DecisionHeader { fusion: decision.fusion.clone(), temperature: decision.temperature });
            }
            folds.push(headers);
        }
        to_header(Header { folds })
    }

    fn export(&self, export: &mut ModelExport) -> Result<ExportedScores> {
        let features = export.frozen_features();
        let mean = export.graph.reduce("ReduceMean", &features, 0);
        let mut decide = |decision: &DecisionModel| {
            let extras = decision.fusion.export(export);
            let graph = &mut export.graph;
            let inputs = graph.along("Concat", &[&mean].into_iter().chain(&extras).collect_vec(), -1);
            let logits = decision.average.export(&inputs, decision.average.inputs(), graph);
            export::calibrated(&logits, decision.temperature, graph)
        };
        let by_fold = self.folds.iter().map(|fold| fold.decisions.iter().map(&mut decide).collect()).collect_vec();
        let case = export::leaf_probabilities(&by_fold, &self.classes, &mut export.graph);
        Ok(ExportedScores { case: Some(case), tiles: None })
    }

    fn describe(&self, patients: usize) -> Vec<(&'static str, String)> {
        let layers = counted(self.folds.iter().map(|model| model.decisions[0].members.len()).sum(), "linear model");
        vec![("Model", format!("mean pooling and an ensemble of {layers} for each decision, from {patients} patients"))]
    }

    fn uses_marker(&self, marker: usize) -> bool {
        let mut decisions = self.folds.iter().flat_map(|model| &model.decisions);
        decisions.any(|decision| decision.fusion.markers().contains(&marker))
    }
}

struct RunningMean<'a> {
    predictor: &'a MeanPredictor,
    moments: RunningMoments,
    /// As [`Scores::tiles`].
    tiles: Vec<f64>,
}

impl RunningPrediction for RunningMean<'_> {
    fn push(&mut self, _encoder: usize, width: usize, rows: &[f32]) {
        rows.chunks(width).for_each(|row| self.moments.add(row));
        self.tiles.par_extend(rows.par_chunks(width).flat_map_iter(|row| self.predictor.probabilities(row, &[])));
    }

    fn scores(&self, markers: &[Option<f64>]) -> Scores {
        let features = self.moments.moments().mean;
        let mut members = Vec::new();
        if self.predictor.is_bagged {
            for model in &self.predictor.folds {
                for member in 0..model.decisions[0].members.len() {
                    let branches = model.of_member(member).branch_probabilities(&features, markers);
                    members.push(self.predictor.classes.leaf_probabilities(&branches));
                }
            }
        }
        Scores {
            probabilities: self.predictor.probabilities(&features, markers),
            members,
            tiles: self.tiles.clone(),
            estimate: None,
        }
    }

    /// The layer is linear, so but for markers a case's logits are the mean of its tiles' logits.
    fn tile_view(&self) -> TileView {
        TileView::Probabilities
    }
}
