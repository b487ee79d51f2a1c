//! Which scale to believe. A slide's scale is never guessed.

use crate::{MicronsPerPixel, SlideInfo, SlideProblem};

const PLAUSIBLE: std::ops::RangeInclusive<f64> = 0.1..=10.0;
/// Scanners give about 10 µm/px divided by the objective's power. Doublers and binning move that twofold.
const MAGNIFICATION_SLACK: f64 = 4.0;
/// Coarser than this is a resolution for screen or print (72, 96, 300, 1200 dpi), which programs write by default.
const FINEST_PRINT_PIXEL: f64 = 20.0;
const SQUARE_TOLERANCE: f64 = 0.02;

pub(crate) const MICRONS_PER_INCH: f64 = 25_400.0;
pub(crate) const MICRONS_PER_CENTIMETRE: f64 = 10_000.0;
pub(crate) const MICRONS_PER_METRE: f64 = 1_000_000.0;

/// The micrometres in a unit of length, by its name or symbol.
pub(crate) fn microns_in(unit: &str) -> Option<f64> {
    Some(match unit {
        // The micro sign, the Greek letter, and what wrong encodings make of them.
        "µm" | "μm" | "um" | "\u{FFFD}m" | "Âµm" | "?m" => 1.0,
        "micron" | "microns" | "micrometer" | "micrometers" | "micrometre" | "micrometres" => 1.0,
        "pm" => 1e-6,
        "Å" => 1e-4,
        "nm" | "nanometer" | "nanometre" => 1e-3,
        "mm" | "millimeter" | "millimetre" => 1e3,
        "cm" | "centimeter" | "centimetre" => MICRONS_PER_CENTIMETRE,
        "m" | "meter" | "metre" => MICRONS_PER_METRE,
        "in" | "inch" => MICRONS_PER_INCH,
        _ => return None,
    })
}

/// The scale that a resolution in pixels per unit states, if it states one.
pub(crate) fn from_resolution(pixels_per_unit: f64, microns_per_unit: f64) -> Option<MicronsPerPixel> {
    from_length(microns_per_unit / pixels_per_unit)
}

/// The scale that a pixel's side states, if it states one.
pub(crate) fn from_length(microns: f64) -> Option<MicronsPerPixel> {
    (microns > 0.0 && microns < FINEST_PRINT_PIXEL).then_some(MicronsPerPixel(microns))
}

/// The scale of level 0, or `None` for a plain image that has none.
pub(crate) fn resolve(
    info: &SlideInfo,
    given: Option<MicronsPerPixel>,
) -> Result<Option<MicronsPerPixel>, SlideProblem> {
    let Some(scale) = given.or(info.stated_mpp) else {
        return if info.plain_image { Ok(None) } else { Err(SlideProblem::NoScale) };
    };
    if !PLAUSIBLE.contains(&scale.0) {
        return Err(SlideProblem::ImplausibleScale(scale));
    }
    if given.is_none() {
        if let Some(power) = info.magnification
            && !(1.0 / MAGNIFICATION_SLACK..=MAGNIFICATION_SLACK).contains(&(scale.0 * power / 10.0))
        {
            return Err(SlideProblem::ContradictoryScale(scale, format!("the magnification of {power}×")));
        }
        if let Some(vertical) = info.stated_mpp_y
            && (vertical.0 / scale.0 - 1.0).abs() > SQUARE_TOLERANCE
        {
            return Err(SlideProblem::ContradictoryScale(scale, format!("the vertical scale of {vertical}")));
        }
    }
    Ok(Some(scale))
}
