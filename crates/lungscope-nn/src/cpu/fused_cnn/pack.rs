//! Turns named weights into the constants that a plan reads.

use super::plan::{FINE_STEPS, Kernel, PackedFilters, Plan, Residual, Step};

use super::winograd;
use crate::cpu::dispatch::Format;
use crate::cpu::gemm::WORD_BYTES;
use crate::cpu::quantise::{self, FilterTerm, InputQuantisation};
use crate::device::ActivationStats;
use crate::graph::{FusedLayer, Network};
use crate::{Error, Precision, Weights};

pub fn pack(
    network: &Network,
    plan: &Plan,
    weights: &Weights,
    stats: &[ActivationStats],
    constants: &mut [u8],
) -> Result<(), Error> {
    let format = plan.arithmetic().format();
    let stats = if format.precision == Precision::Int8 { stats } else { &[] };
    let steps = plan.steps().iter().enumerate();
    let quantisation: Vec<_> = steps.map(|(index, step)| quantisation(network, step, stats.get(index))).collect();
    for ((layer, step), outputs) in network.layers.iter().zip(plan.steps()).zip(&quantisation).skip(1) {
        let points = match step.kernel {
            Kernel::Winograd(_) => winograd_points(format.precision, &quantisation[layer.branches[0].input]),
            _ => vec![(direct_terms(format, layer, plan, &quantisation), 1.0)],
        };
        // A residual's fine plane is not read. It holds half a step on average, which the bias makes up for.
        let mean_remainder = if matches!(step.kernel, Kernel::Direct { residual: Some(Residual { planes: 2, .. }), .. })
        {
            0.5
        } else {
            0.0
        };
        let filters = &step.filters;
        let folded = network.fold(layer, weights)?;
        for first in (0..layer.channels).step_by(filters.width) {
            let mut panels = vec![Vec::new(); points.len()];
            for channel in first..first + filters.width {
                let (weights, bias) = &folded[channel];
                let transformed = (points.len() > 1).then(|| winograd_weights(format.precision, weights));
                for ((terms, bias_share), panel) in points.iter().zip(&mut panels) {
                    let quantised = quantise::filter(format, terms, transformed.as_ref().unwrap_or(weights));
                    let residual = layer.residual.map_or(0.0, |residual| quantisation[residual][channel].scale);
                    let header: [f32; PackedFilters::HEADER_ROWS] =
                        [bias * bias_share + quantised.bias + mean_remainder * residual, quantised.scale, residual];
                    let header = header.map(|value| value / outputs[channel].scale);
                    panel.push([bytemuck::cast_slice(&header), &quantised.bytes[..]].concat());
                }
            }
            for (point, panel) in panels.iter().enumerate() {
                interleave(panel, &mut constants[filters.panel_offset(first, point)..][..filters.panel_bytes()]);
            }
        }
    }
    Ok(())
}

/// How each number in a pixel of a step's output is quantised. With no `stats` it keeps its true value.
fn quantisation(network: &Network, step: &Step, stats: Option<&ActivationStats>) -> Vec<InputQuantisation> {
    let means = |channel: usize| stats.iter().flat_map(|stats| &stats.means).map(move |means| means[channel]);
    let number = |position: usize| {
        let channel = position % step.channels;
        if let Kernel::CopyTile = step.kernel {
            return InputQuantisation::new(
                network.pixel_std[channel].recip(),
                network.pixel_mean[channel],
                means(channel),
            );
        }
        let scale = stats.map_or(1.0, |stats| stats.maxima[channel] / 255.0);
        let means = means(channel).map(|mean| mean / scale);
        // The coarse plane is rounded down, which leaves half a step on average.
        let remainder = |mean: f32| if step.planes == 1 { 0.0 } else { mean.min(0.5) };
        if position < step.channels {
            InputQuantisation::new(scale, 0.0, means.map(|mean| mean - remainder(mean)))
        } else {
            InputQuantisation::new(scale / FINE_STEPS, 0.0, means.map(|mean| remainder(mean) * FINE_STEPS))
        }
    };
    (0..step.planes * step.channels).map(number).collect()
}

/// The terms of a filter, in the order that the kernel meets them.
fn direct_terms(
    format: Format,
    layer: &FusedLayer,
    plan: &Plan,
    quantisation: &[Vec<InputQuantisation>],
) -> Vec<FilterTerm> {
    let mut terms = Vec::new();
    let mut branch_start = 0;
    for branch in &layer.branches {
        let step = &plan.steps()[branch.input];
        let area = branch.window.size.pow(2);
        let mut previous_pixel = None;
        for first in (0..area).step_by(step.tap_pixels(branch.window)) {
            let end = terms.len() + step.tap_words(format, branch.window) * WORD_BYTES / format.element_bytes;
            for pixel in first..first + step.tap_pixels(branch.window) {
                let previous = previous_pixel.replace(terms.len());
                terms.extend(quantisation[branch.input].iter().enumerate().map(|(position, input)| FilterTerm {
                    index: branch_start + position % step.channels * area + pixel,
                    input: input.clone(),
                    neighbour: previous.map(|previous| previous + position),
                }));
            }
            terms.resize(end, FilterTerm::default());
        }
        branch_start += step.channels * area;
    }
    terms
}

/// For each of Winograd's points, the terms of its filter and its share of the bias.
fn winograd_points(precision: Precision, inputs: &[InputQuantisation]) -> Vec<(Vec<FilterTerm>, f32)> {
    let side = winograd::patch_side(precision);
    let point = |point: usize| {
        let y = point / side;
        let x = point % side;
        let (step, zero) = if precision == Precision::Int8 { winograd::point_quantisation(y, x) } else { (1.0, 0.0) };
        let is_sum = (y, x) == winograd::SUM_POINT;
        let term = |(channel, input): (usize, &InputQuantisation)| FilterTerm {
            index: point * inputs.len() + channel,
            // Only the sum point has a mean, that of four pixels. The others are differences, which average to zero.
            input: if is_sum {
                InputQuantisation::new(input.scale * step, zero, input.means().map(|mean| 4.0 * mean / step))
            } else {
                InputQuantisation::new(input.scale * step, zero, [])
            },
            neighbour: None,
        };
        (inputs.iter().enumerate().map(term).collect(), f32::from(is_sum))
    };
    (0..side * side).map(point).collect()
}

/// Transforms one filter, from `[input][y][x]` to `[point][input]`.
fn winograd_weights(precision: Precision, weights: &[f32]) -> Vec<f32> {
    let side = winograd::patch_side(precision);
    let inputs = weights.len() / 9;
    let mut points = vec![0.0; side * side * inputs];
    for (input, kernel) in weights.chunks(9).enumerate() {
        for (y, line) in winograd::transform_kernel(kernel, precision)[..side].iter().enumerate() {
            for (x, &value) in line[..side].iter().enumerate() {
                points[(y * side + x) * inputs + input] = value;
            }
        }
    }
    points
}

/// Writes one panel: the first word of each of its filters, then the second, and so on.
fn interleave(filters: &[Vec<u8>], panel: &mut [u8]) {
    for (word, row) in panel.as_chunks_mut::<WORD_BYTES>().0.chunks_mut(filters.len()).enumerate() {
        row.iter_mut().zip(filters).for_each(|(position, filter)| *position = filter.as_chunks().0[word]);
    }
}
