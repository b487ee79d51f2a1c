//! The kernel for a linear layer over tokens, in any precision.
//!
//! In int8, quantisation is dynamic: each token gets its own scale, so nothing is calibrated. A transformer has a few
//! outlier channels that are far larger than the rest, and would leave those no levels. So tokens and weights are first
//! rotated by the same Hadamard transform, which spreads the outliers and leaves the product unchanged.
#![allow(unsafe_code)]

use rayon::prelude::*;

use super::hadamard::{self, BLOCK_CHANNELS};
use crate::Precision;
use crate::cpu::dispatch::{AnyArithmetic, with_arithmetic};
use crate::cpu::gemm::microkernel::{self, Epilogue, RawPanel, StoreF32, StridedLhs};
use crate::cpu::gemm::{COLUMN_MULTIPLE, WORD_BYTES, extent};
use crate::cpu::quantise;
use crate::cpu::simd::{Arithmetic, Element, F32, Simd, Vector, vectorise};

/// The byte that stands for zero in a quantised token.
const ZERO_POINT: f32 = 128.0;

/// Rows before a panel's weights: each column's sum for a token of zeros, its scale and its bias.
const HEADER_ROWS: usize = 3;

/// How one layer's weights are packed: in panels of the greatest width, each after its [`HEADER_ROWS`].
#[derive(Clone, Copy)]
pub struct LinearLayout {
    pub arithmetic: AnyArithmetic,
    pub inputs: usize,
    pub outputs: usize,
}

impl LinearLayout {
    fn panel_width(&self) -> usize {
        self.arithmetic.format().max_panel_width
    }

    fn padded_inputs(&self) -> usize {
        self.inputs.next_multiple_of(BLOCK_CHANNELS)
    }

    /// The words in one token, once it is in the layer's precision.
    fn token_words(&self) -> usize {
        self.padded_inputs() * self.arithmetic.format().element_bytes / WORD_BYTES
    }

    /// Words from one such token to the next: an odd number of cache lines, so that tokens use different cache sets.
    fn token_stride(&self) -> usize {
        self.token_words() | COLUMN_MULTIPLE
    }

    fn panel_words(&self) -> usize {
        (HEADER_ROWS + self.token_words()) * self.panel_width()
    }

    /// The length of all the panels.
    pub fn words(&self) -> usize {
        self.outputs.div_ceil(self.panel_width()) * self.panel_words()
    }

    /// Room for one token in f32, and for every token in the layer's precision with its scale.
    pub fn scratch_words(&self, tokens: usize) -> usize {
        self.padded_inputs() + tokens.next_multiple_of(2) * (self.token_stride() + 1)
    }

    /// Fills the `panels` from PyTorch's `weights`, with the `gains` of a layer scale folded in.
    pub fn pack(&self, weights: &[f32], biases: &[f32], gains: Option<&[f32]>, panels: &mut [f32]) {
        let format = self.arithmetic.format();
        let width = format.max_panel_width;
        panels.par_chunks_mut(self.panel_words()).enumerate().for_each(|(index, panel)| {
            let panel: &mut [[u8; WORD_BYTES]] = bytemuck::cast_slice_mut(panel);
            for (column, output) in (index * width..self.outputs).take(width).enumerate() {
                let mut row = weights[output * self.inputs..][..self.inputs].to_vec();
                row.resize(self.padded_inputs(), 0.0);
                let mut sum_at_zero = 0.0;
                let mut scale = 1.0;
                let bytes = if format.precision == Precision::Int8 {
                    with_arithmetic!(self.arithmetic, ops => hadamard::rotate(F32(ops.simd()), &mut row));
                    let step = quantise::int8_scale(&row, format.saturates);
                    let round = |weight: &f32| (weight / step + 0.5_f32.copysign(*weight)) as i8;
                    let levels: Vec<_> = row.iter().map(round).collect();
                    let total: i32 = levels.iter().copied().map(i32::from).sum();
                    sum_at_zero = (ZERO_POINT - format.activation_offset) * total as f32;
                    // The rotation is not normalised, so each factor has grown by the square root of the block's length.
                    scale = step / BLOCK_CHANNELS as f32;
                    bytemuck::cast_slice(&levels).to_vec()
                } else {
                    quantise::to_bytes(format.precision, &row)
                };
                let gain = gains.map_or(1.0, |gains| gains[output]);
                let header: [_; HEADER_ROWS] = [sum_at_zero, scale * gain, biases[output] * gain].map(f32::to_ne_bytes);
                let words = header.iter().chain(bytes.as_chunks().0);
                panel[column..].iter_mut().step_by(width).zip(words).for_each(|(to, word)| *to = *word);
            }
        });
    }
}

/// One run of a layer.
pub struct Linear<'a> {
    pub layout: LinearLayout,
    pub panels: &'a [f32],
    pub tokens: usize,
    /// Writes the inputs of one token.
    pub fill_token: &'a dyn Fn(usize, &mut [f32]),
    /// Whether the result is added to what the output holds.
    pub accumulates: bool,
}

impl Linear<'_> {
    /// Writes a row of `out` for each token, `stride` apart.
    ///
    /// Panics if a slice is too short. `out` needs room for whole panels, and for an even number of rows.
    pub fn run(&self, out: &mut [f32], stride: usize, scratch: &mut [f32]) {
        with_arithmetic!(self.layout.arithmetic, ops => self.run_with(ops, out, stride, scratch));
    }

    fn run_with<A: Arithmetic>(&self, ops: A, out: &mut [f32], stride: usize, scratch: &mut [f32]) {
        let Self { layout, panels, tokens, fill_token, accumulates } = *self;
        let width = layout.panel_width();
        let token_stride = layout.token_stride();
        let even_rows = tokens.next_multiple_of(2);
        let columns = layout.outputs.next_multiple_of(width);
        assert_eq!(panels.len(), layout.words(), "the weights do not fill their layout");
        assert!(stride >= columns && out.len() >= extent(even_rows, stride, columns), "the output is too short");

        let (row, scratch) = scratch.split_at_mut(layout.padded_inputs());
        let (left, scratch) = scratch.split_at_mut(even_rows.saturating_mul(token_stride));
        let scales = &mut scratch[..even_rows];
        for (token, (words, scale)) in left.chunks_mut(token_stride).zip(scales.iter_mut()).enumerate() {
            let (inputs, padding) = row.split_at_mut(layout.inputs);
            fill_token(token.min(tokens - 1), inputs);
            padding.fill(0.0);
            *scale = 1.0;
            if A::Element::QUANTISED {
                let largest = hadamard::rotate(F32(ops.simd()), row);
                *scale = largest.max(1e-20) / (ZERO_POINT - 1.0);
            }
            convert_token(ops, row, scale.recip(), bytemuck::cast_slice_mut(words));
        }

        let lhs = StridedLhs::row_major(left.as_ptr(), layout.token_words(), token_stride);
        for (index, panel) in panels.chunks(layout.panel_words()).enumerate() {
            let weights = RawPanel {
                start: panel[HEADER_ROWS * width..].as_ptr(),
                columns: width,
                stride: width,
                prefetch: panel.as_ptr_range().end.cast(),
                prefetch_bytes: size_of_val(panel),
            };
            let start = out[index * width..].as_mut_ptr();
            let epilogue = Dequantise { header: panel.as_ptr(), scales: scales.as_ptr(), start, stride, accumulates };
            // SAFETY: the tokens and their scales were cut to an even number of rows. The assertions above give the
            // output as many, and make the panel a whole one.
            unsafe { microkernel::multiply(ops, &lhs, weights, 0..tokens, &epilogue) };
        }
    }
}

/// Converts a `token` to the layer's precision. For int8 it is first multiplied by `inverse_scale`.
fn convert_token<A: Arithmetic>(ops: A, token: &[f32], inverse_scale: f32, out: &mut [A::Element]) {
    let simd = ops.simd();
    let pair_len = 2 * A::Simd::LANES;
    vectorise!(ops, {
        for (from, to) in token.chunks_exact(pair_len).zip(out.chunks_exact_mut(pair_len)) {
            // SAFETY: the chunk is two vectors long.
            let mut pair = unsafe { [simd.load(from.as_ptr()), simd.load(from.as_ptr().add(A::Simd::LANES))] };
            if A::Element::QUANTISED {
                for vector in &mut pair {
                    *vector = simd.mul_add(*vector, simd.splat(inverse_scale), simd.splat(ZERO_POINT));
                }
            }
            // SAFETY: so is this chunk.
            unsafe { ops.store_activations(to.as_mut_ptr(), pair) };
        }
    });
}

/// The epilogue that turns sums into true values, and stores or accumulates them.
#[derive(Clone, Copy)]
struct Dequantise {
    header: *const f32,
    /// The scale of each token.
    scales: *const f32,
    start: *mut f32,
    stride: usize,
    accumulates: bool,
}

impl<A: Arithmetic> Epilogue<A> for Dequantise {
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn finish<const R: usize, const V: usize>(&self, ops: A, row: usize, mut sums: [[Vector<A>; V]; R]) {
        let Self { header, scales, start, stride, accumulates } = *self;
        let simd = ops.simd();
        // SAFETY: the caller vouches for the pointers.
        unsafe {
            // Each pass is short enough to be unrolled. One long one would leave the sums in memory throughout.
            if A::Element::QUANTISED {
                for r in 0..R {
                    let scale = simd.splat(*scales.add(row + r));
                    for v in 0..V {
                        let sum_at_zero = simd.load(header.add(v * A::LANES));
                        sums[r][v] = simd.mul(simd.sub(ops.to_float(sums[r][v]), sum_at_zero), scale);
                    }
                }
            }
            for r in 0..R {
                for v in 0..V {
                    let scale = simd.load(header.add((V + v) * A::LANES));
                    let bias = simd.load(header.add((2 * V + v) * A::LANES));
                    sums[r][v] = simd.mul_add(sums[r][v], scale, bias);
                }
            }
            let addend = accumulates.then_some((start.cast_const(), stride));
            StoreF32 { start, stride, addend }.finish(ops, row, sums);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cpu;

    /// Runs a layer of 64 inputs and 64 outputs on 3 tokens, with so many words missing from the weights and the output.
    fn run_without(missing_weights: usize, missing_output: usize) {
        let layout =
            LinearLayout { arithmetic: Cpu::all()[0].arithmetic(Precision::F32).unwrap(), inputs: 64, outputs: 64 };
        let panels = &vec![0.0; layout.words() - missing_weights];
        let linear = Linear { layout, panels, tokens: 3, fill_token: &|_, row| row.fill(1.0), accumulates: false };
        linear.run(&mut vec![0.0; 4 * 64 - missing_output], 64, &mut vec![0.0; layout.scratch_words(3)]);
    }

    #[test]
    #[should_panic(expected = "the weights do not fill their layout")]
    fn short_weights_are_refused() {
        run_without(1, 0);
    }

    #[test]
    #[should_panic(expected = "the output is too short")]
    fn an_output_without_room_for_the_paired_row_is_refused() {
        run_without(0, 1);
    }
}
