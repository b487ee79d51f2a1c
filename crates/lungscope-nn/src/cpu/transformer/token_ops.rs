//! The operators that take one token by itself.

use crate::cpu::Cpu;
use crate::cpu::maths::{self, dot};

/// The normalised pixels of the patch with some `corner` and `size`, in the order of PyTorch's filters (im2col).
pub fn patch(
    rgb: &[u8],
    side: usize,
    [top, left]: [usize; 2],
    size: usize,
    [mean, std]: [[f32; 3]; 2],
    out: &mut [f32],
) {
    for (colour, plane) in out.chunks_mut(size * size).enumerate() {
        let mean = mean[colour];
        let factor = std[colour].recip();
        for (y, line) in (top..).zip(plane.chunks_mut(size)) {
            let pixels = line.iter_mut().zip(&rgb.as_chunks::<3>().0[y * side + left..]);
            pixels.for_each(|(out, pixel)| *out = (f32::from(pixel[colour]) - mean) * factor);
        }
    }
}

impl Cpu {
    pub(super) fn layer_norm(self, x: &[f32], [gains, biases]: [&[f32]; 2], epsilon: f32, out: &mut [f32]) {
        self.vectorise(
            #[inline(always)]
            || {
                let mean = maths::fold(x, 0.0, |sum, value| sum + value) / x.len() as f32;
                for (out, value) in out.iter_mut().zip(x) {
                    *out = value - mean;
                }
                let factor = (dot(out, out) / x.len() as f32 + epsilon).sqrt().recip();
                for ((out, gain), bias) in out.iter_mut().zip(gains).zip(biases) {
                    *out = *out * factor * gain + bias;
                }
            },
        );
    }

    /// `function` must be `#[inline(always)]` to be vectorised.
    pub(super) fn activate(self, x: &[f32], function: impl Fn(f32) -> f32, out: &mut [f32]) {
        self.vectorise(
            #[inline(always)]
            || {
                for (out, &value) in out.iter_mut().zip(x) {
                    *out = function(value);
                }
            },
        );
    }

    pub(super) fn swiglu(self, x: &[f32], out: &mut [f32]) {
        let (gates, values) = x.split_at(out.len());
        self.vectorise(
            #[inline(always)]
            || {
                for ((out, &gate), value) in out.iter_mut().zip(gates).zip(values) {
                    *out = gate * maths::sigmoid(gate) * value;
                }
            },
        );
    }
}
