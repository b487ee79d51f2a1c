//! ImageJ's TIFF: the first description holds one `key=value` to a line.

use crate::scale;

fn value<'a>(description: &'a str, key: &str) -> Option<&'a str> {
    let mut pairs = description.strip_prefix("ImageJ=")?.lines().filter_map(|line| line.split_once('='));
    pairs.find(|pair| pair.0 == key).map(|pair| pair.1.trim())
}

/// The micrometres in the unit of the resolution tags, which TIFF has no code for.
pub(super) fn unit(description: &str) -> Option<f64> {
    // ImageJ escapes the micro sign as Java does.
    scale::microns_in(&value(description, "unit")?.to_lowercase().replace(r"\u00b5", "µ").replace(r"\u03bc", "µ"))
}

pub(super) fn has_channels(description: &str) -> bool {
    description.contains("\nchannels=")
}

/// How many focal planes the stack has. ImageJ calls the pages of any stack slices, and gives those of a z-stack a
/// spacing or a hyperstack's axes.
pub(super) fn slices(description: &str) -> Option<usize> {
    value(description, "spacing").or(value(description, "hyperstack"))?;
    value(description, "slices")?.parse().ok()
}
