//! Reverse-mode differentiation. Gradients are further nodes of the same graph, so a device needs no rules of its own.

use super::{Graph, Node, Op, Value};

/// A graph that gives a loss and its gradients.
pub struct Objective {
    pub graph: Graph,
    pub loss: Value,
    /// Each parameter with the gradient of the loss with respect to it.
    pub gradients: Vec<(Value, Value)>,
}

impl Graph {
    /// Adds the gradient of `loss` for every parameter. Values that depend on no parameter get none.
    pub fn differentiate(mut self, loss: Value) -> Objective {
        let mut learnt = Vec::new();
        for node in &self.nodes {
            learnt.push(matches!(node.op, Op::Parameter { .. }) || node.inputs.iter().any(|input| learnt[input.0]));
        }
        let mut gradients = vec![None; self.nodes.len()];
        // The loss has a gradient of one, which its own rule does not read.
        gradients[loss.0] = Some(loss);
        for value in (0..=loss.0).rev().map(Value) {
            let Some(gradient) = gradients[value.0] else { continue };
            for (place, input) in self[value].inputs.clone().into_iter().enumerate() {
                if learnt[input.0] {
                    let part = self.pass_back(value, gradient, place);
                    gradients[input.0] = Some(gradients[input.0].map_or(part, |earlier| self.add(earlier, part)));
                }
            }
        }
        let gradients = self.parameters().filter_map(|(value, _)| Some((value, gradients[value.0]?))).collect();
        Objective { graph: self, loss, gradients }
    }

    /// The gradient for the input of `output` at `place`, given the `gradient` of `output`.
    fn pass_back(&mut self, output: Value, gradient: Value, place: usize) -> Value {
        let Node { op, inputs, .. } = self[output].clone();
        let (op, reads): (Op, &[Value]) = match (op, place) {
            (Op::Add, _) => return gradient,
            (Op::Mul, _) => (Op::Mul, &[gradient, inputs[1 - place]]),
            (Op::Linear, 0) => (Op::LinearInputGradient, &[gradient, inputs[1]]),
            (Op::Linear, 1) => (Op::LinearWeightGradient, &[gradient, inputs[0]]),
            (Op::Linear, _) => (Op::LinearBiasGradient, &[gradient]),
            (Op::Relu, _) => (Op::ReluGradient, &[gradient, output]),
            (Op::Tanh, _) => (Op::TanhGradient, &[gradient, output]),
            (Op::Sigmoid, _) => (Op::SigmoidGradient, &[gradient, output]),
            (dropout @ Op::Dropout { .. }, _) => (dropout, &[gradient]),
            (Op::Concat, _) => (Op::Slice(place * self[inputs[0]].shape.channels()), &[gradient]),
            (Op::SegmentSoftmax, _) => (Op::SegmentSoftmaxGradient, &[gradient, output]),
            (Op::SegmentSum, 0) => (Op::SegmentSumSharesGradient, &[gradient, inputs[1]]),
            (Op::SegmentSum, _) => (Op::SegmentSumRowsGradient, &[gradient, inputs[0]]),
            (Op::CrossEntropy, 0) => (Op::CrossEntropyGradient, &inputs),
            (op, _) => unreachable!("no network trains through {op:?}"),
        };
        self.push(op, reads, self[inputs[place]].shape.clone())
    }
}
