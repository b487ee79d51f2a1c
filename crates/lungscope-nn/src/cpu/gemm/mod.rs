//! Matrix products (GEMM) on slices, with every length checked.
//!
//! The right factor is taken one *panel* at a time: a strip of columns as wide as the microkernel's block of sums.
//! Matrices are counted in words and typed as f32, although in bf16 a word of a factor holds two numbers.
#![allow(unsafe_code)]

pub mod microkernel;

use super::simd::FloatArithmetic;
use microkernel::{RawPanel, StoreF32, StridedLhs};

/// The size of a word: what each lane multiplies at once.
pub const WORD_BYTES: usize = 4;

/// Columns are padded to a multiple of this, the lanes of the widest vector, so that no kernel needs masks.
pub const COLUMN_MULTIPLE: usize = 16;

/// The widest panel, up to `max_width`, that divides `columns`, which is a multiple of [`COLUMN_MULTIPLE`].
pub fn panel_width(columns: usize, max_width: usize) -> usize {
    max_width.min(1 << columns.trailing_zeros())
}

/// The length that a slice needs to hold `count` runs of `width`, `stride` apart. It saturates, so that a check
/// against it cannot be passed by overflow.
pub fn extent(count: usize, stride: usize, width: usize) -> usize {
    count.checked_sub(1).map_or(0, |last| last.saturating_mul(stride).saturating_add(width))
}

/// The left factor of a product.
#[derive(Clone, Copy)]
pub struct LeftMatrix<'a> {
    data: &'a [f32],
    columns: usize,
    row_stride: usize,
    column_stride: usize,
    /// As in [`StridedLhs`].
    group: usize,
    group_stride: usize,
}

impl<'a> LeftMatrix<'a> {
    pub fn row_major(data: &'a [f32], columns: usize, row_stride: usize) -> Self {
        Self { data, columns, row_stride, column_stride: 1, group: columns, group_stride: 0 }
    }

    /// The transpose of a row-major matrix.
    pub fn column_major(data: &'a [f32], columns: usize, column_stride: usize) -> Self {
        Self { data, columns, row_stride: 1, column_stride, group: columns, group_stride: 0 }
    }

    /// A matrix that is stored as row-major panels of `width` columns, `panel_stride` apart.
    pub fn in_panels(data: &'a [f32], columns: usize, width: usize, panel_stride: usize) -> Self {
        Self { data, columns, row_stride: width, column_stride: 1, group: width, group_stride: panel_stride }
    }

    /// The length that `data` needs for some number of `rows`, taking the last group of columns as a whole one.
    fn extent(&self, rows: usize) -> usize {
        let group = extent(self.group, self.column_stride, 1);
        let row = extent(self.columns.div_ceil(self.group), self.group_stride, group);
        extent(rows, self.row_stride, row)
    }
}

/// Some columns of the right factor, in row-major order.
#[derive(Clone, Copy)]
pub struct RightMatrix<'a> {
    pub data: &'a [f32],
    pub columns: usize,
    pub stride: usize,
    /// Memory that will be needed next, and is prefetched during the product.
    pub prefetch: &'a [f32],
}

/// What is added to a product as it is stored.
#[derive(Clone, Copy)]
pub enum Addend<'a> {
    Nothing,
    /// One number for each column.
    Bias(&'a [f32]),
    /// What the output holds already.
    Output,
}

/// Where a product goes, in row-major order.
pub struct OutputMatrix<'a> {
    pub data: &'a mut [f32],
    pub stride: usize,
    pub addend: Addend<'a>,
}

/// Multiplies the first `rows` of `left` by `right`, whose columns must be whole panels.
///
/// Rows are computed in pairs, so with an odd number `left` and `out` must have room for one more, which is
/// overwritten in `out`. Panics if a slice is too short.
pub fn multiply<A: FloatArithmetic>(ops: A, rows: usize, left: LeftMatrix, right: RightMatrix, out: OutputMatrix) {
    let even_rows = rows.checked_next_multiple_of(2).expect("too many rows");
    assert!(left.data.len() >= left.extent(even_rows), "the left factor is too short");
    assert!(right.data.len() >= extent(left.columns, right.stride, right.columns), "the right factor is too short");
    assert!(out.data.len() >= extent(even_rows, out.stride, right.columns), "the output is too short");
    if let Addend::Bias(bias) = out.addend {
        assert!(bias.len() >= right.columns, "the bias is too short");
    }

    let LeftMatrix { data, columns, row_stride, column_stride, group, group_stride } = left;
    let lhs = StridedLhs { start: data.as_ptr(), columns, row_stride, column_stride, group, group_stride };
    let mut first = 0;
    while first < right.columns {
        let width = A::MAX_PANEL_WIDTH.min(1 << (right.columns - first).ilog2());
        let panel = RawPanel {
            start: right.data[first..].as_ptr(),
            columns: width,
            stride: right.stride,
            prefetch: right.prefetch.as_ptr().cast(),
            prefetch_bytes: size_of_val(right.prefetch),
        };
        let start = out.data[first..].as_mut_ptr();
        let addend = match out.addend {
            Addend::Nothing => None,
            Addend::Bias(bias) => Some((bias[first..].as_ptr(), 0)),
            Addend::Output => Some((start.cast_const(), out.stride)),
        };
        // SAFETY: the assertions above cover every row and column of the three matrices and of the bias.
        unsafe { microkernel::multiply(ops, &lhs, panel, 0..rows, &StoreF32 { start, stride: out.stride, addend }) };
        first += width;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Cpu;
    use crate::cpu::dispatch::with_f32;

    /// The lengths of the left factor, the right factor, the output and the bias in [`product`].
    const EXACT: [usize; 4] = [4 * 5, 5 * 48, 4 * 48, 48];

    /// 3 × 5 times 5 × 48, plus a bias. Each slice counts 0, 1, 2 and so on.
    fn product(cpu: Cpu, lengths: [usize; 4]) -> Vec<f32> {
        let [left, right, mut out, bias] = lengths.map(|length| Vec::from_iter((0..length).map(|at| at as f32)));
        let left = LeftMatrix::row_major(&left, 5, 5);
        let right = RightMatrix { data: &right, columns: 48, stride: 48, prefetch: &[] };
        let output = OutputMatrix { data: &mut out, stride: 48, addend: Addend::Bias(&bias) };
        with_f32!(cpu.simd, ops => multiply(ops, 3, left, right, output));
        out
    }

    fn product_with_one_short(operand: usize) {
        let mut lengths = EXACT;
        lengths[operand] -= 1;
        product(Cpu::all()[0], lengths);
    }

    #[test]
    fn slices_of_the_least_length_give_the_naive_product() {
        for cpu in Cpu::all() {
            for (index, &ours) in product(cpu, EXACT)[..3 * 48].iter().enumerate() {
                let row = index / 48;
                let column = index % 48;
                let sum: usize = (0..5).map(|depth| (row * 5 + depth) * (depth * 48 + column)).sum();
                assert_eq!(ours, (sum + column) as f32, "{} at {row}, {column}", cpu.isa());
            }
        }
    }

    #[test]
    #[should_panic(expected = "the left factor is too short")]
    fn a_left_factor_without_room_for_the_paired_row_is_refused() {
        product_with_one_short(0);
    }

    #[test]
    #[should_panic(expected = "the right factor is too short")]
    fn a_short_right_factor_is_refused() {
        product_with_one_short(1);
    }

    #[test]
    #[should_panic(expected = "the output is too short")]
    fn an_output_without_room_for_the_paired_row_is_refused() {
        product_with_one_short(2);
    }

    #[test]
    #[should_panic(expected = "the bias is too short")]
    fn a_short_bias_is_refused() {
        product_with_one_short(3);
    }

    #[test]
    fn extents_do_not_wrap_round() {
        assert_eq!(extent(3, usize::MAX / 2 + 1, 16), usize::MAX);
    }
}
