//! The tiles worth reading, in an order that seldom decodes a stored tile twice.

use std::ops::Range;

use super::Grid;
use crate::tissue::{self, Judge};
use crate::{DropReason, MicronsPerPixel, Slide, SlideError, Tiling};

/// A block's side in tiles.
const BLOCK: usize = 8;
/// Blocks are listed down bands about this many source pixels wide, so that the stored tiles which one row of blocks
/// shares with the next are still in the reader's cache.
const BAND_PIXELS: usize = 8192;

/// A tile that passed the survey.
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
pub struct Block {
    /// Their places in [`TilePlan::candidates`]; never empty.
    pub tiles: Range<usize>,
}

/// A tiling laid on one slide, with the verdict of a survey at low resolution on every tile.
#[derive(Debug, Clone)]
pub struct TilePlan {
    pub(super) grid: Grid,
    pub(super) judge: Judge,
    /// For each cell of the grid, row by row.
    pub(super) verdicts: Vec<Result<(), DropReason>>,
    candidates: Vec<Tile>,
    blocks: Vec<Block>,
}

impl TilePlan {
    /// Surveys the slide, in parallel on rayon's current pool. A slide without tissue gives a plan without candidates.
    ///
    /// Fails as [`Slide::scale_for`] does, or if the file cannot be read.
    pub fn new(slide: &Slide, tiling: &Tiling) -> Result<Self, SlideError> {
        let grid = tiling.lay_on(slide)?;
        let rule = if grid.one_tile { tiling.tissue.for_one_tile() } else { tiling.tissue };
        let (verdicts, judge) = tissue::survey(slide, &grid, rule)?;

        let block_pixels = BLOCK * grid.view.project(grid.rect(0, 0)).size[0] as usize;
        let band = BLOCK * (BAND_PIXELS / block_pixels).max(1);
        let steps =
            |range: Range<usize>, step: usize| range.clone().step_by(step).map(move |at| at..range.end.min(at + step));
        let (mut candidates, mut blocks) = (Vec::new(), Vec::new());
        for band in steps(0..grid.columns, band) {
            for rows in steps(0..grid.rows, BLOCK) {
                for columns in steps(band.clone(), BLOCK) {
                    let first = candidates.len();
                    for row in rows.clone() {
                        for column in columns.clone().filter(|column| verdicts[row * grid.columns + column].is_ok()) {
                            let [x, y] = grid.rect(column, row).origin;
                            candidates.push(Tile { index: candidates.len(), x, y });
                        }
                    }
                    blocks.extend((candidates.len() > first).then_some(Block { tiles: first..candidates.len() }));
                }
            }
        }
        Ok(Self { grid, judge, verdicts, candidates, blocks })
    }

    /// The tiles that passed the survey, block by block. Reading may still drop some.
    pub fn candidates(&self) -> &[Tile] {
        &self.candidates
    }

    /// The candidates in groups of neighbours, for [`TileReader::read_block`](crate::TileReader::read_block).
    pub fn blocks(&self) -> &[Block] {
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
