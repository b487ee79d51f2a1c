//! A dense layer and its two gradients, as three uses of the microkernel. None of them repacks the weights.
#![allow(unsafe_code)]

use super::layout::{Layout, View};
use crate::cpu::Cpu;
use crate::cpu::kernel::{COLUMN_GROUP, Panel, Store, Strided, WORD};

/// Rows taken at a time, so that they stay in the cache while every panel passes.
const BLOCK: usize = 96;

/// A panel that begins with `data`, during which `upcoming` is fetched.
fn panel(data: &[f32], columns: usize, stride: usize, upcoming: &[f32]) -> Panel {
    Panel {
        start: data.as_ptr(),
        columns,
        stride,
        upcoming: upcoming.as_ptr().cast(),
        upcoming_bytes: upcoming.len() * WORD,
    }
}

/// Room for `len` numbers, starting on a cache line.
fn aligned(scratch: &mut Vec<f32>, len: usize) -> &mut [f32] {
    scratch.resize(scratch.len().max(len + COLUMN_GROUP), 0.0);
    let start = scratch.as_ptr().align_offset(COLUMN_GROUP * WORD);
    &mut scratch[start..][..len]
}

/// `out = rows × weight + bias`
pub fn forward(cpu: Cpu, rows: View, weight: View, bias: Option<View>, layout: Layout, out: &mut [f32]) {
    let (width, panel_len) = (weight.layout.stride, weight.layout.panel_len());
    assert_eq!(
        (rows.layout.rows, rows.layout.columns, weight.layout.columns),
        (layout.rows, weight.layout.rows, layout.columns)
    );
    for first in (0..layout.rows).step_by(BLOCK) {
        let left =
            Strided::new(rows.data[first * rows.layout.stride..].as_ptr(), rows.layout.columns, rows.layout.stride, 1);
        for (index, weights) in weight.data.chunks(panel_len).enumerate() {
            let next = weight.data.chunks(panel_len).nth(index + 1).unwrap_or(weights);
            let store = Store {
                start: out[first * layout.stride + index * width..].as_mut_ptr(),
                stride: layout.stride,
                addend: bias.map(|bias| (bias.data[index * width..].as_ptr(), 0)),
            };
            // SAFETY: the shapes agree, and layouts pad to whole panels and pairs of rows.
            unsafe { cpu.matmul(&left, panel(weights, width, width, next), BLOCK.min(layout.rows - first), &store) };
        }
    }
}

/// `out = gradient × weightᵀ`, computed as its transpose, because a few rows are cheaper to turn than the weights.
pub fn input_gradient(cpu: Cpu, gradient: View, weight: View, layout: Layout, out: &mut [f32], scratch: &mut Vec<f32>) {
    let Layout { rows: inputs, columns: outputs, stride, .. } = weight.layout;
    assert_eq!((gradient.layout.rows, gradient.layout.columns, inputs), (layout.rows, outputs, layout.columns));
    let left = Strided {
        group: stride,
        group_stride: weight.layout.panel_len(),
        ..Strided::new(weight.data.as_ptr(), outputs, stride, 1)
    };
    let mut first = 0;
    while first < layout.rows {
        let width = cpu.widest_panel().min(1 << (layout.rows - first).next_multiple_of(COLUMN_GROUP).ilog2());
        let count = width.min(layout.rows - first);
        let (turned, product) =
            aligned(scratch, (outputs + inputs.next_multiple_of(2)) * width).split_at_mut(outputs * width);
        for row in 0..count {
            turned[row..].iter_mut().step_by(width).zip(gradient.row(first + row)).for_each(|(to, &from)| *to = from);
        }
        let store = Store { start: product.as_mut_ptr(), stride: width, addend: None };
        // SAFETY: `turned` has a row for each output, and `product` and the weights one for each input, in pairs.
        unsafe { cpu.matmul(&left, panel(turned, width, width, &turned[..0]), inputs, &store) };
        for (row, values) in layout.rows_mut(&mut out[first * layout.stride..]).take(count).enumerate() {
            values.iter_mut().zip(product[row..].iter().step_by(width)).for_each(|(to, &from)| *to = from);
        }
        first += count;
    }
}

/// Computes `rowsᵀ × gradient` in pieces small enough for the first-level cache, and hands each to `take` with its
/// offset in the weights' `layout`.
pub fn weight_gradient(
    cpu: Cpu,
    gradient: View,
    rows: View,
    layout: Layout,
    scratch: &mut Vec<f32>,
    mut take: impl FnMut(usize, &[f32]),
) {
    let (count, width) = (rows.layout.rows, layout.stride);
    assert_eq!(
        (gradient.layout.rows, gradient.layout.columns, rows.layout.columns),
        (count, layout.columns, layout.rows)
    );
    for index in 0..layout.panels() {
        for input in (0..layout.rows).step_by(BLOCK) {
            let inputs = BLOCK.min(layout.rows - input);
            let piece = aligned(scratch, inputs * width + width);
            for first in (0..count).step_by(BLOCK) {
                let start = rows.data[first * rows.layout.stride + input..].as_ptr();
                let left = Strided::new(start, BLOCK.min(count - first), 1, rows.layout.stride);
                let right = &gradient.data[first * gradient.layout.stride + index * width..];
                let start = piece.as_mut_ptr();
                let store = Store { start, stride: width, addend: (first > 0).then_some((start.cast_const(), width)) };
                // SAFETY: the shapes agree, layouts pad their columns to whole panels, and `piece` has a spare row.
                unsafe { cpu.matmul(&left, panel(right, width, gradient.layout.stride, &right[..0]), inputs, &store) };
            }
            take(index * layout.panel_len() + input * width, &piece[..inputs * width]);
        }
    }
}
