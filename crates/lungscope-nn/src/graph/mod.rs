//! A static graph of operators, and the passes over it that every device shares.
//!
//! Each method in `layers` adds operators and returns a [`Value`], so nodes are always in an order that can be run.

mod buffers;
mod fuse;
mod gradient;
mod layers;
mod op;
mod subgraph;
mod tokens;
mod window;

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg64;

pub use buffers::{Access, assign_offsets, assign_slots};
pub use fuse::{FusedLayer, Network, SquareWindow};
pub use gradient::Objective;
pub use op::{Averaging, Init, Op};
pub use subgraph::Subgraph;
pub use window::{Kernel, Window};

use crate::{Error, Tensor, Weights};

/// The result of one node, as an index into [`Graph::nodes`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value(pub usize);

/// A first dimension whose length is known only at run time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeadingAxis {
    /// One row for each item, such as a tile.
    Items,
    /// One row for each run of consecutive items, such as a bag.
    Segments,
}

/// Images are `[side, side, channels]` after the leading dimension. Parameters have none, and PyTorch's shapes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Shape {
    pub leading: Option<LeadingAxis>,
    pub dims: Vec<usize>,
}

impl Shape {
    fn fixed(dims: &[usize]) -> Self {
        Self { leading: None, dims: dims.to_vec() }
    }

    fn with_channels(&self, channels: usize) -> Self {
        Self { dims: [&self.dims[..self.dims.len() - 1], &[channels]].concat(), ..*self }
    }

    /// The length of the last dimension.
    pub fn channels(&self) -> usize {
        self.dims[self.dims.len() - 1]
    }

    /// The pixels or tokens of one item.
    pub fn rows(&self) -> usize {
        self.dims[..self.dims.len() - 1].iter().product()
    }

    /// A plain row counts as an image of one pixel.
    pub fn side(&self) -> usize {
        if self.dims.len() == 3 { self.dims[0] } else { 1 }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub op: Op,
    pub inputs: Vec<Value>,
    pub shape: Shape,
}

/// Operators, each after those that it reads.
#[derive(Clone, Debug, Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// The results that timm's modules give, by name, in the order that they are computed.
    pub layers: Vec<(String, Value)>,
    /// The convolutions so far. A batch norm belongs to the one before it.
    pub depth: usize,
    /// How many convolutions, from the first, keep their weights in training.
    frozen_depth: usize,
    /// Whether the batch norms after those use and learn the statistics of the batch.
    norms_learn: bool,
}

impl std::ops::Index<Value> for Graph {
    type Output = Node;

    fn index(&self, value: Value) -> &Node {
        &self.nodes[value.0]
    }
}

impl Graph {
    pub fn for_training(frozen_depth: usize, norms_learn: bool) -> Self {
        Self { frozen_depth, norms_learn, ..Self::default() }
    }

    /// Adds a node, unless the graph has the same one already.
    fn push(&mut self, op: Op, inputs: &[Value], shape: Shape) -> Value {
        let node = Node { op, inputs: inputs.to_vec(), shape };
        let count = self.nodes.len();
        let earliest = inputs.iter().map(|input| input.0).max().unwrap_or(count);
        Value((earliest..count).find(|&index| self.nodes[index] == node).unwrap_or_else(|| {
            self.nodes.push(node);
            count
        }))
    }

    /// Adds a node shaped like its first input.
    fn map(&mut self, op: Op, inputs: &[Value]) -> Value {
        self.push(op, inputs, self[inputs[0]].shape.clone())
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
        let mut random = Pcg64::seed_from_u64(seed);
        let mut weights = Weights::default();
        for Node { op, shape, .. } in &self.nodes {
            let Op::Parameter { name, start, .. } = op else { continue };
            let values = (0..shape.dims.iter().product()).map(|_| match *start {
                Init::Constant(value) => value,
                Init::Uniform(bound) => bound * (2.0 * random.random::<f32>() - 1.0),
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
