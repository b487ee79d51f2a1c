//! BagBatch norm and its gradients. Each is a sum over the pixels or a linear map of each channel.
//!
//! Moments hold every mean and then every variance. Sums hold every gain's gradient and then every bias's.

use super::layout::Images;
use super::pointwise::PIECE;
use super::run::Output;
use super::threads::Threads;
use crate::cpu::lanes::{Floats, Lanes, Real, simd};

/// For each channel the sum of `a * b`, and then for each the sum of `a`, where both are first less their centres.
fn products<M: Floats>([a, b]: [Images<M::Element>; 2], centres: [&[f32]; 2], threads: Threads) -> Vec<f32> {
    let stride = a.grid.stride;
    let block = (PIECE / stride).max(4);
    threads.sum(a.pixels(), (a.pixels() / 64).max(4 * block), 2 * stride, &|pixels, sums| {
        simd!(M, {
            for first in pixels.clone().step_by(block) {
                for channel in (0..stride).step_by(M::LANES) {
                    let (a_centre, b_centre) =
                        (Lanes::<M>::load_f32(centres[0], channel), Lanes::load_f32(centres[1], channel));
                    let (mut product, mut plain) = (Lanes::splat(0.0), Lanes::splat(0.0));
                    for pixel in first..pixels.end.min(first + block) {
                        let a = Lanes::load(a.data, pixel * stride + channel) - a_centre;
                        product = a.mul_add(Lanes::load(b.data, pixel * stride + channel) - b_centre, product);
                        plain = plain + a;
                    }
                    (product + Lanes::load_f32(sums, channel)).store_f32(sums, channel);
                    (plain + Lanes::load_f32(sums, stride + channel)).store_f32(sums, stride + channel);
                }
            }
        });
    })
}

pub fn channel_sums<M: Floats>(images: Images<M::Element>, threads: Threads) -> Vec<f32> {
    products::<M>([images; 2], [&vec![0.0; images.grid.stride]; 2], threads).split_off(images.grid.stride)
}

pub fn moments<M: Floats>(images: Images<M::Element>, threads: Threads) -> Vec<f32> {
    // Measuring from a pixel of the image keeps a large mean from swamping a small variance.
    let (stride, count, side) = (images.grid.stride, images.pixels() as f32, images.grid.side);
    let centre: Vec<_> =
        images.data[side / 2 * (side + 1) * stride..][..stride].iter().map(|value| value.to_f32()).collect();
    let sums = products::<M>([images; 2], [&centre; 2], threads);
    let offset = |channel: usize| sums[stride + channel] / count;
    let variances = (0..stride).map(|channel| (sums[channel] / count - offset(channel).powi(2)).max(0.0));
    (0..stride).map(|channel| centre[channel] + offset(channel)).chain(variances).collect()
}

pub fn sums<M: Floats>(
    gradient: Images<M::Element>,
    input: Images<M::Element>,
    moments: &[f32],
    epsilon: f32,
    threads: Threads,
) -> Vec<f32> {
    let (means, variances) = moments.split_at(input.grid.stride);
    let mut sums = products::<M>([gradient, input], [&vec![0.0; means.len()], means], threads);
    sums.iter_mut().zip(variances).for_each(|(sum, variance)| *sum /= (variance + epsilon).sqrt());
    sums
}

pub fn normalise<M: Floats>(
    gains: &[f32],
    biases: &[f32],
    means: &[f32],
    variances: &[f32],
    epsilon: f32,
    out: Output<M::Element>,
) {
    let factors = factors(gains, variances, epsilon);
    let constants: Vec<_> =
        (0..gains.len()).map(|channel| biases[channel] - means[channel] * factors[channel]).collect();
    combine::<M>(&factors, None, &constants, out);
}

/// The gradient of the `input`, which also moves the moments of its batch.
pub fn gradient<M: Floats>(
    input: Images<M::Element>,
    gains: &[f32],
    moments: &[f32],
    sums: &[f32],
    epsilon: f32,
    out: Output<M::Element>,
) {
    let ((means, variances), (gain_sums, bias_sums)) = (moments.split_at(gains.len()), sums.split_at(gains.len()));
    let (factors, count) = (factors(gains, variances, epsilon), input.pixels() as f32);
    let slope = |channel: usize| -factors[channel] * gain_sums[channel] / count / (variances[channel] + epsilon).sqrt();
    let constant = |channel: usize| -factors[channel] * bias_sums[channel] / count - slope(channel) * means[channel];
    let (slopes, constants): (Vec<_>, Vec<_>) =
        (0..gains.len()).map(|channel| (slope(channel), constant(channel))).unzip();
    combine::<M>(&factors, Some((&slopes, input.data)), &constants, out);
}

fn factors(gains: &[f32], variances: &[f32], epsilon: f32) -> Vec<f32> {
    gains.iter().zip(variances).map(|(gain, variance)| gain / (variance + epsilon).sqrt()).collect()
}

/// The first input times `factors`, plus a `second` times its own factors, plus `constants`.
fn combine<M: Floats>(
    factors: &[f32],
    second: Option<(&[f32], &[M::Element])>,
    constants: &[f32],
    out: Output<M::Element>,
) {
    let stride = out.grid.stride;
    out.in_place(&|start, piece| {
        simd!(M, {
            for channel in (0..stride).step_by(M::LANES) {
                let (factor, constant) = (Lanes::<M>::load_f32(factors, channel), Lanes::load_f32(constants, channel));
                for index in (channel..piece.len()).step_by(stride) {
                    let mut value = Lanes::load(piece, index).mul_add(factor, constant);
                    if let Some((factors, data)) = second {
                        value = Lanes::load(data, start + index).mul_add(Lanes::load_f32(factors, channel), value);
                    }
                    value.store(piece, index);
                }
            }
        });
    });
}
