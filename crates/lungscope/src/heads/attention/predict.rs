//! A trained attention ensemble, and how it pools a bag.

use std::ops::Range;
use std::sync::Arc;

use itertools::{Itertools, izip};
use lungscope_nn::{AttentionHead, AttentionPool, Device, HeadSpec, TileAttention, Weights};
use rayon::prelude::*;

use super::discriminant::weighted_sum;
use crate::base::error::Result;
use crate::base::probability::{calibrated, mean, softmax};
use crate::base::text::counted;
use crate::heads::shared::export::{ExportedScores, ModelExport};
use crate::heads::shared::fusion::Fusion;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::scaling::Scaling;
use crate::heads::{Predictor, RunningPrediction, Scores, TileView};
use crate::recipe::tree::Classes;

/// The log weight of a benign tile in a decision between tumours. It counts only if no tile leans to tumour.
pub(super) const BENIGN_LOG_WEIGHT: f32 = -30.0;

pub(super) struct AttentionPredictor {
    pub folds: Vec<Arc<FoldModel>>,
    pub classes: Classes,
    pub is_bagged: bool,
}

impl AttentionPredictor {
    pub fn has_discriminants(&self) -> bool {
        self.folds.iter().flat_map(|model| &model.decisions).any(|decision| !decision.discriminants.is_empty())
    }
}

/// What one fold learnt.
pub(super) struct FoldModel {
    pub scaling: Scaling,
    pub decisions: Vec<DecisionModel>,
}

/// Each member's network for one decision. Their logits are averaged and then divided by the temperature.
pub(super) struct DecisionModel {
    pub spec: HeadSpec,
    pub fusion: Fusion,
    pub temperature: f64,
    /// Whether it pools only the tiles that the first decision takes for tumour.
    pub pools_tumour_only: bool,
    pub weights: Vec<Weights>,
    networks: Vec<AttentionHead>,
    /// For each member, on scaled features. Empty if the decision has none.
    pub discriminants: Vec<LinearLayer>,
    /// Multiplies their logits, which are then added to the networks'.
    pub discriminant_weight: f64,
}

/// The mean logits of some members, before they are joined.
#[derive(Clone)]
pub(super) struct LogitParts {
    pub network: Vec<f64>,
    /// Empty if the decision has no discriminant.
    pub discriminant: Vec<f64>,
}

impl DecisionModel {
    /// It starts uncalibrated, and pools all tiles.
    pub fn new(
        device: &dyn Device,
        spec: HeadSpec,
        fusion: Fusion,
        weights: Vec<Weights>,
    ) -> Result<Self, lungscope_nn::Error> {
        let networks = weights.iter().map(|weights| AttentionHead::new(device, &spec, weights)).try_collect()?;
        Ok(Self {
            spec,
            fusion,
            temperature: 1.0,
            pools_tumour_only: false,
            weights,
            networks,
            discriminants: Vec::new(),
            discriminant_weight: 0.0,
        })
    }

    pub fn probabilities(&self, LogitParts { network, discriminant }: &LogitParts) -> Vec<f64> {
        calibrated(&weighted_sum(network, discriminant, self.discriminant_weight), self.temperature)
    }

    /// Each tile's branch probabilities by itself and without markers, from what some `members` made of the tiles.
    fn tile_probabilities(&self, members: Range<usize>, pooled: &[PooledTiles]) -> Vec<Vec<f64>> {
        let extras = self.fusion.extras(&[]);
        let of_networks = izip!(&self.networks[members], pooled)
            .map(|(network, tiles)| network.tile_logits(&tiles.attention, &extras));
        let discriminant = mean(pooled.iter().map(|tiles| tiles.discriminant_logits.clone()));
        let logits = weighted_sum(&mean_logits(of_networks), &discriminant, self.discriminant_weight);
        logits.chunks(self.spec.classes).map(|tile| calibrated(tile, self.temperature)).collect()
    }
}

fn mean_logits(of_members: impl Iterator<Item = Vec<f32>>) -> Vec<f64> {
    mean(of_members.map(|logits| logits.into_iter().map(f64::from).collect()))
}

impl Predictor for AttentionPredictor {
    fn start(&self) -> Box<dyn RunningPrediction + '_> {
        let folds = self.folds.iter().map(|model| {
            let members = 0..model.decisions[0].networks.len();
            FoldPooling::start(model, members, &self.classes)
        });
        Box::new(RunningAttention { predictor: self, folds: folds.collect(), tiles: Vec::new() })
    }

    fn folds(&self) -> usize {
        self.folds.len()
    }

    fn of_fold(&self, fold: usize) -> Box<dyn Predictor> {
        Box::new(Self { folds: vec![self.folds[fold].clone()], classes: self.classes.clone(), ..*self })
    }

    fn save(&self, tensors: &mut Weights) -> serde_json::Value {
        super::save::save(self, tensors)
    }

    fn export(&self, export: &mut ModelExport) -> Result<ExportedScores> {
        super::export::export(self, export)
    }

    fn describe(&self, patients: usize) -> Vec<(&'static str, String)> {
        let networks =
            counted(self.folds.iter().map(|model| model.decisions[0].networks.len()).sum(), "attention model");
        let linear = if self.has_discriminants() { ", with linear discriminants" } else { "" };
        vec![("Model", format!("an ensemble of {networks} for each decision{linear}, from {patients} patients"))]
    }

    fn uses_marker(&self, marker: usize) -> bool {
        let mut decisions = self.folds.iter().flat_map(|model| &model.decisions);
        decisions.any(|decision| decision.fusion.markers().contains(&marker))
    }
}

/// All folds pooling one bag. Its answers are their mean.
struct RunningAttention<'a> {
    predictor: &'a AttentionPredictor,
    folds: Vec<FoldPooling<'a>>,
    /// As [`Scores::tiles`].
    tiles: Vec<f64>,
}

impl RunningPrediction for RunningAttention<'_> {
    fn push(&mut self, _encoder: usize, _width: usize, rows: &[f32]) {
        let of_folds: Vec<_> = self.folds.par_iter_mut().map(|fold| fold.push(rows)).collect();
        self.tiles.extend(mean(of_folds.into_iter()));
    }

    fn scores(&self, markers: &[Option<f64>]) -> Scores {
        let classes = &self.predictor.classes;
        let branch_probabilities = |decision: usize| {
            let of_fold =
                |fold: &FoldPooling| fold.model.decisions[decision].probabilities(&fold.logits(decision, markers));
            mean(self.folds.iter().map(of_fold))
        };
        let branches = (0..classes.decisions.len()).map(branch_probabilities).collect_vec();
        let mut members = Vec::new();
        if self.predictor.is_bagged {
            members.extend(self.folds.iter().flat_map(|fold| fold.member_probabilities(markers)));
        }
        Scores {
            probabilities: classes.leaf_probabilities(&branches),
            members,
            tiles: self.tiles.clone(),
            estimate: None,
        }
    }

    fn tile_view(&self) -> TileView {
        let attention = |decision: usize| {
            let pools = self.folds.iter().flat_map(|fold| &fold.pools[decision]);
            let shares = mean(pools.map(|pool| softmax(pool.scores.iter().map(|&score| score.into()))));
            shares.into_iter().map(|share| share as f32).collect()
        };
        TileView::Attention((0..self.predictor.classes.decisions.len()).into_par_iter().map(attention).collect())
    }
}

/// One member's progress through a bag, for one decision.
struct MemberPool<'a> {
    pool: AttentionPool<'a>,
    /// Each tile's attention score before the softmax.
    scores: Vec<f32>,
    discriminant: Option<&'a LinearLayer>,
    /// Of the tiles' logits under the discriminant, each times its weight. It is linear, so their mean is the case's.
    logit_sums: Vec<f64>,
    weight_sum: f64,
}

/// What one member made of some tiles.
struct PooledTiles {
    attention: TileAttention,
    /// Tiles × branches. Empty if there is no discriminant.
    discriminant_logits: Vec<f64>,
}

impl MemberPool<'_> {
    /// Without `log_weights`, the tiles count alike.
    fn push(&mut self, rows: &[f32], width: usize, log_weights: &[f32]) -> PooledTiles {
        let attention = self.pool.push_weighted(rows, log_weights);
        self.scores.extend(&attention.scores);
        let mut discriminant_logits = Vec::new();
        if let Some(layer) = self.discriminant {
            for (tile, row) in rows.chunks(width).enumerate() {
                let logits = layer.logits(row);
                let weight = log_weights.get(tile).map_or(1.0, |&log_weight| f64::from(log_weight).exp());
                self.logit_sums.resize(logits.len(), 0.0);
                izip!(&mut self.logit_sums, &logits).for_each(|(sum, logit)| *sum += weight * logit);
                self.weight_sum += weight;
                discriminant_logits.extend(logits);
            }
        }
        PooledTiles { attention, discriminant_logits }
    }

    fn discriminant_logits(&self) -> Vec<f64> {
        self.logit_sums.iter().map(|sum| sum / self.weight_sum).collect()
    }
}

/// Some members of one fold pooling one bag.
pub(super) struct FoldPooling<'a> {
    model: &'a FoldModel,
    members: Range<usize>,
    classes: &'a Classes,
    /// By decision and member.
    pools: Vec<Vec<MemberPool<'a>>>,
}

impl<'a> FoldPooling<'a> {
    pub fn start(model: &'a FoldModel, members: Range<usize>, classes: &'a Classes) -> Self {
        let start = |decision: &'a DecisionModel| {
            let of_member = |member: usize| MemberPool {
                pool: decision.networks[member].pool(),
                scores: Vec::new(),
                discriminant: decision.discriminants.get(member),
                logit_sums: Vec::new(),
                weight_sum: 0.0,
            };
            members.clone().map(of_member).collect()
        };
        Self { pools: model.decisions.iter().map(start).collect(), model, members, classes }
    }

    /// Adds tiles, and gives each one's probabilities by itself, as tiles × classes.
    pub fn push(&mut self, rows: &[f32]) -> Vec<f64> {
        let mut rows = rows.to_vec();
        self.model.scaling.apply(&mut rows);
        // Branch probabilities by decision and tile.
        let mut decided: Vec<Vec<Vec<f64>>> = Vec::new();
        for (decision, pools) in izip!(&self.model.decisions, &mut self.pools) {
            let log_weights = match decided.first() {
                Some(first) if decision.pools_tumour_only => tumour_log_weights(first, self.classes),
                _ => Vec::new(),
            };
            let width = decision.spec.features;
            let pooled = pools.iter_mut().map(|member| member.push(&rows, width, &log_weights)).collect_vec();
            decided.push(decision.tile_probabilities(self.members.clone(), &pooled));
        }
        let tiles = decided[0].len();
        let of_tile = |tile: usize| {
            let branches = decided.iter_mut().map(|decision| std::mem::take(&mut decision[tile])).collect_vec();
            self.classes.leaf_probabilities(&branches)
        };
        (0..tiles).flat_map(of_tile).collect()
    }

    /// The members' mean logits for a decision, from the tiles so far and these markers.
    pub fn logits(&self, decision: usize, markers: &[Option<f64>]) -> LogitParts {
        self.logits_of(&self.pools[decision], decision, markers)
    }

    fn logits_of(&self, pools: &[MemberPool], decision: usize, markers: &[Option<f64>]) -> LogitParts {
        let extras = self.model.decisions[decision].fusion.extras(markers);
        LogitParts {
            network: mean_logits(pools.iter().filter_map(|member| member.pool.finish(&extras))),
            discriminant: mean(pools.iter().map(MemberPool::discriminant_logits)),
        }
    }

    /// Each member's class probabilities.
    fn member_probabilities(&self, markers: &[Option<f64>]) -> Vec<Vec<f64>> {
        let of_member = |member: usize| {
            let branches = self.model.decisions.iter().enumerate().map(|(index, decision)| {
                decision.probabilities(&self.logits_of(&self.pools[index][member..=member], index, markers))
            });
            self.classes.leaf_probabilities(&branches.collect_vec())
        };
        (0..self.members.len()).map(of_member).collect()
    }
}

/// Each tile's log weight among tumour tiles, from its branch probabilities at the first decision.
fn tumour_log_weights(tiles: &[Vec<f64>], classes: &Classes) -> Vec<f32> {
    let benign = benign_branches(classes);
    let is_benign = |tile: &[f64]| benign.iter().map(|&branch| tile[branch]).sum::<f64>() >= 0.5;
    tiles.iter().map(|tile| if is_benign(tile) { BENIGN_LOG_WEIGHT } else { 0.0 }).collect()
}

/// Those of the first decision.
pub(super) fn benign_branches(classes: &Classes) -> Vec<usize> {
    let branches = classes.decisions[0].branches.iter();
    branches.positions(|branch| !branch.leaves.iter().any(|&class| classes.is_tumour(class))).collect()
}
