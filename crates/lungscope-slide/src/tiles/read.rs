//! Decodes the tiles of a plan.

use image::RgbImage;
use rayon::prelude::*;

use super::work_queue::WorkQueue;
use super::{Tile, TileBlock, TileCounts, TileGrid, TilePlan, Tiling};
use crate::level::Rect;
use crate::pixels::Pixels;
use crate::region::RegionReader;
use crate::resample::Resampler;
use crate::tissue::Rejection;
use crate::{DropReason, Slide, SlideError, SlideProblem};

/// Turns a tile's coordinates into its pixels.
struct TileExtractor<'a> {
    grid: &'a TileGrid,
    regions: RegionReader<'a>,
    resampler: Resampler,
}

impl<'a> TileExtractor<'a> {
    fn new(slide: &'a Slide, grid: &'a TileGrid) -> Self {
        Self { grid, regions: RegionReader::new(slide, grid.view), resampler: Resampler::default() }
    }

    /// The inner error is why the tile is unreadable.
    fn extract(&mut self, x: u32, y: u32) -> Result<Result<&Pixels, &str>, SlideError> {
        let region = self.regions.read(self.grid.view.project(Rect { origin: [x, y], size: self.grid.tile }))?;
        Ok(match (region.damage, self.grid.halved_by_codec) {
            ([(_, cause), ..], _) => Err(cause),
            ([], true) => Ok(self.resampler.recentre(region.pixels)),
            ([], false) => Ok(self.resampler.resize(region.pixels, [self.grid.output_size; 2])),
        })
    }
}

/// A candidate that was read and left out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct DroppedTile {
    /// Its place in [`TilePlan::candidates`].
    pub index: usize,
    /// Why it was left out.
    pub reason: DropReason,
    /// Whether it is a pen mark through which tissue shows.
    pub(super) shows_tissue: bool,
}

/// One thread's reader of a plan's tiles. It holds some megabytes of buffers, so keep it from block to block.
pub struct TileReader<'a> {
    plan: &'a TilePlan,
    extractor: TileExtractor<'a>,
}

impl TileReader<'_> {
    /// Calls `visit` for each tile of a block, with its RGB bytes or the reason to leave it out. Blocks may come in
    /// any order; that of [`TilePlan::blocks`] is the quickest.
    ///
    /// Fails if `visit` does, or if the file cannot be read.
    pub fn read_block<E: From<SlideError>>(
        &mut self,
        block: &TileBlock,
        mut visit: impl FnMut(Tile, Result<&[u8], DropReason>) -> Result<(), E>,
    ) -> Result<(), E> {
        let tiles = &self.plan.candidates()[block.tiles.clone()];
        tiles.iter().try_for_each(|&tile| visit(tile, self.read(tile)?.map_err(|rejection| rejection.reason)))
    }

    fn read(&mut self, tile: Tile) -> Result<Result<&[u8], Rejection>, SlideError> {
        let Ok(pixels) = self.extractor.extract(tile.x, tile.y)? else { return Ok(Err(DropReason::Unreadable.into())) };
        let Err(rejection) = self.plan.filter.check(pixels) else { return Ok(Ok(pixels.rgb.as_flattened())) };
        // Real glass has noise. A tile of one exact colour, where a reduced level shows tissue, was lost from the file.
        let is_missing = matches!(rejection.reason, DropReason::Glass | DropReason::Black)
            && self.plan.mask_cell(&tile).shows_tissue()
            && pixels.rgb.iter().all(|&pixel| pixel == pixels.rgb[0]);
        Ok(Err(if is_missing { DropReason::Missing.into() } else { rejection }))
    }
}

impl TilePlan {
    /// A reader for one thread. `slide` is the one that the plan was made for.
    pub fn reader<'a>(&'a self, slide: &'a Slide) -> TileReader<'a> {
        TileReader { plan: self, extractor: TileExtractor::new(slide, &self.grid) }
    }

    /// Decodes all candidates in parallel on rayon's current pool. `visit` is called once for each, in no set order,
    /// on the thread that decoded it, with `output_size`² RGB pixels or the reason to leave it out.
    ///
    /// Stops and fails if `visit` fails or the file cannot be read. Fails at the end if over 20% of the tissue tiles
    /// were unreadable.
    pub fn read_tiles<E: From<SlideError> + Send>(
        &self,
        slide: &Slide,
        visit: impl Fn(Tile, Result<&[u8], DropReason>) -> Result<(), E> + Sync,
    ) -> Result<TileCounts, E> {
        let all: Vec<usize> = (0..self.candidates().len()).collect();
        Ok(self.tile_counts(&all, &self.read_some(slide, &all, visit)?)?)
    }

    /// As [`TilePlan::read_tiles`], for the candidates with these indices. Returns those that were dropped, by
    /// index, for [`TilePlan::tile_counts`].
    ///
    /// Stops and fails if `visit` fails or the file cannot be read. Panics on an index that is no candidate's.
    pub fn read_some<E: From<SlideError> + Send>(
        &self,
        slide: &Slide,
        tiles: &[usize],
        visit: impl Fn(Tile, Result<&[u8], DropReason>) -> Result<(), E> + Sync,
    ) -> Result<Vec<DroppedTile>, E> {
        // In the plan's order, neighbours share their stored tiles.
        let mut tiles = tiles.to_vec();
        tiles.sort_unstable();
        let workers = rayon::current_num_threads().min(tiles.len());
        let queue = WorkQueue::new(tiles.len(), workers);
        let work = |worker: usize| -> Result<Vec<DroppedTile>, E> {
            let mut reader = self.reader(slide);
            let mut dropped = Vec::new();
            while let Some(position) = queue.next(worker) {
                let tile = self.candidates()[tiles[position]];
                let pixels = reader.read(tile)?;
                if let Err(Rejection { reason, shows_tissue }) = pixels {
                    dropped.push(DroppedTile { index: tile.index, reason, shows_tissue });
                }
                visit(tile, pixels.map_err(|rejection| rejection.reason))?;
            }
            Ok(dropped)
        };
        let mut dropped = (0..workers)
            .into_par_iter()
            .with_max_len(1)
            .map(|worker| work(worker).inspect_err(|_| queue.abandon()))
            .collect::<Result<Vec<_>, E>>()?
            .concat();
        dropped.sort_unstable();
        Ok(dropped)
    }
}

impl Slide {
    /// The tile whose top left is at these level-0 pixels, exactly as [`TilePlan::read_tiles`] gives it, but without
    /// a tissue mask and whether or not it is tissue.
    ///
    /// Fails as [`Slide::scale_for`] does, or if the tile starts outside the slide or is unreadable.
    pub fn read_tile(&self, tiling: &Tiling, x: u32, y: u32) -> Result<RgbImage, SlideError> {
        let grid = tiling.grid_for(self)?;
        if x >= grid.slide[0] || y >= grid.slide[1] {
            return Err(self.error(SlideProblem::BadTiling(format!("the tile at {x}, {y} is outside the slide"))));
        }
        let mut extractor = TileExtractor::new(self, &grid);
        let pixels = extractor.extract(x, y)?.map_err(|cause| self.error(SlideProblem::damaged(cause)))?;
        let bytes = pixels.rgb.as_flattened().to_vec();
        Ok(RgbImage::from_raw(grid.output_size, grid.output_size, bytes).expect("the buffer fits its size"))
    }
}
