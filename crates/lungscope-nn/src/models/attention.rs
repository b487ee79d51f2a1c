//! Gated attention over a bag of tiles (Ilse et al. 2018, equation 9), with the projection of CLAM (Lu et al. 2021).

use serde::{Deserialize, Serialize};

use crate::error::check_range;
use crate::graph::{Graph, LeadingAxis, Objective, Value};
use crate::{Error, Weights};

/// The layers of a gated-attention head.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeadSpec {
    /// Numbers in each tile's row.
    pub features: usize,
    /// Without it the features themselves are pooled.
    pub projection: Option<Projection>,
    /// Width of the tanh and sigmoid branches. CLAM has 256.
    pub attention: usize,
    /// Numbers that each bag brings to the classifier, such as serum markers. May be 0.
    pub extras: usize,
    /// Logits for each bag.
    pub classes: usize,
}

/// A linear layer, ReLU and dropout, applied to each tile before attention.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Projection {
    /// Numbers in each projected row. CLAM has 512.
    pub width: usize,
    /// The share of them zeroed in training. CLAM has 0.25.
    pub dropout: f32,
}

/// The values that attention gives.
pub(crate) struct Attention {
    /// Each tile after the projection.
    pub embeddings: Value,
    /// Each tile's score before the softmax.
    pub scores: Value,
    /// Each bag's weighted mean of the embeddings.
    pub pooled: Value,
}

impl HeadSpec {
    /// Its inputs are the tiles, and the logarithm of each one's weight.
    pub(crate) fn attend(&self, graph: &mut Graph, training: bool) -> Attention {
        let mut tiles = graph.input(LeadingAxis::Items, &[self.features]);
        if let Some(Projection { width, dropout }) = self.projection {
            tiles = graph.linear("projection", tiles, width);
            tiles = graph.relu(tiles);
            tiles = graph.dropout(tiles, if training { dropout } else { 0.0 });
        }
        let content = graph.linear("attention.tanh", tiles, self.attention);
        let content = graph.tanh(content);
        let gate = graph.linear("attention.sigmoid", tiles, self.attention);
        let gate = graph.sigmoid(gate);
        let gated = graph.mul(content, gate);
        // A bias here would cancel in the softmax.
        let scores = graph.linear_without_bias("attention.score", gated, 1);
        let log_weights = graph.input(LeadingAxis::Items, &[1]);
        let scores = graph.add(scores, log_weights);
        Attention { embeddings: tiles, scores, pooled: graph.softmax_pool(scores, tiles) }
    }

    /// Each bag's logits.
    pub(crate) fn classify(&self, graph: &mut Graph, mut pooled: Value) -> Value {
        let extras = graph.input(LeadingAxis::Segments, &[self.extras]);
        if self.extras > 0 {
            pooled = graph.concat(&[pooled, extras]);
        }
        graph.linear("classifier", pooled, self.classes)
    }

    /// The loss and its gradients, from inputs of tiles, their log weights, extras and targets.
    pub(crate) fn objective(&self) -> Result<Objective, Error> {
        self.check()?;
        let mut graph = Graph::default();
        let pooled = self.attend(&mut graph, true).pooled;
        let logits = self.classify(&mut graph, pooled);
        let loss = graph.cross_entropy(logits);
        Ok(graph.differentiate(loss))
    }

    /// Untrained weights, spread as those of PyTorch's `Linear`. Fails if a layer's size is beyond its limit.
    pub fn seeded_weights(&self, seed: u64) -> Result<Weights, Error> {
        Ok(self.objective()?.graph.seeded_weights(seed))
    }

    pub(crate) fn check(&self) -> Result<(), Error> {
        check_range("the number of features", self.features, 1..=16_384)?;
        if let Some(Projection { width, dropout }) = self.projection {
            check_range("the projection's width", width, 1..=4096)?;
            check_range("dropout", dropout, 0.0..=0.95)?;
        }
        check_range("the attention's width", self.attention, 1..=4096)?;
        check_range("the number of extras", self.extras, 0..=4096)?;
        check_range("the number of classes", self.classes, 1..=4096)
    }
}
