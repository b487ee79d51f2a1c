//! Macenko's normalisation: the two stains are the edges of the fan that tissue pixels make in optical density.

use std::array::from_fn;

use super::LEAST_PIXELS;
use super::matrix::{Vector, cross, dot, inverse, main_axis, moments, product, stain_basis, unit};
use super::planes::{Affine, density, map_densities};
use crate::pixels::Rgb;

/// The customary target: the densities of haematoxylin and of eosin, and the 99th percentile of their amounts.
const TARGET_STAINS: [Vector; 2] = [[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]];
const TARGET_AMOUNTS: [f64; 2] = [1.9705, 1.0308];
/// A pixel paler than this on average has too uncertain a hue. Asking it of every channel, as is often done, throws
/// out all the cytoplasm of a bluish slide and then bleaches it.
const LEAST_DENSITY: f64 = 0.15;
/// The share of pixels left outside each edge of the fan, and above a stain's greatest amount.
const OUTLIERS: f64 = 0.01;
/// Densities that vary less than this are one colour.
const LEAST_DEVIATION: f64 = 0.05;
/// Stains closer than this cannot be told apart.
const LEAST_DEGREES: f64 = 4.0;
/// A stain that needs strengthening more than this is absent, and only noise would be strengthened.
const GREATEST_GAIN: f64 = 8.0;

/// From a slide's densities to the target's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Macenko(Affine);

impl Macenko {
    /// `None` unless the tissue shows two stains.
    pub fn fit(tissue: &[Rgb]) -> Option<Self> {
        let table: [f64; 256] = from_fn(|value| density(value as u8));
        let mut densities: Vec<Vector> =
            tissue.iter().map(|pixel| pixel.map(|value| table[usize::from(value)])).collect();
        densities.retain(|pixel| pixel.iter().sum::<f64>() >= 3.0 * LEAST_DENSITY);
        let unmix = inverse(stain_basis(stains(&densities)?));
        let [first, second] = [0, 1].map(|stain| {
            let mut amounts: Vec<f64> = densities.iter().map(|&pixel| dot(unmix[stain], pixel)).collect();
            TARGET_AMOUNTS[stain] / quantile(&mut amounts, 1.0 - OUTLIERS)
        });
        let matrix = product(stain_basis(TARGET_STAINS), [first, second, 0.0], unmix);
        [first, second]
            .iter()
            .all(|gain| (0.0..GREATEST_GAIN).contains(gain))
            .then(|| Self(Affine::new(matrix, [0.0; 3])))
    }

    pub fn apply(&self, rgb: &mut [u8]) {
        map_densities(rgb, |densities| self.0.of(densities));
    }
}

/// Haematoxylin, which takes more red light, and then eosin.
fn stains(stained: &[Vector]) -> Option<[Vector; 2]> {
    let (mean, covariance) = moments(stained);
    let (first, variance) = main_axis(covariance);
    let (second, _) = main_axis(from_fn(|i| from_fn(|j| covariance[i][j] - variance * first[i] * first[j])));
    // Angles are taken from the mean colour, so that the fan never straddles the half turn.
    let normal = unit(cross(first, second));
    let across = unit(cross(normal, mean));
    let along = cross(across, normal);
    if !(stained.len() >= LEAST_PIXELS && variance.sqrt() >= LEAST_DEVIATION && along[0].is_finite()) {
        return None;
    }
    let mut angles: Vec<f64> = stained.iter().map(|&pixel| dot(pixel, across).atan2(dot(pixel, along))).collect();
    let edges = [OUTLIERS, 1.0 - OUTLIERS].map(|share| quantile(&mut angles, share));
    let [a, b]: [Vector; 2] = edges.map(|angle| from_fn(|i| along[i] * angle.cos() + across[i] * angle.sin()));
    ((edges[1] - edges[0]).to_degrees() >= LEAST_DEGREES).then_some(if a[0] > b[0] { [a, b] } else { [b, a] })
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    let rank = (share * (values.len() - 1) as f64).round() as usize;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}
