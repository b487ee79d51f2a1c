//! Random stain colour for training tiles.

use rand::Rng;

use super::GLASS;
use super::matrix::{Vector, inverse, product, stain_basis, times, unit};
use super::recolour::{ColourTransform, clip, density, map_densities};

/// The usual optical densities of haematoxylin and of eosin in red, green and blue.
const STAINS: [Vector; 2] = [[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]];
/// The density above glass, summed over the channels, from which a pixel gets the whole offset.
const WELL_STAINED: f32 = 1.0;

/// Varies RGB pixels as another batch of stain might. Haematoxylin, eosin and the remainder each get a gain within
/// 1 ± `strength` and an offset in optical density within ± `strength` / 2. A strength of 0.1 is slight and 0.4 is
/// marked; it is held to 0 to 1. Glass (220 or more in every channel) is left exactly as it is.
///
/// Always draws six numbers from `rng`.
pub fn augment_stain(rgb: &mut [u8], strength: f32, rng: &mut impl Rng) {
    let strength = f64::from(clip(strength, 1.0));
    let mut draw = |reach: f64| [(); 3].map(|()| reach * (2.0 * rng.random::<f64>() - 1.0));
    let gains = draw(strength);
    let offsets = draw(strength / 2.0);
    let basis = stain_basis(STAINS.map(unit));
    let change = ColourTransform::new(product(basis, gains, inverse(basis)), times(basis, offsets));
    let glass = density(GLASS) as f32;
    map_densities(rgb, |[red, green, blue]| {
        let stain = [clip(red - glass, f32::MAX), clip(green - glass, f32::MAX), clip(blue - glass, f32::MAX)];
        let more = change.with_offset(stain, clip((stain[0] + stain[1] + stain[2]) / WELL_STAINED, 1.0));
        [red + more[0], green + more[1], blue + more[2]]
    });
}
