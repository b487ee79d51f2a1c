//! Inference and training with multiple-instance learning (MIL) heads, in f32, on the calling thread.
//!
//! Every value is a matrix with a row for each tile or for each bag, so its size is known only at run time.

mod linear;
mod matrix;
mod operators;
mod training;

pub use training::HeadTraining;

use super::Cpu;
use super::buffer::{Buffer, Pool};
use crate::device::{Feed, Program};
use crate::graph::{Graph, Op, Value, assign_slots};
use crate::{Error, Weights};
use matrix::{MatrixLayout, MatrixView};

/// A graph with its parameters, and a slot for each of its other values.
struct Schedule {
    cpu: Cpu,
    graph: Graph,
    /// The nodes to compute, in order.
    order: Vec<Value>,
    slots: Vec<usize>,
    /// Every parameter, each at its offset.
    parameters: Buffer,
    offsets: Vec<usize>,
}

/// The memory of one run, which grows to suit the largest so far.
struct Workspace {
    slots: Vec<Option<Buffer>>,
    scratch: Vec<f32>,
}

impl Schedule {
    /// Plans to compute the `outputs`, and only what they need.
    fn new(cpu: Cpu, graph: Graph, outputs: &[Value], weights: &Weights) -> Result<Self, Error> {
        let (order, steps) = graph.schedule(outputs);
        let parameters = graph.parameters().map(|(parameter, _)| parameter);
        let kept: Vec<_> = parameters.chain(outputs.iter().copied()).map(|value| value.0).collect();
        let slots = assign_slots(&steps, &kept);

        let mut offsets = vec![0; graph.nodes.len()];
        let mut total = 0;
        for (parameter, _) in graph.parameters() {
            offsets[parameter.0] = total;
            total += MatrixLayout::fixed(cpu, &graph[parameter].shape).len();
        }
        let mut parameters = Buffer::zeroed(total * size_of::<f32>());
        for (parameter, _) in graph.parameters() {
            let stored = &mut parameters.floats_mut()[offsets[parameter.0]..];
            MatrixLayout::fixed(cpu, &graph[parameter].shape).write(graph.look_up(parameter, weights)?, stored);
        }
        Ok(Self { cpu, graph, order, slots, parameters, offsets })
    }

    fn workspace(&self) -> Workspace {
        Workspace { slots: self.slots.iter().map(|_| None).collect(), scratch: Vec::new() }
    }

    fn run(&self, feed: &Feed, workspace: &mut Workspace) {
        assert!(
            !feed.segments.is_empty() && !feed.segments.contains(&0),
            "a run needs segments, and none may be empty"
        );
        for &value in &self.order {
            let node = &self.graph[value];
            let slot = self.slots[value.0];
            let layout = MatrixLayout::new(self.cpu, &node.shape, feed.segments);
            let bytes = layout.len() * size_of::<f32>();
            let buffer = workspace.slots[slot].take().filter(|buffer| buffer.bytes().len() >= bytes);
            let mut buffer = buffer.unwrap_or_else(|| Buffer::zeroed(bytes.next_power_of_two()));
            let inputs: Vec<_> = node.inputs.iter().map(|&input| self.view(input, feed, &workspace.slots)).collect();
            let out = &mut buffer.floats_mut()[..layout.len()];
            operators::compute(self.cpu, &node.op, &inputs, feed, layout, out, &mut workspace.scratch);
            workspace.slots[slot] = Some(buffer);
        }
    }

    fn view<'a>(&'a self, value: Value, feed: &Feed, slots: &'a [Option<Buffer>]) -> MatrixView<'a> {
        if let Op::Parameter { .. } = self.graph[value].op {
            return self.parameter(value);
        }
        MatrixView::computed(
            MatrixLayout::new(self.cpu, &self.graph[value].shape, feed.segments),
            &slots[self.slots[value.0]],
        )
    }

    fn parameter(&self, value: Value) -> MatrixView<'_> {
        let layout = MatrixLayout::fixed(self.cpu, &self.graph[value].shape);
        MatrixView { layout, data: &self.parameters.floats()[self.offsets[value.0]..][..layout.len()] }
    }
}

pub struct HeadInference {
    schedule: Schedule,
    outputs: Vec<Value>,
    workspaces: Pool<Workspace>,
}

impl HeadInference {
    pub fn new(cpu: Cpu, graph: Graph, outputs: &[Value], weights: &Weights) -> Result<Self, Error> {
        let schedule = Schedule::new(cpu, graph, outputs, weights)?;
        Ok(Self { schedule, outputs: outputs.to_vec(), workspaces: Pool::new() })
    }
}

impl Program for HeadInference {
    fn run(&self, feed: &Feed) -> Vec<Vec<f32>> {
        self.workspaces.with(
            || self.schedule.workspace(),
            |workspace| {
                self.schedule.run(feed, workspace);
                self.outputs.iter().map(|&output| self.schedule.view(output, feed, &workspace.slots).read()).collect()
            },
        )
    }
}
