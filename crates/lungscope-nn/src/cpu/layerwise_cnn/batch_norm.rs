//! Batch norm and its gradients. Each is a sum over the pixels or a linear map of each channel.
//!
//! Two vectors are passed between the steps. `moments` holds every channel's mean and then every variance. `sums` holds
//! the gradient of every gain (γ) and then of every bias (β).

use super::layout::Images;
use super::pointwise::CHUNK_LEN;
use super::run::Output;
use super::threads::Threads;
use crate::cpu::simd::{FloatArithmetic, FloatElement, vectorise};

/// Subtracts the `centres` from `a` and `b`. Returns each channel's sum of `a * b`, followed by each one's sum of `a`.
fn centred_sums<A: FloatArithmetic>(
    ops: A,
    [a, b]: [Images<A::Element>; 2],
    centres: [&[f32]; 2],
    threads: Threads,
) -> Vec<f32> {
    let stride = a.layout.stride;
    let block = (CHUNK_LEN / stride).max(4);
    threads.sum(a.pixels(), (a.pixels() / 64).max(4 * block), 2 * stride, &|pixels, sums| {
        vectorise!(ops, {
            for first in pixels.clone().step_by(block) {
                for channel in (0..stride).step_by(A::LANES) {
                    let a_centre = ops.load_f32(centres[0], channel);
                    let b_centre = ops.load_f32(centres[1], channel);
                    let mut product = ops.splat(0.0);
                    let mut sum = ops.splat(0.0);
                    for pixel in first..pixels.end.min(first + block) {
                        let a = ops.load(a.data, pixel * stride + channel) - a_centre;
                        product = a.mul_add(ops.load(b.data, pixel * stride + channel) - b_centre, product);
                        sum = sum + a;
                    }
                    (product + ops.load_f32(sums, channel)).store_f32(sums, channel);
                    (sum + ops.load_f32(sums, stride + channel)).store_f32(sums, stride + channel);
                }
            }
        });
    })
}

pub fn channel_sums<A: FloatArithmetic>(ops: A, images: Images<A::Element>, threads: Threads) -> Vec<f32> {
    centred_sums(ops, [images; 2], [&vec![0.0; images.layout.stride]; 2], threads).split_off(images.layout.stride)
}

pub fn moments<A: FloatArithmetic>(ops: A, images: Images<A::Element>, threads: Threads) -> Vec<f32> {
    // Centring on one pixel of the image keeps a large mean from swamping a small variance.
    let stride = images.layout.stride;
    let count = images.pixels() as f32;
    let side = images.layout.side;
    let centre: Vec<_> =
        images.data[side / 2 * (side + 1) * stride..][..stride].iter().map(|value| value.to_f32()).collect();
    let sums = centred_sums(ops, [images; 2], [&centre; 2], threads);
    let offset = |channel: usize| sums[stride + channel] / count;
    let variances = (0..stride).map(|channel| (sums[channel] / count - offset(channel).powi(2)).max(0.0));
    (0..stride).map(|channel| centre[channel] + offset(channel)).chain(variances).collect()
}

pub fn sums<A: FloatArithmetic>(
    ops: A,
    gradient: Images<A::Element>,
    input: Images<A::Element>,
    moments: &[f32],
    epsilon: f32,
    threads: Threads,
) -> Vec<f32> {
    let (means, variances) = moments.split_at(input.layout.stride);
    let mut sums = centred_sums(ops, [gradient, input], [&vec![0.0; means.len()], means], threads);
    sums.iter_mut().zip(variances).for_each(|(sum, variance)| *sum /= (variance + epsilon).sqrt());
    sums
}

pub fn normalise<A: FloatArithmetic>(
    ops: A,
    gains: &[f32],
    biases: &[f32],
    means: &[f32],
    variances: &[f32],
    epsilon: f32,
    out: Output<A::Element>,
) {
    let scales = scales(gains, variances, epsilon);
    let constants: Vec<_> =
        (0..gains.len()).map(|channel| biases[channel] - means[channel] * scales[channel]).collect();
    affine(ops, &scales, None, &constants, out);
}

/// The gradient of the `input`, including the part that comes through the batch's mean and variance.
pub fn gradient<A: FloatArithmetic>(
    ops: A,
    input: Images<A::Element>,
    gains: &[f32],
    moments: &[f32],
    sums: &[f32],
    epsilon: f32,
    out: Output<A::Element>,
) {
    let (means, variances) = moments.split_at(gains.len());
    let (gain_sums, bias_sums) = sums.split_at(gains.len());
    let scales = scales(gains, variances, epsilon);
    let count = input.pixels() as f32;
    let slope = |channel: usize| -scales[channel] * gain_sums[channel] / count / (variances[channel] + epsilon).sqrt();
    let constant = |channel: usize| -scales[channel] * bias_sums[channel] / count - slope(channel) * means[channel];
    let (slopes, constants): (Vec<_>, Vec<_>) =
        (0..gains.len()).map(|channel| (slope(channel), constant(channel))).unzip();
    affine(ops, &scales, Some((&slopes, input.data)), &constants, out);
}

fn scales(gains: &[f32], variances: &[f32], epsilon: f32) -> Vec<f32> {
    gains.iter().zip(variances).map(|(gain, variance)| gain / (variance + epsilon).sqrt()).collect()
}

/// The first input times `scales`, plus a `second` times its own factors, plus `constants`.
fn affine<A: FloatArithmetic>(
    ops: A,
    scales: &[f32],
    second: Option<(&[f32], &[A::Element])>,
    constants: &[f32],
    out: Output<A::Element>,
) {
    let stride = out.layout.stride;
    out.in_place(&|start, chunk| {
        vectorise!(ops, {
            for channel in (0..stride).step_by(A::LANES) {
                let scale = ops.load_f32(scales, channel);
                let constant = ops.load_f32(constants, channel);
                for index in (channel..chunk.len()).step_by(stride) {
                    let mut value = ops.load(chunk, index).mul_add(scale, constant);
                    if let Some((scales, data)) = second {
                        value = ops.load(data, start + index).mul_add(ops.load_f32(scales, channel), value);
                    }
                    value.store(chunk, index);
                }
            }
        });
    });
}
