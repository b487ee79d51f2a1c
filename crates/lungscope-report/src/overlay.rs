//! A see-through picture of coloured tiles to lay over the slide, whose size does not grow with the tiles.

use std::ops::Range;

use minijinja::Value;

use crate::frame::Frame;
use crate::{RenderError, TileLayout, picture};

/// The longer side of the picture is at most this.
const MOST_PIXELS: f64 = 1200.0;
/// With few tiles, this many pixels a tile place its edges well enough.
const PIXELS_PER_TILE: f64 = 32.0;

/// The colours for a legend.
pub(crate) fn css(colours: &[[u8; 3]], opacity: u8) -> Vec<String> {
    colours.iter().map(|[red, green, blue]| format!("#{red:02x}{green:02x}{blue:02x}{opacity:02x}")).collect()
}

/// The picture as a data address. It covers exactly the `frame`. Each of `tiles` is an index into the layout and one into
/// `colours`; where they overlap or share a pixel, the later shows.
pub(crate) fn draw(
    frame: Frame,
    layout: &TileLayout,
    tiles: impl IntoIterator<Item = (usize, u8)>,
    colours: &[[u8; 3]],
    opacity: u8,
) -> Result<Value, RenderError> {
    let longer = (PIXELS_PER_TILE * frame.longer_side() / layout.side.max(1.0)).clamp(PIXELS_PER_TILE, MOST_PIXELS);
    let size = frame.size.map(|side| (side * longer / frame.longer_side()).ceil() as usize);
    // Each edge is scaled from its own coordinate, so that no rounding builds up across the slide.
    let span = |tile: [i64; 2], axis: usize| {
        let scale = size[axis] as f64 / frame.size[axis];
        let start = (tile[axis] as f64 - frame.origin[axis]) * scale;
        pixels(start, start + layout.side * scale, size[axis])
    };
    let mut indices = vec![0; size[0] * size[1]];
    for (tile, colour) in tiles {
        let columns = span(layout.tiles[tile], 0);
        for row in span(layout.tiles[tile], 1) {
            indices[row * size[0]..][columns.clone()].fill(colour + 1);
        }
    }
    let see_through = colours.iter().map(|&[red, green, blue]| [red, green, blue, opacity]);
    picture::indexed_png(size, &indices, &Vec::from_iter([[0; 4]].into_iter().chain(see_through)))
}

/// The pixels whose centres lie from `start` to `end`, or else the one that holds that stretch.
fn pixels(start: f64, end: f64, limit: usize) -> Range<usize> {
    let middle = ((start + end) / 2.0).floor();
    let (start, end) = if end.round() > start.round() { (start.round(), end.round()) } else { (middle, middle + 1.0) };
    (start as usize).min(limit)..(end as usize).min(limit)
}
