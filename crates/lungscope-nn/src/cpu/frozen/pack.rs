//! Turns named weights into the constants that a plan reads.

use half::bf16;

use super::plan::{Filters, Plan, Work, tap_length};
use super::{quantise, winograd};
use crate::cpu::isa::Kernels;
use crate::cpu::kernel::WORD;
use crate::device::Spread;
use crate::graph::{Convolution, LayerKind, Network};
use crate::{Error, Precision, Weights};

/// How one channel of a layer is stored: its true value is `(stored - zero) * scale`.
#[derive(Clone, Copy, Default)]
struct Storage {
    scale: f32,
    zero: f32,
    /// The mean of what is stored. Rounding the weights leaves the sum unchanged at this value.
    typical: f32,
}

/// The bytes of activations, rounded to a precision.
pub fn activations(precision: Precision, values: &[f32]) -> Vec<u8> {
    match precision {
        Precision::Int8 => values.iter().map(|value| value.round() as u8).collect(),
        Precision::Bf16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_ne_bytes()).collect(),
        _ => bytemuck::cast_slice(values).to_vec(),
    }
}

pub fn pack(
    kernels: &Kernels,
    network: &Network,
    plan: &Plan,
    weights: &Weights,
    spreads: &[Spread],
    constants: &mut [u8],
) -> Result<(), Error> {
    let storage = storage(network, if kernels.precision == Precision::Int8 { spreads } else { &[] });
    for (index, (layer, step)) in network.layers.iter().zip(&plan.steps).enumerate() {
        let (LayerKind::Convolution(convolution), Work::Direct { filters, .. } | Work::Winograd { filters, .. }) =
            (&layer.kind, &step.work)
        else {
            continue;
        };
        let (terms, folded, mut biases) = terms(kernels, network, convolution, weights, &storage)?;
        let (mut scales, mut residual_scales) = (vec![1.0; layer.channels], vec![1.0; layer.channels]);
        let mut filter = Vec::new();
        let mut panel = Vec::new();
        for (channel, output) in storage[index].iter().enumerate() {
            filter.clear();
            let bytes = if let Work::Winograd { input_channels, .. } = step.work {
                filter.resize(winograd::POINTS * input_channels, 0.0);
                for (input, kernel) in
                    folded[0][channel * 9 * input_channels..].chunks(9).take(input_channels).enumerate()
                {
                    for (point, &value) in winograd::transform_kernel(kernel).as_flattened().iter().enumerate() {
                        filter[point * input_channels + input] = value;
                    }
                }
                activations(Precision::F32, &filter)
            } else {
                filter.extend(
                    terms.iter().map(|term| folded[term.branch][channel * term.stride + term.index] * term.input.scale),
                );
                let (bytes, rounded, scale) = round(kernels, &filter);
                let correction =
                    terms.iter().zip(&filter).zip(rounded).map(|((Term { input, .. }, &exact), rounded)| {
                        let wanted = f64::from(exact) * f64::from(input.typical - input.zero);
                        wanted - f64::from(rounded) * f64::from(input.typical - kernels.offset)
                    });
                biases[channel] = (biases[channel] + correction.sum::<f64>() as f32) / output.scale;
                scales[channel] = scale / output.scale;
                if let Some(residual) = convolution.residual {
                    residual_scales[channel] = storage[residual][channel].scale / output.scale;
                }
                bytes
            };
            panel.push(bytes);
            if panel.len() == filters.panel_width {
                interleave(&std::mem::take(&mut panel), filters, channel / filters.panel_width, constants);
            }
        }
        let vectors = [biases, scales, residual_scales].concat();
        constants[filters.vectors..filters.panels].copy_from_slice(bytemuck::cast_slice(&vectors));
    }
    Ok(())
}

/// The storage of every channel of every layer. A layer with no spread keeps its true values.
fn storage(network: &Network, spreads: &[Spread]) -> Vec<Vec<Storage>> {
    let mut layers: Vec<Vec<Storage>> = Vec::new();
    for (index, layer) in network.layers.iter().enumerate() {
        let channel = |channel: usize| {
            let spread = spreads.get(index);
            let (scale, zero) = match layer.kind {
                LayerKind::Pixels => (network.pixel_deviation[channel].recip(), network.pixel_mean[channel]),
                LayerKind::MaxPool { input, .. } => (layers[input][channel].scale, 0.0),
                LayerKind::Convolution(_) => (spread.map_or(1.0, |spread| spread.highest[channel] / 255.0), 0.0),
            };
            // Pixels are observed as they are stored.
            let unit = if index == 0 { 1.0 } else { scale };
            Storage { scale, zero, typical: spread.map_or(zero, |spread| spread.mean[channel] / unit) }
        };
        layers.push((0..layer.channels).map(channel).collect());
    }
    layers
}

/// One place in a filter. That of output channel `c` is `folded[branch][c * stride + index]`.
#[derive(Clone, Copy, Default)]
struct Term {
    branch: usize,
    stride: usize,
    index: usize,
    /// Of scale 0 in the padding at the end of a tap.
    input: Storage,
}

type Folded = (Vec<Term>, Vec<Vec<f32>>, Vec<f32>);

/// The terms of a filter in the order that the kernel meets them, each branch's folded kernels, and the biases.
fn terms(
    kernels: &Kernels,
    network: &Network,
    convolution: &Convolution,
    weights: &Weights,
    storage: &[Vec<Storage>],
) -> Result<Folded, Error> {
    let (mut terms, mut folded, mut biases) = (Vec::new(), Vec::new(), Vec::new());
    for (number, branch) in convolution.branches.iter().enumerate() {
        let (branch_kernels, branch_biases) = network.fold(branch, weights)?;
        folded.push(branch_kernels);
        biases.resize(branch_biases.len(), 0.0);
        biases.iter_mut().zip(branch_biases).for_each(|(sum, bias)| *sum += bias);
        let (inputs, area) = (&storage[branch.input], branch.window.size.pow(2));
        let tap = tap_length(kernels, &network.layers[branch.input], branch.window);
        let pixels_in_tap = if branch.input == 0 { branch.window.size } else { 1 };
        for first in (0..area).step_by(pixels_in_tap) {
            let end = terms.len() + tap;
            for pixel in first..first + pixels_in_tap {
                let term = |(channel, &input)| Term {
                    branch: number,
                    stride: inputs.len() * area,
                    index: channel * area + pixel,
                    input,
                };
                terms.extend(inputs.iter().enumerate().map(term));
            }
            terms.resize(end, Term::default());
        }
    }
    Ok((terms, folded, biases))
}

/// A filter's bytes, the values that they stand for, and the scale from one to the other.
fn round(kernels: &Kernels, filter: &[f32]) -> (Vec<u8>, Vec<f32>, f32) {
    match kernels.precision {
        Precision::Int8 => {
            let (levels, scale) = quantise::quantise(filter, kernels.saturates);
            (
                bytemuck::cast_slice(&levels).to_vec(),
                levels.iter().map(|&level| f32::from(level) * scale).collect(),
                scale,
            )
        }
        Precision::Bf16 => (
            activations(Precision::Bf16, filter),
            filter.iter().map(|&weight| bf16::from_f32(weight).into()).collect(),
            1.0,
        ),
        _ => (activations(Precision::F32, filter), filter.to_vec(), 1.0),
    }
}

/// Writes one panel: the first word of each of its filters, then the second, and so on.
fn interleave(panel: &[Vec<u8>], filters: &Filters, index: usize, constants: &mut [u8]) {
    let (words, _) =
        constants[filters.panels + index * filters.panel_bytes..][..filters.panel_bytes].as_chunks_mut::<WORD>();
    for (word, row) in words.chunks_mut(panel.len()).enumerate() {
        row.iter_mut().zip(panel).for_each(|(place, filter)| *place = filter.as_chunks().0[word]);
    }
}
