//! What happens to a convolution's sums while they are still in registers: requantisation, bias, residual and ReLU.
//!
//! # Safety
//! As in `conv`. Every pointer is to the first column of a panel.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use crate::cpu::gemm::microkernel::Epilogue;
use crate::cpu::simd::{Arithmetic, Element, Simd, Vector};

/// Turns sums into floats on the output's scale, with the biases and scales in a panel's `header`.
#[inline(always)]
unsafe fn requantise<A: Arithmetic, const R: usize, const V: usize>(
    ops: A,
    header: *const f32,
    sums: &mut [[Vector<A>; V]; R],
) {
    for v in 0..V {
        let bias = ops.simd().load(header.add(v * A::LANES));
        let scale = ops.simd().load(header.add((V + v) * A::LANES));
        for r in 0..R {
            sums[r][v] = add_scaled(ops, ops.to_float(sums[r][v]), scale, bias);
        }
    }
}

/// `value * scale + term`. Outside int8 every scale is one, so the multiplication is left out.
#[inline(always)]
fn add_scaled<A: Arithmetic>(ops: A, value: Vector<A>, scale: Vector<A>, term: Vector<A>) -> Vector<A> {
    if A::Element::QUANTISED { ops.simd().mul_add(value, scale, term) } else { ops.simd().add(value, term) }
}

/// Leaves floats in scratch space, for pooling or for Winograd's output transform. Rows are as wide as the panel.
pub struct ToScratch {
    pub header: *const f32,
    pub floats: *mut f32,
    /// The row that goes to the start of `floats`.
    pub first_row: usize,
}

impl<A: Arithmetic> Epilogue<A> for ToScratch {
    #[inline(always)]
    unsafe fn finish<const R: usize, const V: usize>(&self, ops: A, row: usize, mut sums: [[Vector<A>; V]; R]) {
        requantise(ops, self.header, &mut sums);
        let floats = self.floats.add((row - self.first_row) * V * A::LANES);
        for r in 0..R {
            for v in 0..V {
                ops.simd().store(floats.add((r * V + v) * A::LANES), sums[r][v]);
            }
        }
    }
}

/// Adds the residual and applies the ReLU. Then it stores the pixels, or in the last layer adds them to the `features`.
pub struct ResidualRelu<A: Arithmetic> {
    pub header: *const f32,
    /// The residual, and its stride in elements.
    pub residual: Option<(*mut A::Element, usize)>,
    pub output: *mut A::Element,
    pub features: Option<*mut f32>,
    pub channels: usize,
    pub pixels: usize,
}

impl<A: Arithmetic> Epilogue<A> for ResidualRelu<A> {
    #[inline(always)]
    unsafe fn finish<const R: usize, const V: usize>(&self, ops: A, row: usize, mut sums: [[Vector<A>; V]; R]) {
        let Self { header, residual, output, features, channels, pixels } = *self;
        let simd = ops.simd();
        requantise(ops, header, &mut sums);
        if let Some((residual, stride)) = residual {
            for v in 0..V {
                let scale = simd.load(header.add((2 * V + v) * A::LANES));
                for r in 0..R {
                    let shortcut = ops.load_activations(residual.add((row + r) * stride + v * A::LANES));
                    sums[r][v] = add_scaled(ops, shortcut, scale, sums[r][v]);
                }
            }
        }
        let Some(features) = features else {
            for r in 0..R {
                ops.store_relu(output.add((row + r) * channels), sums[r]);
            }
            return;
        };
        for v in 0..V {
            let mut total = simd.load(features.add(v * A::LANES));
            for r in 0..R {
                // The row that makes up a pair is no pixel.
                if row + r < pixels {
                    total = simd.add(total, simd.relu(sums[r][v]));
                }
            }
            simd.store(features.add(v * A::LANES), total);
        }
    }
}
