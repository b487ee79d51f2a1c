//! Recolours pixels a few at a time, one plane for each channel. The arithmetic then runs in vector registers, and
//! logarithms and powers come from tables.

use std::array::from_fn;
use std::sync::LazyLock;

use super::matrix::{Matrix, Vector};
use crate::pixels::Rgb;

const WIDTH: usize = 64;
/// The brightness of light that met no stain, as Macenko's method has it.
const LIGHT: f64 = 240.0;

pub(super) type Colour = [f32; 3];

/// Optical density: it adds up over stains, where brightness multiplies.
pub(super) fn density(value: u8) -> f64 {
    (LIGHT / (f64::from(value) + 1.0)).ln()
}

pub(super) static DENSITIES: LazyLock<[f32; 256]> = LazyLock::new(|| from_fn(|value| density(value as u8) as f32));
static BRIGHTNESS: LazyLock<LookupTable> =
    LazyLock::new(|| LookupTable::new(-0.1, 5.6, |density| LIGHT * (-density).exp() - 1.0));

/// Replaces each pixel's optical densities by what `change` makes of them.
pub(super) fn map_densities(rgb: &mut [u8], change: impl Fn(Colour) -> Colour) {
    let densities = &*DENSITIES;
    let brightness = &*BRIGHTNESS;
    recolour(
        rgb,
        |value| densities[usize::from(value)],
        |planes| {
            planes.map(|_, colour| change(colour));
            planes.look_up(brightness);
        },
    );
}

/// Loads each byte through `load`, lets `change` work on the planes, and stores them rounded and clipped.
pub(super) fn recolour(rgb: &mut [u8], load: impl Fn(u8) -> f32, change: impl Fn(&mut Planes)) {
    let mut planes = Planes([[0.0; WIDTH]; 3]);
    for pixels in rgb.as_chunks_mut().0.chunks_mut(WIDTH) {
        let pixels: &mut [Rgb] = pixels;
        for (at, pixel) in pixels.iter().enumerate().take(WIDTH) {
            (0..3).for_each(|channel| planes.0[channel][at] = load(pixel[channel]));
        }
        change(&mut planes);
        planes.0.as_flattened_mut().iter_mut().for_each(|value| *value = rounded(*value, 255.0));
        for (at, pixel) in pixels.iter_mut().enumerate().take(WIDTH) {
            *pixel = from_fn(|channel| planes.0[channel][at].to_bits() as u8);
        }
    }
}

/// Clips to `0..=top` and adds 2²³, which leaves the nearest whole number in the low bits. A cast does not vectorise.
#[inline]
fn rounded(value: f32, top: f32) -> f32 {
    clip(value, top) + 8_388_608.0
}

/// Clips to `0..=top` in two instructions, which `clamp` does not guarantee.
#[inline]
pub(super) fn clip(value: f32, top: f32) -> f32 {
    let value = if value > 0.0 { value } else { 0.0 };
    if value < top { value } else { top }
}

#[derive(Clone)]
pub(super) struct Planes([[f32; WIDTH]; 3]);

impl Planes {
    #[inline]
    pub fn get(&self, at: usize) -> Colour {
        [self.0[0][at], self.0[1][at], self.0[2][at]]
    }

    #[inline]
    pub fn map(&mut self, change: impl Fn(usize, Colour) -> Colour) {
        for at in 0..WIDTH {
            [self.0[0][at], self.0[1][at], self.0[2][at]] = change(at, self.get(at));
        }
    }

    #[inline]
    pub fn look_up(&mut self, table: &LookupTable) {
        let values = self.0.as_flattened_mut();
        values
            .iter_mut()
            .for_each(|x| *x = rounded((*x - table.start) * table.steps, (LookupTable::POINTS - 1) as f32));
        values.iter_mut().for_each(|x| *x = table.values[x.to_bits() as usize % LookupTable::POINTS]);
    }
}

/// A function sampled evenly over a range, and constant beyond it.
pub(super) struct LookupTable {
    start: f32,
    /// Samples for each unit of the argument.
    steps: f32,
    values: [f32; Self::POINTS],
}

impl LookupTable {
    const POINTS: usize = 8192;

    pub fn new(start: f64, end: f64, function: impl Fn(f64) -> f64) -> Self {
        let steps = (Self::POINTS - 1) as f64 / (end - start);
        Self {
            start: start as f32,
            steps: steps as f32,
            values: from_fn(|at| function(start + at as f64 / steps) as f32),
        }
    }
}

/// A matrix and an offset.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct ColourTransform([[f32; 4]; 3]);

impl ColourTransform {
    pub fn new(matrix: Matrix, offset: Vector) -> Self {
        Self(from_fn(|i| [matrix[i][0], matrix[i][1], matrix[i][2], offset[i]].map(|value| value as f32)))
    }

    #[inline]
    pub fn of(&self, colour: Colour) -> Colour {
        self.with_offset(colour, 1.0)
    }

    /// Adds only `share` of the offset.
    #[inline]
    pub fn with_offset(&self, [a, b, c]: Colour, share: f32) -> Colour {
        let row = |row: [f32; 4]| row[0] * a + row[1] * b + row[2] * c + row[3] * share;
        [row(self.0[0]), row(self.0[1]), row(self.0[2])]
    }
}
