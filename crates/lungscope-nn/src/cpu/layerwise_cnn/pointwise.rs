//! The operators that take each pixel by itself.

use super::layout::Images;
use super::run::Output;
use crate::cpu::maths::{self, Dropout};
use crate::cpu::simd::{FloatArithmetic, FloatElement, vectorise};

/// Elements in one chunk of work, which fit in the L1 cache.
pub const CHUNK_LEN: usize = 8192;

impl<E: FloatElement> Output<'_, E> {
    /// Hands out chunks of whole pixels, each with the index of its first element.
    fn chunks(self, work: &(dyn Fn(usize, &mut [E]) + Sync)) {
        self.threads.chunks(self.data, CHUNK_LEN.next_multiple_of(self.layout.stride), work);
    }

    /// As [`Self::chunks`], with each chunk already holding the first input.
    pub fn in_place(self, work: &(dyn Fn(usize, &mut [E]) + Sync)) {
        let first = self.first;
        self.chunks(&|start, chunk| {
            if let Some(first) = first {
                chunk.copy_from_slice(&first[start..][..chunk.len()]);
            }
            work(start, chunk);
        });
    }
}

/// Normalises bytes with the mean and the standard deviation of each number in a line.
pub fn pixels<A: FloatArithmetic>(ops: A, rgb: &[u8], normalisation: &[(f32, f32)], out: Output<A::Element>) {
    let layout = out.layout;
    out.threads.chunks(out.data, layout.len(), &|start, image| {
        image.fill(A::Element::from_f32(0.0));
        let lines = rgb.chunks(layout.side * 3).skip(start / layout.len() * layout.side).take(layout.side);
        vectorise!(ops, {
            for (to, from) in image.chunks_mut(layout.line()).skip(layout.border).zip(lines) {
                for ((to, &byte), (mean, deviation)) in to[layout.border * 3..].iter_mut().zip(from).zip(normalisation)
                {
                    *to = A::Element::from_f32((f32::from(byte) - mean) / deviation);
                }
            }
        });
    });
}

/// Takes each image from `numbers`, where they lie some `stride` apart.
pub fn given<E: FloatElement>(numbers: &[f32], stride: usize, out: Output<E>) {
    let layout = out.layout;
    out.threads.chunks(out.data, layout.len(), &|start, image| {
        image.fill(E::from_f32(0.0));
        for (to, from) in
            image.chunks_mut(layout.stride).zip(numbers[start / layout.len() * stride..].chunks(layout.channels))
        {
            to.iter_mut().zip(from).for_each(|(to, &from)| *to = E::from_f32(from));
        }
    });
}

/// Replaces each vector `$x` of the output, whose index is `$at`, with `$value`.
macro_rules! replace {
    ($ops:ident, $out:ident, |$x:ident, $at:pat_param| $value:expr) => {
        $out.in_place(&|start, chunk| {
            vectorise!($ops, {
                for index in (0..chunk.len()).step_by(A::LANES) {
                    let $x = $ops.load(chunk, index);
                    let $at = start + index;
                    $value.store(chunk, index);
                }
            })
        })
    };
}

pub fn relu<A: FloatArithmetic>(ops: A, out: Output<A::Element>) {
    // `max` returns its second operand if either is NaN. In this order a NaN survives,
    // so that a run that has diverged shows it in its loss.
    replace!(ops, out, |x, _| ops.splat(0.0).max(x));
}

pub fn relu_gradient<A: FloatArithmetic>(ops: A, result: &[A::Element], out: Output<A::Element>) {
    replace!(ops, out, |gradient, at| gradient.where_greater(ops.load(result, at), ops.splat(0.0)));
}

pub fn add<A: FloatArithmetic>(ops: A, other: &[A::Element], out: Output<A::Element>) {
    replace!(ops, out, |x, at| x + ops.load(other, at));
}

pub fn dropout<E: FloatElement>(dropout: Dropout, out: Output<E>) {
    out.in_place(&|start, chunk| {
        for (index, value) in (start..).zip(chunk) {
            *value = E::from_f32(value.to_f32() * dropout.factor(index));
        }
    });
}

/// Fills each pixel with the channels of the `parts` in turn, from channel `skip` of each on.
pub fn copy_channels<E: FloatElement>(parts: &[Images<E>], skip: usize, out: Output<E>) {
    let layout = out.layout;
    out.chunks(&|start, chunk| {
        for (index, pixel) in (start / layout.stride..).zip(chunk.chunks_mut(layout.stride)) {
            let mut filled = 0;
            for part in parts {
                let count = (part.layout.channels - skip).min(layout.channels);
                pixel[filled..][..count].copy_from_slice(&part.data[index * part.layout.stride + skip..][..count]);
                filled += count;
            }
            pixel[filled..].fill(E::from_f32(0.0));
        }
    });
}

/// Returns these images' share of the mean loss of some `rows`, and writes its `gradient` unless that is empty.
pub fn cross_entropy<E: FloatElement>(logits: Images<E>, targets: &[f32], rows: usize, gradient: &mut [E]) -> f32 {
    let layout = logits.layout;
    let mut loss = 0.0;
    for (index, targets) in targets.chunks(layout.channels).enumerate() {
        let mut row: Vec<_> =
            logits.data[index * layout.stride..][..layout.stride].iter().map(|logit| logit.to_f32()).collect();
        loss += maths::cross_entropy(&mut row[..layout.channels], targets, rows);
        gradient.iter_mut().skip(index * layout.stride).zip(row).for_each(|(to, from)| *to = E::from_f32(from));
    }
    loss
}
