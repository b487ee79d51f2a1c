//! One linear layer from features to logits, and its training.

use itertools::izip;
use lungscope_nn::{
    AdamW, BagBatch, Device, HeadSpec, HeadTrainer, OnnxAttribute, OnnxGraph, OnnxValue, Tensor, Weights,
};

use super::descent::{GradientDescent, training_failed};
use super::scaling::Scaling;
use crate::base::error::Result;

const MATRIX: &str = "classifier.weight";
const BIAS: &str = "classifier.bias";

#[derive(Clone)]
pub(crate) struct LinearLayer {
    /// Classes × inputs.
    matrix: Vec<f32>,
    bias: Vec<f32>,
}

impl LinearLayer {
    pub fn new(bias: Vec<f32>, matrix: Vec<f32>) -> Self {
        Self { matrix, bias }
    }

    pub fn zeros(classes: usize, inputs: usize) -> Self {
        Self { matrix: vec![0.0; classes * inputs], bias: vec![0.0; classes] }
    }

    /// The last layer of a network. Fails unless `weights` have one of this size.
    pub fn of(weights: &Weights, classes: usize, inputs: usize) -> Result<Self, lungscope_nn::Error> {
        Ok(Self {
            matrix: weights.require(MATRIX, &[classes, inputs])?.to_vec(),
            bias: weights.require(BIAS, &[classes])?.to_vec(),
        })
    }

    /// Whether `weights` hold nothing but a last layer.
    pub fn is_all_of(weights: &Weights) -> bool {
        weights.tensors.keys().all(|name| [MATRIX, BIAS].contains(&name.as_str()))
    }

    pub fn to_weights(&self) -> Weights {
        let classes = self.bias.len();
        let mut weights = Weights::default();
        weights.tensors.insert(MATRIX.into(), Tensor::new(vec![classes, self.inputs()], self.matrix.clone()));
        weights.tensors.insert(BIAS.into(), Tensor::new(vec![classes], self.bias.clone()));
        weights
    }

    /// The layer whose logits are the sum of these layers' logits, each divided by the divisor that comes with it.
    pub fn sum<'a>(layers: impl Iterator<Item = (&'a Self, f32)>) -> Self {
        let mut total = Self::zeros(0, 0);
        for (layer, divisor) in layers {
            for (sums, values) in [(&mut total.matrix, &layer.matrix), (&mut total.bias, &layer.bias)] {
                sums.resize(values.len(), 0.0);
                izip!(sums, values).for_each(|(sum, value)| *sum += value / divisor);
            }
        }
        total
    }

    /// The layer whose logits are this one's times `factor`.
    pub fn times(mut self, factor: f64) -> Self {
        self.matrix.iter_mut().chain(&mut self.bias).for_each(|value| *value *= factor as f32);
        self
    }

    /// The layer that gives on raw features what this one gives on scaled ones. Any further inputs stay as they are.
    pub fn for_unscaled_features(mut self, scaling: &Scaling) -> Self {
        let inputs = self.inputs();
        for (row, bias) in self.matrix.chunks_mut(inputs).zip(&mut self.bias) {
            for (weight, mean, gain) in izip!(row, &scaling.mean, &scaling.gain) {
                *weight *= gain;
                *bias -= *weight * mean;
            }
        }
        self
    }

    pub fn logits(&self, features: &[f32]) -> Vec<f64> {
        let logit = |(row, bias): (&[f32], &f32)| f64::from(dot(row, features) + bias);
        self.matrix.chunks(features.len()).zip(&self.bias).map(logit).collect()
    }

    /// For a layer whose inputs are the `features` followed by `extras`.
    pub fn logits_with_extras(&self, features: &[f32], extras: &[f32]) -> Vec<f64> {
        let logit = |(row, bias): (&[f32], &f32)| {
            let (for_features, for_extras) = row.split_at(features.len());
            f64::from(dot(for_features, features) + dot(for_extras, extras) + bias)
        };
        self.matrix.chunks(self.inputs()).zip(&self.bias).map(logit).collect()
    }

    /// Adds it to a graph, for `rows` that hold its first so many `inputs`. Any others count as zero.
    pub fn export(&self, rows: &OnnxValue, inputs: usize, graph: &mut OnnxGraph) -> OnnxValue {
        let weights = self.matrix.chunks(self.inputs()).flat_map(|of_class| &of_class[..inputs]).copied();
        let matrix = graph.constant(&[self.bias.len(), inputs], &weights.collect::<Vec<_>>());
        let bias = graph.constant(&[self.bias.len()], &self.bias);
        graph.op_with("Gemm", &[rows, &matrix, &bias], &[("transB", OnnxAttribute::Int(1))])
    }

    pub fn inputs(&self) -> usize {
        self.matrix.len() / self.bias.len()
    }
}

/// It keeps sixteen separate sums, which the compiler turns into one vector.
pub(super) fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a, rest_of_a) = a.as_chunks::<16>();
    let (b, rest_of_b) = b.as_chunks::<16>();
    let sums = a.iter().zip(b).fold([0.0; 16], |sums, (a, b)| std::array::from_fn(|at| sums[at] + a[at] * b[at]));
    sums.into_iter().chain(rest_of_a.iter().zip(rest_of_b).map(|(a, b)| a * b)).sum()
}

/// Trains a linear layer with AdamW. It uses the engine's attention trainer on bags of one row, since attention over
/// one row is that row.
pub(crate) struct LayerOptimiser {
    spec: HeadSpec,
    trainer: HeadTrainer,
}

impl LayerOptimiser {
    /// Starts from random weights.
    pub fn from_seed(
        classes: usize,
        features: usize,
        seed: u64,
        descent: &GradientDescent,
        device: &dyn Device,
    ) -> Result<Self> {
        let spec = HeadSpec { features, projection: None, attention: 1, extras: 0, classes };
        Self::new(spec, &spec.seeded_weights(seed).map_err(training_failed)?, descent, device)
    }

    /// Starts from `layer`, whose last inputs are so many `extras`.
    pub fn from_layer(
        layer: LinearLayer,
        extras: usize,
        descent: &GradientDescent,
        device: &dyn Device,
    ) -> Result<Self> {
        let classes = layer.bias.len();
        let spec = HeadSpec { features: layer.inputs() - extras, projection: None, attention: 1, extras, classes };
        let mut weights = spec.seeded_weights(0).map_err(training_failed)?;
        weights.tensors.extend(layer.to_weights().tensors);
        Self::new(spec, &weights, descent, device)
    }

    fn new(spec: HeadSpec, weights: &Weights, descent: &GradientDescent, device: &dyn Device) -> Result<Self> {
        let optimiser = AdamW::with_decay(descent.weight_decay as f32);
        Ok(Self { spec, trainer: HeadTrainer::new(device, &spec, weights, optimiser, 0).map_err(training_failed)? })
    }

    /// Every bag of the `batch` has one row. Gives the loss before the update.
    pub fn step(&mut self, batch: &BagBatch, rate: f32) -> f32 {
        self.trainer.step(batch, rate)
    }

    pub fn layer(&self) -> Result<LinearLayer> {
        let HeadSpec { classes, features, extras, .. } = self.spec;
        LinearLayer::of(&self.trainer.weights(), classes, features + extras).map_err(training_failed)
    }
}
