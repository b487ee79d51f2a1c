//! The tiles worth reading, in an order that seldom decodes a stored tile twice.

use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use super::Grid;
use crate::level::Rect;
use crate::tissue::{Cell, Judge, Survey};
use crate::{MicronsPerPixel, Slide, SlideError, Tiling, spread};

/// A block's side in tiles.
const BLOCK: usize = 8;
/// Blocks are listed down bands about this many source pixels wide, so that the stored tiles which one row of blocks
/// shares with the next are still in the reader's cache.
const BAND_PIXELS: usize = 8192;

/// The least and the most that a tile's cellularity may change its chance of being read early, against the mean.
/// The floor keeps sparse regions in every sample, and the ceiling keeps one thick clump from filling it.
const PROMISE: (f32, f32) = (0.05, 8.0);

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
pub struct TileBlock {
    /// Their places in [`TilePlan::candidates`]; never empty.
    pub tiles: Range<usize>,
}

/// A tiling laid on one slide, with the verdict of a survey at low resolution on every tile.
#[derive(Debug, Clone)]
pub struct TilePlan {
    pub(super) path: PathBuf,
    pub(super) grid: Grid,
    pub(super) judge: Judge,
    /// For each cell of the grid, row by row.
    pub(super) survey: Arc<Vec<Cell>>,
    pub(super) unread_scans: usize,
    /// Whether the edge tiles are among the candidates.
    pub(super) reads_edge: bool,
    candidates: Vec<Tile>,
    blocks: Vec<TileBlock>,
    complete: bool,
}

impl TilePlan {
    /// Surveys the slide, in parallel on rayon's current pool. A slide without tissue gives a plan without candidates.
    ///
    /// Fails as [`Slide::scale_for`] does, or if the file cannot be read.
    pub fn new(slide: &Slide, tiling: &Tiling) -> Result<Self, SlideError> {
        Self::survey(slide, tiling, None)
    }

    /// As [`TilePlan::new`], but the survey takes parts spread over the slide and starts none after the deadline. All
    /// tiles of the other parts become candidates of middling promise, and are judged when they are read.
    pub fn with_deadline(slide: &Slide, tiling: &Tiling, deadline: Instant) -> Result<Self, SlideError> {
        Self::survey(slide, tiling, Some(deadline))
    }

    fn survey(slide: &Slide, tiling: &Tiling, deadline: Option<Instant>) -> Result<Self, SlideError> {
        let grid = tiling.lay_on(slide)?;
        let rule = if grid.one_tile { tiling.tissue.for_one_tile() } else { tiling.tissue };
        let Survey { cells, judge, complete } = Survey::new(slide, &grid, rule, deadline)?;

        let block_pixels = BLOCK * grid.view.project(grid.rect(0, 0)).size[0] as usize;
        let band = BLOCK * (BAND_PIXELS / block_pixels).max(1);
        let steps =
            |range: Range<usize>, step: usize| range.clone().step_by(step).map(move |at| at..range.end.min(at + step));
        let mut candidates = Vec::new();
        let mut blocks = Vec::new();
        for band in steps(0..grid.regular[0], band) {
            for rows in steps(0..grid.regular[1], BLOCK) {
                for columns in steps(band.clone(), BLOCK) {
                    let first = candidates.len();
                    for row in rows.clone() {
                        for column in
                            columns.clone().filter(|column| cells[row * grid.columns + column].verdict.is_ok())
                        {
                            let [x, y] = grid.rect(column, row).origin;
                            candidates.push(Tile { index: candidates.len(), x, y });
                        }
                    }
                    blocks.extend((candidates.len() > first).then_some(TileBlock { tiles: first..candidates.len() }));
                }
            }
        }
        let path = slide.path.clone();
        let survey = Arc::new(cells);
        let unread_scans = slide.info().unread_scans;
        Ok(Self { path, grid, judge, survey, unread_scans, reads_edge: false, candidates, blocks, complete })
    }

    /// Adds tiles for the tissue beyond the last whole row and column. They end flush with the slide's edge, so they
    /// overlap their neighbours, and they come after all other candidates.
    pub fn with_edge_tiles(mut self) -> Self {
        let is_wanted =
            |&cell: &usize| !self.reads_edge && self.grid.is_edge(cell) && self.survey[cell].verdict.is_ok();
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

    /// What the survey saw of a candidate.
    pub(super) fn surveyed(&self, tile: &Tile) -> &Cell {
        &self.survey[self.grid.cell_at(tile.x, tile.y)]
    }

    /// Whether the survey finished, so that this is the plan that [`TilePlan::new`] gives.
    pub fn is_complete(&self) -> bool {
        self.complete
    }

    /// The index of every candidate, in the order to read them when time is short. Any prefix is an even sample of the
    /// slide in which a tile's chance grows with its cellularity. The same plan always gives the same order.
    pub fn priority_order(&self) -> Vec<usize> {
        let seen = || self.candidates.iter().filter_map(|tile| self.surveyed(tile).cellularity);
        let mean = (seen().map(f64::from).sum::<f64>() / seen().count().max(1) as f64) as f32;
        let key = |tile: &Tile| {
            let cellularity = self.surveyed(tile).cellularity;
            let weight =
                cellularity.filter(|_| mean > 0.0).map_or(1.0, |value| (value / mean).clamp(PROMISE.0, PROMISE.1));
            let cell = self.grid.cell_at(tile.x, tile.y);
            let turn = spread::rank(cell % self.grid.columns, cell / self.grid.columns) as f32 / weight;
            // Positive numbers sort as their bits do, and one integer sorts fastest.
            u64::from(turn.to_bits()) << 32 | tile.index as u64
        };
        let mut keys: Vec<u64> = self.candidates.iter().map(key).collect();
        keys.sort_unstable();
        keys.into_iter().map(|key| key as u32 as usize).collect()
    }

    /// The tiles that passed the survey, block by block. Reading may still drop some.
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
