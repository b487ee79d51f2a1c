//! Each operator over rows, as plain loops that the compiler vectorises for the instruction set in use.

use std::ops::Range;

use super::linear;
use super::matrix::{MatrixLayout, MatrixView};
use crate::cpu::{Cpu, maths};
use crate::device::Feed;
use crate::graph::Op;

/// Fills `out` with the result of `op`. [`Op`] lists each operator's inputs.
pub fn compute(
    cpu: Cpu,
    op: &Op,
    inputs: &[MatrixView],
    feed: &Feed,
    layout: MatrixLayout,
    out: &mut [f32],
    scratch: &mut Vec<f32>,
) {
    match *op {
        Op::Input(position) => layout.write(feed.inputs[position], out),
        Op::Linear => linear::forward(cpu, inputs[0], inputs[1], inputs.get(2).copied(), layout, out),
        Op::LinearInputGradient => linear::input_gradient(cpu, inputs[0], inputs[1], layout, out, scratch),
        Op::LinearWeightGradient => {
            linear::weight_gradient(cpu, inputs[0], inputs[1], layout, scratch, |offset, piece| {
                out[offset..][..piece.len()].copy_from_slice(piece);
            })
        }
        _ => cpu.vectorise(
            #[inline(always)]
            || compute_with_loops(op, inputs[0], inputs[inputs.len() - 1], feed, layout, out),
        ),
    }
}

/// The operators other than matrix products. With one input, `a` and `b` are the same.
#[inline(always)]
fn compute_with_loops(op: &Op, a: MatrixView, b: MatrixView, feed: &Feed, layout: MatrixLayout, out: &mut [f32]) {
    macro_rules! each {
        (|$a:pat_param, $b:pat_param| $value:expr) => {
            for (out, (&$a, &$b)) in out.iter_mut().zip(a.data.iter().zip(b.data)) {
                *out = $value;
            }
        };
    }
    match *op {
        Op::Relu => each!(|x, _| if x < 0.0 { 0.0 } else { x }),
        Op::Tanh => each!(|x, _| maths::tanh(x)),
        Op::Sigmoid => each!(|x, _| maths::sigmoid(x)),
        Op::Add => each!(|a, b| a + b),
        Op::Mul => each!(|a, b| a * b),
        Op::ReluGradient => each!(|gradient, y| if y > 0.0 { gradient } else { 0.0 }),
        Op::TanhGradient => each!(|gradient, y| maths::flush(gradient * (1.0 - y * y))),
        Op::SigmoidGradient => each!(|gradient, y| maths::flush(gradient * (y * (1.0 - y)))),
        Op::Dropout { rate, mask } => {
            let dropout = maths::Dropout::new(rate, mask, feed.seed);
            for (index, (out, value)) in out.iter_mut().zip(a.data).enumerate() {
                *out = value * dropout.factor(index);
            }
        }
        Op::Concat => {
            for (row, out) in layout.rows_mut(out).enumerate() {
                let (left, right) = out.split_at_mut(a.layout.columns);
                left.copy_from_slice(a.row(row));
                right.copy_from_slice(b.row(row));
            }
        }
        Op::Slice(start) => {
            for (row, out) in layout.rows_mut(out).enumerate() {
                out.copy_from_slice(&a.row(row)[start..][..layout.columns]);
            }
        }
        Op::BiasGradient => {
            out.fill(0.0);
            for row in 0..a.layout.rows {
                maths::add_scaled(out, a.row(row), 1.0);
            }
        }
        Op::CrossEntropy => out[0] = cross_entropy(a, b),
        Op::CrossEntropyGradient => cross_entropy_gradient(a, b, layout, out),
        _ => {
            let mut first = 0;
            for (segment, &length) in feed.segments.iter().enumerate() {
                over_segment(op, a, b, segment, first..first + length, layout, out);
                first += length;
            }
        }
    }
}

/// The part of an operator that concerns one segment (a bag) and its `items` (tiles).
#[inline(always)]
fn over_segment(
    op: &Op,
    a: MatrixView,
    b: MatrixView,
    segment: usize,
    items: Range<usize>,
    layout: MatrixLayout,
    out: &mut [f32],
) {
    let stride = layout.stride;
    match op {
        Op::SegmentSoftmax => {
            let mut attention: Vec<_> = items.clone().map(|item| a.row(item)[0]).collect();
            maths::softmax(&mut attention);
            items.zip(attention).for_each(|(item, weight)| out[item * stride] = weight);
        }
        Op::SegmentSoftmaxGradient => {
            let mean: f32 = items.clone().map(|item| a.row(item)[0] * b.row(item)[0]).sum();
            items.for_each(|item| out[item * stride] = maths::flush(b.row(item)[0] * (a.row(item)[0] - mean)));
        }
        Op::SegmentSum => {
            let sum = &mut out[segment * stride..][..stride];
            sum.fill(0.0);
            for item in items {
                maths::add_scaled(sum, b.row(item), a.row(item)[0]);
            }
        }
        Op::SegmentSumSharesGradient => {
            for item in items {
                out[item * stride] = maths::dot(a.row(segment), b.row(item));
            }
        }
        Op::SegmentSumRowsGradient => {
            for item in items {
                let weight = b.row(item)[0];
                for (out, gradient) in out[item * stride..].iter_mut().zip(a.row(segment)) {
                    *out = weight * gradient;
                }
            }
        }
        _ => unreachable!("{op:?} does not work on rows"),
    }
}

fn cross_entropy(logits: MatrixView, targets: MatrixView) -> f32 {
    let losses =
        (0..logits.layout.rows).map(|row| maths::cross_entropy(&mut logits.row(row).to_vec(), targets.row(row), 1));
    losses.sum::<f32>() / logits.layout.rows as f32
}

fn cross_entropy_gradient(logits: MatrixView, targets: MatrixView, layout: MatrixLayout, out: &mut [f32]) {
    for (row, out) in layout.rows_mut(out).enumerate() {
        out.copy_from_slice(logits.row(row));
        maths::cross_entropy(out, targets.row(row), layout.rows);
    }
}
