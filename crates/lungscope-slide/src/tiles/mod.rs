//! Cuts a slide into tiles: lays the `grid`, makes the `plan`, `read`s it, and keeps a `census` with its `preview`.
//! `coverage` measures the tissue that was not read, and `hidden` infers the part of it that cannot be seen.

mod census;
mod coverage;
mod grid;
mod hidden;
mod plan;
pub(crate) mod preview;
mod read;
mod share;

pub use census::TileCounts;
pub use coverage::{TissueCoverage, UnreadCause};
pub(crate) use grid::Grid;
pub use grid::Tiling;
pub use plan::{Tile, TileBlock, TilePlan};
pub use read::{DroppedTile, TileReader};
