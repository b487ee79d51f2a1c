//! Plans a graph over images: which nodes run, where their results lie, and the tables that their windows need.

use super::channelwise::WindowTaps;
use super::conv::Indirection;
use super::large_layers;
use super::layout::{FilterLayout, ImageLayout, TAIL_PADDING};
use super::parameters::Parameters;
use super::run::{self, Pass};
use super::threads::Threads;
use crate::cpu::buffer::{Buffer, Pool};
use crate::cpu::dispatch::{AnyFloatArithmetic, with_floats};
use crate::cpu::gemm::COLUMN_MULTIPLE;
use crate::device::ImageBatch;
use crate::graph::{Graph, Network, Node, Op, Subgraph, Value, Window, assign_offsets};

pub struct Program {
    pub arithmetic: AnyFloatArithmetic,
    pub graph: Graph,
    pub steps: Vec<Step>,
    /// Gradients that a run leaves to [`large_layers::update_weights`].
    pub deferred_steps: Vec<Step>,
    pub outputs: Vec<Value>,
    pub layouts: Vec<ImageLayout>,
    /// Where each node's images start, and where the arena ends, in bytes for each image of the batch.
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
    /// Room for the largest weights that are transposed for an input gradient.
    pub transposed_bytes: usize,
    /// The mean and the standard deviation of each number in a line of the input.
    pub normalisation: Vec<(f32, f32)>,
    /// What windows read in place of padding.
    pub zeros: Buffer,
    pub scratch: Pool<Buffer>,
    arenas: Pool<Buffer>,
}

pub struct Step {
    pub value: Value,
    /// For a convolution or its gradients.
    pub tables: Vec<Indirection>,
    /// For the operators that slide a window over each channel by itself.
    pub taps: WindowTaps,
    /// The parameter whose gradient it is.
    pub gradient_of: Option<Value>,
}

impl Program {
    /// Plans to compute the outputs of a `subgraph` and the `gradients`, and only what they need.
    pub fn new(
        arithmetic: AnyFloatArithmetic,
        subgraph: Subgraph,
        network: &Network,
        gradients: &[(Value, Value)],
    ) -> Self {
        let Subgraph { graph, outputs } = subgraph;
        let mut layouts: Vec<_> = graph.nodes.iter().map(|node| ImageLayout::new(&node.shape)).collect();
        let border = graph
            .nodes
            .iter()
            .find_map(|node| if let Op::Conv(first) = node.op { Some(first.padding[0]) } else { None });
        layouts[0] = ImageLayout { stride: 3, border: border.unwrap_or(0) as usize, ..layouts[0] };

        let wanted: Vec<_> = gradients.iter().map(|&(_, gradient)| gradient).chain(outputs.iter().copied()).collect();
        let (order, mut accesses) = graph.schedule(&wanted);
        let mut steps = Vec::new();
        let mut sizes = vec![0; graph.nodes.len()];
        let mut transposed_bytes = 0;
        // The second input is the targets, which the loss reads straight from the batch.
        for value in order.into_iter().filter(|&value| graph[value].op != Op::Input(1)) {
            let node @ Node { op, inputs, shape } = &graph[value];
            if shape.leading.is_some() {
                sizes[value.0] =
                    ((layouts[value.0].len() + TAIL_PADDING) * arithmetic.element_bytes()).next_multiple_of(64);
            }
            if works_in_place(op) && !inputs[1..].contains(&inputs[0]) {
                accesses[value.0].may_overwrite = Some(inputs[0].0);
            }
            if matches!(op, Op::ConvInputGradient(_) | Op::LinearInputGradient)
                && !large_layers::skips_transpose(&graph, node)
            {
                let filters = FilterLayout::new(&graph[inputs[1]].shape);
                let rows = filters.size[0] * filters.size[1] * filters.inputs.next_multiple_of(COLUMN_MULTIPLE);
                transposed_bytes = transposed_bytes.max(rows * filters.columns() * arithmetic.element_bytes());
            }
            let gradient_of =
                gradients.iter().find(|&&(_, gradient)| gradient == value).map(|&(parameter, _)| parameter);
            let (tables, taps) = geometry(node, &layouts, layouts[value.0]);
            steps.push(Step { value, tables, taps, gradient_of });
        }
        let longest_tap = steps.iter().flat_map(|step| &step.tables).map(|table| table.tap_length()).max().unwrap_or(0);
        let (deferred_steps, steps): (Vec<_>, _) =
            steps.into_iter().partition(|step| large_layers::is_deferred(&graph, &graph[step.value]));
        let kept = deferred_steps.iter().flat_map(|step| &graph[step.value].inputs).chain(&outputs);
        let (offsets, arena_bytes) = assign_offsets(&accesses, &sizes, &Vec::from_iter(kept.map(|value| value.0)));
        let colours = network.pixel_mean.into_iter().zip(network.pixel_std);
        Self {
            normalisation: colours.cycle().take(layouts[0].side * 3).collect(),
            zeros: Buffer::zeroed((longest_tap + TAIL_PADDING) * arithmetic.element_bytes()),
            scratch: Pool::new(),
            arenas: Pool::new(),
            arithmetic,
            graph,
            steps,
            deferred_steps,
            outputs,
            layouts,
            offsets,
            arena_bytes,
            transposed_bytes,
        }
    }

    /// The bytes of the arena for a batch.
    pub fn memory(&self, images: usize) -> usize {
        self.arena_bytes * images + self.transposed_bytes
    }

    /// Runs without gradients, and returns each output in turn.
    pub fn evaluate(&self, &batch: &ImageBatch, parameters: &Parameters, threads: Threads) -> Vec<Vec<f32>> {
        let mut results = self.run(Pass { batch, loss_rows: batch.images, threads, parameters, gradients: &mut [] });
        self.outputs.iter().map(|output| std::mem::take(&mut results[output.0])).collect()
    }

    /// Returns, by node, the outputs and the per-channel results, such as moments.
    pub fn run(&self, pass: Pass) -> Vec<Vec<f32>> {
        self.with_arena(
            pass.batch.images,
            |arena| with_floats!(self.arithmetic, ops => run::run(ops, self, pass, arena)),
        )
    }

    /// Lends the memory for a run on some number of `images`.
    pub fn with_arena<R>(&self, images: usize, work: impl FnOnce(&mut [u8]) -> R) -> R {
        self.arenas.with(
            || Buffer::zeroed(0),
            |arena| {
                if arena.bytes().len() < self.memory(images) {
                    *arena = Buffer::zeroed(self.memory(images));
                }
                work(arena.bytes_mut())
            },
        )
    }
}

/// Whether each number of the result depends on the first input only at the same index.
fn works_in_place(op: &Op) -> bool {
    use Op::*;
    matches!(
        op,
        Relu | ReluGradient
            | Add
            | Dropout { .. }
            | BatchNorm { .. }
            | BatchNormGradient { .. }
            | FrozenNormGradient { .. }
    )
}

/// The tables or the taps that a node needs to slide its window.
fn geometry(
    Node { op, inputs, .. }: &Node,
    layouts: &[ImageLayout],
    output: ImageLayout,
) -> (Vec<Indirection>, WindowTaps) {
    let input = |which: usize| layouts[inputs[which].0];
    let window = match *op {
        Op::Conv(window) | Op::ConvInputGradient(window) | Op::ConvWeightGradient(window) => window,
        _ => Window::POINT,
    };
    let tables = match op {
        Op::Conv(_) | Op::Linear => vec![Indirection::forward(window, input(0), output)],
        Op::ConvWeightGradient(_) | Op::LinearWeightGradient => vec![Indirection::forward(window, input(1), input(0))],
        Op::ConvInputGradient(_) | Op::LinearInputGradient => Indirection::backward(window, output, input(0)),
        _ => Vec::new(),
    };
    let taps = match *op {
        Op::Depthwise(window) | Op::MaxPool(window) => WindowTaps::window(window, input(0), output),
        Op::DepthwiseWeightGradient(window) | Op::MaxPoolGradient(window) => {
            WindowTaps::window(window, input(1), input(0))
        }
        Op::DepthwiseInputGradient(window) => WindowTaps::window(window, output, input(0)).reversed(output),
        Op::Average(averaging) => WindowTaps::average(averaging, input(0), output),
        Op::AverageGradient(averaging) => WindowTaps::average(averaging, output, input(0)).reversed(output),
        _ => WindowTaps::default(),
    };
    (tables, taps)
}
