//! Training layers, such as VGG's dense ones, that have many weights and few pixels. Their time goes into
//! moving the weights between memory and the cache.
//!
//! Their gradient is never stored: after the rest of the step, each part is summed in the cache and applied at once.

use rayon::prelude::*;

use super::conv_gradient::{BLOCK_ROWS, WeightGradient};
use super::layout::{FilterLayout, Images, PANEL_WIDTH};
use super::parameters::{Parameters, pack_bf16};
use super::program::Program;
use super::run::Output;
use crate::cpu::Cpu;
use crate::cpu::buffer::Buffer;
use crate::cpu::gemm::{self, Addend, COLUMN_MULTIPLE, LeftMatrix, OutputMatrix, RightMatrix, WORD_BYTES};
use crate::cpu::simd::{F32, FloatArithmetic, FloatElement};

use crate::graph::{Graph, Node, Op};
use crate::optimiser::Update;

/// Fewer weights than this stay in the cache anyway.
const MANY_WEIGHTS: usize = 1 << 18;

/// The largest map that counts as few pixels.
const SMALL_SIDE: usize = 4;

/// Rows of the weights in one chunk of an input gradient.
const CHUNK_ROWS: usize = 192;

fn is_large(filters: FilterLayout) -> bool {
    filters.len() >= MANY_WEIGHTS && filters.inputs.is_multiple_of(2) && filters.columns().is_multiple_of(PANEL_WIDTH)
}

/// Whether a node is the gradient of such a layer's weights, and so is left to [`update_weights`].
pub fn is_deferred(graph: &Graph, Node { op, inputs, shape }: &Node) -> bool {
    matches!(op, Op::ConvWeightGradient(_))
        && graph[inputs[0]].shape.side() <= SMALL_SIDE
        && is_large(FilterLayout::new(shape))
}

/// Whether a node is the gradient of such a layer's input of one pixel, and so is for [`input_gradient`].
pub fn skips_transpose(graph: &Graph, Node { op, inputs, shape }: &Node) -> bool {
    let is_large_pointwise = |filters: FilterLayout| filters.size == [1; 2] && is_large(filters);
    matches!(op, Op::ConvInputGradient(_))
        && shape.side() == 1
        && is_large_pointwise(FilterLayout::new(&graph[inputs[1]].shape))
}

/// Multiplies the `weights` by the transposed `gradient`, which is far cheaper than transposing the weights.
pub fn input_gradient<A: FloatArithmetic>(
    ops: A,
    filters: FilterLayout,
    weights: &[f32],
    gradient: Images<A::Element>,
    out: Output<A::Element>,
) {
    let images = gradient.count.next_multiple_of(COLUMN_MULTIPLE);
    let mut aligned = Buffer::zeroed((filters.columns() + filters.rows()) * images * WORD_BYTES);
    let (transposed, sums) = aligned.floats_mut().split_at_mut(filters.columns() * images);
    for (image, row) in gradient.data.chunks(gradient.layout.stride).take(gradient.count).enumerate() {
        transposed[image..].iter_mut().step_by(images).zip(row).for_each(|(to, from)| *to = from.to_f32());
    }
    out.threads.chunks(sums, CHUNK_ROWS * images, &|start, sums| {
        let rows = sums.len() / images;
        let part =
            |panel: usize| &weights[(panel * filters.rows() + start / images) * PANEL_WIDTH..][..rows * PANEL_WIDTH];
        for (panel, right) in transposed.chunks(PANEL_WIDTH * images).enumerate() {
            let next = part((panel + 1) % (filters.columns() / PANEL_WIDTH));
            gemm::multiply(
                F32(ops.simd()),
                rows,
                LeftMatrix::row_major(part(panel), PANEL_WIDTH, PANEL_WIDTH),
                RightMatrix { data: right, columns: images, stride: images, prefetch: next },
                OutputMatrix { data: sums, stride: images, addend: Addend::Output },
            );
        }
    });
    for (image, row) in out.data.chunks_mut(out.layout.stride).enumerate() {
        let sums = sums[image..].iter().step_by(images).chain(std::iter::repeat(&0.0));
        row.iter_mut().zip(sums).for_each(|(to, &from)| *to = A::Element::from_f32(from));
    }
}

/// What a step changes, and how.
pub struct WeightUpdate<'a> {
    pub cpu: Cpu,
    pub update: Update,
    pub parameters: &'a mut Parameters,
    pub moments: &'a mut [Buffer; 2],
}

/// Updates the weights of the deferred steps, from what a run on some `count` of images left in the `arena`.
pub fn update_weights<A: FloatArithmetic>(
    ops: A,
    program: &Program,
    arena: &[u8],
    count: usize,
    weight_update: WeightUpdate,
) {
    let WeightUpdate { cpu, update, parameters, moments } = weight_update;
    let arena = &arena[program.transposed_bytes..];
    for step in &program.deferred_steps {
        let node = &program.graph[step.value];
        let [gradient, input] = [0, 1].map(|which| {
            let value = node.inputs[which].0;
            Images {
                layout: program.layouts[value],
                count,
                data: bytemuck::cast_slice(&arena[program.offsets[value] * count..]),
            }
        });
        let filters = FilterLayout::new(&node.shape);
        let zeros = bytemuck::cast_slice(program.zeros.bytes());
        let weight_gradient = WeightGradient { table: &step.tables[0], filters, gradient, input, zeros };
        let start = parameters.offsets[step.gradient_of.expect("it is a gradient").0];
        let length = PANEL_WIDTH * filters.rows();
        let (values, words) = parameters.values_and_packed_mut(start);
        let [means, squares] = moments.each_mut().map(Buffer::floats_mut);
        let [values, means, squares] =
            [values, &mut means[start..], &mut squares[start..]].map(|all| all[..filters.len()].chunks_mut(length));
        // In f32 there is no bf16 copy, so each panel gets an empty slice.
        let words = words.chunks_mut(length / 2).chain(std::iter::repeat_with(Default::default));
        let panels: Vec<_> = values.zip(means).zip(squares).zip(words).collect();
        panels.into_par_iter().enumerate().for_each(|(panel, (((values, means), squares), words))| {
            let mut sums = vec![0.0; BLOCK_ROWS * PANEL_WIDTH];
            for top in (0..filters.rows()).step_by(BLOCK_ROWS) {
                let rows = top..filters.rows().min(top + BLOCK_ROWS);
                let sums = &mut sums[..rows.len() * PANEL_WIDTH];
                let at = top * PANEL_WIDTH;
                sums.fill(0.0);
                weight_gradient.sum_block(
                    ops,
                    rows,
                    panel * PANEL_WIDTH..(panel + 1) * PANEL_WIDTH,
                    0..gradient.pixels(),
                    &program.scratch,
                    sums,
                );
                cpu.update(update, sums, &mut values[at..], [&mut means[at..], &mut squares[at..]]);
                pack_bf16(ops, &values[at..][..sums.len()], PANEL_WIDTH, words.get_mut(at / 2..).unwrap_or_default());
            }
        });
    }
}
