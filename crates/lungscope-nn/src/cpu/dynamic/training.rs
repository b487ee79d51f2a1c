//! A training step: the graph, then AdamW on every parameter.
//!
//! With a few rows a step, moving the parameters through the cache costs as much as the products. So the gradient of a
//! weight matrix is never stored: each piece updates its weights as soon as it is computed.

use super::layout::{Layout, View};
use super::{Schedule, Workspace, linear};
use crate::cpu::Cpu;
use crate::cpu::buffer::Buffer;
use crate::cpu::maths::flush;
use crate::device::{Feed, Training};
use crate::graph::{Node, Objective, Op, Value};
use crate::{AdamW, Error, Tensor, Weights};

pub struct RowTraining {
    schedule: Schedule,
    workspace: Workspace,
    loss: Value,
    gradients: Vec<(Value, Value)>,
    optimiser: AdamW,
    /// The running means of each parameter's gradient and of its square, laid out as the parameters are.
    moments: [Buffer; 2],
    /// Each beta to the power of the steps taken.
    decayed: (f64, f64),
}

impl RowTraining {
    pub fn new(cpu: Cpu, objective: Objective, weights: &Weights, optimiser: AdamW) -> Result<Self, Error> {
        let Objective { graph, loss, gradients } = objective;
        let mut outputs = vec![loss];
        for &(_, gradient) in &gradients {
            match &graph[gradient] {
                Node { op: Op::LinearWeightGradient, inputs, .. } => outputs.extend(inputs),
                _ => outputs.push(gradient),
            }
        }
        let schedule = Schedule::new(cpu, graph, &outputs, weights)?;
        let moments = [(); 2].map(|()| Buffer::zeroed(schedule.parameters.bytes().len()));
        Ok(Self { workspace: schedule.workspace(), schedule, loss, gradients, optimiser, moments, decayed: (1.0, 1.0) })
    }
}

impl Training for RowTraining {
    fn step(&mut self, feed: &Feed, learning_rate: f32) -> f32 {
        self.schedule.run(feed, &mut self.workspace);
        self.decayed = (self.decayed.0 * self.optimiser.betas.0, self.decayed.1 * self.optimiser.betas.1);
        let update = Update::new(self.optimiser, learning_rate, self.decayed);
        let Schedule { cpu, ref graph, ref slots, ref mut parameters, ref offsets, .. } = self.schedule;
        let layout = |value: Value| Layout::new(cpu, &graph[value].shape, feed.segments);
        let view = |value: Value| View::computed(layout(value), &self.workspace.slots[slots[value.0]]);
        let [means, squares] = self.moments.each_mut().map(Buffer::floats_mut);
        for &(parameter, gradient) in &self.gradients {
            let mut apply = |offset: usize, gradients: &[f32]| {
                let start = offsets[parameter.0] + offset;
                let weights = &mut parameters.floats_mut()[start..];
                cpu.vectorise(
                    #[inline(always)]
                    || update.apply(gradients, weights, &mut means[start..], &mut squares[start..]),
                );
            };
            match &graph[gradient] {
                Node { op: Op::LinearWeightGradient, inputs, .. } => {
                    let scratch = &mut self.workspace.scratch;
                    linear::weight_gradient(cpu, view(inputs[0]), view(inputs[1]), layout(gradient), scratch, apply);
                }
                _ => apply(0, view(gradient).row(0)),
            }
        }
        view(self.loss).data[0]
    }

    fn weights(&self) -> Weights {
        let graph = &self.schedule.graph;
        let tensor = |value: Value| Tensor::new(graph[value].shape.dims.clone(), self.schedule.parameter(value).read());
        Weights {
            tensors: graph.parameters().map(|(value, name)| (name.into(), tensor(value))).collect(),
            ..Weights::default()
        }
    }
}

/// One step of AdamW, with both bias corrections folded into `rate` and `epsilon`.
#[derive(Clone, Copy)]
struct Update {
    forget: (f32, f32),
    shrink: f32,
    rate: f32,
    epsilon: f32,
}

impl Update {
    fn new(AdamW { betas, epsilon, weight_decay }: AdamW, learning_rate: f32, decayed: (f64, f64)) -> Self {
        let root = (1.0 - decayed.1).sqrt();
        Self {
            forget: ((1.0 - betas.0) as f32, (1.0 - betas.1) as f32),
            shrink: 1.0 - learning_rate * weight_decay,
            rate: (f64::from(learning_rate) * root / (1.0 - decayed.0)) as f32,
            epsilon: epsilon * root as f32,
        }
    }

    #[inline(always)]
    fn apply(self, gradients: &[f32], weights: &mut [f32], means: &mut [f32], squares: &mut [f32]) {
        for ((&gradient, weight), (mean, square)) in gradients.iter().zip(weights).zip(means.iter_mut().zip(squares)) {
            // A dead unit's moments decay for ever, so they are kept from becoming denormal.
            *mean = flush(*mean + (gradient - *mean) * self.forget.0);
            *square += (gradient * gradient + 1e-30 - *square) * self.forget.1;
            *weight = *weight * self.shrink - self.rate * *mean / (square.sqrt() + self.epsilon);
        }
    }
}
