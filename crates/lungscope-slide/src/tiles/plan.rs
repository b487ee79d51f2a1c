//! The candidate tiles, in an order that seldom decodes a stored tile twice.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::TileGrid;
use crate::level::Rect;
use crate::tissue::{MaskCell, TileFilter, TissueMask};
use crate::{MicronsPerPixel, Slide, SlideError, Tiling, even_sampling};

/// A block's side in tiles.
const BLOCK: usize = 8;
/// Blocks are listed down bands about this many source pixels wide, so that the stored tiles which one row of blocks
/// shares with the next are still in the reader's cache.
const BAND_PIXELS: usize = 8192;

/// Limits on a tile's sampling weight, which is its cellularity divided by the slide's mean.
/// The floor keeps sparse regions in every sample, and the ceiling keeps one thick clump from filling it.
const PRIORITY_WEIGHT_LIMITS: (f32, f32) = (0.05, 8.0);

/// A candidate: a tile in which the tissue mask shows tissue.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tile {
    /// Its place in [`TilePlan::candidates`].
    pub index: usize,
    /// Its left edge in level-0 pixels.
    pub x: u32,
    /// Its top edge in level-0 pixels.
    pub y: u32,
}

/// The candidates in a square of up to 8 × 8 neighbouring tiles.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TileBlock {
    /// Their places in [`TilePlan::candidates`]; never empty.
    pub tiles: Range<usize>,
}

/// A slide's tile grid, its low-resolution tissue mask, and the candidate tiles that the mask selects.
#[derive(Debug, Clone)]
pub struct TilePlan {
    pub(super) path: PathBuf,
    pub(super) grid: TileGrid,
    pub(super) filter: TileFilter,
    /// For each cell of the grid, row by row.
    pub(super) mask: Arc<Vec<MaskCell>>,
    pub(super) unread_scans: usize,
    /// Whether the edge tiles are among the candidates.
    pub(super) reads_edge: bool,
    candidates: Vec<Tile>,
    blocks: Vec<TileBlock>,
    complete: bool,
}

impl TilePlan {
    /// Computes the tissue mask, in parallel on rayon's current pool. A slide without tissue has no candidates.
    ///
    /// Fails as [`Slide::scale_for`] does, or if the file cannot be read.
    pub fn new(slide: &Slide, tiling: &Tiling) -> Result<Self, SlideError> {
        Self::build(slide, tiling, None)
    }

    /// As [`TilePlan::new`], but the mask is computed in parts spread over the slide, and no part is started after the
    /// deadline. All tiles of the other parts become candidates of average priority, and are filtered when they are
    /// read.
    pub fn with_deadline(slide: &Slide, tiling: &Tiling, deadline: Instant) -> Result<Self, SlideError> {
        Self::build(slide, tiling, Some(deadline))
    }

    fn build(slide: &Slide, tiling: &Tiling, deadline: Option<Instant>) -> Result<Self, SlideError> {
        let grid = tiling.grid_for(slide)?;
        let rule = if grid.one_tile { tiling.tissue.for_one_tile() } else { tiling.tissue };
        let TissueMask { cells, filter, complete } = TissueMask::new(slide, &grid, rule, deadline)?;
        let (candidates, blocks) = list_candidates(&grid, &cells);
        let path = slide.path.clone();
        let mask = Arc::new(cells);
        let unread_scans = slide.info().unread_scans;
        Ok(Self { path, grid, filter, mask, unread_scans, reads_edge: false, candidates, blocks, complete })
    }

    /// Adds tiles for the tissue beyond the last whole row and column. They end flush with the slide's edge, so they
    /// overlap their neighbours, and they come after all other candidates.
    pub fn with_edge_tiles(mut self) -> Self {
        let is_wanted = |&cell: &usize| !self.reads_edge && self.grid.is_edge(cell) && self.mask[cell].outcome.is_ok();
        for cells in (0..self.grid.cells()).filter(is_wanted).collect::<Vec<_>>().chunks(BLOCK) {
            let first = self.candidates.len();
            for (index, cell) in (first..).zip(cells) {
                let [x, y] = self.grid.rect(cell % self.grid.columns, cell / self.grid.columns).origin;
                self.candidates.push(Tile { index, x, y });
            }
            self.blocks.push(TileBlock { tiles: first..self.candidates.len() });
        }
        Self { reads_edge: true, ..self }
    }

    /// The candidates that [`TilePlan::with_edge_tiles`] added.
    pub fn edge_tiles(&self) -> &[Tile] {
        let is_regular = |tile: &Tile| !self.grid.is_edge(self.grid.cell_at(tile.x, tile.y));
        &self.candidates[self.candidates.partition_point(is_regular)..]
    }

    /// The candidates that none of these squares of `side` level-0 pixels overlaps. Each is given by its top left.
    pub fn candidates_outside(&self, corners: impl IntoIterator<Item = [u32; 2]>, side: u32) -> Vec<Tile> {
        let mut is_covered = vec![false; self.grid.cells()];
        for origin in corners {
            let cells = Rect { origin, size: [side; 2] }.tiles(self.grid.tile);
            for [column, row] in cells.map(|(at, _)| at.map(|index| index as usize)) {
                if column < self.grid.columns && row < self.grid.rows {
                    is_covered[row * self.grid.columns + column] = true;
                }
            }
        }
        self.candidates.iter().copied().filter(|tile| !is_covered[self.grid.cell_at(tile.x, tile.y)]).collect()
    }

    /// A candidate's cell of the tissue mask.
    pub(super) fn mask_cell(&self, tile: &Tile) -> &MaskCell {
        &self.mask[self.grid.cell_at(tile.x, tile.y)]
    }

    /// How densely nuclei lie in the candidate with this top left corner, if the tissue mask measured that.
    pub fn cellularity_at(&self, x: u32, y: u32) -> Option<f32> {
        self.mask.get(self.grid.cell_at(x, y))?.cellularity
    }

    /// Whether the tissue mask is complete, so that this is the plan that [`TilePlan::new`] gives.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The index of every candidate, in the order to read them when time is short. Any prefix is an even sample of the
    /// slide in which a tile's chance grows with its cellularity. The same plan always gives the same order.
    pub fn priority_order(&self) -> Vec<usize> {
        let seen = || self.candidates.iter().filter_map(|tile| self.mask_cell(tile).cellularity);
        let mean = (seen().map(f64::from).sum::<f64>() / seen().count().max(1) as f64) as f32;
        let key = |tile: &Tile| {
            let weight = match self.mask_cell(tile).cellularity {
                Some(cellularity) if mean > 0.0 => {
                    (cellularity / mean).clamp(PRIORITY_WEIGHT_LIMITS.0, PRIORITY_WEIGHT_LIMITS.1)
                }
                _ => 1.0,
            };
            let cell = self.grid.cell_at(tile.x, tile.y);
            let turn = even_sampling::rank(cell % self.grid.columns, cell / self.grid.columns) as f32 / weight;
            // Positive floats sort as their bits do, so the key and the index are packed into one integer for speed.
            u64::from(turn.to_bits()) << 32 | tile.index as u64
        };
        let mut keys: Vec<u64> = self.candidates.iter().map(key).collect();
        keys.sort_unstable();
        keys.into_iter().map(|key| key as u32 as usize).collect()
    }

    /// The tiles that the tissue mask selected, block by block. Reading may still drop some.
    pub fn candidates(&self) -> &[Tile] {
        &self.candidates
    }

    /// The candidates in groups of neighbours, for [`TileReader::read_block`](crate::TileReader::read_block).
    pub fn blocks(&self) -> &[TileBlock] {
        &self.blocks
    }

    /// A tile's side in level-0 pixels. For a picture that is one tile, its longer side.
    pub fn side_level0(&self) -> u32 {
        self.grid.side()
    }

    /// The true scale of a tile at the tiling's `size`.
    pub fn achieved_mpp(&self) -> MicronsPerPixel {
        self.grid.achieved_mpp
    }

    /// Whether this is a plain image without a scale, taken as already at the tiling's.
    pub fn scale_assumed(&self) -> bool {
        self.grid.scale_assumed
    }
}

/// The candidates of the regular grid and their blocks, in reading order: band by band, and down each band.
fn list_candidates(grid: &TileGrid, mask: &[MaskCell]) -> (Vec<Tile>, Vec<TileBlock>) {
    let block_pixels = BLOCK * grid.view.project(grid.rect(0, 0)).size[0] as usize;
    let band_columns = BLOCK * (BAND_PIXELS / block_pixels).max(1);
    let mut candidates = Vec::new();
    let mut blocks = Vec::new();
    for band in chunks(0..grid.regular[0], band_columns) {
        for rows in chunks(0..grid.regular[1], BLOCK) {
            for columns in chunks(band.clone(), BLOCK) {
                let first = candidates.len();
                for row in rows.clone() {
                    for column in columns.clone() {
                        if mask[row * grid.columns + column].outcome.is_ok() {
                            let [x, y] = grid.rect(column, row).origin;
                            candidates.push(Tile { index: candidates.len(), x, y });
                        }
                    }
                }
                if candidates.len() > first {
                    blocks.push(TileBlock { tiles: first..candidates.len() });
                }
            }
        }
    }
    (candidates, blocks)
}

/// Splits a range into pieces of `length`. The last may be shorter.
fn chunks(range: Range<usize>, length: usize) -> impl Iterator<Item = Range<usize>> {
    let end = range.end;
    range.step_by(length).map(move |start| start..end.min(start + length))
}
