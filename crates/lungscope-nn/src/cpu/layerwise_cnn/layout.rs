//! How images and parameters lie in memory. Channels are padded to whole vectors, and the padding is always zero.

use std::ops::Range;

use crate::cpu::gemm::COLUMN_MULTIPLE;
use crate::graph::Shape;

/// Elements after the last image of a tensor that may be read, so that copies can go by whole vectors.
pub const TAIL_PADDING: usize = 32;

/// Columns in a full panel, whatever the instruction set, so that stored training can go on with another.
pub const PANEL_WIDTH: usize = 64;

/// How the pixels of one image lie, in NHWC order.
#[derive(Clone, Copy, PartialEq)]
pub struct ImageLayout {
    pub side: usize,
    pub channels: usize,
    /// Elements from one pixel to the next.
    pub stride: usize,
    /// The width of a frame of zero pixels. Only the input tile has one, and only its channels are not padded.
    pub border: usize,
}

impl ImageLayout {
    pub fn new(shape: &Shape) -> Self {
        let channels = shape.channels();
        Self { side: shape.side(), channels, stride: channels.next_multiple_of(COLUMN_MULTIPLE), border: 0 }
    }

    /// Elements from one line of pixels to the next.
    pub fn line(&self) -> usize {
        (self.side + 2 * self.border) * self.stride
    }

    pub fn len(&self) -> usize {
        (self.side + 2 * self.border) * self.line()
    }

    /// The offset of a pixel, unless it lies outside the image and its border.
    pub fn at(&self, y: isize, x: isize) -> Option<usize> {
        let stored = |position| self.border.checked_add_signed(position).filter(|&at| at < self.side + 2 * self.border);
        Some(stored(y)? * self.line() + stored(x)? * self.stride)
    }
}

/// A batch of images, followed by [`TAIL_PADDING`].
#[derive(Clone, Copy)]
pub struct Images<'a, E> {
    pub layout: ImageLayout,
    pub count: usize,
    pub data: &'a [E],
}

impl<E> Images<'_, E> {
    pub fn pixels(&self) -> usize {
        self.count * self.layout.side.pow(2)
    }
}

/// The first column and the width of each panel in a range of padded `columns`.
pub fn panels(mut columns: Range<usize>) -> impl Iterator<Item = (usize, usize)> + Clone {
    std::iter::from_fn(move || {
        let first = columns.start;
        let width = PANEL_WIDTH.min(1 << columns.len().checked_ilog2()?);
        columns.start += width;
        Some((first, width))
    })
}

/// A parameter as a matrix with a column for each output channel, and a row for each weight (`[y][x][input]`) of a filter.
#[derive(Clone, Copy)]
pub struct FilterLayout {
    pub outputs: usize,
    pub inputs: usize,
    pub size: [usize; 2],
}

impl FilterLayout {
    pub fn new(shape: &Shape) -> Self {
        let dim = |axis: usize| shape.dims.get(axis).copied().unwrap_or(1);
        Self { outputs: dim(0), inputs: dim(1), size: [dim(2), dim(3)] }
    }

    /// Whether it goes through the microkernel, and so is cut into panels. Biases and depthwise filters do not.
    pub fn is_dense(&self) -> bool {
        self.inputs > 1
    }

    /// Rows from one line of the filter to the next: an even number if dense, so that they pair into words of bf16.
    pub fn line(&self) -> usize {
        (self.size[1] * self.inputs).next_multiple_of(if self.is_dense() { 2 } else { 1 })
    }

    pub fn rows(&self) -> usize {
        self.size[0] * self.line()
    }

    pub fn columns(&self) -> usize {
        self.outputs.next_multiple_of(COLUMN_MULTIPLE)
    }

    pub fn len(&self) -> usize {
        self.rows() * self.columns()
    }

    /// Calls `visit` with each number's index in PyTorch's order, and its index in this layout.
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        let area = self.size[0] * self.size[1];
        let rows = self.rows();
        let row = |index: usize| {
            index % area / self.size[1] * self.line() + index % self.size[1] * self.inputs + index / area
        };
        let filter: Vec<_> = (0..self.inputs * area).map(row).collect();
        let panels = if self.is_dense() { panels(0..self.columns()).collect() } else { vec![(0, self.columns())] };
        for (first, width) in panels {
            // A few rows at a time stay in the cache while every column passes.
            for (block, some_rows) in filter.chunks(PANEL_WIDTH).enumerate() {
                for output in first..self.outputs.min(first + width) {
                    let pytorch_index = output * filter.len() + block * PANEL_WIDTH;
                    let stored_index = first * rows + output - first;
                    some_rows
                        .iter()
                        .enumerate()
                        .for_each(|(index, row)| visit(pytorch_index + index, stored_index + row * width));
                }
            }
        }
    }
}
