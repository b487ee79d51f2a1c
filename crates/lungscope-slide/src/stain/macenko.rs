//! Macenko's stain normalisation. In optical density, tissue pixels lie near a plane, and the two stain vectors are
//! their extreme angles within it.

use std::array::from_fn;

use super::MIN_PIXELS;
use super::matrix::{Vector, cross, dot, inverse, main_axis, moments, product, stain_basis, unit};
use super::recolour::{ColourTransform, density, map_densities};
use crate::pixels::Rgb;

/// The customary target: the stain vectors of haematoxylin and eosin, and the 99th percentile of their concentrations.
const TARGET_STAINS: [Vector; 2] = [[0.5626, 0.7201, 0.4062], [0.2159, 0.8012, 0.5581]];
const TARGET_CONCENTRATIONS: [f64; 2] = [1.9705, 1.0308];
/// A pixel paler than this on average has too uncertain a hue. Applying the threshold to every channel, as is often
/// done, would exclude all the cytoplasm of a bluish slide, which normalisation would then bleach.
const MIN_DENSITY: f64 = 0.15;
/// The fraction of pixels that is trimmed from each extreme of angle, and from the top of each concentration.
const OUTLIERS: f64 = 0.01;
/// Densities that vary less than this are one colour.
const MIN_DEVIATION: f64 = 0.05;
/// Stains closer than this cannot be told apart.
const MIN_DEGREES: f64 = 4.0;
/// A stain that needs strengthening more than this is absent, and only noise would be strengthened.
const MAX_GAIN: f64 = 8.0;

/// From a slide's densities to the target's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Macenko(ColourTransform);

impl Macenko {
    /// `None` unless the tissue shows two stains.
    pub fn fit(tissue: &[Rgb]) -> Option<Self> {
        let table: [f64; 256] = from_fn(|value| density(value as u8));
        let mut densities: Vec<Vector> =
            tissue.iter().map(|pixel| pixel.map(|value| table[usize::from(value)])).collect();
        densities.retain(|pixel| pixel.iter().sum::<f64>() >= 3.0 * MIN_DENSITY);
        let deconvolution = inverse(stain_basis(stain_vectors(&densities)?));
        let [first, second] = [0, 1].map(|stain| {
            let mut concentrations: Vec<f64> =
                densities.iter().map(|&pixel| dot(deconvolution[stain], pixel)).collect();
            TARGET_CONCENTRATIONS[stain] / quantile(&mut concentrations, 1.0 - OUTLIERS)
        });
        let matrix = product(stain_basis(TARGET_STAINS), [first, second, 0.0], deconvolution);
        let has_both_stains = [first, second].iter().all(|gain| (0.0..MAX_GAIN).contains(gain));
        has_both_stains.then(|| Self(ColourTransform::new(matrix, [0.0; 3])))
    }

    pub fn apply(&self, rgb: &mut [u8]) {
        map_densities(rgb, |densities| self.0.of(densities));
    }
}

/// The stain vectors: first haematoxylin, which absorbs more red light, and then eosin.
fn stain_vectors(stained: &[Vector]) -> Option<[Vector; 2]> {
    let (mean, covariance) = moments(stained);
    let (first, variance) = main_axis(covariance);
    let (second, _) = main_axis(from_fn(|i| from_fn(|j| covariance[i][j] - variance * first[i] * first[j])));
    // Angles are taken from the mean colour, so that they never wrap round at 180°.
    let normal = unit(cross(first, second));
    let across = unit(cross(normal, mean));
    let along = cross(across, normal);
    if !(stained.len() >= MIN_PIXELS && variance.sqrt() >= MIN_DEVIATION && along[0].is_finite()) {
        return None;
    }
    let mut angles: Vec<f64> = stained.iter().map(|&pixel| dot(pixel, across).atan2(dot(pixel, along))).collect();
    let edges = [OUTLIERS, 1.0 - OUTLIERS].map(|share| quantile(&mut angles, share));
    let [a, b]: [Vector; 2] = edges.map(|angle| from_fn(|i| along[i] * angle.cos() + across[i] * angle.sin()));
    ((edges[1] - edges[0]).to_degrees() >= MIN_DEGREES).then_some(if a[0] > b[0] { [a, b] } else { [b, a] })
}

fn quantile(values: &mut [f64], share: f64) -> f64 {
    let rank = (share * (values.len() - 1) as f64).round() as usize;
    *values.select_nth_unstable_by(rank, f64::total_cmp).1
}
