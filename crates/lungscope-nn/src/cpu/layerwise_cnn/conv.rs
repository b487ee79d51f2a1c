//! The kernel for convolution and for the gradient of its input.
//!
//! Both are a GEMM of windows by panels of weights. The windows are read in place through an indirection table, so
//! there is no im2col copy.
#![allow(unsafe_code)]

use std::sync::atomic::{AtomicPtr, Ordering};

use super::layout::{FilterLayout, ImageLayout, Images, PANEL_WIDTH, panels};
use super::run::Output;
use super::threads::Threads;
use crate::cpu::gemm::microkernel::{Epilogue, Lhs, RawPanel, multiply};
use crate::cpu::gemm::{COLUMN_MULTIPLE, WORD_BYTES, extent};
use crate::cpu::simd::{Arithmetic, Element, FloatArithmetic, FloatElement, Simd, Vector};
use crate::graph::Window;

/// The source of a tap that lies in the padding.
pub const PADDING: u32 = u32::MAX;

/// The fewest rows that are worth a pass over the weights.
const MIN_BLOCK_ROWS: usize = 192;

/// The elements of the input that a block of rows should cover, since it is read again for each panel.
const BLOCK_ELEMENTS: usize = 32_768;

/// The output channels in one chunk of work.
const STRIP_WIDTH: usize = 2 * PANEL_WIDTH;

/// What some output pixels read, and where they are written. Each pixel is one row of the GEMM.
///
/// A table covers a group of images, so that small images still make enough rows. [`convolve`] trusts its offsets, so
/// it cannot be changed once made.
pub struct Indirection {
    input: ImageLayout,
    output: ImageLayout,
    /// For each tap, the first row of the filter that it is multiplied by.
    filter_rows: Vec<usize>,
    /// Elements in a tap: an even number, so that they make whole words of bf16.
    tap_length: usize,
    /// How many elements are read from the start of an image. Rounding taps up can take this past the image's end.
    input_extent: usize,
    group_images: usize,
    rows_per_image: usize,
    /// For each row and tap, an offset from the group's first input image.
    sources: Vec<u32>,
    /// For each row, an offset from the group's first output image.
    targets: Vec<u32>,
}

impl Indirection {
    /// The table for some distinct `pixels` of the `output`. `source` finds one tap of one pixel in the `input`.
    fn new(
        filter_rows: Vec<usize>,
        tap_length: usize,
        [input, output]: [ImageLayout; 2],
        pixels: &[[usize; 2]],
        source: impl Fn([usize; 2], usize) -> Option<usize>,
    ) -> Self {
        let tap_length = tap_length.next_multiple_of(2);
        let group_images = MIN_BLOCK_ROWS.div_ceil(pixels.len());
        let narrow = |offset: usize| u32::try_from(offset).expect("sides are limited");
        let mut sources = Vec::new();
        let mut targets = Vec::new();
        let mut input_extent = 0;
        for image in 0..group_images {
            for &[y, x] in pixels {
                assert!(y < output.side && x < output.side, "a target lies outside the output");
                targets.push(narrow(image * output.len() + y * output.line() + x * output.stride));
                for tap in 0..filter_rows.len() {
                    let Some(offset) = source([y, x], tap) else {
                        sources.push(PADDING);
                        continue;
                    };
                    sources.push(narrow(image * input.len() + offset));
                    input_extent = input_extent.max(offset + tap_length);
                }
            }
        }
        let rows_per_image = pixels.len();
        Self { input, output, filter_rows, tap_length, input_extent, group_images, rows_per_image, sources, targets }
    }

    pub fn forward(window: Window, input: ImageLayout, output: ImageLayout) -> Self {
        let [height, width] = window.size;
        let ends = [window.position(1, 0, 0), window.position(1, output.side - 1, width - 1)];
        // If no padding of channels or of pixels interrupts a line of the window, the whole line is one tap.
        let lines_are_contiguous = input.stride == input.channels && ends.iter().all(|&x| input.at(0, x).is_some());
        let tap_pixels = if lines_are_contiguous { width } else { 1 };
        let tap_length = (tap_pixels * input.channels).next_multiple_of(2);
        let source = |[y, x]: [usize; 2], tap: usize| {
            let first = tap * tap_pixels;
            input.at(window.position(0, y, first / width), window.position(1, x, first % width))
        };
        let filter_rows = (0..height * width / tap_pixels).map(|tap| tap * tap_length).collect();
        Self::new(filter_rows, tap_length, [input, output], &lattice([0; 2], 1, output.side), source)
    }

    /// The tables for the gradient of the `input`. With a stride, which taps reach a pixel depends on its phase (its
    /// position modulo the stride), so each phase has its own table.
    pub fn backward(window: Window, input: ImageLayout, output: ImageLayout) -> Vec<Self> {
        let stride = window.stride as isize;
        // How far from the first window is the one that puts a `tap` on a `pixel`.
        let window_offset = |pixel: [usize; 2], tap: [usize; 2]| {
            [0, 1].map(|axis| pixel[axis] as isize - window.position(axis, 0, tap[axis]))
        };
        let table = |phase: [usize; 2]| {
            let mut taps: Vec<_> = (0..window.size[0]).flat_map(|y| (0..window.size[1]).map(move |x| [y, x])).collect();
            taps.retain(|&tap| window_offset(phase, tap).iter().all(|offset| offset % stride == 0));
            let source = |pixel, tap: usize| {
                let [y, x] = window_offset(pixel, taps[tap]);
                output.at(y / stride, x / stride)
            };
            let rows = taps.iter().map(|[y, x]| (y * window.size[1] + x) * input.channels).collect();
            Self::new(rows, output.channels, [output, input], &lattice(phase, window.stride, input.side), source)
        };
        lattice([0; 2], 1, window.stride.min(input.side)).into_iter().map(table).collect()
    }

    pub fn tap_length(&self) -> usize {
        self.tap_length
    }

    pub fn group_images(&self) -> usize {
        self.group_images
    }

    pub fn group_rows(&self) -> usize {
        self.group_images * self.rows_per_image
    }

    /// The offset of a tap from the group's first input image, or [`PADDING`].
    #[inline(always)]
    pub fn source(&self, row: usize, tap: usize) -> u32 {
        self.sources[row * self.filter_rows.len() + tap]
    }

    /// The words in one window, and so the rows that it needs of each panel.
    fn depth<E: Element>(&self) -> usize {
        self.filter_rows.len() * self.tap_length / E::PER_WORD
    }
}

/// The pixels from `first` on that are a `step` apart.
fn lattice(first: [usize; 2], step: usize, side: usize) -> Vec<[usize; 2]> {
    (first[0]..side).step_by(step).flat_map(|y| (first[1]..side).step_by(step).map(move |x| [y, x])).collect()
}

/// Packs `weights` into `transposed`, with inputs and outputs swapped, for the `tables` of an input gradient.
pub fn transpose_weights<'a, E: FloatElement>(
    tables: &[Indirection],
    filters: FilterLayout,
    weights: &[f32],
    transposed: &'a mut [f32],
    threads: Threads,
) -> &'a [f32] {
    let filter_rows: Vec<_> = tables.iter().flat_map(|table| table.filter_rows.iter().copied()).collect();
    let tap_words = tables[0].tap_length / E::PER_WORD;
    let depth = filter_rows.len() * tap_words;
    let transposed = &mut transposed[..depth * filters.inputs.next_multiple_of(COLUMN_MULTIPLE)];
    threads.chunks(transposed, (PANEL_WIDTH * depth).max(1), &|start, words| {
        let first = start / depth;
        for (column, width) in panels(first..first + words.len() / depth) {
            let panel = &mut words[(column - first) * depth..][..width * depth];
            if column + width > filters.inputs {
                panel.fill(0.0);
            }
            for (&filter_row, tap) in filter_rows.iter().zip(panel.chunks_mut(tap_words * width)) {
                for (output, outputs) in panels(0..filters.columns()) {
                    let from = &weights[output * filters.rows() + (filter_row + column) * outputs..];
                    let rows = from.chunks(outputs).take(width.min(filters.inputs - column));
                    for (input, row) in rows.enumerate() {
                        let to = tap.iter_mut().skip(output / E::PER_WORD * width + input).step_by(width);
                        for (word, pair) in to.zip(row.chunks_exact(E::PER_WORD)) {
                            *word = E::from_f32(pair[0]).pack_word(E::from_f32(pair[E::PER_WORD - 1]));
                        }
                    }
                }
            }
        }
    });
    transposed
}

/// Writes the pixels of every table. Each panel of `weights` has the rows of one table after another, and taps in the
/// padding read `zeros`.
///
/// Panics if a table was made for other layouts, or a slice has the wrong length.
pub fn convolve<A: FloatArithmetic>(
    ops: A,
    tables: &[Indirection],
    input: Images<A::Element>,
    zeros: &[A::Element],
    weights: &[f32],
    bias: Option<&[f32]>,
    out: Output<A::Element>,
) {
    let depth: usize = tables.iter().map(Indirection::depth::<A::Element>).sum();
    let columns = out.layout.stride;
    let output_len = out.layout.len();
    assert_eq!(weights.len(), depth * columns, "the weights have the wrong length");
    assert_eq!(out.data.len(), input.count.saturating_mul(output_len), "the output has the wrong length");
    assert!(bias.is_none_or(|bias| bias.len() == columns), "the bias has the wrong length");
    for table in tables {
        assert!(table.input == input.layout && table.output == out.layout, "the table was made for other layouts");
        assert!(
            input.data.len() >= extent(input.count, input.layout.len(), table.input_extent),
            "the input is too short"
        );
        assert!(zeros.len() >= table.tap_length, "the zeros are too short");
    }

    // Chunks write pixels and channels that interleave, so they cannot each be given a slice of the output.
    let output = AtomicPtr::new(out.data.as_mut_ptr());
    let strips = columns.div_ceil(STRIP_WIDTH);
    let mut first_word = 0;
    for table in tables {
        let group_rows = table.group_images.min(input.count) * table.rows_per_image;
        let wanted_rows = (BLOCK_ELEMENTS / input.layout.stride).clamp(MIN_BLOCK_ROWS, 8 * MIN_BLOCK_ROWS);
        // The microkernel takes 4 or 6 rows at once, and 12 is a multiple of both.
        let block_rows = group_rows.div_ceil((group_rows / wanted_rows).max(1)).next_multiple_of(12);
        let blocks = group_rows.div_ceil(block_rows);
        // One chunk of work is one strip of channels, of one block of rows, of one group of images.
        out.threads.each(input.count.div_ceil(table.group_images) * blocks * strips, &|chunk| {
            let image = chunk / strips / blocks * table.group_images;
            let first = chunk / strips % blocks * block_rows;
            let strip = chunk % strips;
            let end = (first + block_rows).min(table.group_images.min(input.count - image) * table.rows_per_image);
            let images = input.data[image * input.layout.len()..].as_ptr();
            let lhs = Gather { table, images, zeros: zeros.as_ptr(), end };
            for (column, width) in panels(strip * STRIP_WIDTH..columns.min((strip + 1) * STRIP_WIDTH)) {
                let panel = &weights[column * depth + first_word * width..];
                // The instruction set may take fewer columns at once than a stored panel has.
                let part_width = width.min(A::MAX_PANEL_WIDTH);
                for part in (0..width).step_by(part_width) {
                    let part_of_panel = RawPanel {
                        start: panel.as_ptr().wrapping_add(part),
                        columns: part_width,
                        stride: width,
                        prefetch: panel[panel.len().min(width * depth)..].as_ptr().cast(),
                        prefetch_bytes: width * depth * WORD_BYTES,
                    };
                    let scatter = Scatter::<A> {
                        targets: &table.targets[..end],
                        start: output.load(Ordering::Relaxed).wrapping_add(image * output_len + column + part),
                        bias: bias.map(|bias| &bias[column + part..]),
                    };
                    // SAFETY: the assertions above cover every offset in the table and every row of the panel, and
                    // `end` keeps to images that exist. No other chunk writes these rows and columns of the output.
                    unsafe { multiply(ops, &lhs, part_of_panel, first..end, &scatter) };
                }
            }
        });
        first_word += table.depth::<A::Element>();
    }
}

/// The windows of the rows before `end`. The row past that, which makes up a pair, reads the last window again.
struct Gather<'a, E> {
    table: &'a Indirection,
    images: *const E,
    zeros: *const E,
    end: usize,
}

impl<E: Element> Lhs for Gather<'_, E> {
    #[inline(always)]
    fn taps(&self) -> usize {
        self.table.filter_rows.len()
    }
    #[inline(always)]
    unsafe fn words(&self, _: usize) -> usize {
        self.table.tap_length / E::PER_WORD
    }
    #[inline(always)]
    fn word_stride(&self) -> usize {
        WORD_BYTES
    }
    #[inline(always)]
    unsafe fn start(&self, row: usize, tap: usize) -> *const u8 {
        // SAFETY: the rows before `end` are in the table, and the caller vouches for the tap.
        let source = unsafe { *self.table.sources.get_unchecked(row.min(self.end - 1) * self.taps() + tap) };
        std::hint::select_unpredictable(source == PADDING, self.zeros, self.images.wrapping_add(source as usize)).cast()
    }
}

/// The epilogue that adds the bias, and stores each row that has a target.
struct Scatter<'a, A: Arithmetic> {
    targets: &'a [u32],
    start: *mut A::Element,
    bias: Option<&'a [f32]>,
}

impl<A: Arithmetic> Epilogue<A> for Scatter<'_, A> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop)]
    unsafe fn finish<const R: usize, const V: usize>(&self, ops: A, row: usize, mut sums: [[Vector<A>; V]; R]) {
        let Self { targets, start, bias } = *self;
        let simd = ops.simd();
        // SAFETY: the caller vouches that the bias and every target pixel have all the columns of the panel.
        unsafe {
            for r in 0..R {
                if let Some(bias) = bias {
                    for v in 0..V {
                        sums[r][v] = simd.add(sums[r][v], simd.load(bias.as_ptr().add(v * A::LANES)));
                    }
                }
                if let Some(&target) = targets.get(row + r) {
                    ops.store_activations(start.add(target as usize), sums[r]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cpu::simd::F32;
    use crate::cpu::simd::portable::Portable;

    const IMAGE: ImageLayout = ImageLayout { side: 2, channels: 16, stride: 16, border: 0 };

    /// The operands of a padded 3×3 convolution of two images, with every input, weight and bias one.
    struct Operands {
        input_layout: ImageLayout,
        input: Vec<f32>,
        zeros: Vec<f32>,
        weights: Vec<f32>,
        bias: Vec<f32>,
        output: Vec<f32>,
    }

    fn convolve_after(change: impl FnOnce(&mut Operands)) -> Vec<f32> {
        let mut operands = Operands {
            input_layout: IMAGE,
            input: vec![1.0; 2 * IMAGE.len()],
            zeros: vec![0.0; 16],
            weights: vec![1.0; 9 * 16 * 16],
            bias: vec![1.0; 16],
            output: vec![0.0; 2 * IMAGE.len()],
        };
        change(&mut operands);
        let Operands { input_layout, input, zeros, weights, bias, mut output } = operands;
        let table = Indirection::forward(Window { size: [3; 2], stride: 1, padding: [1; 2] }, IMAGE, IMAGE);
        let input = Images { layout: input_layout, count: 2, data: &input };
        let out = Output { layout: IMAGE, data: &mut output, first: None, threads: Threads::Calling };
        convolve(F32(Portable), &[table], input, &zeros, &weights, Some(&bias), out);
        output
    }

    fn shorten(values: &mut Vec<f32>) {
        values.pop();
    }

    #[test]
    fn slices_of_the_least_length_are_accepted() {
        // Every window covers the image's 4 pixels of 16 channels.
        assert_eq!(convolve_after(|_| {}), vec![4.0 * 16.0 + 1.0; 2 * IMAGE.len()]);
    }

    #[test]
    #[should_panic(expected = "the input is too short")]
    fn a_short_input_is_refused() {
        convolve_after(|operands| shorten(&mut operands.input));
    }

    #[test]
    #[should_panic(expected = "the zeros are too short")]
    fn too_few_zeros_are_refused() {
        convolve_after(|operands| shorten(&mut operands.zeros));
    }

    #[test]
    #[should_panic(expected = "the weights have the wrong length")]
    fn short_weights_are_refused() {
        convolve_after(|operands| shorten(&mut operands.weights));
    }

    #[test]
    #[should_panic(expected = "the bias has the wrong length")]
    fn a_short_bias_is_refused() {
        convolve_after(|operands| shorten(&mut operands.bias));
    }

    #[test]
    #[should_panic(expected = "the output has the wrong length")]
    fn a_short_output_is_refused() {
        convolve_after(|operands| shorten(&mut operands.output));
    }

    #[test]
    #[should_panic(expected = "the table was made for other layouts")]
    fn the_table_of_a_larger_image_is_refused() {
        convolve_after(|operands| operands.input_layout.side = 1);
    }
}
