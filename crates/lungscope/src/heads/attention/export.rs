//! An attention ensemble as ONNX. It follows `predict`, for one whole bag at once.

use itertools::Itertools;
use lungscope_nn::{OnnxGraph, OnnxValue};

use super::predict::{AttentionPredictor, BENIGN_LOG_WEIGHT, DecisionModel, FoldModel, benign_branches};
use crate::base::error::{Error, Result};
use crate::heads::shared::export::{ExportedScores, ModelExport, calibrated, leaf_probabilities};
use crate::heads::shared::linear_layer::LinearLayer;
use crate::recipe::tree::Classes;

pub(super) fn export(predictor: &AttentionPredictor, export: &mut ModelExport) -> Result<ExportedScores> {
    let classes = &predictor.classes;
    let by_fold: Vec<_> = predictor.folds.iter().map(|fold| of_fold(fold, classes, export)).try_collect()?;
    Ok(ExportedScores { case: Some(leaf_probabilities(&by_fold, classes, &mut export.graph)), tiles: None })
}

/// The case's branch probabilities at each decision.
fn of_fold(fold: &FoldModel, classes: &Classes, export: &mut ModelExport) -> Result<Vec<OnnxValue>> {
    let features = export.frozen_features();
    let rows = fold.scaling.export(&features, &mut export.graph);
    let column = export.graph.slice(&rows, 1, 0..1);
    let even = export.graph.with_scalar("Mul", &column, 0.0);
    let mut tumour_only = even.clone();
    let mut probabilities = Vec::new();
    for decision in &fold.decisions {
        let log_weights = if decision.pools_tumour_only { &tumour_only } else { &even };
        let (case, tiles) = decide(decision, &rows, log_weights, export)?;
        if probabilities.is_empty() {
            tumour_only = tumour_log_weights(&tiles, classes, &mut export.graph);
        }
        probabilities.push(case);
    }
    Ok(probabilities)
}

/// The branch probabilities of the case, and of each tile by itself.
fn decide(
    decision: &DecisionModel,
    rows: &OnnxValue,
    log_weights: &OnnxValue,
    export: &mut ModelExport,
) -> Result<(OnnxValue, OnnxValue)> {
    let spec = &decision.spec;
    let extras = decision.fusion.export(export);
    let graph = &mut export.graph;
    let width = spec.projection.map_or(spec.features, |projection| projection.width);
    let mut of_case = Vec::new();
    let mut of_tiles = Vec::new();
    for weights in &decision.weights {
        let attention = graph.attention_head(spec, weights, rows, log_weights).map_err(Error::engine)?;
        let classifier = LinearLayer::of(weights, spec.classes, width + spec.extras).map_err(Error::engine)?;
        let pooled = graph.along("Concat", &[&attention.pooled].into_iter().chain(&extras).collect_vec(), -1);
        of_case.push(classifier.export(&pooled, width + spec.extras, graph));
        of_tiles.push(classifier.export(&attention.embeddings, width, graph));
    }
    let mut case = graph.mean_of(&of_case);
    let mut tiles = graph.mean_of(&of_tiles);
    if !decision.discriminants.is_empty() {
        let members = decision.discriminants.iter().map(|layer| (layer, decision.discriminants.len() as f32));
        let added = LinearLayer::sum(members).times(decision.discriminant_weight).export(rows, spec.features, graph);
        let shares = graph.along("Softmax", &[log_weights], 0);
        let mean = graph.weighted_sum(&shares, &added);
        case = graph.op("Add", &[&case, &mean]);
        tiles = graph.op("Add", &[&tiles, &added]);
    }
    Ok((calibrated(&case, decision.temperature, graph), calibrated(&tiles, decision.temperature, graph)))
}

fn tumour_log_weights(first_decision: &OnnxValue, classes: &Classes, graph: &mut OnnxGraph) -> OnnxValue {
    let benign = benign_branches(classes);
    let is_benign =
        (0..classes.decisions[0].branches.len()).map(|branch| f32::from(benign.contains(&branch))).collect_vec();
    let is_benign = graph.constant(&[is_benign.len(), 1], &is_benign);
    let benign = graph.op("MatMul", &[first_decision, &is_benign]);
    let leans_to_benign = graph.with_scalar("GreaterOrEqual", &benign, 0.5);
    let [low, zero] = [BENIGN_LOG_WEIGHT, 0.0].map(|weight| graph.constant(&[], &[weight]));
    graph.op("Where", &[&leans_to_benign, &low, &zero])
}
