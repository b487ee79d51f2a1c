//! A few numbers that describe how a tile was stained and scanned, more than what it shows.

use serde::{Deserialize, Serialize};

use super::is_tissue;
use super::recolour::DENSITIES;

/// Every so many pixels give the colour. It is prime, so that it does not keep to the same columns.
const COLOUR_STEP: usize = 13;
/// Fewer tissue pixels than this among those say nothing of the stain.
const FEWEST_PIXELS: usize = 32;
/// The texture is measured at this many scales, each twice the one before.
const OCTAVES: usize = 5;

/// The colour and the texture of one tile.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Appearance {
    /// The logarithm of the tissue's optical density, and the shares of red and of blue in that density.
    pub colour: [f32; 3],
    /// The log ratios of the Haar wavelet energy at each scale to that at the next coarser one. Blur and a higher
    /// magnification both lower them.
    pub texture: [f32; OCTAVES - 1],
}

impl Appearance {
    /// Of a square tile of RGB pixels. Nothing if it has hardly any tissue, or is under 32 px a side.
    pub fn of(rgb: &[u8]) -> Option<Self> {
        let pixels = rgb.as_chunks::<3>().0;
        Some(Self { colour: colour(pixels)?, texture: texture(pixels)? })
    }
}

fn colour(pixels: &[[u8; 3]]) -> Option<[f32; 3]> {
    let mut sums = [0.0; 3];
    let mut count = 0;
    for pixel in pixels.iter().step_by(COLOUR_STEP).filter(|pixel| is_tissue(pixel)) {
        sums.iter_mut().zip(pixel).for_each(|(sum, &value)| *sum += f64::from(DENSITIES[usize::from(value)]));
        count += 1;
    }
    let total: f64 = sums.iter().sum();
    let colour = [(total / count as f64).ln(), sums[0] / total, sums[2] / total];
    (count >= FEWEST_PIXELS).then(|| colour.map(|value| value as f32))
}

fn texture(pixels: &[[u8; 3]]) -> Option<[f32; OCTAVES - 1]> {
    let mut side = pixels.len().isqrt();
    if side < 1 << OCTAVES {
        return None;
    }
    let mut brightness: Vec<f32> =
        pixels.iter().map(|pixel| pixel.iter().map(|&value| f32::from(value)).sum()).collect();
    let log_energies = [(); OCTAVES].map(|()| {
        let half = side / 2;
        let mut means = Vec::with_capacity(half * half);
        let mut energy = 0.0;
        for rows in brightness.chunks_exact(2 * side).take(half) {
            let (upper, lower) = rows.split_at(side);
            for (upper, lower) in upper.as_chunks::<2>().0.iter().zip(lower.as_chunks::<2>().0) {
                let block = [upper[0], upper[1], lower[0], lower[1]];
                let mean = block.iter().sum::<f32>() / 4.0;
                energy += block.iter().map(|value| (value - mean).powi(2)).sum::<f32>() / 4.0;
                means.push(mean);
            }
        }
        side = half;
        brightness = means;
        (energy / brightness.len() as f32).ln_1p()
    });
    Some(std::array::from_fn(|octave| log_energies[octave] - log_energies[octave + 1]))
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    /// Noise round `colour`, in squares of `grain` pixels.
    fn tile(colour: [u8; 3], grain: usize) -> Vec<u8> {
        let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(0);
        let shades = Vec::from_iter((0..128 * 128).map(|_| random.random_range(0..60)));
        let pixel = |at: usize| colour.map(|value| value - shades[at / 128 / grain * 128 + at % 128 / grain]);
        (0..128 * 128).flat_map(pixel).collect()
    }

    #[test]
    fn the_stain_moves_only_the_colour_and_the_scale_only_the_texture() {
        let usual = Appearance::of(&tile([200, 120, 180], 1)).unwrap();
        let bluer = Appearance::of(&tile([140, 120, 210], 1)).unwrap();
        let enlarged = Appearance::of(&tile([200, 120, 180], 2)).unwrap();
        assert!(bluer.colour[1] > usual.colour[1] + 0.1 && bluer.texture == usual.texture);
        assert!(enlarged.texture[0] < usual.texture[0] - 1.0 && (enlarged.colour[0] - usual.colour[0]).abs() < 0.02);
        assert_eq!([Appearance::of(&[240; 3 * 64 * 64]), Appearance::of(&[100; 3 * 31 * 31])], [None; 2]);
    }
}
