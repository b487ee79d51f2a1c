//! Aperio SVS: a tiled TIFF whose first description holds `key = value` pairs between bars. Motic and other makers
//! write the same pairs under their own names.

use crate::MicronsPerPixel;

pub(super) fn recognises(description: &str) -> bool {
    description.starts_with("Aperio")
}

pub(super) fn scale(description: &str) -> Option<MicronsPerPixel> {
    number(description, "MPP").map(MicronsPerPixel)
}

pub(super) fn magnification(description: &str) -> Option<f64> {
    number(description, "AppMag").filter(|&power| power > 0.0)
}

fn number(description: &str, key: &str) -> Option<f64> {
    let (_, value) = description
        .rsplit(['|', '\n'])
        .filter_map(|pair| pair.split_once('='))
        .find(|pair| pair.0.trim().eq_ignore_ascii_case(key))?;
    // Scanners set to some languages write a decimal comma.
    value.trim().replace(',', ".").parse().ok().filter(|value: &f64| value.is_finite())
}
