//! How large a slide may be, whatever its format.

use crate::SlideProblem;

const MAX_SIDE: u32 = 1_000_000;
pub(super) const MAX_TILE_SIDE: u32 = 4096;
const MAX_TILES_IN_LEVEL: usize = 2_500_000;
/// Counting all levels and colour planes.
pub(super) const MAX_TILES_IN_SLIDE: usize = 6_000_000;

pub(super) fn image_size(size: [u32; 2]) -> Result<[u32; 2], SlideProblem> {
    within(size, MAX_SIDE, "the image")
}

fn within(size: [u32; 2], limit: u32, what: &str) -> Result<[u32; 2], SlideProblem> {
    match size {
        [0, _] | [_, 0] => Err(SlideProblem::damaged(format!("{what} has no size"))),
        [width, height] if width.max(height) > limit => {
            Err(SlideProblem::TooLarge(format!("{what} is {width} × {height} px, and the limit is {limit} a side")))
        }
        size => Ok(size),
    }
}

/// The columns and rows of stored tiles in a level.
pub(crate) fn tile_grid(size: [u32; 2], tile: [u32; 2]) -> Result<[usize; 2], SlideProblem> {
    let size = image_size(size)?;
    let tile = within(tile, MAX_TILE_SIDE, "a stored tile")?;
    let [columns, rows] = [0, 1].map(|axis| size[axis].div_ceil(tile[axis]) as usize);
    if columns.saturating_mul(rows) > MAX_TILES_IN_LEVEL { Err(too_many_tiles()) } else { Ok([columns, rows]) }
}

pub(super) fn too_many_tiles() -> SlideProblem {
    SlideProblem::TooLarge(format!(
        "its header lists more tiles than the limit of {MAX_TILES_IN_LEVEL} in a level or {MAX_TILES_IN_SLIDE} in all"
    ))
}
