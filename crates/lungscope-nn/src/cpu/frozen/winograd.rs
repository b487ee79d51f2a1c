//! 3×3 convolution in f32 by Winograd's F(4×4, 3×3) (Lavin and Gray 2016), with a quarter of the multiplications.
//!
//! Each 6×6 patch of the input is transformed to 36 points. Each point is then one matrix product over the channels,
//! and the 36 results are transformed back to 4×4 output pixels.
//!
//! # Safety
//! As in `steps`.
#![allow(unsafe_op_in_unsafe_fn)]
// Indexed loops over constants unroll into registers. Closures would not inherit the instruction set.
#![allow(clippy::needless_range_loop)]

use std::ops::Range;

use super::plan::{Filters, Step};
use super::steps::Memory;
use crate::cpu::kernel::{Store, Strided, WORD, matmul};
use crate::cpu::simd::Simd;

pub const POINTS: usize = 36;

/// Patches transformed at a time, so that they stay in the second-level cache.
const BLOCK: usize = 30;

/// Numbers from one point's matrix to the next. The extra cache line keeps them from sharing cache sets.
const fn point_stride(patches: usize, channels: usize) -> usize {
    patches.next_multiple_of(2) * channels + 16
}

pub fn scratch_bytes(input_channels: usize, panel_width: usize) -> usize {
    POINTS * (point_stride(BLOCK, input_channels) + point_stride(BLOCK, panel_width)) * WORD
}

/// The 36 points of a 3×3 kernel.
pub fn transform_kernel(kernel: &[f32]) -> [[f32; 6]; 6] {
    let line = |a: f32, b: f32, c: f32| {
        let (outer, mixed) = (a + c, a / 24.0 + c / 6.0);
        [a / 4.0, (outer + b) / -6.0, (outer - b) / -6.0, mixed + b / 12.0, mixed - b / 12.0, c]
    };
    let columns = [0, 1, 2].map(|x| line(kernel[x], kernel[3 + x], kernel[6 + x]));
    std::array::from_fn(|y| line(columns[0][y], columns[1][y], columns[2][y]))
}

pub unsafe fn convolve<S: Simd>(
    step: &Step,
    input: usize,
    channels: usize,
    scratch: usize,
    filters: Filters,
    memory: &Memory,
) {
    let Filters { vectors, panels, panel_width, panel_bytes } = filters;
    let floats = |offset: usize| memory.arena.add(offset).cast::<f32>();
    let patches = step.side.div_ceil(4).pow(2);
    for first in (0..patches).step_by(BLOCK) {
        let block = first..patches.min(first + BLOCK);
        let points = Points::new(floats(scratch), block.clone(), channels);
        let products = Points::new(points.start.add(POINTS * points.stride), block.clone(), panel_width);
        S::enter(
            #[inline(always)]
            || points.transform_from::<S>(floats(input), floats(0), step.side),
        );
        for (panel, column) in (0..step.channels).step_by(panel_width).enumerate() {
            for point in 0..POINTS {
                let left = Strided::new(points.start.add(point * points.stride), channels, channels, 1);
                let bytes = panel_bytes / POINTS;
                let right = memory.panel(panels + panel * panel_bytes + point * bytes, bytes, panel_width);
                let out =
                    Store { start: products.start.add(point * products.stride), stride: panel_width, addend: None };
                matmul::<S>(&left, right, block.len(), &out);
            }
            let bias = memory.constants.add(vectors).cast::<f32>().add(column);
            S::enter(
                #[inline(always)]
                || products.transform_back::<S>(floats(step.output).add(column), bias, step.side, step.channels),
            );
        }
    }
}

/// For each point, a matrix of patches by channels.
struct Points {
    start: *mut f32,
    stride: usize,
    patches: Range<usize>,
    channels: usize,
}

impl Points {
    fn new(start: *mut f32, patches: Range<usize>, channels: usize) -> Self {
        Self { start, stride: point_stride(patches.len(), channels), patches, channels }
    }

    #[inline(always)]
    unsafe fn transform_from<S: Simd>(&self, image: *const f32, zeros: *const f32, side: usize) {
        let Self { start, stride, channels, .. } = *self;
        for (row, patch) in self.patches.clone().enumerate() {
            let (top, left) = corner(patch, side);
            let mut pixels = [[zeros; 6]; 6];
            for y in 0..6 {
                for x in 0..6 {
                    if (1..=side).contains(&(top + y)) && (1..=side).contains(&(left + x)) {
                        pixels[y][x] = image.add(((top + y - 1) * side + left + x - 1) * channels);
                    }
                }
            }
            for channel in (0..channels).step_by(S::LANES) {
                let mut lines = [[S::splat(0.0); 6]; 6];
                for y in 0..6 {
                    for x in 0..6 {
                        lines[y][x] = S::load(pixels[y][x].add(channel));
                    }
                    lines[y] = forward::<S>(lines[y]);
                }
                for x in 0..6 {
                    let column =
                        forward::<S>([lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]]);
                    for y in 0..6 {
                        S::store(start.add((6 * y + x) * stride + row * channels + channel), column[y]);
                    }
                }
            }
        }
    }

    /// Also adds the bias and applies the ReLU.
    #[inline(always)]
    unsafe fn transform_back<S: Simd>(&self, image: *mut f32, bias: *const f32, side: usize, image_channels: usize) {
        let Self { start, stride, channels, .. } = *self;
        for (row, patch) in self.patches.clone().enumerate() {
            let (top, left) = corner(patch, side);
            for channel in (0..channels).step_by(S::LANES) {
                let mut lines = [[S::splat(0.0); 4]; 6];
                for y in 0..6 {
                    let mut line = [S::splat(0.0); 6];
                    for x in 0..6 {
                        line[x] = S::load(start.add((6 * y + x) * stride + row * channels + channel));
                    }
                    lines[y] = backward::<S>(line);
                }
                let bias = S::load(bias.add(channel));
                for x in 0..4 {
                    let column =
                        backward::<S>([lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]]);
                    for y in 0..4 {
                        if top + y < side && left + x < side {
                            let pixel = image.add(((top + y) * side + left + x) * image_channels);
                            S::store(pixel.add(channel), S::relu(S::add(column[y], bias)));
                        }
                    }
                }
            }
        }
    }
}

/// The first output pixel of a patch.
#[inline(always)]
fn corner(patch: usize, side: usize) -> (usize, usize) {
    (patch / side.div_ceil(4) * 4, patch % side.div_ceil(4) * 4)
}

/// Six pixels to six points.
#[inline(always)]
unsafe fn forward<S: Simd>([a, b, c, d, e, f]: [S::Vector; 6]) -> [S::Vector; 6] {
    let (even, odd) = (S::mul_add(S::splat(-4.0), c, e), S::mul_add(S::splat(-4.0), b, d));
    let (even_gap, odd_gap) = (S::sub(e, c), S::sub(d, b));
    [
        S::mul_add(S::splat(-4.0), S::sub(c, a), even_gap),
        S::add(even, odd),
        S::sub(even, odd),
        S::mul_add(S::splat(2.0), odd_gap, even_gap),
        S::mul_add(S::splat(-2.0), odd_gap, even_gap),
        S::mul_add(S::splat(-4.0), odd_gap, S::sub(f, d)),
    ]
}

/// Six points to four pixels.
#[inline(always)]
unsafe fn backward<S: Simd>([a, b, c, d, e, f]: [S::Vector; 6]) -> [S::Vector; 4] {
    let (near_sum, near_gap, far_sum, far_gap) = (S::add(b, c), S::sub(b, c), S::add(d, e), S::sub(d, e));
    [
        S::add(S::add(a, near_sum), far_sum),
        S::mul_add(S::splat(2.0), far_gap, near_gap),
        S::mul_add(S::splat(4.0), far_sum, near_sum),
        S::mul_add(S::splat(8.0), far_gap, S::add(near_gap, f)),
    ]
}
