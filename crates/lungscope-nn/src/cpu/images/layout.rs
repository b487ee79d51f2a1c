//! How images and parameters lie in memory. Channels are padded to whole vectors, and the padding is always zero.

use std::ops::Range;

use crate::cpu::kernel::COLUMN_GROUP;
use crate::graph::Shape;

/// Elements after the last image of a tensor that may be read, so that copies can go by whole vectors.
pub const SLACK: usize = 32;

/// Columns in a full panel, whatever the instruction set, so that stored training can go on with another.
pub const PANEL: usize = 64;

/// The pixels of one image.
#[derive(Clone, Copy)]
pub struct Grid {
    pub side: usize,
    pub channels: usize,
    /// Elements from one pixel to the next.
    pub stride: usize,
    /// Pixels of zeros all round. Only the input has them, and no padding of its three channels.
    pub border: usize,
}

impl Grid {
    pub fn new(shape: &Shape) -> Self {
        let channels = shape.channels();
        Self { side: shape.side(), channels, stride: channels.next_multiple_of(COLUMN_GROUP), border: 0 }
    }

    pub fn line(&self) -> usize {
        (self.side + 2 * self.border) * self.stride
    }

    pub fn len(&self) -> usize {
        (self.side + 2 * self.border) * self.line()
    }

    /// Where a pixel is stored, if it is.
    pub fn at(&self, y: isize, x: isize) -> Option<usize> {
        let stored = |position| self.border.checked_add_signed(position).filter(|&at| at < self.side + 2 * self.border);
        Some(stored(y)? * self.line() + stored(x)? * self.stride)
    }
}

/// A batch of images, followed by [`SLACK`].
#[derive(Clone, Copy)]
pub struct Images<'a, E> {
    pub grid: Grid,
    pub count: usize,
    pub data: &'a [E],
}

impl<E> Images<'_, E> {
    pub fn pixels(&self) -> usize {
        self.count * self.grid.side.pow(2)
    }
}

/// The first column and the width of each panel in a range of padded `columns`.
pub fn panels(mut columns: Range<usize>) -> impl Iterator<Item = (usize, usize)> + Clone {
    std::iter::from_fn(move || {
        let (first, width) = (columns.start, PANEL.min(1 << columns.len().checked_ilog2()?));
        columns.start += width;
        Some((first, width))
    })
}

/// A parameter as a matrix with a column for each output channel, and a row for each place (`[y][x][input]`) in a filter.
#[derive(Clone, Copy)]
pub struct Filters {
    pub outputs: usize,
    pub inputs: usize,
    pub size: [usize; 2],
}

impl Filters {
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
        self.outputs.next_multiple_of(COLUMN_GROUP)
    }

    pub fn len(&self) -> usize {
        self.rows() * self.columns()
    }

    /// Calls `visit` with the place of each number in PyTorch's order, and its place here.
    pub fn for_each(&self, mut visit: impl FnMut(usize, usize)) {
        let (area, rows) = (self.size[0] * self.size[1], self.rows());
        let row = |index: usize| {
            index % area / self.size[1] * self.line() + index % self.size[1] * self.inputs + index / area
        };
        let filter: Vec<_> = (0..self.inputs * area).map(row).collect();
        let panels = if self.is_dense() { panels(0..self.columns()).collect() } else { vec![(0, self.columns())] };
        for (first, width) in panels {
            // A few rows at a time stay in the cache while every column passes.
            for (block, some_rows) in filter.chunks(PANEL).enumerate() {
                for output in first..self.outputs.min(first + width) {
                    let (theirs, ours) = (output * filter.len() + block * PANEL, first * rows + output - first);
                    some_rows.iter().enumerate().for_each(|(index, row)| visit(theirs + index, ours + row * width));
                }
            }
        }
    }
}
