//! Cuts a slide into tiles: lays the `grid`, makes the `plan`, `read`s it, and keeps a `census` with its `preview`.

mod census;
mod grid;
mod plan;
pub(crate) mod preview;
mod read;
mod share;

pub use census::TileCensus;
pub(crate) use grid::Grid;
pub use grid::Tiling;
pub use plan::{Block, Tile, TilePlan};
pub use read::TileReader;
