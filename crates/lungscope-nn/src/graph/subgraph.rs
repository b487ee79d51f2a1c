//! Other ways to run one graph. Every node keeps its index, so they all share one set of parameters.

use super::{Graph, Node, Op, Value};

/// A graph over images, and the results that are wanted of it.
pub struct Subgraph {
    pub graph: Graph,
    pub outputs: Vec<Value>,
}

impl Graph {
    /// The numbers in one row of each of the `values` together.
    pub fn row_length(&self, values: &[Value]) -> usize {
        values.iter().map(|&value| self[value].shape.dims.iter().product::<usize>()).sum()
    }

    /// The activations that the trained layers read from the frozen ones. They are the same at every step of training,
    /// so they can be cached.
    pub fn frozen_boundary(&self) -> Vec<Value> {
        let varies = self.downstream(|_, node| {
            matches!(node.op, Op::Parameter { learnt: true, .. } | Op::Dropout { .. } | Op::Moments)
        });
        let readers = self.nodes.iter().zip(&varies).filter(|(_, varies)| **varies);
        let mut boundary: Vec<_> = readers.flat_map(|(node, _)| node.inputs.iter().copied()).collect();
        boundary.retain(|&read| !varies[read.0] && !matches!(self[read].op, Op::Parameter { .. } | Op::Input(_)));
        boundary.sort_by_key(|value| value.0);
        boundary.dedup();
        boundary
    }

    /// For each node, whether it is a `source` or depends on one.
    pub(super) fn downstream(&self, source: impl Fn(Value, &Node) -> bool) -> Vec<bool> {
        let mut reached = Vec::new();
        for (index, node) in self.nodes.iter().enumerate() {
            reached.push(source(Value(index), node) || node.inputs.iter().any(|input| reached[input.0]));
        }
        reached
    }

    /// The same graph with some `values` given, one after another for each image, and no longer computed.
    pub fn given(&self, values: &[Value]) -> Self {
        let mut graph = self.clone();
        for (index, &value) in values.iter().enumerate() {
            let op = Op::Given(self.row_length(&values[..index]));
            graph.nodes[value.0] = Node { op, inputs: Vec::new(), shape: self[value].shape.clone() };
        }
        graph
    }

    /// Dropout drops nothing, and every batch norm uses its running statistics.
    pub fn for_inference(mut self) -> Self {
        for node in &mut self.nodes {
            match &mut node.op {
                Op::Dropout { rate, .. } => *rate = 0.0,
                Op::BatchNorm { .. } => node.inputs.truncate(5),
                _ => {}
            }
        }
        self
    }
}
