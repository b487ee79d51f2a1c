//! The gradient of a convolution's weights: windowsᵀ × output gradient, which sums over every pixel of the batch.
//!
//! The sum runs over pixels, so a word of bf16 must hold two pixels and not two channels. Both factors are therefore
//! copied, the windows as in im2col, a few pixels at a time.

use std::ops::Range;
use std::sync::{Mutex, PoisonError};

use super::conv::{Indirection, PADDING};
use super::layout::{FilterLayout, Images, PANEL_WIDTH, panels};
use super::threads::Threads;
use crate::cpu::buffer::{Buffer, Pool};
use crate::cpu::gemm::{self, Addend, COLUMN_MULTIPLE, LeftMatrix, OutputMatrix, RightMatrix, WORD_BYTES};
use crate::cpu::maths::add_scaled;
use crate::cpu::simd::{FloatArithmetic, FloatElement, vectorise};

/// The rows and columns of the weights in one block of work, which stay in the L2 cache.
pub const BLOCK_ROWS: usize = 288;
const BLOCK_COLUMNS: usize = 4 * PANEL_WIDTH;

/// Words of pixels that are copied at a time, so that a panel of them stays in the L1 cache.
const COPY_WORDS: usize = 96;

/// Words from one pixel's copied windows to the next, with one vector to spare, in an odd number of cache lines.
fn window_stride(rows: usize) -> usize {
    ((rows.div_ceil(COLUMN_MULTIPLE) + 1) | 1) * COLUMN_MULTIPLE
}

pub struct WeightGradient<'a, E> {
    pub table: &'a Indirection,
    pub filters: FilterLayout,
    pub gradient: Images<'a, E>,
    pub input: Images<'a, E>,
    pub zeros: &'a [E],
}

impl<E: FloatElement> WeightGradient<'_, E> {
    pub fn add_to<A: FloatArithmetic<Element = E>>(
        &self,
        ops: A,
        total: &mut [f32],
        scratch: &Pool<Buffer>,
        threads: Threads,
    ) {
        let filters = self.filters;
        let pixels = self.gradient.pixels();
        let height = filters.rows().div_ceil(filters.rows().div_ceil(BLOCK_ROWS)).next_multiple_of(6);
        let down = filters.rows().div_ceil(height);
        let across = filters.columns().div_ceil(BLOCK_COLUMNS);
        // Small weights make too few blocks to keep every thread busy, so their pixels are divided too.
        let pixel_parts = if threads == Threads::Pool { 32_usize.div_ceil(down * across) } else { 1 };
        let part_len = pixels.div_ceil(pixel_parts).next_multiple_of(8 * COPY_WORDS);
        let total = Mutex::new(total);
        threads.each(down * across, &|index| {
            let top = index % down * height;
            let left = index / down * BLOCK_COLUMNS;
            let rows = top..filters.rows().min(top + height);
            let columns = left..filters.columns().min(left + BLOCK_COLUMNS);
            let sums = threads.sum(pixels, part_len, rows.len() * columns.len(), &|pixels, sums| {
                self.sum_block(ops, rows.clone(), columns.clone(), pixels, scratch, sums);
            });
            let mut total = total.lock().unwrap_or_else(PoisonError::into_inner);
            vectorise!(ops, {
                for (column, width) in panels(columns) {
                    for (row, sums) in rows.clone().zip(sums[(column - left) * rows.len()..].chunks(width)) {
                        // Skip the row that pads a line to an even length: it was multiplied by a pixel outside the window.
                        if row % filters.line() < filters.size[1] * filters.inputs {
                            add_scaled(&mut total[column * filters.rows() + row * width..], sums, 1.0);
                        }
                    }
                }
            });
        });
    }

    /// Adds the terms of some `pixels` to the `sums` of one block of weights, which are in panels.
    pub fn sum_block<A: FloatArithmetic<Element = E>>(
        &self,
        ops: A,
        rows: Range<usize>,
        columns: Range<usize>,
        pixels: Range<usize>,
        scratch: &Pool<Buffer>,
        sums: &mut [f32],
    ) {
        scratch.with(
            || Buffer::zeroed(COPY_WORDS * (window_stride(BLOCK_ROWS) + BLOCK_COLUMNS) * WORD_BYTES),
            |scratch| self.sum_in_scratch(ops, rows, columns, pixels, scratch.floats_mut(), sums),
        );
    }

    fn sum_in_scratch<A: FloatArithmetic<Element = E>>(
        &self,
        ops: A,
        rows: Range<usize>,
        columns: Range<usize>,
        pixels: Range<usize>,
        scratch: &mut [f32],
        sums: &mut [f32],
    ) {
        let (gradients, windows) = scratch.split_at_mut(COPY_WORDS * BLOCK_COLUMNS);
        for first in pixels.clone().step_by(COPY_WORDS * E::PER_WORD) {
            let copied = first..pixels.end.min(first + COPY_WORDS * E::PER_WORD);
            vectorise!(ops, self.copy_windows(copied.clone(), rows.clone(), windows));
            vectorise!(ops, self.copy_gradients(copied.clone(), columns.clone(), gradients));
            let left = LeftMatrix::column_major(windows, copied.len().div_ceil(E::PER_WORD), window_stride(rows.len()));
            for (column, width) in panels(0..columns.len()) {
                let data = &gradients[column * COPY_WORDS..];
                let right = RightMatrix { data, columns: width, stride: width, prefetch: &data[..0] };
                let data = &mut sums[column * rows.len()..][..rows.len() * width];
                gemm::multiply(
                    ops,
                    rows.len(),
                    left,
                    right,
                    OutputMatrix { data, stride: width, addend: Addend::Output },
                );
            }
        }
    }

    #[inline(always)]
    fn copy_windows(&self, copied: Range<usize>, rows: Range<usize>, windows: &mut [f32]) {
        let table = self.table;
        let tap_length = table.tap_length();
        let group_rows = table.group_rows();
        let group_length = table.group_images() * self.input.layout.len();
        let first_tap = rows.start / tap_length;
        let last_tap = (rows.end - 1) / tap_length;
        // The next pixel, as the offset of its group of images and its row in the table.
        let mut next = (copied.start / group_rows * group_length, copied.start % group_rows);
        for (pixel, words) in copied.clone().step_by(E::PER_WORD).zip(windows.chunks_mut(window_stride(rows.len()))) {
            // If the last word has no second pixel, the first is repeated. It is multiplied by a gradient of zero.
            let mut pair = [next; 2];
            for pixel_at in pair.iter_mut().take(E::PER_WORD.min(copied.end - pixel)) {
                *pixel_at = next;
                next = if next.1 + 1 == group_rows { (next.0 + group_length, 0) } else { (next.0, next.1 + 1) };
            }
            for tap in first_tap..last_tap + 1 {
                let first_row = tap * tap_length;
                let span = first_row.max(rows.start)..rows.end.min(first_row + tap_length);
                let mut values = [self.zeros; 2];
                for (values, &(images, row)) in values.iter_mut().zip(&pair).take(E::PER_WORD) {
                    let source = table.source(row, tap);
                    if source != PADDING {
                        *values = &self.input.data[images + source as usize + span.start - first_row..];
                    }
                }
                interleave(values[0], values[E::PER_WORD - 1], &mut words[span.start - rows.start..], span.len());
            }
        }
    }

    #[inline(always)]
    fn copy_gradients(&self, copied: Range<usize>, columns: Range<usize>, gradients: &mut [f32]) {
        let zeros = [E::from_f32(0.0); PANEL_WIDTH];
        for (column, width) in panels(columns.clone()) {
            let row = |pixel: usize| {
                if pixel < copied.end {
                    &self.gradient.data[pixel * self.gradient.layout.stride + column..]
                } else {
                    &zeros
                }
            };
            let words = gradients[(column - columns.start) * COPY_WORDS..].chunks_mut(width);
            for (pixel, words) in copied.clone().step_by(E::PER_WORD).zip(words) {
                interleave(row(pixel), row(pixel + E::PER_WORD - 1), words, width);
            }
        }
    }
}

/// Makes at least `count` words from two pixels, a whole vector at a time.
#[inline(always)]
fn interleave<E: FloatElement>(a: &[E], b: &[E], words: &mut [f32], count: usize) {
    let a = a.as_chunks::<COLUMN_MULTIPLE>().0;
    let b = b.as_chunks::<COLUMN_MULTIPLE>().0;
    let words = words.as_chunks_mut().0;
    for index in 0..count.div_ceil(COLUMN_MULTIPLE) {
        let a = a[index];
        let b = b[index];
        words[index] = std::array::from_fn::<_, COLUMN_MULTIPLE, _>(|lane| a[lane].pack_word(b[lane]));
    }
}
