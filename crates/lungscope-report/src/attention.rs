//! The attention map: tiles coloured by their rank within the case.

use minijinja::Value;

use crate::frame::Frame;
use crate::{RenderError, TileLayout, overlay};

/// Ten steps of viridis, which reads in order with any colour vision and in grey: one for each tenth of the tiles.
pub const COLOURS: [[u8; 3]; 10] = [
    [68, 1, 84],
    [72, 40, 120],
    [62, 73, 137],
    [49, 104, 142],
    [38, 130, 142],
    [31, 158, 137],
    [53, 183, 121],
    [110, 206, 88],
    [181, 222, 43],
    [253, 231, 37],
];
/// Out of 255: enough to read the colour, with the tissue still showing through.
const OPACITY: u8 = 150;

/// The colours from least to most attention, for CSS.
pub(crate) fn legend() -> Vec<String> {
    overlay::css(&COLOURS, OPACITY)
}

/// The map as a data address. Where tiles overlap or share a pixel, the one with most attention shows.
pub(crate) fn overlay(frame: Frame, layout: &TileLayout, attention: &[f32]) -> Result<Value, RenderError> {
    overlay::draw(frame, layout, ranked(attention), &COLOURS, OPACITY)
}

/// Each tile's index and colour step, in rising order. Ties share their middle rank; NaN is left out.
pub fn ranked(attention: &[f32]) -> Vec<(usize, u8)> {
    let mut order: Vec<(usize, f32)> = attention.iter().copied().enumerate().filter(|tile| !tile.1.is_nan()).collect();
    order.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
    let mut steps = Vec::with_capacity(order.len());
    for tied in order.chunk_by(|a, b| a.1 == b.1) {
        let rank = steps.len() as f64 + (tied.len() - 1) as f64 / 2.0;
        let step = ((rank / (order.len() - 1) as f64 * COLOURS.len() as f64) as usize).min(COLOURS.len() - 1);
        steps.extend(tied.iter().map(|&(tile, _)| (tile, step as u8)));
    }
    steps
}
