//! Cuts a slide as a recipe says. Features, stored tiles and `tile` all get their pixels here.

use std::sync::Mutex;
use std::time::Instant;

use lungscope_slide::{
    Appearance, DroppedTile, MicronsPerPixel, Slide, SlideInfo, StainNormaliser, Tile, TileCounts, TilePlan, Tiling,
    UnreadCause,
};

use super::Input;
use super::appearance::AppearanceSample;
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::text::counted;
use crate::input::facts::{EdgeTiles, SlideFacts};
use crate::input::positions::Positions;
use crate::recipe::Tiles;

/// An image narrower than this has nothing to judge, however far it is enlarged.
pub(crate) const SMALLEST_SIDE: u32 = 24;

/// A slide with its grid of candidate tiles and its stain normaliser.
pub(crate) struct TiledSlide {
    pub slide: Slide,
    pub plan: TilePlan,
    tiling: Tiling,
    normaliser: StainNormaliser,
    appearance: AppearanceSample,
}

impl TiledSlide {
    /// Tiles will be delivered at `output_size`.
    pub fn new(slide: Slide, tiles: &Tiles, output_size: u32) -> Result<Self> {
        let tiling = tiles.tiling(output_size);
        Self::with_plan(TilePlan::new(&slide, &tiling)?, slide, tiling, tiles)
    }

    /// The same, but tiles whose tissue has not been detected by `deadline` are judged when they are read.
    pub fn until(slide: Slide, tiles: &Tiles, output_size: u32, deadline: Instant) -> Result<Self> {
        let tiling = tiles.tiling(output_size);
        Self::with_plan(TilePlan::with_deadline(&slide, &tiling, deadline)?, slide, tiling, tiles)
    }

    fn with_plan(plan: TilePlan, slide: Slide, tiling: Tiling, tiles: &Tiles) -> Result<Self> {
        let normaliser = StainNormaliser::for_slide(tiles.stain, &slide, &plan)?;
        Ok(Self { slide, plan, tiling, normaliser, appearance: AppearanceSample::default() })
    }

    /// Also reads the tissue beyond the last whole row and column. The stain stays as it was fitted on the regular grid.
    pub fn with_edge_tiles(self) -> Self {
        Self { plan: self.plan.with_edge_tiles(), ..self }
    }

    /// Shows `visit` each kept tile that is `wanted`, in parallel and in no set order. Progress advances by `weight`.
    pub fn read(
        &self,
        wanted: impl Fn(usize) -> bool + Sync,
        (context, weight): (&Context, u64),
        visit: impl Fn(Tile, &[u8]) -> Result<()> + Sync,
    ) -> Result<TileCounts> {
        let progress_at =
            |tiles: usize| (u128::from(weight) * tiles as u128 / self.plan.candidates().len() as u128) as u64;
        self.plan.read_tiles(&self.slide, |tile, pixels| {
            context.progress.advance(progress_at(tile.index + 1) - progress_at(tile.index));
            match pixels {
                Ok(pixels) if wanted(tile.index) => self.deliver(tile, pixels, &visit),
                _ => Ok(()),
            }
        })
    }

    /// Shows `visit` those of the candidates at these indices that are kept, and gives the others.
    pub fn read_some(
        &self,
        tiles: &[usize],
        visit: impl Fn(Tile, &[u8]) -> Result<()> + Sync,
    ) -> Result<Vec<DroppedTile>> {
        self.plan.read_some(&self.slide, tiles, |tile, pixels| match pixels {
            Ok(pixels) => self.deliver(tile, pixels, &visit),
            Err(_) => Ok(()),
        })
    }

    /// The tile at any corner, on the grid or off it, unless it is unreadable.
    pub fn read_at(&self, corner: [i64; 2]) -> Option<Vec<u8>> {
        self.read_sized(corner, self.tiling.output_size)
    }

    /// The same, resized to `output_size`.
    pub fn read_sized(&self, [x, y]: [i64; 2], output_size: u32) -> Option<Vec<u8>> {
        let mut pixels =
            self.slide.read_tile(&Tiling { output_size, ..self.tiling }, x as u32, y as u32).ok()?.into_raw();
        self.normaliser.apply(&mut pixels);
        Some(pixels)
    }

    /// Shows `visit` a tile with its stain normalised.
    fn deliver(&self, tile: Tile, pixels: &[u8], visit: impl Fn(Tile, &[u8]) -> Result<()>) -> Result<()> {
        let SlideInfo { width, height, .. } = *self.slide.info();
        if width.min(height) < SMALLEST_SIDE {
            return Ok(());
        }
        self.appearance.offer(tile.index, pixels);
        if self.normaliser.changes_nothing() {
            return visit(tile, pixels);
        }
        let mut pixels = pixels.to_vec();
        self.normaliser.apply(&mut pixels);
        visit(tile, &pixels)
    }

    /// Reads the slide through, and gives the indices of the tiles that are kept, in order. Progress advances by `weight`.
    pub fn kept_tiles(&self, context: &Context, weight: u64) -> Result<(Vec<usize>, TileCounts)> {
        let kept = Mutex::new(Vec::new());
        let keep = |tile: Tile, _: &[u8]| {
            kept.lock().expect("no thread panics with the list").push(tile.index);
            Ok(())
        };
        let counts = self.read(|_| true, (context, weight), keep)?;
        let mut kept = kept.into_inner().expect("no thread panics with the list");
        kept.sort_unstable();
        Ok((kept, counts))
    }

    pub fn facts(&self, counts: &TileCounts) -> Result<SlideFacts> {
        let edge_tiles = self.plan.edge_tiles();
        let edge = (!edge_tiles.is_empty()).then(|| EdgeTiles {
            tiles: edge_tiles.iter().filter(|tile| counts.is_kept(tile)).count(),
            coverage_without: counts.coverage_without(edge_tiles, UnreadCause::Edge),
        });
        Ok(SlideFacts {
            width: self.slide.info().width.into(),
            height: self.slide.info().height.into(),
            origin: self.slide.info().origin,
            mpp: self.slide.scale_for(&self.tiling)?.0,
            achieved_mpp: self.plan.achieved_mpp().0,
            scale_assumed: self.plan.scale_assumed(),
            unread: counts.unread(),
            dropped: counts.dropped().into_iter().map(|(reason, count)| (reason.to_string(), count)).collect(),
            coverage: Some(counts.coverage()),
            edge,
        })
    }

    /// Of a sample of the tiles that have been read, before any stain normalisation.
    pub fn appearance(&self) -> Vec<Appearance> {
        self.appearance.tiles()
    }

    pub fn all_positions(&self) -> Positions {
        Positions::of(&self.plan, 0..self.plan.candidates().len())
    }
}

/// Opens a slide that has a usable scale. Notes if the user's scale replaces a plausible one, and if the file holds
/// several images.
pub(crate) fn open_at_scale(input: Input, tiles: &Tiles, context: &Context) -> Result<Slide> {
    let note = |message: String| context.progress.note(&format!("{}: {message}", input.path.display()));
    let slide = input.open_slide()?;
    let used = slide.scale_for(&tiles.tiling(tiles.size))?.0;
    let SlideInfo { stated_mpp, scans, unread_scans, .. } = slide.info();
    if let Some(MicronsPerPixel(stated)) = *stated_mpp
        && (1.05..5.0).contains(&(stated / used).max(used / stated))
    {
        note(format!("states {stated} µm/px; using {used} as you asked"));
    }
    if scans.len() > 1 {
        note(format!("holds {} scans, which are read side by side", scans.len()));
    }
    if *unread_scans > 0 {
        let others = counted(*unread_scans, "other image");
        note(format!("holds {others} that cannot be read with it. Export each as a slide of its own"));
    }
    Ok(slide)
}
