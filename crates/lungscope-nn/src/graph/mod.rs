//! A static graph of operators, and the passes over it that every device shares.
//!
//! Each builder method adds one operator and returns its [`Value`], so nodes are always in an order that can be run.

mod buffers;
mod fuse;
mod gradient;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

pub use buffers::{Access, assign_slots};
pub use fuse::{Layer, Network};
pub use gradient::Objective;

use crate::{Error, Tensor, Weights};

/// The result of one node, as an index into [`Graph::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(pub usize);

/// A first dimension whose length is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leading {
    /// One row for each item, such as a tile.
    Items,
    /// One row for each run of consecutive items, such as a bag.
    Segments,
}

/// Images are `[height, width, channels]` after the leading dimension. Parameters have none, and PyTorch's shapes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub leading: Option<Leading>,
    pub dims: Vec<usize>,
}

impl Shape {
    fn rows(leading: Leading, width: usize) -> Self {
        Self { leading: Some(leading), dims: vec![width] }
    }

    /// The length of the last dimension.
    pub fn channels(&self) -> usize {
        self.dims[self.dims.len() - 1]
    }
}

/// A square window that slides over an image, padded by half its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Window {
    pub size: usize,
    pub stride: usize,
}

impl Window {
    pub fn padding(self) -> usize {
        self.size / 2
    }

    /// Where the window's `tap` falls along one axis for an `output` position, unless that is in the padding.
    pub fn source(self, output: usize, tap: usize, side: usize) -> Option<usize> {
        (output * self.stride + tap).checked_sub(self.padding()).filter(|&position| position < side)
    }

    fn slide(self, image: &Shape, channels: usize) -> Shape {
        let [height, width] = [0, 1].map(|axis| (image.dims[axis] + 2 * self.padding() - self.size) / self.stride + 1);
        Shape { leading: image.leading, dims: vec![height, width, channels] }
    }
}

/// A parameter's value before training.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Constant(f32),
    /// Drawn evenly from minus this bound to plus it.
    Uniform(f32),
}

/// An operator. The comments list its inputs.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The array at this place in the feed.
    Input(usize),
    Parameter {
        name: String,
        start: Start,
    },
    /// Image, weight.
    Conv(Window),
    /// Image, weight, bias, running mean, running variance.
    BatchNorm,
    MaxPool(Window),
    GlobalMean,
    /// Rows, weight and perhaps bias.
    Linear,
    Relu,
    Tanh,
    Sigmoid,
    Add,
    Mul,
    /// Nodes of one `mask` drop the same places in a run.
    Dropout {
        rate: f32,
        mask: u32,
    },
    Concat,
    /// The columns from this one on.
    Slice(usize),
    /// One score an item, made to sum to one within each segment.
    SegmentSoftmax,
    /// Shares, rows: the weighted sum of each segment's rows.
    SegmentSum,
    /// Logits, targets: the mean loss of the rows.
    CrossEntropy,
    /// Output gradient, weight.
    LinearInputGradient,
    /// Output gradient, rows.
    LinearWeightGradient,
    /// Output gradient.
    LinearBiasGradient,
    /// Output gradient, output; so are the next three.
    ReluGradient,
    TanhGradient,
    SigmoidGradient,
    SegmentSoftmaxGradient,
    /// Output gradient, rows.
    SegmentSumSharesGradient,
    /// Output gradient, shares.
    SegmentSumRowsGradient,
    /// Logits, targets.
    CrossEntropyGradient,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub shape: Shape,
}

/// Operators, each after those that it reads.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
}

impl std::ops::Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl Graph {
    fn push(&mut self, op: Op, inputs: &[Value], shape: Shape) -> Value {
        self.nodes.push(Node { op, inputs: inputs.to_vec(), shape });
        Value(self.nodes.len() - 1)
    }

    /// Adds a node shaped like its first input.
    fn map(&mut self, op: Op, inputs: &[Value]) -> Value {
        self.push(op, inputs, self[inputs[0]].shape.clone())
    }

    fn parameter(&mut self, layer: &str, part: &str, dims: &[usize], start: Start) -> Value {
        let name = format!("{layer}.{part}");
        self.push(Op::Parameter { name, start }, &[], Shape { leading: None, dims: dims.to_vec() })
    }

    pub fn input(&mut self, leading: Leading, dims: &[usize]) -> Value {
        let place = self.nodes.iter().filter(|node| matches!(node.op, Op::Input(_))).count();
        self.push(Op::Input(place), &[], Shape { leading: Some(leading), dims: dims.to_vec() })
    }

    pub fn conv(&mut self, name: &str, image: Value, channels: usize, size: usize, stride: usize) -> Value {
        let (window, inputs) = (Window { size, stride }, self[image].shape.channels());
        let he = Start::Uniform((6.0 / (inputs * size * size) as f32).sqrt());
        let weight = self.parameter(name, "weight", &[channels, inputs, size, size], he);
        self.push(Op::Conv(window), &[image, weight], window.slide(&self[image].shape, channels))
    }

    pub fn batch_norm(&mut self, name: &str, image: Value) -> Value {
        let mut inputs = vec![image];
        for (part, start) in [("weight", 1.0), ("bias", 0.0), ("running_mean", 0.0), ("running_var", 1.0)] {
            inputs.push(self.parameter(name, part, &[self[image].shape.channels()], Start::Constant(start)));
        }
        self.map(Op::BatchNorm, &inputs)
    }

    pub fn max_pool(&mut self, image: Value, size: usize, stride: usize) -> Value {
        let (window, shape) = (Window { size, stride }, &self[image].shape);
        self.push(Op::MaxPool(window), &[image], window.slide(shape, shape.channels()))
    }

    pub fn global_mean(&mut self, image: Value) -> Value {
        self.push(Op::GlobalMean, &[image], Shape::rows(Leading::Items, self[image].shape.channels()))
    }

    pub fn linear(&mut self, name: &str, rows: Value, width: usize) -> Value {
        self.dense(name, rows, width, true)
    }

    pub fn linear_without_bias(&mut self, name: &str, rows: Value, width: usize) -> Value {
        self.dense(name, rows, width, false)
    }

    fn dense(&mut self, name: &str, rows: Value, width: usize, bias: bool) -> Value {
        let columns = self[rows].shape.channels();
        let start = Start::Uniform((columns as f32).sqrt().recip());
        let mut inputs = vec![rows, self.parameter(name, "weight", &[width, columns], start)];
        inputs.extend(bias.then(|| self.parameter(name, "bias", &[width], start)));
        self.push(Op::Linear, &inputs, Shape { leading: self[rows].shape.leading, dims: vec![width] })
    }

    pub fn relu(&mut self, x: Value) -> Value {
        self.map(Op::Relu, &[x])
    }

    pub fn tanh(&mut self, x: Value) -> Value {
        self.map(Op::Tanh, &[x])
    }

    pub fn sigmoid(&mut self, x: Value) -> Value {
        self.map(Op::Sigmoid, &[x])
    }

    pub fn add(&mut self, a: Value, b: Value) -> Value {
        assert_eq!(self[a].shape, self[b].shape);
        self.map(Op::Add, &[a, b])
    }

    pub fn mul(&mut self, a: Value, b: Value) -> Value {
        assert_eq!(self[a].shape, self[b].shape);
        self.map(Op::Mul, &[a, b])
    }

    pub fn dropout(&mut self, x: Value, rate: f32) -> Value {
        if rate == 0.0 { x } else { self.map(Op::Dropout { rate, mask: self.nodes.len() as u32 }, &[x]) }
    }

    pub fn concat(&mut self, left: Value, right: Value) -> Value {
        let dims = vec![self[left].shape.channels() + self[right].shape.channels()];
        self.push(Op::Concat, &[left, right], Shape { leading: self[left].shape.leading, dims })
    }

    /// The mean of each segment's rows, weighted by the softmax of their scores.
    pub fn softmax_pool(&mut self, scores: Value, rows: Value) -> Value {
        let shares = self.map(Op::SegmentSoftmax, &[scores]);
        self.push(Op::SegmentSum, &[shares, rows], Shape::rows(Leading::Segments, self[rows].shape.channels()))
    }

    /// The mean over rows of `-sum(targets * log_softmax(logits))`.
    pub fn cross_entropy(&mut self, logits: Value, targets: Value) -> Value {
        self.push(Op::CrossEntropy, &[logits, targets], Shape { leading: None, dims: vec![1] })
    }

    /// Each parameter's value and name.
    pub fn parameters(&self) -> impl Iterator<Item = (Value, &str)> {
        self.nodes.iter().enumerate().filter_map(|(index, node)| match &node.op {
            Op::Parameter { name, .. } => Some((Value(index), name.as_str())),
            _ => None,
        })
    }

    /// The weights before any training.
    pub fn seeded_weights(&self, seed: u64) -> Weights {
        let (mut random, mut weights) = (Pcg64::seed_from_u64(seed), Weights::default());
        for Node { op, shape, .. } in &self.nodes {
            let Op::Parameter { name, start } = op else { continue };
            let values = (0..shape.dims.iter().product()).map(|_| match *start {
                Start::Constant(value) => value,
                Start::Uniform(bound) => bound * (2.0 * random.random::<f32>() - 1.0),
            });
            weights.tensors.insert(name.clone(), Tensor::new(shape.dims.clone(), values.collect()));
        }
        weights
    }

    /// The numbers of one parameter. Fails if the weights lack them or they do not fit.
    pub fn look_up<'a>(&self, parameter: Value, weights: &'a Weights) -> Result<&'a [f32], Error> {
        let Op::Parameter { name, .. } = &self[parameter].op else { unreachable!("only parameters have weights") };
        let values = weights.require(name, &self[parameter].shape.dims)?;
        if name.ends_with("running_var") && values.iter().any(|&variance| variance < 0.0) {
            return Err(Error::DamagedTensor(name.clone()));
        }
        Ok(values)
    }
}
