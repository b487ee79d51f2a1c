//! Physical units, as types so that they cannot be mixed up.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A scale: the side of one pixel on the glass.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct MicronsPerPixel(pub f64);

impl MicronsPerPixel {
    /// The area on the glass of so many pixels.
    pub(crate) fn area(self, pixels: f64) -> SquareMillimetres {
        SquareMillimetres(pixels * (self.0 / 1000.0).powi(2))
    }
}

impl fmt::Display for MicronsPerPixel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} µm/px", (self.0 * 1e5).round() / 1e5)
    }
}

/// An area on the glass.
#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(transparent)]
pub struct SquareMillimetres(pub f64);
