//! Carries a program out: finds each step's inputs, and calls its operator.

use super::layout::{FilterLayout, ImageLayout, Images, TAIL_PADDING};
use super::parameters::Parameters;
use super::program::{Program, Step};
use super::threads::Threads;
use super::{batch_norm, channelwise, conv, conv_gradient, large_layers, pointwise};
use crate::cpu::maths::{Dropout, add_scaled};
use crate::cpu::simd::{FloatArithmetic, FloatElement};
use crate::device::ImageBatch;
use crate::graph::{Node, Op, Value};

/// One run of a program.
pub struct Pass<'a> {
    pub batch: ImageBatch<'a>,
    /// How many images the loss is a mean over. This pass may have only some of them.
    pub loss_rows: usize,
    pub threads: Threads,
    pub parameters: &'a Parameters,
    /// Where gradients are accumulated, at the offsets of the learnt parameters.
    pub gradients: &'a mut [f32],
}

/// The images that a step writes.
pub struct Output<'a, E> {
    pub layout: ImageLayout,
    pub data: &'a mut [E],
    /// For an operator that works in place: its first input, unless that is in `data` already.
    pub first: Option<&'a [E]>,
    pub threads: Threads,
}

/// All that a step may read.
struct Inputs<'a, E> {
    program: &'a Program,
    parameters: &'a Parameters,
    node: &'a Node,
    count: usize,
    /// The arena before the step's own output and after it, each with its offset.
    arena: [(usize, &'a [E]); 2],
    vectors: &'a [Vec<f32>],
}

impl<'a, E> Inputs<'a, E> {
    /// `None` if the step's output overwrites the value in place.
    fn find(&self, value: Value) -> Option<Images<'a, E>> {
        let layout = self.program.layouts[value.0];
        let start = self.program.offsets[value.0] * self.count / size_of::<E>();
        let look_in = |&(offset, part): &(usize, &'a [E])| {
            part.get(start.checked_sub(offset)?..)?.get(..layout.len() * self.count + TAIL_PADDING)
        };
        Some(Images { layout, count: self.count, data: self.arena.iter().find_map(look_in)? })
    }

    fn images(&self, input: usize) -> Images<'a, E> {
        self.find(self.node.inputs[input]).expect("only a first input is overwritten")
    }

    fn vector(&self, input: usize) -> &'a [f32] {
        let value = self.node.inputs[input];
        match self.program.graph[value].op {
            Op::Parameter { .. } => self.parameters.get(&self.program.graph, value),
            _ => &self.vectors[value.0],
        }
    }
}

/// Returns, by node, the outputs and the per-channel results.
pub fn run<A: FloatArithmetic>(ops: A, program: &Program, pass: Pass, memory: &mut [u8]) -> Vec<Vec<f32>> {
    let Pass { batch, loss_rows, threads, parameters, gradients } = pass;
    let (transposed, arena) = memory.split_at_mut(program.transposed_bytes);
    let arena: &mut [A::Element] = bytemuck::cast_slice_mut(arena);
    let mut vectors = vec![Vec::new(); program.graph.nodes.len()];
    for step in &program.steps {
        let node = &program.graph[step.value];
        let layout = program.layouts[step.value.0];
        let start = program.offsets[step.value.0] * batch.images / size_of::<A::Element>();
        let length = if node.shape.leading.is_some() { layout.len() * batch.images } else { 0 };
        let (before, rest) = arena.split_at_mut(start);
        let (data, after) = rest.split_at_mut(length);
        if node.op == Op::Input(0) {
            // The last window may run a little past the last pixel.
            after[..TAIL_PADDING].fill(A::Element::from_f32(0.0));
        }
        let arena = [(0, &*before), (start + length, &*after)];
        let inputs = Inputs { program, parameters, node, count: batch.images, arena, vectors: &vectors };
        let gradient =
            step.gradient_of.map_or(&mut [][..], |parameter| &mut gradients[parameters.offsets[parameter.0]..]);
        if length == 0 {
            let vector = reduce(ops, step, &inputs, &batch, loss_rows, threads, gradient);
            add_scaled(gradient, &vector, 1.0);
            vectors[step.value.0] = vector;
            continue;
        }
        let first = node.inputs.first().and_then(|&first| inputs.find(first)).map(|images| images.data);
        compute(
            ops,
            step,
            &inputs,
            &batch,
            loss_rows,
            bytemuck::cast_slice_mut(transposed),
            Output { layout, data, first, threads },
        );
        if program.outputs.contains(&step.value) {
            for pixel in data.chunks(layout.stride) {
                vectors[step.value.0].extend(pixel[..layout.channels].iter().map(|value| value.to_f32()));
            }
        }
    }
    vectors
}

/// The operators that give images. [`Op`] lists their inputs.
fn compute<A: FloatArithmetic>(
    ops: A,
    step: &Step,
    inputs: &Inputs<A::Element>,
    batch: &ImageBatch,
    loss_rows: usize,
    transposed: &mut [f32],
    out: Output<A::Element>,
) {
    let Inputs { program, parameters, node, .. } = *inputs;
    let zeros = bytemuck::cast_slice(program.zeros.bytes());
    match node.op {
        Op::Input(_) => pointwise::pixels(ops, batch.rgb, &program.normalisation, out),
        Op::Given(first) => pointwise::given(&batch.given[first..], batch.given.len() / batch.images, out),
        Op::Conv(_) | Op::Linear => {
            let words = parameters.words(&program.graph, node.inputs[1]);
            let bias = (node.inputs.len() > 2).then(|| inputs.vector(2));
            conv::convolve(ops, &step.tables, inputs.images(0), zeros, words, bias, out);
        }
        _ if large_layers::skips_transpose(&program.graph, node) => {
            let filters = FilterLayout::new(&program.graph[node.inputs[1]].shape);
            large_layers::input_gradient(ops, filters, inputs.vector(1), inputs.images(0), out);
        }
        Op::ConvInputGradient(_) | Op::LinearInputGradient => {
            let filters = FilterLayout::new(&program.graph[node.inputs[1]].shape);
            let words =
                conv::transpose_weights::<A::Element>(&step.tables, filters, inputs.vector(1), transposed, out.threads);
            conv::convolve(ops, &step.tables, inputs.images(0), zeros, words, None, out);
        }
        Op::Depthwise(_) | Op::DepthwiseInputGradient(_) => {
            channelwise::weighted_sum(ops, &step.taps, inputs.images(0), Some(inputs.vector(1)), out);
        }
        Op::Average(_) | Op::AverageGradient(_) => {
            channelwise::weighted_sum(ops, &step.taps, inputs.images(0), None, out)
        }
        Op::MaxPool(_) => channelwise::max_pool(ops, &step.taps, inputs.images(0), out),
        Op::MaxPoolGradient(_) => {
            channelwise::max_pool_gradient(ops, &step.taps, inputs.images(0), inputs.images(1), out)
        }
        Op::BatchNorm { epsilon } => {
            // A sixth input is the moments of the batch, which replace the running statistics.
            let (mean, variance) = if node.inputs.len() == 5 {
                (inputs.vector(3), inputs.vector(4))
            } else {
                inputs.vector(5).split_at(out.layout.stride)
            };
            batch_norm::normalise(ops, inputs.vector(1), inputs.vector(2), mean, variance, epsilon, out);
        }
        Op::FrozenNormGradient { epsilon } => {
            let zeros = vec![0.0; out.layout.stride];
            batch_norm::normalise(ops, inputs.vector(1), &zeros, &zeros, inputs.vector(2), epsilon, out);
        }
        Op::BatchNormGradient { epsilon } => {
            batch_norm::gradient(
                ops,
                inputs.images(1),
                inputs.vector(2),
                inputs.vector(3),
                inputs.vector(4),
                epsilon,
                out,
            );
        }
        Op::Relu => pointwise::relu(ops, out),
        Op::ReluGradient => pointwise::relu_gradient(ops, inputs.images(1).data, out),
        Op::Add => pointwise::add(ops, inputs.images(1).data, out),
        Op::Dropout { rate, mask } => pointwise::dropout(Dropout::new(rate, mask, batch.seed), out),
        Op::Concat => {
            pointwise::copy_channels(&Vec::from_iter((0..node.inputs.len()).map(|input| inputs.images(input))), 0, out)
        }
        Op::Slice(start) => pointwise::copy_channels(&[inputs.images(0)], start, out),
        Op::CrossEntropyGradient => {
            pointwise::cross_entropy(inputs.images(0), batch.targets, loss_rows, out.data);
        }
        ref op => unreachable!("{op:?} does not give images"),
    }
}

/// The operators that sum over the batch. Dense weight gradients are large, so they are added straight to `gradient`
/// and not returned.
fn reduce<A: FloatArithmetic>(
    ops: A,
    step: &Step,
    inputs: &Inputs<A::Element>,
    batch: &ImageBatch,
    loss_rows: usize,
    threads: Threads,
    gradient: &mut [f32],
) -> Vec<f32> {
    let Inputs { program, node, .. } = *inputs;
    match node.op {
        Op::ConvWeightGradient(_) | Op::LinearWeightGradient => {
            let weight_gradient = conv_gradient::WeightGradient {
                table: &step.tables[0],
                filters: FilterLayout::new(&node.shape),
                gradient: inputs.images(0),
                input: inputs.images(1),
                zeros: bytemuck::cast_slice(program.zeros.bytes()),
            };
            weight_gradient.add_to(ops, gradient, &program.scratch, threads);
            Vec::new()
        }
        Op::DepthwiseWeightGradient(_) => {
            channelwise::weight_gradient(ops, &step.taps, inputs.images(0), inputs.images(1), threads)
        }
        Op::BiasGradient => batch_norm::channel_sums(ops, inputs.images(0), threads),
        Op::Moments => batch_norm::moments(ops, inputs.images(0), threads),
        Op::BatchNormSums { epsilon } => {
            batch_norm::sums(ops, inputs.images(0), inputs.images(1), inputs.vector(2), epsilon, threads)
        }
        Op::Half(which) => {
            let half = inputs.vector(0).len() / 2;
            inputs.vector(0)[which * half..][..half].to_vec()
        }
        Op::CrossEntropy => vec![pointwise::cross_entropy(inputs.images(0), batch.targets, loss_rows, &mut [])],
        ref op => unreachable!("{op:?} does not sum over images"),
    }
}
