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
    /// Adds the gradient of `loss` for every learnt parameter. Values that depend on none of those get no gradient.
    pub fn differentiate(mut self, loss: Value) -> Objective {
        let learnt = self.downstream(|_, node| matches!(node.op, Op::Parameter { learnt: true, .. }));
        // The loss has a gradient of one, which its own rule does not read.
        let gradients = self.propagate(loss, loss, &learnt);
        let gradients = self.parameters().filter_map(|(value, _)| Some((value, gradients[value.0]?))).collect();
        Objective { graph: self, loss, gradients }
    }

    /// Adds the gradient at a `layer` of a weighted sum of an `output` that depends on it. The weights are given.
    pub fn gradient_at(&mut self, layer: Value, output: Value) -> Value {
        let weights = self.push(Op::Given(0), &[], self[output].shape.clone());
        let wanted = self.downstream(|value, _| value == layer);
        self.propagate(output, weights, &wanted)[layer.0].expect("every layer leads to the output")
    }

    /// From the `gradient` of an `output`, adds that of each `wanted` value before it.
    fn propagate(&mut self, output: Value, gradient: Value, wanted: &[bool]) -> Vec<Option<Value>> {
        let mut gradients = vec![None; self.nodes.len()];
        gradients[output.0] = Some(gradient);
        for value in (0..=output.0).rev().map(Value) {
            let Some(gradient) = gradients[value.0] else { continue };
            for (position, input) in self[value].inputs.clone().into_iter().enumerate() {
                // The rule of batch norm accounts for its moments.
                if wanted[input.0] && self[input].op != Op::Moments {
                    let part = self.backward(value, gradient, position);
                    gradients[input.0] = Some(gradients[input.0].map_or(part, |sum| self.add(sum, part)));
                }
            }
        }
        gradients
    }

    /// The gradient for the input of `output` at `position`, given the `gradient` of `output`.
    fn backward(&mut self, output: Value, gradient: Value, position: usize) -> Value {
        let Node { op, inputs, .. } = self[output].clone();
        let (op, reads) = match (op, position) {
            (Op::Add, _) => return gradient,
            (Op::Mul, _) => (Op::Mul, vec![gradient, inputs[1 - position]]),
            (Op::Linear, 0) => (Op::LinearInputGradient, vec![gradient, inputs[1]]),
            (Op::Linear, 1) => (Op::LinearWeightGradient, vec![gradient, inputs[0]]),
            (Op::Conv(window), 0) => (Op::ConvInputGradient(window), vec![gradient, inputs[1]]),
            (Op::Conv(window), 1) => (Op::ConvWeightGradient(window), vec![gradient, inputs[0]]),
            (Op::Linear | Op::Conv(_), _) => (Op::BiasGradient, vec![gradient]),
            (Op::Depthwise(window), 0) => (Op::DepthwiseInputGradient(window), vec![gradient, inputs[1]]),
            (Op::Depthwise(window), _) => (Op::DepthwiseWeightGradient(window), vec![gradient, inputs[0]]),
            (Op::BatchNorm { epsilon }, _) => match inputs[..] {
                [image, gain, _, _, _, moments] => {
                    let shape = self[moments].shape.clone();
                    let sums = self.push(Op::BatchNormSums { epsilon }, &[gradient, image, moments], shape);
                    match position {
                        0 => (Op::BatchNormGradient { epsilon }, vec![gradient, image, gain, moments, sums]),
                        _ => (Op::Half(position - 1), vec![sums]),
                    }
                }
                _ => (Op::FrozenNormGradient { epsilon }, vec![gradient, inputs[1], inputs[4]]),
            },
            (Op::MaxPool(window), _) => (Op::MaxPoolGradient(window), vec![gradient, inputs[0]]),
            (Op::Average(averaging), _) => (Op::AverageGradient(averaging), vec![gradient]),
            (Op::Relu, _) => (Op::ReluGradient, vec![gradient, output]),
            (Op::Tanh, _) => (Op::TanhGradient, vec![gradient, output]),
            (Op::Sigmoid, _) => (Op::SigmoidGradient, vec![gradient, output]),
            (dropout @ Op::Dropout { .. }, _) => (dropout, vec![gradient]),
            (Op::Concat, _) => (Op::Slice(self.channels_of(&inputs[..position])), vec![gradient]),
            (Op::SegmentSoftmax, _) => (Op::SegmentSoftmaxGradient, vec![gradient, output]),
            (Op::SegmentSum, 0) => (Op::SegmentSumSharesGradient, vec![gradient, inputs[1]]),
            (Op::SegmentSum, _) => (Op::SegmentSumRowsGradient, vec![gradient, inputs[0]]),
            (Op::CrossEntropy, 0) => (Op::CrossEntropyGradient, inputs.clone()),
            (op, _) => unreachable!("no network trains through {op:?}"),
        };
        self.push(op, &reads, self[inputs[position]].shape.clone())
    }
}
