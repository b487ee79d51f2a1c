//! Training a gated-attention head, and applying it to bags of any size.

use rand::{RngCore, SeedableRng};
use rand_pcg::Pcg32;

use crate::device::{Feed, Program, Training};
use crate::graph::{Graph, LeadingAxis, Objective};
use crate::optimiser::OptimiserState;
use crate::{AdamW, Device, Error, HeadSpec, Tensor, Weights};

/// Rows run at once in inference, which bounds its memory and keeps it in the cache.
const CHUNK: usize = 192;

/// The bags of one training step. Calls panic if the lengths of these slices disagree, or a bag is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct BagBatch<'a> {
    /// The tiles of every bag, one after another: tiles × features.
    pub rows: &'a [f32],
    /// How many tiles each bag has.
    pub lengths: &'a [usize],
    /// The logarithm of how many tiles each row stands for in its bag. Empty if each stands for one.
    pub log_weights: &'a [f32],
    /// Bags × extras.
    pub extras: &'a [f32],
    /// Bags × classes. The loss is the mean over bags of `-sum(targets * log_softmax(logits))`. If a row adds up to
    /// zero, its negative is the gradient by the logits, so any other loss can be trained too.
    pub targets: &'a [f32],
}

impl BagBatch<'_> {
    fn feed<T>(&self, seed: u32, run: impl FnOnce(&Feed) -> T) -> T {
        let equal = vec![0.0; self.lengths.iter().sum()];
        let log_weights = if self.log_weights.is_empty() { &equal } else { self.log_weights };
        run(&Feed { inputs: &[self.rows, log_weights, self.extras, self.targets], segments: self.lengths, seed })
    }

    /// The gradient of the loss for each of the `weights`, with the dropout of a trainer's first step from `seed`.
    ///
    /// Fails if the spec is beyond its limits or the weights do not fit it.
    pub fn gradients(
        &self,
        device: &dyn Device,
        spec: &HeadSpec,
        weights: &Weights,
        seed: u64,
    ) -> Result<Weights, Error> {
        let Objective { graph, gradients, .. } = spec.objective()?;
        let outputs: Vec<_> = gradients.iter().map(|&(_, gradient)| gradient).collect();
        let program = device.program(graph.clone(), &outputs, weights)?;
        let named = graph.parameters().zip(self.feed(Pcg32::seed_from_u64(seed).next_u32(), |feed| program.run(feed)));
        let tensors =
            named.map(|((value, name), values)| (name.into(), Tensor::new(graph[value].shape.dims.clone(), values)));
        Ok(Weights { tensors: tensors.collect(), ..Weights::default() })
    }
}

/// Trains one head on the calling thread. The same seed and batches give the same weights.
pub struct HeadTrainer {
    training: Box<dyn Training>,
    optimiser: OptimiserState,
    dropout: Pcg32,
}

impl HeadTrainer {
    /// Starts from `weights`, such as [`HeadSpec::seeded_weights`]. The `seed` decides dropout.
    ///
    /// Fails if the spec is beyond its limits or the weights do not fit it.
    pub fn new(
        device: &dyn Device,
        spec: &HeadSpec,
        weights: &Weights,
        optimiser: AdamW,
        seed: u64,
    ) -> Result<Self, Error> {
        Ok(Self {
            training: device.training(spec.objective()?, weights)?,
            optimiser: OptimiserState::new(optimiser.0)?,
            dropout: Pcg32::seed_from_u64(seed),
        })
    }

    /// Updates the weights once, and returns the loss before the update.
    pub fn step(&mut self, batch: &BagBatch, learning_rate: f32) -> f32 {
        batch.feed(self.dropout.next_u32(), |feed| self.training.step(feed, self.optimiser.advance(learning_rate)))
    }

    /// The weights as they are now.
    pub fn weights(&self) -> Weights {
        self.training.weights()
    }
}

/// A trained head. Calls run on the calling thread, and panic if a slice's length does not suit the spec.
pub struct AttentionHead {
    spec: HeadSpec,
    attend: Box<dyn Program>,
    classify: Box<dyn Program>,
}

impl AttentionHead {
    /// Fails if the spec is beyond its limits or the weights do not fit it.
    pub fn new(device: &dyn Device, spec: &HeadSpec, weights: &Weights) -> Result<Self, Error> {
        spec.check()?;
        let mut attend = Graph::default();
        let mut classify = Graph::default();
        let attention = spec.attend(&mut attend, false);
        let whole_bag = classify.input(LeadingAxis::Segments, &attend[attention.pooled].shape.dims);
        let logits = spec.classify(&mut classify, whole_bag);
        Ok(Self {
            spec: *spec,
            attend: device.program(attend, &[attention.scores, attention.pooled, attention.embeddings], weights)?,
            classify: device.program(classify, &[logits], weights)?,
        })
    }

    /// Starts an empty bag.
    pub fn pool(&self) -> AttentionPool<'_> {
        AttentionPool { head: self, highest: f64::NEG_INFINITY, total: 0.0, sums: Vec::new() }
    }

    /// The logits that each of the `tiles` would get as a bag by itself, with one bag's `extras`: tiles × classes.
    pub fn tile_logits(&self, tiles: &TileAttention, extras: &[f32]) -> Vec<f32> {
        let width = self.spec.projection.map_or(self.spec.features, |projection| projection.width);
        let of_chunk = |embeddings: &[f32]| {
            let segments = &[1; CHUNK][..embeddings.len() / width];
            self.logits(embeddings, &extras.repeat(segments.len()), segments)
        };
        tiles.embeddings.chunks(CHUNK * width).flat_map(of_chunk).collect()
    }

    fn logits(&self, pooled: &[f32], extras: &[f32], segments: &[usize]) -> Vec<f32> {
        self.classify.run(&Feed { inputs: &[pooled, extras], segments, seed: 0 }).remove(0)
    }
}

/// Tiles that have been through a head's attention.
#[derive(Debug, Default)]
pub struct TileAttention {
    /// Each tile's attention score before the softmax.
    pub scores: Vec<f32>,
    embeddings: Vec<f32>,
}

/// A bag whose tiles arrive a few at a time. Its memory does not grow with them.
pub struct AttentionPool<'a> {
    head: &'a AttentionHead,
    /// The highest score so far. `total` and `sums` weight each tile by `exp(score - highest)`.
    highest: f64,
    total: f64,
    sums: Vec<f64>,
}

impl AttentionPool<'_> {
    /// Adds tiles.
    pub fn push(&mut self, rows: &[f32]) -> TileAttention {
        self.push_weighted(rows, &[])
    }

    /// Adds tiles whose `log_weights` are added to their scores. Empty weights are all equal.
    pub fn push_weighted(&mut self, rows: &[f32], log_weights: &[f32]) -> TileAttention {
        let features = self.head.spec.features;
        let mut attended = TileAttention::default();
        let mut log_weights = log_weights.chunks(CHUNK);
        for rows in rows.chunks(CHUNK * features) {
            let tiles = rows.len() / features;
            let inputs = &[rows, log_weights.next().unwrap_or(&[0.0; CHUNK][..tiles])];
            let outputs = self.head.attend.run(&Feed { inputs, segments: &[tiles], seed: 0 });
            let scores = &outputs[0];
            let pooled = &outputs[1];
            // An online softmax: the sums so far are rescaled whenever the highest score rises.
            let highest = scores.iter().fold(self.highest, |highest, &score| highest.max(score.into()));
            let rescale = (self.highest - highest).exp();
            let added: f64 = scores.iter().map(|&score| (f64::from(score) - highest).exp()).sum();
            self.sums.resize(pooled.len(), 0.0);
            for (sum, &mean) in self.sums.iter_mut().zip(pooled) {
                *sum = *sum * rescale + f64::from(mean) * added;
            }
            self.highest = highest;
            self.total = self.total * rescale + added;
            attended.scores.extend(scores);
            attended.embeddings.extend(&outputs[2]);
        }
        attended
    }

    /// The logits of the tiles so far, or `None` if there are none.
    pub fn finish(&self, extras: &[f32]) -> Option<Vec<f32>> {
        let pooled: Vec<_> = self.sums.iter().map(|sum| (sum / self.total) as f32).collect();
        (!pooled.is_empty()).then(|| self.head.logits(&pooled, extras, &[1]))
    }
}
