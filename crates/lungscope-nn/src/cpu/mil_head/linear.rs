//! A linear layer and its two gradients, as three matrix products. None of them repacks the weights.
//!
//! Each function panics if the shapes disagree, or if a slice is shorter than its layout.

use super::matrix::{MatrixLayout, MatrixView};
use crate::cpu::Cpu;
use crate::cpu::dispatch::with_f32;
use crate::cpu::gemm::{self, Addend, COLUMN_MULTIPLE, LeftMatrix, OutputMatrix, RightMatrix, WORD_BYTES};

/// Rows taken at a time, so that they stay in the cache while they are multiplied by every panel.
const BLOCK_ROWS: usize = 96;

fn multiply(cpu: Cpu, rows: usize, left: LeftMatrix, right: RightMatrix, out: OutputMatrix) {
    with_f32!(cpu.simd, ops => gemm::multiply(ops, rows, left, right, out));
}

/// Room for `len` numbers, starting on a cache line.
fn aligned(scratch: &mut Vec<f32>, len: usize) -> &mut [f32] {
    scratch.resize(scratch.len().max(len + COLUMN_MULTIPLE), 0.0);
    let start = scratch.as_ptr().align_offset(COLUMN_MULTIPLE * WORD_BYTES);
    &mut scratch[start..][..len]
}

/// `out = input × weight + bias`, where `layout` is that of `out`.
pub fn forward(
    cpu: Cpu,
    input: MatrixView,
    weight: MatrixView,
    bias: Option<MatrixView>,
    layout: MatrixLayout,
    out: &mut [f32],
) {
    assert_eq!(
        [input.layout.rows, input.layout.columns],
        [layout.rows, weight.layout.rows],
        "the input has the wrong shape"
    );
    assert_eq!(weight.layout.columns, layout.columns, "the weights have the wrong shape");
    assert_eq!(weight.data.len(), weight.layout.len(), "the weights do not fill their layout");
    let width = weight.layout.stride;
    let panels = || weight.data.chunks(weight.layout.panel_len());
    for first in (0..layout.rows).step_by(BLOCK_ROWS) {
        let rows = BLOCK_ROWS.min(layout.rows - first);
        let stride = input.layout.stride;
        let left = LeftMatrix::row_major(&input.data[first * stride..], input.layout.columns, stride);
        for (index, panel) in panels().enumerate() {
            let column = index * width;
            let prefetch = panels().nth(index + 1).unwrap_or(panel);
            let right = RightMatrix { data: panel, columns: width, stride: width, prefetch };
            let addend = bias.map_or(Addend::Nothing, |bias| Addend::Bias(&bias.data[column..]));
            let data = &mut out[first * layout.stride + column..];
            multiply(cpu, rows, left, right, OutputMatrix { data, stride: layout.stride, addend });
        }
    }
}

/// `out = gradient × weightᵀ`. It is computed as `(weight × gradientᵀ)ᵀ`, because a few rows are cheaper to transpose
/// than the weights.
pub fn input_gradient(
    cpu: Cpu,
    gradient: MatrixView,
    weight: MatrixView,
    layout: MatrixLayout,
    out: &mut [f32],
    scratch: &mut Vec<f32>,
) {
    let MatrixLayout { rows: inputs, columns: outputs, stride, .. } = weight.layout;
    assert_eq!(
        [gradient.layout.rows, gradient.layout.columns],
        [layout.rows, outputs],
        "the gradient has the wrong shape"
    );
    assert_eq!(inputs, layout.columns, "the weights have the wrong shape");
    let left = LeftMatrix::in_panels(weight.data, outputs, stride, weight.layout.panel_len());
    let mut first = 0;
    while first < layout.rows {
        let remaining = layout.rows - first;
        let width = cpu.max_panel_width().min(1 << remaining.next_multiple_of(COLUMN_MULTIPLE).ilog2());
        let count = width.min(remaining);
        let scratch = aligned(scratch, (outputs + inputs.next_multiple_of(2)) * width);
        let (transposed, product) = scratch.split_at_mut(outputs * width);
        for row in 0..count {
            let column = transposed[row..].iter_mut().step_by(width);
            column.zip(gradient.row(first + row)).for_each(|(to, &from)| *to = from);
        }
        let right = RightMatrix { data: transposed, columns: width, stride: width, prefetch: &transposed[..0] };
        multiply(cpu, inputs, left, right, OutputMatrix { data: product, stride: width, addend: Addend::Nothing });
        for (row, values) in layout.rows_mut(&mut out[first * layout.stride..]).take(count).enumerate() {
            values.iter_mut().zip(product[row..].iter().step_by(width)).for_each(|(to, &from)| *to = from);
        }
        first += count;
    }
}

/// Computes `inputᵀ × gradient` in blocks small enough for the L1 cache, and hands each to `take` with its offset in
/// the weights' `layout`.
pub fn weight_gradient(
    cpu: Cpu,
    gradient: MatrixView,
    input: MatrixView,
    layout: MatrixLayout,
    scratch: &mut Vec<f32>,
    mut take: impl FnMut(usize, &[f32]),
) {
    let count = input.layout.rows;
    let width = layout.stride;
    assert_eq!(
        [gradient.layout.rows, gradient.layout.columns],
        [count, layout.columns],
        "the gradient has the wrong shape"
    );
    assert_eq!(input.layout.columns, layout.rows, "the input has the wrong shape");
    for panel in 0..layout.panels() {
        for top in (0..layout.rows).step_by(BLOCK_ROWS) {
            let rows = BLOCK_ROWS.min(layout.rows - top);
            // One spare row, since rows are computed in pairs.
            let block = aligned(scratch, (rows + 1) * width);
            for first in (0..count).step_by(BLOCK_ROWS) {
                let inputs = &input.data[first * input.layout.stride + top..];
                let left = LeftMatrix::column_major(inputs, BLOCK_ROWS.min(count - first), input.layout.stride);
                let data = &gradient.data[first * gradient.layout.stride + panel * width..];
                let right = RightMatrix { data, columns: width, stride: gradient.layout.stride, prefetch: &data[..0] };
                let addend = if first == 0 { Addend::Nothing } else { Addend::Output };
                multiply(cpu, rows, left, right, OutputMatrix { data: block, stride: width, addend });
            }
            take(panel * layout.panel_len() + top * width, &block[..rows * width]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::{LeadingAxis, Shape};

    /// Runs a layer of 16 inputs and 16 outputs on 4 rows of ones, with weights and biases of one. The input, the
    /// weights, the bias and the output are each cut to a number of floats.
    fn forward_with_lengths(lengths: [usize; 4]) -> Vec<f32> {
        let cpu = Cpu::all()[0];
        let [input, weight, bias, mut out] = lengths.map(|length| vec![1.0; length]);
        let rows = MatrixLayout::new(cpu, &Shape { leading: Some(LeadingAxis::Items), dims: vec![16] }, &[4]);
        let fixed = |dims| MatrixLayout::fixed(cpu, &Shape { leading: None, dims });
        let input = MatrixView { layout: rows, data: &input };
        let weight = MatrixView { layout: fixed(vec![16, 16]), data: &weight };
        let bias = MatrixView { layout: fixed(vec![16]), data: &bias };
        forward(cpu, input, weight, Some(bias), rows, &mut out);
        out
    }

    #[test]
    fn slices_of_the_right_lengths_are_accepted() {
        assert_eq!(forward_with_lengths([64, 256, 16, 64]), [17.0; 64]);
    }

    #[test]
    #[should_panic(expected = "the left factor is too short")]
    fn a_short_input_is_refused() {
        forward_with_lengths([63, 256, 16, 64]);
    }

    #[test]
    #[should_panic(expected = "the weights do not fill their layout")]
    fn short_weights_are_refused() {
        forward_with_lengths([64, 255, 16, 64]);
    }

    #[test]
    #[should_panic(expected = "the bias is too short")]
    fn a_short_bias_is_refused() {
        forward_with_lengths([64, 256, 15, 64]);
    }

    #[test]
    #[should_panic(expected = "the output is too short")]
    fn a_short_output_is_refused() {
        forward_with_lengths([64, 256, 16, 63]);
    }
}
