//! How matrices lie in memory.
//!
//! Rows and columns are padded so that kernels need no masks. The padding holds anything, and never reaches a real
//! value because every sum runs over the true length.

use crate::cpu::Cpu;
use crate::cpu::buffer::Buffer;
use crate::cpu::gemm::{COLUMN_MULTIPLE, panel_width};
use crate::graph::{LeadingAxis, Shape};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MatrixLayout {
    pub rows: usize,
    pub columns: usize,
    /// Numbers from one row to the next.
    pub stride: usize,
    /// A weight matrix stays in the form that the kernel reads, through training too: inputs by outputs, cut into
    /// panels of `stride` columns.
    pub in_panels: bool,
}

impl MatrixLayout {
    pub fn new(cpu: Cpu, shape: &Shape, segments: &[usize]) -> Self {
        match shape.leading {
            Some(LeadingAxis::Items) => Self::plain(segments.iter().sum(), shape.channels()),
            Some(LeadingAxis::Segments) => Self::plain(segments.len(), shape.channels()),
            None => Self::fixed(cpu, shape),
        }
    }

    /// For a shape with no leading dimension.
    pub fn fixed(cpu: Cpu, shape: &Shape) -> Self {
        let [columns, rows] = shape.dims[..] else { return Self::plain(1, shape.channels()) };
        let stride = panel_width(columns.next_multiple_of(COLUMN_MULTIPLE), cpu.max_panel_width());
        Self { rows, columns, stride, in_panels: true }
    }

    fn plain(rows: usize, columns: usize) -> Self {
        // A stride of an odd number of cache lines spreads a column over every cache set, so it does not evict itself.
        Self { rows, columns, stride: (columns.div_ceil(COLUMN_MULTIPLE) | 1) * COLUMN_MULTIPLE, in_panels: false }
    }

    /// Numbers in one panel, or in all of a plain matrix.
    pub fn panel_len(&self) -> usize {
        self.rows.next_multiple_of(2) * self.stride
    }

    pub fn panels(&self) -> usize {
        if self.in_panels { self.columns.div_ceil(self.stride) } else { 1 }
    }

    pub fn len(&self) -> usize {
        self.panels() * self.panel_len()
    }

    /// Where each number of a weight matrix lies, in PyTorch's order.
    fn positions(self) -> impl Iterator<Item = usize> {
        (0..self.columns).flat_map(move |column| {
            let first = column / self.stride * self.panel_len() + column % self.stride;
            (0..self.rows).map(move |row| first + row * self.stride)
        })
    }

    /// Lays out `values`, which are in PyTorch's order.
    pub fn write(self, values: &[f32], stored: &mut [f32]) {
        assert_eq!(values.len(), self.rows * self.columns, "expected {} rows of {} numbers", self.rows, self.columns);
        if self.in_panels {
            return self.positions().zip(values).for_each(|(position, &value)| stored[position] = value);
        }
        self.rows_mut(stored).zip(values.chunks(self.columns)).for_each(|(row, values)| row.copy_from_slice(values));
    }

    /// The rows of a plain matrix, without their padding.
    #[inline(always)]
    pub fn rows_mut(self, stored: &mut [f32]) -> impl Iterator<Item = &mut [f32]> {
        stored.chunks_mut(self.stride).take(self.rows).map(move |row| &mut row[..self.columns])
    }
}

#[derive(Clone, Copy)]
pub struct MatrixView<'a> {
    pub layout: MatrixLayout,
    /// Exactly as long as the layout.
    pub data: &'a [f32],
}

impl<'a> MatrixView<'a> {
    pub fn computed(layout: MatrixLayout, slot: &'a Option<Buffer>) -> Self {
        Self {
            layout,
            data: &slot.as_ref().expect("values are computed before they are read").floats()[..layout.len()],
        }
    }

    #[inline(always)]
    pub fn row(self, row: usize) -> &'a [f32] {
        &self.data[row * self.layout.stride..][..self.layout.columns]
    }

    /// The numbers in PyTorch's order.
    pub fn read(self) -> Vec<f32> {
        if self.layout.in_panels {
            return self.layout.positions().map(|position| self.data[position]).collect();
        }
        (0..self.layout.rows).flat_map(|row| self.row(row)).copied().collect()
    }
}
