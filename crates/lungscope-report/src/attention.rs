//! The attention map: a see-through picture to lay over the slide, whose size does not grow with the tiles.

use std::ops::Range;

use minijinja::Value;

use crate::frame::Frame;
use crate::{Layout, RenderError, picture};

/// Ten steps of viridis, which reads in order with any colour vision and in grey: one for each tenth of the tiles.
const COLOURS: [[u8; 3]; 10] = [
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
/// The longer side of the picture is at most this.
const MOST_PIXELS: f64 = 1200.0;
/// With few tiles, this many pixels a tile place its edges well enough.
const PIXELS_A_TILE: f64 = 32.0;

/// The colours from least to most attention, for CSS.
pub(crate) fn legend() -> Vec<String> {
    COLOURS.iter().map(|[red, green, blue]| format!("#{red:02x}{green:02x}{blue:02x}{OPACITY:02x}")).collect()
}

/// The map as a data address. It covers exactly the `frame`.
pub(crate) fn overlay(frame: Frame, layout: &Layout, attention: &[f32]) -> Result<Value, RenderError> {
    let longer = (PIXELS_A_TILE * frame.longer_side() / layout.side.max(1.0)).clamp(PIXELS_A_TILE, MOST_PIXELS);
    let size = frame.size.map(|side| (side * longer / frame.longer_side()).ceil() as usize);
    // Each edge is scaled from its own coordinate, so that no rounding builds up across the slide.
    let span = |tile: [i64; 2], axis: usize| {
        let scale = size[axis] as f64 / frame.size[axis];
        let start = (tile[axis] as f64 - frame.origin[axis]) * scale;
        pixels(start, start + layout.side * scale, size[axis])
    };
    let mut indices = vec![0; size[0] * size[1]];
    // In rising order: where tiles overlap or share a pixel, the one with most attention shows.
    for (tile, step) in ranked(attention) {
        let columns = span(layout.tiles[tile], 0);
        for row in span(layout.tiles[tile], 1) {
            indices[row * size[0]..][columns.clone()].fill(step + 1);
        }
    }
    let see_through = COLOURS.map(|[red, green, blue]| [red, green, blue, OPACITY]);
    picture::indexed_png(size, &indices, &[&[[0; 4]], &see_through[..]].concat())
}

/// The pixels whose centres lie from `start` to `end`, or else the one that holds that stretch.
fn pixels(start: f64, end: f64, limit: usize) -> Range<usize> {
    let middle = ((start + end) / 2.0).floor();
    let (start, end) = if end.round() > start.round() { (start.round(), end.round()) } else { (middle, middle + 1.0) };
    (start as usize).min(limit)..(end as usize).min(limit)
}

/// Each tile's index and colour step, in rising order. Ties share their middle rank; NaN is left out.
fn ranked(attention: &[f32]) -> Vec<(usize, u8)> {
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
