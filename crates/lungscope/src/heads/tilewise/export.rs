//! A tile model as ONNX. It follows `predict` and `slide_rule`, for one whole case at once.

use std::sync::Arc;

use itertools::Itertools;
use lungscope_nn::{OnnxElement, OnnxGraph, OnnxValue};

use super::predict::TilePredictor;
use super::slide_rule::{LEAST_SHARE, SOFT_PART, SlideRule, log_odds};
use crate::base::error::Result;
use crate::heads::shared::export::{ExportedScores, ModelExport, calibrated};
use crate::recipe::tree::Classes;

/// Keeps a sum of probabilities from being zero in f32.
const TINY: f64 = 1e-30;

/// A model of growth patterns gives only its tiles, since its shares depend on their votes and on which are tumour.
pub(super) fn export(predictor: &TilePredictor, export: &mut ModelExport) -> Result<ExportedScores> {
    let context = export.context;
    let mut of_tiles = Vec::new();
    let mut of_case = Vec::new();
    for network in &predictor.networks {
        let identity = &network.encoder.spec.encoder;
        let features = export.encode(identity, || network.encoder.fetch_weights(context).map(Arc::unwrap_or_clone))?;
        let graph = &mut export.graph;
        let logits = network.layer.export(&features, identity.architecture.features(), graph);
        let tiles = calibrated(&logits, network.temperature, graph);
        if predictor.is_for_ct {
            of_case.push(graph.reduce("ReduceMean", &tiles, 0));
        } else if predictor.patterns.is_none() {
            of_case.push(of_slide(&network.rule, &tiles, &predictor.classes, graph));
        }
        of_tiles.push(tiles);
    }
    let case = (!of_case.is_empty()).then(|| export.graph.mean_of(&of_case));
    Ok(ExportedScores { case, tiles: Some(export.graph.mean_of(&of_tiles)) })
}

/// As [`SlideRule::probabilities`].
fn of_slide(rule: &SlideRule, tiles: &OnnxValue, classes: &Classes, graph: &mut OnnxGraph) -> OnnxValue {
    let is_subtype = (0..classes.leaves.len()).map(|class| f32::from(classes.is_tumour(class))).collect_vec();
    let subtypes = graph.constant(&[1, is_subtype.len()], &is_subtype);
    let masses = graph.op("Mul", &[tiles, &subtypes]);
    let tumour_mass = graph.reduce("ReduceSum", &masses, 1);
    let leans_to_tumour = graph.with_scalar("Greater", &tumour_mass, 0.5);
    let tumour_tiles = graph.cast(&leans_to_tumour, OnnxElement::F32);
    let benign_tiles = complement(&tumour_tiles, graph);

    let tumour = if classes.has_benign_and_tumour() {
        tumour_probability(rule, &tumour_tiles, &tumour_mass, graph)
    } else {
        graph.constant(&[], &is_subtype[..1])
    };
    let shares = shares_within(tiles, &tumour_tiles, &subtypes, graph);
    let shares = graph.with_scalar("Add", &shares, LEAST_SHARE);
    let logits = graph.op("Log", &[&shares]);
    let benign_classes = complement(&subtypes, graph);
    let exclusion = graph.with_scalar("Mul", &benign_classes, -1e9);
    let logits = graph.op("Add", &[&logits, &exclusion]);
    let of_tumour = calibrated(&logits, rule.subtype_temperature, graph);
    let of_tumour = graph.op("Mul", &[&of_tumour, &tumour]);
    let of_benign = shares_within(tiles, &benign_tiles, &benign_classes, graph);
    let benign = complement(&tumour, graph);
    let of_benign = graph.op("Mul", &[&of_benign, &benign]);
    let of_many = graph.op("Add", &[&of_tumour, &of_benign]);

    // An image of one tile keeps its probabilities. Each row sums to one, so all of them sum to the number of tiles.
    let sums = graph.reduce("ReduceSum", tiles, 0);
    let count = graph.reduce("ReduceSum", &sums, 1);
    let is_single = graph.with_scalar("Less", &count, 1.5);
    graph.op("Where", &[&is_single, &sums, &of_many])
}

fn complement(x: &OnnxValue, graph: &mut OnnxGraph) -> OnnxValue {
    let one = graph.constant(&[], &[1.0]);
    graph.op("Sub", &[&one, x])
}

fn tumour_probability(rule: &SlideRule, hard: &OnnxValue, soft: &OnnxValue, graph: &mut OnnxGraph) -> OnnxValue {
    let hard = graph.with_scalar("Mul", hard, 1.0 - SOFT_PART);
    let soft = graph.with_scalar("Mul", soft, SOFT_PART);
    let mut share = graph.op("Add", &[&hard, &soft]);
    share = graph.reduce("ReduceMean", &share, 0);
    share = graph.with_scalar("Max", &share, LEAST_SHARE);
    share = graph.with_scalar("Min", &share, 1.0 - LEAST_SHARE);
    let rest = complement(&share, graph);
    let odds = graph.op("Div", &[&share, &rest]);
    let mut logit = graph.op("Log", &[&odds]);
    logit = graph.with_scalar("Sub", &logit, log_odds(rule.threshold));
    logit = graph.with_scalar("Div", &logit, rule.tumour_temperature);
    graph.op("Sigmoid", &[&logit])
}

/// Each of some `classes`' share of their probability, over the `chosen` tiles or, if there are none, over all.
fn shares_within(tiles: &OnnxValue, chosen: &OnnxValue, classes: &OnnxValue, graph: &mut OnnxGraph) -> OnnxValue {
    let any = graph.reduce("ReduceMax", chosen, 0);
    let none = complement(&any, graph);
    let used = graph.op("Add", &[chosen, &none]);
    let mut masses = graph.weighted_sum(&used, tiles);
    masses = graph.with_scalar("Max", &masses, TINY);
    masses = graph.op("Mul", &[&masses, classes]);
    let total = graph.reduce("ReduceSum", &masses, 1);
    let total = graph.with_scalar("Max", &total, TINY);
    graph.op("Div", &[&masses, &total])
}
