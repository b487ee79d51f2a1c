//! Reinhard's normalisation: shifts and stretches each axis of the lαβ colour space to a target's mean and spread.

use std::array::from_fn;
use std::sync::LazyLock;

use super::GLASS;
use super::matrix::{Matrix, Vector, inverse, moments, product, times, unit};
use super::recolour::{ColourTransform, LookupTable, clip, recolour};
use crate::pixels::Rgb;

/// From red, green and blue to the responses of the eye's three cones.
const CONES: Matrix = [[0.3811, 0.5783, 0.0402], [0.1967, 0.7244, 0.0782], [0.0241, 0.1288, 0.8444]];
/// From the cones' natural logarithms to lightness, yellow against blue, and red against green.
const AXES: Matrix = [[1.0, 1.0, 1.0], [1.0, 1.0, -2.0], [1.0, -1.0, 0.0]];
/// Mid-toned, pink and purple H&E tissue on those axes.
const TARGET_MEAN: Vector = [8.83, -0.1, 0.025];
const TARGET_DEVIATION: Vector = [0.47, 0.1, 0.018];
/// Lightness that varies less than this is one colour.
const MIN_DEVIATION: f64 = 0.05;
/// Colour that varies less than this is grey or a single dye.
const MIN_COLOUR_DEVIATION: f64 = 0.005;
/// An axis is stretched no further than this, since the rest would be noise.
const MAX_GAIN: f64 = 4.0;
/// Over this many levels below glass the change fades in. Fitted to tissue, it would otherwise tint the glass.
const FADE: f32 = 20.0;

static LOGARITHM: LazyLock<LookupTable> = LazyLock::new(|| LookupTable::new(1.0, 256.0, f64::ln));
static POWER: LazyLock<LookupTable> = LazyLock::new(|| LookupTable::new(0.0, 6.5, f64::exp));

/// From a slide's cone logarithms to the target's.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Reinhard(ColourTransform);

impl Reinhard {
    /// `None` for tissue of one colour, or of none.
    pub fn fit(tissue: &[Rgb]) -> Option<Self> {
        let axes = AXES.map(unit);
        let place = |pixel: &Rgb| times(axes, times(CONES, pixel.map(f64::from)).map(|cone| cone.max(1.0).ln()));
        let (mean, covariance) = moments(&tissue.iter().map(place).collect::<Vec<_>>());
        let deviation: Vector = from_fn(|i| covariance[i][i].sqrt());
        let gains: Vector = from_fn(|i| (TARGET_DEVIATION[i] / deviation[i]).min(MAX_GAIN));
        let offset = times(inverse(axes), from_fn(|i| TARGET_MEAN[i] - gains[i] * mean[i]));
        (deviation[0] >= MIN_DEVIATION && deviation[1].hypot(deviation[2]) >= MIN_COLOUR_DEVIATION)
            .then(|| Self(ColourTransform::new(product(inverse(axes), gains, axes), offset)))
    }

    pub fn apply(&self, rgb: &mut [u8]) {
        let [to_cones, from_cones] = [CONES, inverse(CONES)].map(|matrix| ColourTransform::new(matrix, [0.0; 3]));
        let logarithm = &*LOGARITHM;
        let power = &*POWER;
        recolour(rgb, f32::from, |planes| {
            let before = planes.clone();
            planes.map(|_, colour| to_cones.of(colour));
            planes.look_up(logarithm);
            planes.map(|_, logarithms| self.0.of(logarithms));
            planes.look_up(power);
            planes.map(|at, cones| {
                let old = before.get(at);
                let new = from_cones.of(cones);
                let darkest = clip(old[0], clip(old[1], old[2]));
                let share = clip((f32::from(GLASS) - darkest) * FADE.recip(), 1.0);
                let mix = |channel: usize| old[channel] + share * (new[channel] - old[channel]);
                [mix(0), mix(1), mix(2)]
            });
        });
    }
}
