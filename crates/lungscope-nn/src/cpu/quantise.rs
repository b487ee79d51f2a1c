//! Quantises one filter, with as little systematic error as can be had cheaply.
//!
//! Features are means over a tile, so random rounding errors average out and only shared ones matter. Three things
//! reduce those: error diffusion between neighbouring pixels, steering by the calibration tiles, and bias correction.

use half::bf16;

use crate::Precision;
use crate::cpu::dispatch::Format;
use crate::cpu::maths::{add_scaled, dot};

/// How an input of a filter is stored: its true value is `(stored - zero_point) * scale`.
#[derive(Clone, Default)]
pub struct InputQuantisation {
    pub scale: f32,
    pub zero_point: f32,
    /// The mean of the stored values over the calibration tiles.
    mean: f32,
    /// How far each calibration tile's mean lies from that.
    deviations: Vec<f32>,
    sum_of_squares: f32,
}

impl InputQuantisation {
    /// `means` has the mean of the stored values for each calibration tile, and may be empty.
    pub fn new(scale: f32, zero_point: f32, means: impl IntoIterator<Item = f32>) -> Self {
        let mut deviations = Vec::from_iter(means);
        let mean =
            if deviations.is_empty() { zero_point } else { deviations.iter().sum::<f32>() / deviations.len() as f32 };
        deviations.iter_mut().for_each(|tile_mean| *tile_mean -= mean);
        Self { scale, zero_point, mean, sum_of_squares: dot(&deviations, &deviations), deviations }
    }

    pub fn means(&self) -> impl Iterator<Item = f32> {
        self.deviations.iter().map(|deviation| self.mean + deviation)
    }
}

/// One weight of a filter, and the input that it multiplies. The default is padding, whose weight comes out as zero.
#[derive(Clone, Default)]
pub struct FilterTerm {
    /// Where its weight is among those of one output channel.
    pub index: usize,
    pub input: InputQuantisation,
    /// The earlier term that reads the same channel of the previous pixel.
    pub neighbour: Option<usize>,
}

/// A filter's true output is `sum * scale + bias`, where the kernel gets `sum` from the `bytes`.
pub struct QuantisedFilter {
    pub bytes: Vec<u8>,
    pub scale: f32,
    pub bias: f32,
}

/// The bytes of some `values` rounded to a precision. For int8 they are taken as unsigned.
pub fn to_bytes(precision: Precision, values: &[f32]) -> Vec<u8> {
    match precision {
        Precision::Int8 => values.iter().map(|value| value.round() as u8).collect(),
        Precision::Bf16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_ne_bytes()).collect(),
        _ => bytemuck::cast_slice(values).to_vec(),
    }
}

pub fn filter(format: Format, terms: &[FilterTerm], weights: &[f32]) -> QuantisedFilter {
    let exact: Vec<_> = terms.iter().map(|term| weights[term.index] * term.input.scale).collect();
    let scale = if format.precision == Precision::Int8 { int8_scale(&exact, format.saturates) } else { 1.0 };
    let mut levels = Vec::with_capacity(exact.len());
    let mut errors = Vec::with_capacity(exact.len());
    let mut bias = 0.0;
    // The error so far in each calibration tile's mean output.
    let mut tile_errors = vec![0.0; terms[0].input.deviations.len()];
    for (FilterTerm { input, neighbour, .. }, weight) in terms.iter().zip(exact) {
        // Error diffusion: neighbouring pixels are alike, so each weight makes up for the error of the one before.
        let mut wanted = weight / scale + neighbour.map_or(0.0, |neighbour| errors[neighbour]);
        if input.sum_of_squares > 0.0 {
            // Move the weight, by half a level at most, in the direction that cancels the tiles' errors so far.
            wanted += (dot(&tile_errors, &input.deviations) / (3.0 * input.sum_of_squares)).clamp(-0.5, 0.5);
        }
        let level = match format.precision {
            Precision::Int8 => f32::from((wanted + 0.5_f32.copysign(wanted)) as i8),
            Precision::Bf16 => bf16::from_f32(wanted).into(),
            _ => wanted,
        };
        add_scaled(&mut tile_errors, &input.deviations, weight / scale - level);
        levels.push(level);
        errors.push(wanted - level);
        // Bias correction: the remaining error is made zero at the mean input.
        let exact_input = input.mean - input.zero_point;
        let kernel_input = input.mean - format.activation_offset;
        bias += f64::from(weight) * f64::from(exact_input) - f64::from(level * scale) * f64::from(kernel_input);
    }
    let bytes = match format.precision {
        Precision::Int8 => levels.iter().map(|&level| level as i8 as u8).collect(),
        precision => to_bytes(precision, &levels),
    };
    QuantisedFilter { bytes, scale, bias: bias as f32 }
}

/// The weight that one int8 level stands for.
///
/// Where the instruction `saturates`, each pair of products is added in 16 bits. Activations reach 255, so two
/// neighbouring levels of one sign must not pass 128 together, even when rounding has moved each by a level and a half.
pub fn int8_scale(weights: &[f32], saturates: bool) -> f32 {
    let mut largest = weights.iter().fold(1e-20, |largest, weight| weight.abs().max(largest));
    if saturates {
        largest = weights.as_chunks().0.iter().fold(largest, |largest, [a, b]| largest.max((a + b).abs()));
    }
    largest / 125.0
}
