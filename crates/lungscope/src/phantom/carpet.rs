//! A slide of any size that is tissue from edge to edge, for timing.

use std::path::Path;

use lungscope_slide::{MicronsPerPixel, SVS_TILE_SIDE, write_svs};

use super::Canvas;
use super::section::{Pattern, STROMA};
use crate::base::error::Result;

/// A square of so many tiles `across`.
pub(crate) fn write(path: &Path, across: u32) -> Result<()> {
    let side = across * SVS_TILE_SIDE;
    Ok(write_svs(path, side, side, MicronsPerPixel(0.5), |x, y, rgb| {
        let mut canvas = Canvas::new([x, y], STROMA, 0);
        canvas.fill(Pattern::Glands, |_| true);
        canvas.render([1.0; 3], rgb);
    })?)
}
