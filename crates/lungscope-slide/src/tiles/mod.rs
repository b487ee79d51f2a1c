//! Tiling. `grid` says where the tiles lie, `plan` lists the candidates, `read` decodes them, and `counts` records
//! which were kept, with a `preview` picture. `coverage` measures the tissue that was not read, and `occlusion` infers
//! the part of it that is hidden under ink or missing from the file.

mod counts;
mod coverage;
mod grid;
mod occlusion;
mod plan;
pub(crate) mod preview;
mod read;
mod work_queue;

pub use counts::TileCounts;
pub use coverage::{TissueCoverage, UnreadCause};
pub(crate) use grid::TileGrid;
pub use grid::Tiling;
pub use plan::{Tile, TileBlock, TilePlan};
pub use read::{DroppedTile, TileReader};
