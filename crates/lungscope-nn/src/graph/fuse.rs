//! Turns an image graph into the few large layers that inference runs.
//!
//! Batch norm folds into the convolution before it. Bias, residual, ReLU and the final mean join that convolution's
//! epilogue. Two convolutions that are added become one with two branches, so that every result left in memory comes
//! from a ReLU and needs no sign.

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

/// The ReLU of the sum of the branches and the residual.
#[derive(Default)]
pub struct Convolution {
    pub branches: Vec<Branch>,
    pub residual: Option<usize>,
}

pub enum LayerKind {
    /// The tile itself.
    Pixels,
    Convolution(Convolution),
    MaxPool {
        input: usize,
        window: Window,
    },
}

/// A step whose result is a square image.
pub struct Layer {
    pub kind: LayerKind,
    pub side: usize,
    pub channels: usize,
}

/// Layers in order, from the pixels on. The features are the mean of the last, which is a convolution.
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
        let (mut layers, mut layer_of) = (Vec::new(), vec![usize::MAX; graph.nodes.len()]);
        for (index, Node { op, inputs, shape }) in graph.nodes.iter().enumerate() {
            let kind = match *op {
                Op::Input(_) => LayerKind::Pixels,
                Op::MaxPool(window) => LayerKind::MaxPool { input: layer_of[inputs[0].0], window },
                Op::Relu => {
                    let mut convolution = Convolution::default();
                    convolution.absorb(&graph, inputs[0], &layer_of);
                    LayerKind::Convolution(convolution)
                }
                _ => continue,
            };
            layer_of[index] = layers.len();
            layers.push(Layer { kind, side: shape.dims[0], channels: shape.channels() });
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

    /// A branch's kernels (`[output][input][y][x]`) and biases, with its batch norm folded in.
    ///
    /// Fails if the weights do not fit.
    pub fn fold(&self, branch: &Branch, weights: &Weights) -> Result<(Vec<f32>, Vec<f32>), Error> {
        let mut kernels = self.graph.look_up(branch.weight, weights)?.to_vec();
        let norm = |part: usize| self.graph.look_up(branch.norm[part], weights);
        let (gain, mut biases, mean, variance) = (norm(0)?, norm(1)?.to_vec(), norm(2)?, norm(3)?);
        let length = kernels.len() / biases.len();
        for (channel, kernel) in kernels.chunks_mut(length).enumerate() {
            let factor = gain[channel] / (variance[channel] + BATCH_NORM_EPSILON).sqrt();
            kernel.iter_mut().for_each(|weight| *weight *= factor);
            biases[channel] -= mean[channel] * factor;
        }
        Ok((kernels, biases))
    }
}

impl Convolution {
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
            Op::Relu | Op::MaxPool(_) if self.residual.is_none() => self.residual = Some(layer_of[term.0]),
            _ => unreachable!("no architecture has {op:?} under a ReLU"),
        }
    }
}
