//! Several scans of one piece of glass as one slide. They lie side by side, the largest first, so that its coordinates
//! are those that it has in other programs.

use std::sync::Arc;

use crate::format::{SlideContents, limits};
use crate::level::{Decoded, Level, LevelView, Rect, TileStore};
use crate::pixels::{Pixels, WHITE};
use crate::{LevelInfo, ScanInfo, Slide, SlideProblem};

/// Scans are at least this many pixels apart, and start at a multiple of it, as the usual tiles do.
const GAP: u32 = 256;
/// The most that a scan is enlarged to match the first. That admits 20× beside 40×; any more would pass for blur.
const MAX_ENLARGEMENT: f64 = 2.5;
/// Scales this close are one scale.
const SCALE_TOLERANCE: f64 = 0.02;

struct PlacedScan {
    slide: Slide,
    /// Where it lies, in the mosaic's level-0 pixels.
    rect: Rect,
    /// How many of its pixels make one of the mosaic's.
    reduction: f64,
}

/// Joins `contents` with its other scans. Those that are too coarse or do not fit are counted as unread.
pub(crate) fn join(mut contents: SlideContents, open: impl Fn(SlideContents) -> Slide) -> SlideContents {
    if contents.other_scans.is_empty() {
        return contents;
    }
    let others = std::mem::take(&mut contents.other_scans);
    let mpp = contents.scale[0];
    let first = SlideContents::new(contents.format, std::mem::take(&mut contents.levels), contents.scale);
    let stored_tile = first.levels[0].tile;
    // A scan that starts on a stored tile's corner is read without copying.
    let step = (1..=16).map(|tiles| tiles * stored_tile[0]).find(|step| step % GAP == 0).unwrap_or(stored_tile[0]);
    let mut scans = Vec::<PlacedScan>::new();
    let mut canvas = [0; 2];
    for scan in [first].into_iter().chain(others) {
        let ratio = mpp.zip(scan.scale[0]).map(|(first_mpp, scan_mpp)| first_mpp.0 / scan_mpp.0);
        let reduction = ratio.filter(|ratio| (ratio - 1.0).abs() > SCALE_TOLERANCE).unwrap_or(1.0);
        let size = scan.size().map(|side| (f64::from(side) / reduction).round() as u32);
        let left = if scans.is_empty() { 0 } else { (canvas[0] + GAP).next_multiple_of(step) };
        let enlarged = [left.saturating_add(size[0]), canvas[1].max(size[1])];
        if reduction * MAX_ENLARGEMENT >= 1.0 && !size.contains(&0) && limits::tile_grid(enlarged, stored_tile).is_ok()
        {
            scans.push(PlacedScan { slide: open(scan), rect: Rect { origin: [left, 0], size }, reduction });
            canvas = enlarged;
        } else {
            contents.unread_scans += 1;
        }
    }
    let info = |PlacedScan { rect, .. }: &PlacedScan| ScanInfo {
        x: rect.origin[0],
        width: rect.size[0],
        height: rect.size[1],
    };
    SlideContents { scans: scans.iter().map(info).collect(), levels: mosaic_levels(scans.into(), canvas), ..contents }
}

/// A level of the mosaic, whose level 0 has the size `canvas`, for each level of the first scan.
fn mosaic_levels(scans: Arc<[PlacedScan]>, canvas: [u32; 2]) -> Vec<Level> {
    let level = |first: &Level| {
        let tile = first.tile;
        let downsample = first.info.downsample;
        let [width, height] = canvas.map(|side| ((f64::from(side) / downsample) as u32).max(1));
        let store = Box::new(MosaicLevel { scans: Arc::clone(&scans), tile, downsample });
        Level { info: LevelInfo { width, height, downsample }, tile, halves_quickly: first.halves_quickly, store }
    };
    scans[0].slide.levels.iter().map(level).collect()
}

/// One level of the mosaic, with the stored tiles and the downsample that it has in the first scan.
struct MosaicLevel {
    scans: Arc<[PlacedScan]>,
    tile: [u32; 2],
    downsample: f64,
}

impl MosaicLevel {
    /// The scan's own stored tile that is exactly this one, if there is any.
    fn as_stored(&self, [column, row]: [u32; 2]) -> Option<(&dyn TileStore, [u32; 2])> {
        self.scans.iter().filter(|scan| scan.reduction == 1.0).find_map(|scan| {
            let is_alike = |level: &&Level| (level.tile, level.info.downsample) == (self.tile, self.downsample);
            let level = scan.slide.levels.iter().find(is_alike)?;
            let columns_before = f64::from(scan.rect.origin[0]) / self.downsample / f64::from(self.tile[0]);
            if columns_before.fract() != 0.0 {
                return None;
            }
            let column = column.checked_sub(columns_before as u32)?;
            // A stored tile's padding may hold anything.
            let is_inside =
                (column + 1) * self.tile[0] <= level.info.width && (row + 1) * self.tile[1] <= level.info.height;
            is_inside.then_some((&*level.store, [column, row]))
        })
    }

    /// The scans that show in one stored tile.
    fn pieces(&self, at: [u32; 2], shrink: u32) -> impl Iterator<Item = Piece<'_>> {
        let size = self.tile.map(|side| side / shrink);
        let tile = Rect { origin: [at[0] * size[0], at[1] * size[1]], size };
        let downsample = self.downsample * f64::from(shrink);
        self.scans.iter().filter_map(move |scan| {
            let whole = scan.rect.reduced(downsample);
            let part = whole.overlap(&tile)?;
            let step = downsample * scan.reduction;
            let in_scan = |corner: [u32; 2]| [0, 1].map(|axis| f64::from(corner[axis] - whole.origin[axis]) * step);
            let corners = [part.origin, part.end()].map(in_scan);
            Some(Piece { slide: &scan.slide, corners, step, offset: part.offset_in(&tile), size: part.size })
        })
    }
}

/// The part of a scan that lies in one of the mosaic's stored tiles.
struct Piece<'a> {
    slide: &'a Slide,
    /// In the scan's level-0 pixels.
    corners: [[f64; 2]; 2],
    /// The scan's level-0 pixels to one of the tile's.
    step: f64,
    /// Where it lies in the tile.
    offset: [usize; 2],
    size: [u32; 2],
}

impl Piece<'_> {
    fn is_empty(&self) -> bool {
        let [start, end] = self.corners.map(|corner| corner.map(|place| place.round() as u32));
        self.slide.levels[0].empty_share(Rect { origin: start, size: [end[0] - start[0], end[1] - start[1]] }) == 1.0
    }
}

impl TileStore for MosaicLevel {
    fn codec(&self) -> &'static str {
        self.scans[0].slide.info().codec
    }

    fn decode(
        &self,
        at: [u32; 2],
        shrink: u32,
        scratch: &mut Vec<u8>,
        out: &mut Pixels,
    ) -> Result<Decoded, SlideProblem> {
        if let Some((store, at)) = self.as_stored(at) {
            return store.decode(at, shrink, scratch, out);
        }
        out.fill((self.tile[0] / shrink) as usize, (self.tile[1] / shrink) as usize, WHITE);
        for Piece { slide, corners, step, offset, size } in self.pieces(at, shrink) {
            let view = LevelView::coarsest(&slide.levels, step * (1.0 + SCALE_TOLERANCE));
            if let Err(cause) = slide.draw_into(view, corners, size, (out, offset)).map_err(|error| error.problem)? {
                return Ok(Err(cause));
            }
        }
        Ok(Ok(()))
    }

    fn is_empty(&self, at: [u32; 2]) -> bool {
        if let Some((store, at)) = self.as_stored(at) {
            return store.is_empty(at);
        }
        // The gap between two scans is not missing from either.
        let mut pieces = self.pieces(at, 1).peekable();
        self.downsample == 1.0 && pieces.peek().is_some() && pieces.all(|piece| piece.is_empty())
    }

    fn jpeg(&self, at: [u32; 2]) -> Option<Vec<u8>> {
        self.as_stored(at).and_then(|(store, at)| store.jpeg(at))
    }

    fn check_whole(&self) -> Result<(), SlideProblem> {
        self.scans.iter().flat_map(|scan| &scan.slide.levels).try_for_each(|level| level.store.check_whole())
    }
}
