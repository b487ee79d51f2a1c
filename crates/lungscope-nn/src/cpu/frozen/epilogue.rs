//! What happens to a convolution's sums while they are still in registers.
//!
//! # Safety
//! As in `steps`. Every pointer is to the first column of a panel.
#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use crate::cpu::kernel::Epilogue;
use crate::cpu::simd::{Element, Multiply, Simd, Vector};

/// Turns sums into floats on the output's scale, with the biases and scales in a panel's `header`.
#[inline(always)]
unsafe fn scale<M: Multiply, const R: usize, const V: usize>(header: *const f32, sums: &mut [[Vector<M>; V]; R]) {
    for v in 0..V {
        let bias = M::Simd::load(header.add(v * M::Simd::LANES));
        let scale = M::Simd::load(header.add((V + v) * M::Simd::LANES));
        for r in 0..R {
            sums[r][v] = add_scaled::<M>(M::to_float(sums[r][v]), scale, bias);
        }
    }
}

#[inline(always)]
unsafe fn add_scaled<M: Multiply>(value: Vector<M>, scale: Vector<M>, to: Vector<M>) -> Vector<M> {
    if M::Element::SCALED { M::Simd::mul_add(value, scale, to) } else { M::Simd::add(value, to) }
}

/// Leaves floats in scratch space, from `first_row` on, in rows as wide as the panel.
pub struct Hold {
    pub header: *const f32,
    pub floats: *mut f32,
    pub first_row: usize,
}

impl<M: Multiply> Epilogue<M> for Hold {
    #[inline(always)]
    unsafe fn finish<const R: usize, const V: usize>(&self, row: usize, mut sums: [[Vector<M>; V]; R]) {
        scale::<M, R, V>(self.header, &mut sums);
        let floats = self.floats.add((row - self.first_row) * V * M::Simd::LANES);
        for r in 0..R {
            for v in 0..V {
                M::Simd::store(floats.add((r * V + v) * M::Simd::LANES), sums[r][v]);
            }
        }
    }
}

/// Adds the residual and applies the ReLU, then stores the pixels or adds them to the `features`.
pub struct Activate<M: Multiply> {
    pub header: *const f32,
    /// With the elements from one of its pixels to the next.
    pub residual: Option<(*mut M::Element, usize)>,
    pub output: *mut M::Element,
    pub features: Option<*mut f32>,
    pub channels: usize,
    pub pixels: usize,
}

impl<M: Multiply> Epilogue<M> for Activate<M> {
    #[inline(always)]
    unsafe fn finish<const R: usize, const V: usize>(&self, row: usize, mut sums: [[Vector<M>; V]; R]) {
        let (Self { header, residual, output, features, channels, pixels }, lanes) = (self, M::Simd::LANES);
        let (output, channels) = (*output, *channels);
        scale::<M, R, V>(*header, &mut sums);
        if let Some((residual, stride)) = *residual {
            for v in 0..V {
                let scale = M::Simd::load(header.add((2 * V + v) * lanes));
                for r in 0..R {
                    let added = M::widen(residual.add((row + r) * stride + v * lanes));
                    sums[r][v] = add_scaled::<M>(added, scale, sums[r][v]);
                }
            }
        }
        let Some(features) = *features else {
            for r in 0..R {
                M::narrow_relu(output.add((row + r) * channels), sums[r]);
            }
            return;
        };
        for v in 0..V {
            let mut total = M::Simd::load(features.add(v * lanes));
            for r in 0..R {
                if row + r < *pixels {
                    total = M::Simd::add(total, M::Simd::relu(sums[r][v]));
                }
            }
            M::Simd::store(features.add(v * lanes), total);
        }
    }
}
