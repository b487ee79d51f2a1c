//! A trained regression ensemble: how it scores a case, and how it is stored.

use std::sync::Arc;

use itertools::{Itertools, izip};
use lungscope_nn::{AttentionHead, AttentionPool, Device, HeadSpec, Weights};
use lungscope_report::CaseEstimate;
use lungscope_stats::Loss;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::network::score;
use crate::base::error::{Error, Result};
use crate::cohort::split::EnsembleSize;
use crate::heads::methods::percent;
use crate::heads::shared::export::{ExportedScores, ModelExport};
use crate::heads::shared::fusion::Fusion;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::scaling::{RunningMoments, Scaling};
use crate::heads::storage::{Damage, StoredHead, add_tensors_under, ensure, to_header};
use crate::heads::{Predictor, RunningPrediction, Scores, TileView};
use crate::recipe::Recipe;

pub(in crate::heads) struct RegressionPredictor {
    folds: Vec<Arc<FoldModel>>,
    is_survival: bool,
}

/// A fold's score is its layer's, plus `network_scale` times its networks' mean, plus `offset`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct FoldHeader {
    pub fusion: Fusion,
    /// Nothing if the fold uses no networks.
    pub network: Option<HeadSpec>,
    /// Their share in the blend, which the scales already include.
    pub network_share: f64,
    pub network_scale: f64,
    pub offset: f64,
    /// Of a number's conformal interval, if there were enough validation patients.
    pub half_width: Option<f64>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    regression: Vec<FoldHeader>,
}

pub(super) struct FoldModel {
    header: FoldHeader,
    /// It takes unscaled features, followed by the markers.
    layer: LinearLayer,
    scaling: Scaling,
    networks: Vec<(Weights, AttentionHead)>,
}

impl FoldModel {
    pub fn new(
        header: FoldHeader,
        layer: LinearLayer,
        scaling: Scaling,
        weights: Vec<Weights>,
        device: &dyn Device,
    ) -> Result<Self, lungscope_nn::Error> {
        let mut networks = Vec::new();
        if let Some(spec) = &header.network {
            for weights in weights {
                let network = AttentionHead::new(device, spec, &weights)?;
                networks.push((weights, network));
            }
        }
        Ok(Self { header, layer, scaling, networks })
    }

    fn linear_score(&self, features: &[f32], markers: &[Option<f64>]) -> f64 {
        self.layer.logits_with_extras(features, &self.header.fusion.extras(markers))[0] + self.header.offset
    }

    fn weight_of_network(&self) -> f64 {
        self.header.network_scale / self.networks.len().max(1) as f64
    }

    /// Adds the tiles to each network's pool, and gives the score that each tile would have as a case by itself.
    fn push(&self, pools: &mut [AttentionPool], width: usize, rows: &[f32]) -> Vec<f64> {
        let mut scores = rows.chunks(width).map(|tile| self.linear_score(tile, &[])).collect_vec();
        let mut scaled = rows.to_vec();
        self.scaling.apply(&mut scaled);
        for ((_, network), pool) in izip!(&self.networks, pools) {
            let logits = network.tile_logits(&pool.push(&scaled), &[]);
            for (score, pair) in izip!(&mut scores, logits.chunks(2)) {
                *score += self.weight_of_network() * f64::from(pair[1] - pair[0]);
            }
        }
        scores
    }
}

fn prefix(fold: usize, part: impl std::fmt::Display) -> String {
    format!("fold.{fold}.{part}.")
}

impl RegressionPredictor {
    pub(super) fn new(folds: Vec<Arc<FoldModel>>, recipe: &Recipe) -> Self {
        Self { folds, is_survival: recipe.regression_loss() == Some(Loss::Cox) }
    }

    pub fn load(stored: &StoredHead, ensemble: EnsembleSize) -> Result<Self, Damage> {
        let Header { regression } = stored.header()?;
        ensure(!regression.is_empty())?;
        let mut folds = Vec::new();
        for (fold, header) in regression.into_iter().enumerate() {
            ensure(header.fusion.markers().all(|marker| marker < stored.recipe.markers.len()))?;
            ensure(
                header.network.is_none_or(|spec| (spec.features, spec.extras, spec.classes) == (stored.width, 0, 2)),
            )?;
            let layer = LinearLayer::of(
                &stored.tensors_under(&prefix(fold, "linear")),
                1,
                stored.width + header.fusion.width(),
            )?;
            let scaling = Scaling::load(stored, &prefix(fold, "scaling"))?;
            let weights = (0..ensemble.members).map(|member| stored.tensors_under(&prefix(fold, member))).collect();
            folds.push(Arc::new(FoldModel::new(header, layer, scaling, weights, stored.device)?));
        }
        Ok(Self::new(folds, stored.recipe))
    }

    fn mean_over_folds(&self, values: impl Iterator<Item = f64>) -> f64 {
        values.sum::<f64>() / self.folds.len() as f64
    }
}

impl Predictor for RegressionPredictor {
    fn start(&self) -> Box<dyn RunningPrediction + '_> {
        let pools = self.folds.iter().map(|fold| fold.networks.iter().map(|(_, network)| network.pool()).collect());
        Box::new(RunningRegression {
            predictor: self,
            pools: pools.collect(),
            moments: RunningMoments::default(),
            tiles: Vec::new(),
        })
    }

    fn folds(&self) -> usize {
        self.folds.len()
    }

    fn of_fold(&self, fold: usize) -> Box<dyn Predictor> {
        Box::new(Self { folds: vec![self.folds[fold].clone()], ..*self })
    }

    fn save(&self, tensors: &mut Weights) -> serde_json::Value {
        for (fold, model) in self.folds.iter().enumerate() {
            add_tensors_under(tensors, &prefix(fold, "linear"), &model.layer.to_weights());
            model.scaling.save(tensors, &prefix(fold, "scaling"));
            for (member, (weights, _)) in model.networks.iter().enumerate() {
                add_tensors_under(tensors, &prefix(fold, member), weights);
            }
        }
        to_header(Header { regression: self.folds.iter().map(|model| model.header.clone()).collect() })
    }

    fn export(&self, _export: &mut ModelExport) -> Result<ExportedScores> {
        Err(Error::Request("only a model of classes can be written as ONNX. Export this one's encoder".into()))
    }

    fn describe(&self, patients: usize) -> Vec<(&'static str, String)> {
        let kind = if self.is_survival { "ridge Cox regression" } else { "ridge regression" };
        let share = self.mean_over_folds(self.folds.iter().map(|model| model.header.network_share));
        let networks =
            if share > 0.0 { format!(", blended with attention networks ({})", percent(share)) } else { String::new() };
        vec![("Model", format!("{kind} on the mean features{networks}, from {patients} patients"))]
    }

    fn uses_marker(&self, marker: usize) -> bool {
        self.folds
            .iter()
            .any(|model| model.header.network_share < 1.0 && model.header.fusion.markers().contains(&marker))
    }

    fn why_needs_whole_slide(&self) -> Option<&'static str> {
        Some("a model of a number or of survival needs the whole slide")
    }
}

struct RunningRegression<'a> {
    predictor: &'a RegressionPredictor,
    /// By fold and network.
    pools: Vec<Vec<AttentionPool<'a>>>,
    moments: RunningMoments,
    tiles: Vec<f32>,
}

impl RunningPrediction for RunningRegression<'_> {
    fn push(&mut self, _encoder: usize, width: usize, rows: &[f32]) {
        rows.chunks(width).for_each(|row| self.moments.add(row));
        let folds = self.predictor.folds.par_iter().zip(&mut self.pools);
        let by_fold: Vec<_> = folds.map(|(model, pools)| model.push(pools, width, rows)).collect();
        let of_tile = |tile: usize| self.predictor.mean_over_folds(by_fold.iter().map(|scores| scores[tile])) as f32;
        self.tiles.extend((0..rows.len() / width).map(of_tile));
    }

    fn scores(&self, markers: &[Option<f64>]) -> Scores {
        let predictor = self.predictor;
        let features = self.moments.moments().mean;
        let value = predictor.mean_over_folds(izip!(&predictor.folds, &self.pools).map(|(model, pools)| {
            model.linear_score(&features, markers) + model.weight_of_network() * pools.iter().map(score).sum::<f64>()
        }));
        let half_widths: Option<Vec<_>> = predictor.folds.iter().map(|model| model.header.half_width).collect();
        let half_width = half_widths.map(|widths| predictor.mean_over_folds(widths.into_iter()));
        let estimate = if predictor.is_survival {
            CaseEstimate::of_risk(value)
        } else {
            CaseEstimate::of_number(value, half_width)
        };
        Scores { estimate: Some(estimate), ..Scores::default() }
    }

    fn tile_view(&self) -> TileView {
        TileView::Estimates(self.tiles.clone())
    }
}
