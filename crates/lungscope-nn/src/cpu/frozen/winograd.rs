//! 3×3 convolution by Winograd's method (Lavin and Gray 2016).
//!
//! Each patch of the input is transformed to as many points as it has pixels. Each point is then one matrix product
//! over the channels, and the results are transformed back to the patch's inner pixels. In f32, patches of 6×6 need a
//! quarter of the multiplications. Those would magnify rounding too much in the narrow precisions, so they use 4×4 and
//! need four ninths.
//!
//! # Safety
//! As in `steps`.
#![allow(unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::ops::Range;

use super::epilogue::Hold;
use super::plan::Step;
use super::steps::Memory;
use crate::Precision;
use crate::cpu::isa::Kernels;
use crate::cpu::kernel::{Strided, WORD, multiply};
use crate::cpu::simd::{Element, Multiply, Simd};

pub const fn patch_side(precision: Precision) -> usize {
    if matches!(precision, Precision::F32) { 6 } else { 4 }
}

/// The point that sums its pixels, and the only one that reaches every output unchanged. It carries the bias.
pub const SUM_POINT: (usize, usize) = (1, 1);

/// How int8 stores a point of a 4×4 patch: the input's steps in one of its own, and the level that stands for zero.
///
/// Every point adds or subtracts four pixels. Differences seldom reach their full range, so they get finer steps.
pub const fn point_levels(y: usize, x: usize) -> (f32, f32) {
    match (y, x) {
        SUM_POINT => (4.0, 0.0),
        (1, _) | (_, 1) => (3.0, 128.0),
        _ => (2.0, 128.0),
    }
}

/// The points of a 3×3 kernel, in the first rows and columns.
pub fn transform_kernel(kernel: &[f32], precision: Precision) -> [[f32; 6]; 6] {
    let line = |a: f32, b: f32, c: f32| {
        let (outer, mixed) = (a + c, a / 24.0 + c / 6.0);
        match patch_side(precision) {
            6 => [a / 4.0, (outer + b) / -6.0, (outer - b) / -6.0, mixed + b / 12.0, mixed - b / 12.0, c],
            _ => [a, (outer + b) / 2.0, (outer - b) / 2.0, c, 0.0, 0.0],
        }
    };
    let columns = [0, 1, 2].map(|x| line(kernel[x], kernel[3 + x], kernel[6 + x]));
    std::array::from_fn(|y| line(columns[0][y], columns[1][y], columns[2][y]))
}

/// The image that a step transforms.
pub struct Input {
    offset: usize,
    channels: usize,
    /// The length of one pixel.
    pub words: usize,
}

impl Input {
    pub fn new(kernels: &Kernels, step: &Step) -> Self {
        Self { offset: step.output, channels: step.channels, words: step.channels * kernels.element / WORD }
    }
}

/// Patches transformed at a time, so that they stay in the second-level cache.
const BLOCK: usize = 54;

/// Words from one point's matrix to the next. The extra cache line keeps them from sharing cache sets.
pub fn point_stride(row_words: usize) -> usize {
    BLOCK * row_words + 16
}

pub unsafe fn convolve<M: Multiply>(step: &Step, input: &Input, memory: &Memory) {
    let (filters, side) = (&step.filters, step.side);
    let points = Points { start: memory.at(step.scratch), stride: point_stride(input.words), row: input.words, side };
    let start = points.start.add(filters.points * points.stride);
    let products = Points { start, stride: point_stride(filters.width), row: filters.width, side };
    let patches = side.div_ceil(patch_side(M::Element::PRECISION) - 2).pow(2);
    for first in (0..patches).step_by(BLOCK) {
        let block = first..patches.min(first + BLOCK);
        M::enter(
            #[inline(always)]
            || points.transform_from::<M>(block.clone(), memory.at(input.offset), memory.at(0), input.channels),
        );
        for column in (0..step.channels).step_by(filters.width) {
            for point in 0..filters.points {
                let left = Strided::new(points.at(point, 0), input.words, input.words, 1);
                let (header, panel) = memory.panel(filters, column, point);
                multiply::<M>(
                    &left,
                    panel,
                    0..block.len(),
                    &Hold { header, floats: products.at(point, 0), first_row: 0 },
                );
            }
            let output = memory.at::<M::Element>(step.output).add(column);
            M::enter(
                #[inline(always)]
                || products.transform_back::<M>(block.clone(), output, step.channels),
            );
        }
    }
}

/// For each point, a matrix with a row for each patch of a block. Lengths are in words.
#[derive(Clone, Copy)]
struct Points {
    start: *mut f32,
    stride: usize,
    row: usize,
    /// Of the image, in pixels.
    side: usize,
}

impl Points {
    #[inline(always)]
    unsafe fn at(self, point: usize, row: usize) -> *mut f32 {
        self.start.add(point * self.stride + row * self.row)
    }

    /// The first output pixel of a patch with `inner` of them to a side.
    #[inline(always)]
    fn corner(self, patch: usize, inner: usize) -> (usize, usize) {
        (patch / self.side.div_ceil(inner) * inner, patch % self.side.div_ceil(inner) * inner)
    }

    #[inline(always)]
    unsafe fn transform_from<M: Multiply>(
        self,
        patches: Range<usize>,
        image: *mut M::Element,
        zeros: *mut M::Element,
        channels: usize,
    ) {
        let n = patch_side(M::Element::PRECISION);
        for (row, patch) in patches.enumerate() {
            let (top, left) = self.corner(patch, n - 2);
            let mut pixels = [[zeros; 6]; 6];
            for y in 0..n {
                for x in 0..n {
                    if (1..=self.side).contains(&(top + y)) && (1..=self.side).contains(&(left + x)) {
                        pixels[y][x] = image.add(((top + y - 1) * self.side + left + x - 1) * channels);
                    }
                }
            }
            for channel in (0..channels).step_by(M::Simd::LANES) {
                let mut lines = [[M::Simd::splat(0.0); 6]; 6];
                for y in 0..n {
                    for x in 0..n {
                        lines[y][x] = M::widen(pixels[y][x].add(channel));
                    }
                    lines[y] = forward::<M::Simd>(n, lines[y]);
                }
                for x in 0..n {
                    let mut column = forward::<M::Simd>(n, column_of(&lines, x));
                    for y in 0..n {
                        if M::Element::SCALED {
                            let (step, zero) = point_levels(y, x);
                            column[y] = M::Simd::mul_add(column[y], M::Simd::splat(1.0 / step), M::Simd::splat(zero));
                        }
                        M::narrow(self.at(n * y + x, row).cast::<M::Element>().add(channel), [column[y]]);
                    }
                }
            }
        }
    }

    /// Also applies the ReLU.
    #[inline(always)]
    unsafe fn transform_back<M: Multiply>(self, patches: Range<usize>, image: *mut M::Element, channels: usize) {
        let n = patch_side(M::Element::PRECISION);
        for (row, patch) in patches.enumerate() {
            let (top, left) = self.corner(patch, n - 2);
            for channel in (0..self.row).step_by(M::Simd::LANES) {
                let mut lines = [[M::Simd::splat(0.0); 6]; 6];
                for y in 0..n {
                    for x in 0..n {
                        lines[y][x] = M::Simd::load(self.at(n * y + x, row).add(channel));
                    }
                    lines[y] = backward::<M::Simd>(n, lines[y]);
                }
                for x in 0..n - 2 {
                    let column = backward::<M::Simd>(n, column_of(&lines, x));
                    for y in 0..n - 2 {
                        if top + y < self.side && left + x < self.side {
                            M::narrow_relu(
                                image.add(((top + y) * self.side + left + x) * channels + channel),
                                [column[y]],
                            );
                        }
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn column_of<T: Copy>(lines: &[[T; 6]; 6], x: usize) -> [T; 6] {
    [lines[0][x], lines[1][x], lines[2][x], lines[3][x], lines[4][x], lines[5][x]]
}

/// The first `n` pixels to `n` points.
#[inline(always)]
unsafe fn forward<S: Simd>(n: usize, [a, b, c, d, e, f]: [S::Vector; 6]) -> [S::Vector; 6] {
    if n == 4 {
        return [S::sub(a, c), S::add(b, c), S::sub(c, b), S::sub(d, b), e, f];
    }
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

/// The first `n` points to `n - 2` pixels.
#[inline(always)]
unsafe fn backward<S: Simd>(n: usize, [a, b, c, d, e, f]: [S::Vector; 6]) -> [S::Vector; 6] {
    let (near_sum, near_gap, far_sum, far_gap) = (S::add(b, c), S::sub(b, c), S::add(d, e), S::sub(d, e));
    if n == 4 {
        return [S::add(a, near_sum), S::add(near_gap, d), c, d, e, f];
    }
    [
        S::add(S::add(a, near_sum), far_sum),
        S::mul_add(S::splat(2.0), far_gap, near_gap),
        S::mul_add(S::splat(4.0), far_sum, near_sum),
        S::mul_add(S::splat(8.0), far_gap, S::add(near_gap, f)),
        e,
        f,
    ]
}
