//! A training step: the graph, then the optimiser on every parameter.
//!
//! With a few rows a step, moving the parameters through the cache costs as much as the products. So the gradient of a
//! weight matrix is never stored: each block of it updates its weights as soon as it is computed.

use super::matrix::{MatrixLayout, MatrixView};
use super::{Schedule, Workspace, linear};
use crate::cpu::Cpu;
use crate::cpu::buffer::Buffer;
use crate::device::{Feed, Training};
use crate::graph::{Node, Objective, Op, Value};
use crate::optimiser::Update;
use crate::{Error, Tensor, Weights};

pub struct HeadTraining {
    schedule: Schedule,
    workspace: Workspace,
    loss: Value,
    gradients: Vec<(Value, Value)>,
    /// The running means of each parameter's gradient and of its square, laid out as the parameters are.
    moments: [Buffer; 2],
}

impl HeadTraining {
    pub fn new(cpu: Cpu, objective: Objective, weights: &Weights) -> Result<Self, Error> {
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
        Ok(Self { workspace: schedule.workspace(), schedule, loss, gradients, moments })
    }
}

impl Training for HeadTraining {
    fn step(&mut self, feed: &Feed, update: Update) -> f32 {
        self.schedule.run(feed, &mut self.workspace);
        let Schedule { cpu, ref graph, ref slots, ref mut parameters, ref offsets, .. } = self.schedule;
        let layout = |value: Value| MatrixLayout::new(cpu, &graph[value].shape, feed.segments);
        let view = |value: Value| MatrixView::computed(layout(value), &self.workspace.slots[slots[value.0]]);
        let [means, squares] = self.moments.each_mut().map(Buffer::floats_mut);
        for &(parameter, gradient) in &self.gradients {
            let mut apply = |offset: usize, gradients: &[f32]| {
                let start = offsets[parameter.0] + offset;
                let weights = &mut parameters.floats_mut()[start..];
                cpu.update(update, gradients, weights, [&mut means[start..], &mut squares[start..]]);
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
