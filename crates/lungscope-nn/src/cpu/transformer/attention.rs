//! Scaled dot-product attention, one head and a few queries at a time, so that the scores stay in the cache.

use std::ops::Add;

use super::{Tokens, token_stride};
use crate::Precision;
use crate::cpu::gemm::{self, Addend, COLUMN_MULTIPLE, LeftMatrix, OutputMatrix, RightMatrix};
use crate::cpu::maths;
use crate::cpu::simd::{Element, FloatArithmetic, FloatElement, FloatVector, vectorise};
use crate::graph::Shape;

const BLOCK_QUERIES: usize = 24;

/// The thirds of a token in the input.
const QUERY: usize = 0;
const KEY: usize = 1;
const VALUE: usize = 2;

/// The number of tokens and the size of a head, both padded to whole vectors.
fn padded_sizes(qkv: &Shape, heads: usize) -> [usize; 2] {
    [qkv.rows(), qkv.channels() / 3 / heads].map(|count| count.next_multiple_of(COLUMN_MULTIPLE))
}

pub fn scratch_words(qkv: &Shape, heads: usize) -> usize {
    let [tokens, size] = padded_sizes(qkv, heads);
    2 * tokens * size + BLOCK_QUERIES * (size + 2 * tokens)
}

/// Writes `softmax(Q Kᵀ / √size) V` for each head to `out`, which has some `shape`. `precision` is
/// that of the whole network.
pub fn attend<A: FloatArithmetic>(
    ops: A,
    precision: Precision,
    qkv: Tokens,
    heads: usize,
    shape: &Shape,
    out: &mut [f32],
    scratch: &mut [f32],
) {
    let tokens = qkv.shape.rows();
    let width = shape.channels();
    let size = width / heads;
    let per_word = A::Element::PER_WORD;
    let [padded_tokens, padded_size] = padded_sizes(qkv.shape, heads);
    // Below f32, the scores are in powers of 2, whose rough form is quicker.
    let is_rough = precision != Precision::F32;
    let query_scale = if is_rough { std::f32::consts::LOG2_E } else { 1.0 } / (size as f32).sqrt();
    let (keys, scratch) = scratch.split_at_mut(padded_tokens * padded_size);
    let (values, scratch) = scratch.split_at_mut(padded_tokens * padded_size);
    let (queries, scratch) = scratch.split_at_mut(BLOCK_QUERIES * padded_size);
    let (scores, weights) = scratch[..2 * BLOCK_QUERIES * padded_tokens].split_at_mut(BLOCK_QUERIES * padded_tokens);
    keys.fill(0.0);
    for head in 0..heads {
        // Padding makes a head run on into the next. What that adds to the output is overwritten by the next head.
        let part = |third: usize, token: usize| {
            &qkv.data[token.min(tokens - 1) * token_stride(qkv.shape) + third * width + head * size..][..padded_size]
        };
        // Pack Kᵀ and V as right factors. The queries' space is free until then, and holds one key at a time.
        vectorise!(ops, {
            for token in 0..tokens {
                scale_and_convert(ops, part(KEY, token), 1.0, queries);
                for (word, &key) in queries[..size / per_word].iter().enumerate() {
                    keys[word * padded_tokens + token] = key;
                }
            }
            for (token, words) in (0..tokens).step_by(per_word).zip(values.chunks_mut(padded_size)) {
                for (word, (&a, &b)) in words.iter_mut().zip(part(VALUE, token).iter().zip(part(VALUE, token + 1))) {
                    *word = A::Element::from_f32(a).pack_word(A::Element::from_f32(b));
                }
            }
        });
        for first in (0..shape.rows()).step_by(BLOCK_QUERIES) {
            let count = BLOCK_QUERIES.min(shape.rows() - first).next_multiple_of(2);
            vectorise!(ops, {
                for (token, query) in (first..first + count).zip(queries.chunks_mut(padded_size)) {
                    scale_and_convert(ops, part(QUERY, token), query_scale, query);
                }
            });
            gemm::multiply(
                ops,
                count,
                LeftMatrix::row_major(queries, size / per_word, padded_size),
                RightMatrix { data: keys, columns: padded_tokens, stride: padded_tokens, prefetch: &[] },
                OutputMatrix { data: scores, stride: padded_tokens, addend: Addend::Nothing },
            );
            vectorise!(ops, {
                let rows = scores.chunks_mut(padded_tokens).zip(weights.chunks_mut(padded_tokens));
                for (scores, weights) in rows.take(count) {
                    scores[tokens..].fill(f32::MIN);
                    let max_score = fold_vectors(ops, scores, FloatVector::max);
                    if is_rough {
                        for score in scores.iter_mut() {
                            *score = maths::rough_exp2(*score - max_score);
                        }
                    } else {
                        for score in scores.iter_mut() {
                            *score = maths::exp(*score - max_score);
                        }
                    }
                    let total = fold_vectors(ops, scores, FloatVector::add);
                    scale_and_convert(ops, scores, total.recip(), weights);
                }
            });
            let stride = token_stride(shape);
            gemm::multiply(
                ops,
                count,
                LeftMatrix::row_major(weights, tokens.div_ceil(per_word), padded_tokens),
                RightMatrix { data: values, columns: padded_size, stride: padded_size, prefetch: &[] },
                OutputMatrix { data: &mut out[first * stride + head * size..], stride, addend: Addend::Nothing },
            );
        }
    }
}

/// Multiplies whole vectors by a `factor`, and stores them in the precision of `A`.
#[inline(always)]
fn scale_and_convert<A: FloatArithmetic>(ops: A, values: &[f32], factor: f32, words: &mut [f32]) {
    let elements = bytemuck::cast_slice_mut(words);
    for at in (0..values.len()).step_by(A::LANES) {
        (ops.load_f32(values, at) * ops.splat(factor)).store(elements, at);
    }
}

/// Combines all the lanes of some whole vectors.
#[inline(always)]
fn fold_vectors<A: FloatArithmetic>(
    ops: A,
    values: &[f32],
    combine: impl Fn(FloatVector<A>, FloatVector<A>) -> FloatVector<A>,
) -> f32 {
    let mut total = ops.load_f32(values, 0);
    for at in (A::LANES..values.len()).step_by(A::LANES) {
        total = combine(total, ops.load_f32(values, at));
    }
    for step in 0..A::LANES.ilog2() {
        total = combine(total, total.swap_lanes(1 << step));
    }
    let mut lanes = [0.0; COLUMN_MULTIPLE];
    total.store_f32(&mut lanes, 0);
    lanes[0]
}
