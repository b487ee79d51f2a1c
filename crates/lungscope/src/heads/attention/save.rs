//! An attention ensemble in the model file. Its tensors' names call a fold a `member` and a member a `learner`.

use std::sync::Arc;

use itertools::{Itertools, izip};
use lungscope_nn::{HeadSpec, Weights};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::predict::{AttentionPredictor, DecisionModel, FoldModel};
use crate::cohort::split::EnsembleSize;
use crate::heads::shared::fusion::Fusion;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::scaling::Scaling;
use crate::heads::storage::{Damage, StoredHead, add_tensors_under, ensure, to_header};

#[derive(Serialize, Deserialize)]
struct Header {
    /// By fold and decision.
    attention: Vec<Vec<DecisionHeader>>,
}

#[derive(Serialize, Deserialize)]
struct DecisionHeader {
    head: HeadSpec,
    fusion: Fusion,
    temperature: f64,
    /// Formats 1 and 2 lack it.
    #[serde(default)]
    pools_tumour_only: bool,
    /// Nothing if the decision has no discriminant.
    #[serde(default)]
    discriminant_weight: Option<f64>,
}

fn fold_prefix(fold: usize) -> String {
    format!("member.{fold}.")
}

fn network_prefix(fold: usize, decision: usize, member: usize) -> String {
    format!("{}decision.{decision}.learner.{member}.", fold_prefix(fold))
}

fn discriminant_prefix(fold: usize, decision: usize, member: usize) -> String {
    format!("{}decision.{decision}.discriminant.{member}.", fold_prefix(fold))
}

pub(super) fn save(predictor: &AttentionPredictor, tensors: &mut Weights) -> serde_json::Value {
    let mut attention = Vec::new();
    for (fold, model) in predictor.folds.iter().enumerate() {
        model.scaling.save(tensors, &fold_prefix(fold));
        let mut headers = Vec::new();
        for (index, decision) in model.decisions.iter().enumerate() {
            for (member, weights) in decision.weights.iter().enumerate() {
                add_tensors_under(tensors, &network_prefix(fold, index, member), weights);
            }
            for (member, layer) in decision.discriminants.iter().enumerate() {
                add_tensors_under(tensors, &discriminant_prefix(fold, index, member), &layer.to_weights());
            }
            headers.push(DecisionHeader {
                head: decision.spec,
                fusion: decision.fusion.clone(),
                temperature: decision.temperature,
                pools_tumour_only: decision.pools_tumour_only,
                discriminant_weight: (!decision.discriminants.is_empty()).then_some(decision.discriminant_weight),
            });
        }
        attention.push(headers);
    }
    to_header(Header { attention })
}

pub(super) fn load(stored: &StoredHead, ensemble: EnsembleSize) -> Result<AttentionPredictor, Damage> {
    let Header { attention } = stored.header()?;
    ensure(!attention.is_empty())?;
    let load = |(fold, headers)| load_fold(stored, fold, headers, ensemble.members).map(Arc::new);
    let folds = attention.into_par_iter().enumerate().map(load).collect::<Result<_, _>>()?;
    Ok(AttentionPredictor { folds, classes: stored.classes.clone(), is_bagged: ensemble.bagging })
}

fn load_fold(
    stored: &StoredHead,
    fold: usize,
    headers: Vec<DecisionHeader>,
    members: usize,
) -> Result<FoldModel, Damage> {
    ensure(headers.len() == stored.classes.decisions.len())?;
    let mut decisions = Vec::new();
    for (index, node, header) in izip!(0.., &stored.classes.decisions, headers) {
        let DecisionHeader { head, fusion, temperature, pools_tumour_only, discriminant_weight } = header;
        ensure(head.features == stored.width && head.extras == fusion.width() && head.classes == node.branches.len())?;
        ensure(fusion.markers().all(|marker| marker < stored.recipe.markers.len()) && temperature > 0.0)?;
        let weights = (0..members).map(|member| stored.tensors_under(&network_prefix(fold, index, member)));
        let mut decision = DecisionModel::new(stored.device, head, fusion, weights.collect_vec())?;
        decision.temperature = temperature;
        decision.pools_tumour_only = pools_tumour_only;
        if let Some(weight) = discriminant_weight {
            let layer = |member| {
                LinearLayer::of(
                    &stored.tensors_under(&discriminant_prefix(fold, index, member)),
                    head.classes,
                    head.features,
                )
            };
            decision.discriminants = (0..members).map(layer).try_collect()?;
            decision.discriminant_weight = weight;
        }
        decisions.push(decision);
    }
    Ok(FoldModel { scaling: Scaling::load(stored, &fold_prefix(fold))?, decisions })
}
