//! Turns a residual network into the few large layers that the fastest inference runs.
//!
//! Batch norm folds into the convolution before it. Bias, residual, ReLU and pooling join that convolution too.
//! Two convolutions that are added become one with two branches, so that every result left in memory comes from a ReLU
//! and needs no sign. A graph with any other pattern stays as it is.

use super::{Graph, Node, Op, Value, Window};
use crate::{Error, Weights};

/// A square window, padded by half its size.
#[derive(Clone, Copy)]
pub struct SquareWindow {
    pub size: usize,
    pub stride: usize,
}

impl SquareWindow {
    fn new(Window { size, stride, padding }: Window) -> Option<Self> {
        (size[0] == size[1] && padding == [size[0] as isize / 2; 2]).then_some(Self { size: size[0], stride })
    }

    pub fn padding(self) -> usize {
        self.size / 2
    }

    /// Where the window's `tap` falls along one axis for an `output` position, unless that is in the padding.
    pub fn source(self, output: usize, tap: usize, side: usize) -> Option<usize> {
        (output * self.stride + tap).checked_sub(self.padding()).filter(|&position| position < side)
    }
}

/// One convolution and its batch norm.
pub struct Branch {
    /// The layer that it reads.
    pub input: usize,
    pub window: SquareWindow,
    weight: Value,
    norm: Vec<Value>,
    epsilon: f32,
}

/// The ReLU of the sum of its branches and its residual.
#[derive(Default)]
pub struct FusedLayer {
    pub branches: Vec<Branch>,
    pub residual: Option<usize>,
    /// Max pooling of that sum, and the side of the image before it.
    pub pool: Option<(SquareWindow, usize)>,
    pub side: usize,
    pub channels: usize,
}

/// A graph whose first node is a tile, and how to normalise that.
pub struct Network {
    pub graph: Graph,
    pub features: Value,
    /// The graph fused, or nothing. The first layer is the tile itself, and the features are the mean of the last.
    pub layers: Vec<FusedLayer>,
    /// The graph's input is `(pixel - mean) / deviation`, with pixels from 0 to 255.
    pub pixel_mean: [f32; 3],
    pub pixel_std: [f32; 3],
}

impl Network {
    pub fn new(graph: Graph, features: Value, pixel_mean: [f32; 3], pixel_std: [f32; 3]) -> Self {
        Self { layers: fuse(&graph, features).unwrap_or_default(), graph, features, pixel_mean, pixel_std }
    }

    pub fn is_fused(&self) -> bool {
        !self.layers.is_empty()
    }

    pub fn is_transformer(&self) -> bool {
        self.graph.nodes.iter().any(|node| node.op == Op::Tokens)
    }

    pub fn side(&self) -> usize {
        self.graph.nodes[0].shape.side()
    }

    pub fn feature_count(&self) -> usize {
        self.graph[self.features].shape.channels()
    }

    /// Those of one tile as the architecture states it, before any padding or saving.
    pub fn multiply_adds(&self) -> u64 {
        let for_each_row = |node: &Node| match node.op {
            Op::Conv(_) | Op::Depthwise(_) | Op::Linear => self.graph.row_length(&node.inputs[1..2]),
            Op::Attention { .. } => 2 * self.graph[node.inputs[0]].shape.rows() * node.shape.channels(),
            _ => 0,
        };
        self.graph.nodes.iter().map(|node| node.shape.rows() as u64 * for_each_row(node) as u64).sum()
    }

    /// For each output channel of a layer, its weights (`[branch][input][y][x]`) and bias with batch norm folded in.
    ///
    /// Fails if the weights do not fit.
    pub fn fold(&self, layer: &FusedLayer, weights: &Weights) -> Result<Vec<(Vec<f32>, f32)>, Error> {
        let mut filters = vec![(Vec::new(), 0.0); layer.channels];
        for branch in &layer.branches {
            let kernels = self.graph.look_up(branch.weight, weights)?;
            let norm = |part: usize| self.graph.look_up(branch.norm[part], weights);
            let gain = norm(0)?;
            let shift = norm(1)?;
            let mean = norm(2)?;
            let variance = norm(3)?;
            for (channel, kernel) in kernels.chunks(kernels.len() / layer.channels).enumerate() {
                let factor = gain[channel] / (variance[channel] + branch.epsilon).sqrt();
                filters[channel].0.extend(kernel.iter().map(|weight| weight * factor));
                filters[channel].1 += shift[channel] - mean[channel] * factor;
            }
        }
        Ok(filters)
    }
}

fn fuse(graph: &Graph, features: Value) -> Option<Vec<FusedLayer>> {
    let mut layers = Vec::new();
    let mut layer_of = vec![None; graph.nodes.len()];
    for (index, Node { op, inputs, shape }) in graph.nodes.iter().enumerate() {
        let mut layer = FusedLayer { side: shape.side(), channels: shape.channels(), ..FusedLayer::default() };
        match op {
            Op::Input(_) => {}
            Op::Relu => match &graph[inputs[0]] {
                Node { op: Op::MaxPool(window), inputs, .. } => {
                    layer.pool = Some((SquareWindow::new(*window)?, graph[inputs[0]].shape.side()));
                    layer.absorb(graph, inputs[0], &layer_of)?;
                }
                _ => layer.absorb(graph, inputs[0], &layer_of)?,
            },
            _ => continue,
        }
        layer_of[index] = Some(layers.len());
        layers.push(layer);
    }
    (layer_of[graph[features].inputs[0].0]? == layers.len() - 1).then_some(layers)
}

impl FusedLayer {
    /// Takes in one term of the sum under a ReLU, if it is of a kind that can be fused.
    fn absorb(&mut self, graph: &Graph, term: Value, layer_of: &[Option<usize>]) -> Option<()> {
        let Node { op, inputs, .. } = &graph[term];
        match *op {
            Op::Add => inputs.iter().try_for_each(|&term| self.absorb(graph, term, layer_of))?,
            Op::BatchNorm { epsilon } => {
                let convolution = &graph[inputs[0]];
                let (&Op::Conv(window), &[image, weight]) = (&convolution.op, &convolution.inputs[..]) else {
                    return None;
                };
                let input = layer_of[image.0]?;
                let window = SquareWindow::new(window)?;
                self.branches.push(Branch { input, window, weight, norm: inputs[1..].to_vec(), epsilon });
            }
            Op::Relu if self.residual.is_none() && self.pool.is_none() => self.residual = layer_of[term.0],
            _ => return None,
        }
        Some(())
    }
}
