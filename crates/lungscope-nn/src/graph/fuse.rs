//! Turns an image graph into the few large layers that inference runs.
//!
//! Batch norm folds into the convolution before it. Bias, residual, ReLU and pooling join that convolution too.
//! Two convolutions that are added become one with two branches, so that every result left in memory comes from a ReLU
//! and needs no sign.

use super::{Graph, Node, Op, Value, Window};
use crate::{Error, Weights};

const BATCH_NORM_EPSILON: f32 = 1e-5;

/// One convolution and its batch norm.
pub struct Branch {
    /// The layer that it reads.
    pub input: usize,
    pub window: Window,
    weight: Value,
    norm: Vec<Value>,
}

/// The ReLU of the sum of its branches and its residual, which is a square image.
#[derive(Default)]
pub struct Layer {
    pub branches: Vec<Branch>,
    pub residual: Option<usize>,
    /// Max pooling after the ReLU, and the side of the image before it.
    pub pool: Option<(Window, usize)>,
    pub side: usize,
    pub channels: usize,
}

/// Layers in order. The first is the tile itself, with no branches, and the features are the mean of the last.
pub struct Network {
    graph: Graph,
    pub layers: Vec<Layer>,
    /// The graph's input is `(pixel - mean) / deviation`, with pixels from 0 to 255.
    pub pixel_mean: [f32; 3],
    pub pixel_deviation: [f32; 3],
}

impl Network {
    /// Fuses the graph that ends in `features`, a global mean.
    pub fn new(graph: Graph, features: Value, pixel_mean: [f32; 3], pixel_deviation: [f32; 3]) -> Self {
        let (mut layers, mut layer_of) = (Vec::<Layer>::new(), vec![usize::MAX; graph.nodes.len()]);
        for (index, Node { op, inputs, shape }) in graph.nodes.iter().enumerate() {
            let mut layer = Layer::default();
            match *op {
                Op::Input(_) => {}
                Op::Relu => layer.absorb(&graph, inputs[0], &layer_of),
                Op::MaxPool(window) => {
                    // The image before pooling is never stored, so nothing else may read it.
                    assert_eq!(std::mem::replace(&mut layer_of[inputs[0].0], usize::MAX), layers.len() - 1);
                    layer = layers.remove(layers.len() - 1);
                    layer.pool = Some((window, layer.side));
                }
                _ => continue,
            }
            layer_of[index] = layers.len();
            layers.push(Layer { side: shape.dims[0], channels: shape.channels(), ..layer });
        }
        let Node { op, inputs, .. } = &graph[features];
        assert!(*op == Op::GlobalMean && graph[inputs[0]].op == Op::Relu && layer_of[inputs[0].0] == layers.len() - 1);
        Self { graph, layers, pixel_mean, pixel_deviation }
    }

    pub fn features(&self) -> usize {
        self.layers[self.layers.len() - 1].channels
    }

    /// Those of one tile as the architecture states it, before any padding or saving.
    pub fn multiply_adds(&self) -> u64 {
        let convolutions = self.graph.nodes.iter().filter(|node| matches!(node.op, Op::Conv(_)));
        let weights = |node: &Node| self.graph[node.inputs[1]].shape.dims.iter().product::<usize>() as u64;
        convolutions.map(|node| (node.shape.dims[0] * node.shape.dims[1]) as u64 * weights(node)).sum()
    }

    /// For each output channel of a layer, its weights (`[branch][input][y][x]`) and bias with batch norm folded in.
    ///
    /// Fails if the weights do not fit.
    pub fn fold(&self, layer: &Layer, weights: &Weights) -> Result<Vec<(Vec<f32>, f32)>, Error> {
        let mut filters = vec![(Vec::new(), 0.0); layer.channels];
        for branch in &layer.branches {
            let kernels = self.graph.look_up(branch.weight, weights)?;
            let norm = |part: usize| self.graph.look_up(branch.norm[part], weights);
            let (gain, shift, mean, variance) = (norm(0)?, norm(1)?, norm(2)?, norm(3)?);
            for (channel, kernel) in kernels.chunks(kernels.len() / layer.channels).enumerate() {
                let factor = gain[channel] / (variance[channel] + BATCH_NORM_EPSILON).sqrt();
                filters[channel].0.extend(kernel.iter().map(|weight| weight * factor));
                filters[channel].1 += shift[channel] - mean[channel] * factor;
            }
        }
        Ok(filters)
    }
}

impl Layer {
    /// Takes in one term of the sum under a ReLU.
    fn absorb(&mut self, graph: &Graph, term: Value, layer_of: &[usize]) {
        let Node { op, inputs, .. } = &graph[term];
        match op {
            Op::Add => inputs.iter().for_each(|&term| self.absorb(graph, term, layer_of)),
            Op::BatchNorm => {
                let Node { op: Op::Conv(window), inputs: read, .. } = &graph[inputs[0]] else {
                    unreachable!("batch norm always follows a convolution")
                };
                let norm = inputs[1..].to_vec();
                self.branches.push(Branch { input: layer_of[read[0].0], window: *window, weight: read[1], norm });
            }
            Op::Relu if self.residual.is_none() => self.residual = Some(layer_of[term.0]),
            _ => unreachable!("no architecture has {op:?} under a ReLU"),
        }
    }
}
