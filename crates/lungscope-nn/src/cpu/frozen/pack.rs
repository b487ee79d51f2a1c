//! Turns named weights into the constants that a plan reads.

use super::plan::{FINE_STEPS, Filters, Plan, Step, Work};
use super::round::{self, Storage, Term};
use super::winograd;
use crate::cpu::isa::Kernels;
use crate::cpu::kernel::WORD;
use crate::device::Spread;
use crate::graph::{Layer, Network};
use crate::{Error, Precision, Weights};

pub fn pack(
    kernels: &Kernels,
    network: &Network,
    plan: &Plan,
    weights: &Weights,
    spreads: &[Spread],
    constants: &mut [u8],
) -> Result<(), Error> {
    let spreads = if kernels.precision == Precision::Int8 { spreads } else { &[] };
    let steps = plan.steps.iter().enumerate();
    let storage: Vec<_> = steps.map(|(index, step)| storage(network, step, spreads.get(index))).collect();
    for ((layer, step), outputs) in network.layers.iter().zip(&plan.steps).zip(&storage).skip(1) {
        let points = match step.work {
            Work::Winograd(_) => winograd_points(kernels.precision, &storage[layer.branches[0].input]),
            _ => vec![(direct_terms(kernels, layer, plan, &storage), 1.0)],
        };
        // The steps that a residual loses on average with its fine plane.
        let unread = if matches!(step.work, Work::Direct { residual: Some((_, 2)), .. }) { 0.5 } else { 0.0 };
        let (filters, folded) = (&step.filters, network.fold(layer, weights)?);
        for first in (0..layer.channels).step_by(filters.width) {
            let mut panels = vec![Vec::new(); points.len()];
            for channel in first..first + filters.width {
                let (weights, bias) = &folded[channel];
                let transformed = (points.len() > 1).then(|| winograd_weights(kernels.precision, weights));
                for ((terms, bias_share), panel) in points.iter().zip(&mut panels) {
                    let rounded = round::filter(kernels, terms, transformed.as_ref().unwrap_or(weights));
                    let residual = layer.residual.map_or(0.0, |residual| storage[residual][channel].scale);
                    let header: [f32; Filters::HEADER] =
                        [bias * bias_share + rounded.bias + unread * residual, rounded.scale, residual];
                    let header = header.map(|value| value / outputs[channel].scale);
                    panel.push([bytemuck::cast_slice(&header), &rounded.bytes[..]].concat());
                }
            }
            for (point, panel) in panels.iter().enumerate() {
                interleave(panel, &mut constants[filters.panel(first, point)..][..filters.panel_bytes()]);
            }
        }
    }
    Ok(())
}

/// How each number of a step's pixel is stored. With no `spread` it keeps its true value.
fn storage(network: &Network, step: &Step, spread: Option<&Spread>) -> Vec<Storage> {
    let means = |channel: usize| spread.iter().flat_map(|spread| &spread.means).map(move |means| means[channel]);
    let number = |place: usize| {
        let channel = place % step.channels;
        if let Work::Pixels = step.work {
            return Storage::new(network.pixel_deviation[channel].recip(), network.pixel_mean[channel], means(channel));
        }
        let scale = spread.map_or(1.0, |spread| spread.highest[channel] / 255.0);
        let means = means(channel).map(|mean| mean / scale);
        // The coarse plane is rounded down, which leaves half a step on average.
        let remainder = |mean: f32| if step.planes == 1 { 0.0 } else { mean.min(0.5) };
        if place < step.channels {
            Storage::new(scale, 0.0, means.map(|mean| mean - remainder(mean)))
        } else {
            Storage::new(scale / FINE_STEPS, 0.0, means.map(|mean| remainder(mean) * FINE_STEPS))
        }
    };
    (0..step.planes * step.channels).map(number).collect()
}

/// The places of a filter, in the order that the kernel meets them.
fn direct_terms(kernels: &Kernels, layer: &Layer, plan: &Plan, storage: &[Vec<Storage>]) -> Vec<Term> {
    let (mut terms, mut branch_start) = (Vec::new(), 0);
    for branch in &layer.branches {
        let (step, area) = (&plan.steps[branch.input], branch.window.size.pow(2));
        let mut previous_pixel = None;
        for first in (0..area).step_by(step.tap_pixels(branch.window)) {
            let end = terms.len() + step.tap_words(kernels, branch.window) * WORD / kernels.element;
            for pixel in first..first + step.tap_pixels(branch.window) {
                let previous = previous_pixel.replace(terms.len());
                terms.extend(storage[branch.input].iter().enumerate().map(|(place, input)| Term {
                    index: branch_start + place % step.channels * area + pixel,
                    input: input.clone(),
                    neighbour: previous.map(|previous| previous + place),
                }));
            }
            terms.resize(end, Term::default());
        }
        branch_start += step.channels * area;
    }
    terms
}

/// For each of Winograd's points, the places of its filter and its share of the bias.
fn winograd_points(precision: Precision, inputs: &[Storage]) -> Vec<(Vec<Term>, f32)> {
    let side = winograd::patch_side(precision);
    let point = |point: usize| {
        let (y, x) = (point / side, point % side);
        let (step, zero) = if precision == Precision::Int8 { winograd::point_levels(y, x) } else { (1.0, 0.0) };
        let share = f32::from((y, x) == winograd::SUM_POINT);
        let term = |(channel, input): (usize, &Storage)| Term {
            index: point * inputs.len() + channel,
            // Differences of pixels average to zero, and the sum has four pixels.
            input: Storage::new(
                input.scale * step,
                zero,
                input.means().filter(|_| share > 0.0).map(|mean| 4.0 * mean / step),
            ),
            neighbour: None,
        };
        (inputs.iter().enumerate().map(term).collect(), share)
    };
    (0..side * side).map(point).collect()
}

/// From `[input][y][x]` to `[point][input]`.
fn winograd_weights(precision: Precision, weights: &[f32]) -> Vec<f32> {
    let (side, inputs) = (winograd::patch_side(precision), weights.len() / 9);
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
    for (word, row) in panel.as_chunks_mut::<WORD>().0.chunks_mut(filters.len()).enumerate() {
        row.iter_mut().zip(filters).for_each(|(place, filter)| *place = filter.as_chunks().0[word]);
    }
}
