//! Tells RGB from YCbCr by the pixels, for files whose tags and data disagree.

use crate::SlideProblem;
use crate::pixels::{Pixels, Rgb};

/// A stain darkens red, green and blue together, so green and blue follow red with a slope near 1. Cb and Cr hardly
/// follow the luma. A slope in this range proves neither.
const AMBIGUOUS_SLOPE: std::ops::Range<f64> = 0.25..0.35;
/// With less variance than this in the first component, a tile is flat and has no slope.
const FLAT_VARIANCE: f64 = 4.0;
/// Where Cb and Cr lie in glass, which is nearly grey.
const NEUTRAL_CHROMA: std::ops::Range<f64> = 104.0..152.0;

/// What the three components of a stored tile are.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum ColourSpace {
    Rgb,
    YCbCr,
}

impl ColourSpace {
    /// Infers the colour space of a tile that was decoded without any colour transform.
    pub fn of(components: &Pixels) -> Result<Self, SlideProblem> {
        let mean =
            |value: &dyn Fn(&Rgb) -> f64| components.rgb.iter().map(value).sum::<f64>() / components.rgb.len() as f64;
        let centre = [0, 1, 2].map(|at| mean(&|pixel| pixel[at].into()));
        let deviation = |pixel: &Rgb, at: usize| f64::from(pixel[at]) - centre[at];
        let covariance = [0, 1, 2].map(|at| mean(&|pixel| deviation(pixel, 0) * deviation(pixel, at)));
        if covariance[0] < FLAT_VARIANCE {
            let is_neutral = centre[1..].iter().all(|chroma| NEUTRAL_CHROMA.contains(chroma));
            return Ok(if is_neutral { Self::YCbCr } else { Self::Rgb });
        }
        let slope = (covariance[1] + covariance[2]) / 2.0 / covariance[0];
        if AMBIGUOUS_SLOPE.contains(&slope) {
            return Err(SlideProblem::Unsupported("an image whose tags and data disagree on RGB or YCbCr".into()));
        }
        Ok(if slope < AMBIGUOUS_SLOPE.start { Self::YCbCr } else { Self::Rgb })
    }
}
