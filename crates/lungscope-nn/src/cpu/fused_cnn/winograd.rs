//! 3×3 convolution by Winograd's method (Lavin and Gray 2016).
//!
//! Each patch of the input is transformed to as many points as it has pixels. Each point is then one matrix product
//! over the channels, and the results are transformed back to the patch's inner pixels. In f32, patches of 6×6, which
//! is F(4×4, 3×3), need a quarter of the multiplications. Those would magnify rounding too much in bf16 and int8, which
//! therefore use patches of 4×4, F(2×2, 3×3), and need four ninths.
//!
//! # Safety
//! As in `conv`.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::needless_range_loop)]

use std::ops::Range;

use super::conv::Memory;
use super::epilogue::ToScratch;
use super::plan::Step;
use crate::Precision;
use crate::cpu::dispatch::Format;
use crate::cpu::gemm::WORD_BYTES;
use crate::cpu::gemm::microkernel::{StridedLhs, multiply};
use crate::cpu::simd::{Arithmetic, Element, Simd, vectorise};

pub const fn patch_side(precision: Precision) -> usize {
    if matches!(precision, Precision::F32) { 6 } else { 4 }
}

/// The point that sums its pixels, and the only one that reaches every output unchanged. It carries the bias.
pub const SUM_POINT: (usize, usize) = (1, 1);

/// How int8 quantises a point of a 4×4 patch: its scale as a multiple of the input's, and its zero point.
///
/// Every point adds or subtracts four pixels. Differences seldom reach their full range, so they get finer steps.
pub const fn point_quantisation(y: usize, x: usize) -> (f32, f32) {
    match (y, x) {
        SUM_POINT => (4.0, 0.0),
        (1, _) | (_, 1) => (3.0, 128.0),
        _ => (2.0, 128.0),
    }
}

/// The weight transform: the points of a 3×3 kernel, in the first rows and columns of the result.
pub fn transform_kernel(kernel: &[f32], precision: Precision) -> [[f32; 6]; 6] {
    let line = |a: f32, b: f32, c: f32| {
        let outer = a + c;
        let mixed = a / 24.0 + c / 6.0;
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
    pub fn new(format: Format, step: &Step) -> Self {
        Self { offset: step.output, channels: step.channels, words: step.channels * format.element_bytes / WORD_BYTES }
    }
}

/// Patches transformed at a time, so that they stay in the L2 cache.
const BLOCK_PATCHES: usize = 54;

/// Words from one point's matrix to the next. The extra cache line keeps them from sharing cache sets.
pub fn point_stride(row_words: usize) -> usize {
    BLOCK_PATCHES * row_words + 16
}

pub unsafe fn convolve<A: Arithmetic>(ops: A, step: &Step, input: &Input, memory: &Memory) {
    let filters = &step.filters;
    let side = step.side;
    let points = Points { start: memory.at(step.scratch), stride: point_stride(input.words), row: input.words, side };
    let start = points.start.add(filters.points * points.stride);
    let products = Points { start, stride: point_stride(filters.width), row: filters.width, side };
    let patches = side.div_ceil(patch_side(A::Element::PRECISION) - 2).pow(2);
    let image = memory.at(input.offset);
    let zeros = memory.at(0);
    for first in (0..patches).step_by(BLOCK_PATCHES) {
        let block = first..patches.min(first + BLOCK_PATCHES);
        vectorise!(ops, points.transform_input(ops, block.clone(), image, zeros, input.channels));
        for column in (0..step.channels).step_by(filters.width) {
            for point in 0..filters.points {
                let lhs = StridedLhs::row_major(points.at(point, 0), input.words, input.words);
                let (header, panel) = memory.panel(filters, column, point);
                let epilogue = ToScratch { header, floats: products.at(point, 0), first_row: 0 };
                multiply(ops, &lhs, panel, 0..block.len(), &epilogue);
            }
            let output = memory.at::<A::Element>(step.output).add(column);
            vectorise!(ops, products.transform_output(ops, block.clone(), output, step.channels));
        }
    }
}

/// For each point, a matrix with a row for each patch of a block. Lengths are in words.
#[derive(Clone, Copy)]
struct Points {
    start: *mut f32,
    stride: usize,
    row: usize,
    /// The side of the image, in pixels.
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
    unsafe fn transform_input<A: Arithmetic>(
        self,
        ops: A,
        patches: Range<usize>,
        image: *mut A::Element,
        zeros: *mut A::Element,
        channels: usize,
    ) {
        let simd = ops.simd();
        let n = patch_side(A::Element::PRECISION);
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
            for channel in (0..channels).step_by(A::LANES) {
                let mut lines = [[simd.splat(0.0); 6]; 6];
                for y in 0..n {
                    for x in 0..n {
                        lines[y][x] = ops.load_activations(pixels[y][x].add(channel));
                    }
                    lines[y] = forward(simd, n, lines[y]);
                }
                for x in 0..n {
                    let mut column = forward(simd, n, column_of(&lines, x));
                    for y in 0..n {
                        if A::Element::QUANTISED {
                            let (step, zero) = point_quantisation(y, x);
                            column[y] = simd.mul_add(column[y], simd.splat(1.0 / step), simd.splat(zero));
                        }
                        ops.store_activations(self.at(n * y + x, row).cast::<A::Element>().add(channel), [column[y]]);
                    }
                }
            }
        }
    }

    /// The output transform, followed by the ReLU.
    #[inline(always)]
    unsafe fn transform_output<A: Arithmetic>(
        self,
        ops: A,
        patches: Range<usize>,
        image: *mut A::Element,
        channels: usize,
    ) {
        let simd = ops.simd();
        let n = patch_side(A::Element::PRECISION);
        for (row, patch) in patches.enumerate() {
            let (top, left) = self.corner(patch, n - 2);
            for channel in (0..self.row).step_by(A::LANES) {
                let mut lines = [[simd.splat(0.0); 6]; 6];
                for y in 0..n {
                    for x in 0..n {
                        lines[y][x] = simd.load(self.at(n * y + x, row).add(channel));
                    }
                    lines[y] = backward(simd, n, lines[y]);
                }
                for x in 0..n - 2 {
                    let column = backward(simd, n, column_of(&lines, x));
                    for y in 0..n - 2 {
                        if top + y < self.side && left + x < self.side {
                            ops.store_relu(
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

/// The input transform along one axis, from the first `n` pixels to `n` points.
#[inline(always)]
fn forward<S: Simd>(simd: S, n: usize, [a, b, c, d, e, f]: [S::Vector; 6]) -> [S::Vector; 6] {
    if n == 4 {
        return [simd.sub(a, c), simd.add(b, c), simd.sub(c, b), simd.sub(d, b), e, f];
    }
    let even = simd.mul_add(simd.splat(-4.0), c, e);
    let odd = simd.mul_add(simd.splat(-4.0), b, d);
    let even_difference = simd.sub(e, c);
    let odd_difference = simd.sub(d, b);
    [
        simd.mul_add(simd.splat(-4.0), simd.sub(c, a), even_difference),
        simd.add(even, odd),
        simd.sub(even, odd),
        simd.mul_add(simd.splat(2.0), odd_difference, even_difference),
        simd.mul_add(simd.splat(-2.0), odd_difference, even_difference),
        simd.mul_add(simd.splat(-4.0), odd_difference, simd.sub(f, d)),
    ]
}

/// The output transform along one axis, from the first `n` points to `n - 2` pixels.
#[inline(always)]
fn backward<S: Simd>(simd: S, n: usize, [a, b, c, d, e, f]: [S::Vector; 6]) -> [S::Vector; 6] {
    let near_sum = simd.add(b, c);
    let near_difference = simd.sub(b, c);
    let far_sum = simd.add(d, e);
    let far_difference = simd.sub(d, e);
    if n == 4 {
        return [simd.add(a, near_sum), simd.add(near_difference, d), c, d, e, f];
    }
    [
        simd.add(simd.add(a, near_sum), far_sum),
        simd.mul_add(simd.splat(2.0), far_difference, near_difference),
        simd.mul_add(simd.splat(4.0), far_sum, near_sum),
        simd.mul_add(simd.splat(8.0), far_difference, simd.add(near_difference, f)),
        e,
        f,
    ]
}
