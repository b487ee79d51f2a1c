//! What the heads share when they write themselves as ONNX.

use itertools::izip;
use lungscope_nn::{AttentionForm, OnnxElement, OnnxGraph, OnnxValue, Precision, Weights};

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::encoder::{self, EncoderIdentity};
use crate::recipe::tree::Classes;

/// A model's graph while it is written. It takes all the tiles of one case.
pub(crate) struct ModelExport<'a> {
    pub graph: OnnxGraph,
    pub context: &'a Context<'a>,
    /// The encoders' own. Heads are always in f32.
    precision: Precision,
    form: AttentionForm,
    /// Nothing if the graph takes features.
    tiles: Option<OnnxValue>,
    /// Tiles × features, by the hash of each encoder so far. Those that the graph takes come first.
    features: Vec<(String, OnnxValue)>,
    marker_count: usize,
    markers: Option<OnnxValue>,
}

impl<'a> ModelExport<'a> {
    /// It takes tiles for an `encoder` that can be written, or else so many features for each as its `width`.
    pub fn new(
        encoder: Option<&EncoderIdentity>,
        width: usize,
        marker_count: usize,
        form: AttentionForm,
        context: &'a Context,
    ) -> Self {
        let mut graph = OnnxGraph::default();
        let tiles = encoder.map(|identity| encoder::export::tiles_input(identity, &mut graph));
        let given = tiles.is_none().then(|| graph.input("features", OnnxElement::F32, &[None, Some(width)]));
        let features = Vec::from_iter(given.map(|features| (String::new(), features)));
        let precision = context.placement.precision;
        Self { graph, context, precision, form, tiles, features, marker_count, markers: None }
    }

    /// Tiles × features of an encoder, which is written once however often it is asked for.
    pub fn encode(
        &mut self,
        identity: &EncoderIdentity,
        weights: impl FnOnce() -> Result<Weights>,
    ) -> Result<OnnxValue> {
        let Some(tiles) = &self.tiles else { return Ok(self.frozen_features()) };
        if let Some((_, features)) = self.features.iter().find(|(sha256, _)| *sha256 == identity.sha256) {
            return Ok(features.clone());
        }
        let spec = encoder::spec(identity.architecture, identity.input, self.precision);
        let features = self.graph.encoder(&spec, &weights()?, self.form, tiles).map_err(Error::engine)?;
        self.features.push((identity.sha256.clone(), features.clone()));
        Ok(features)
    }

    /// For a head without encoders of its own. Panics if the model's encoder has not been written.
    pub fn frozen_features(&self) -> OnnxValue {
        self.features[0].1.clone()
    }

    /// The value of the recipe's marker at this index, as 1 × 1. The graph takes markers only if one is asked for.
    pub fn marker(&mut self, index: usize) -> OnnxValue {
        let Self { graph, markers, marker_count, .. } = self;
        let all = markers.get_or_insert_with(|| graph.input("markers", OnnxElement::F32, &[Some(*marker_count)]));
        let value = graph.slice(all, 0, index..index + 1);
        graph.reshape(&value, &[1, 1])
    }

    pub fn takes_markers(&self) -> bool {
        self.markers.is_some()
    }
}

/// The softmax of each row of `logits` at a `temperature`.
pub(crate) fn calibrated(logits: &OnnxValue, temperature: f64, graph: &mut OnnxGraph) -> OnnxValue {
    let scaled = graph.with_scalar("Div", logits, temperature);
    graph.along("Softmax", &[&scaled], -1)
}

/// As [`Classes::leaf_probabilities`], from each decision's row of probabilities in each fold.
pub(crate) fn leaf_probabilities(by_fold: &[Vec<OnnxValue>], classes: &Classes, graph: &mut OnnxGraph) -> OnnxValue {
    let leaves = classes.leaves.len();
    let mut product = graph.constant(&[1, leaves], &vec![1.0; leaves]);
    for (index, decision) in classes.decisions.iter().enumerate() {
        // A class that is not beneath the decision takes all of its branches, which sum to one.
        let mut counts = vec![vec![1.0; leaves]; decision.branches.len()];
        for (chosen, branch) in decision.branches.iter().enumerate() {
            for (other, counts) in izip!(0.., &mut counts) {
                branch.leaves.iter().for_each(|&leaf| counts[leaf] = f32::from(other == chosen));
            }
        }
        let counts = graph.constant(&[decision.branches.len(), leaves], &counts.concat());
        let probabilities = graph.mean_of(&by_fold.iter().map(|fold| fold[index].clone()).collect::<Vec<_>>());
        let factors = graph.op("MatMul", &[&probabilities, &counts]);
        product = graph.op("Mul", &[&product, &factors]);
    }
    product
}

/// What a head's graph gives.
#[derive(Default)]
pub(crate) struct ExportedScores {
    /// One row, of the case's classes.
    pub case: Option<OnnxValue>,
    /// Tiles × classes.
    pub tiles: Option<OnnxValue>,
}
