//! Where tiles lie on a slide, and which level they are read from.

use std::ops::RangeInclusive;

use crate::level::{LevelView, Rect};

use crate::{MicronsPerPixel, Slide, SlideError, SlideProblem, SquareMillimetres, TissueRule};

/// A stored scale this close to the one asked for is used as it is.
const SCALE_TOLERANCE: f64 = 0.02;
const SIDES: RangeInclusive<u32> = 8..=4096;
const MAX_CELLS: usize = 4_000_000;
/// A stored tile is shrunk while decoding only if resampling then reduces it by at least this factor more. Otherwise
/// the cruder filter of the first step would show in the tile.
const RESAMPLING_LEFT: f64 = 4.0;
/// A strip at the slide's edge that is narrower than this, about one nucleus, gets no tiles.
const NARROWEST_STRIP_MICRONS: f64 = 10.0;

/// How to cut a slide into tiles.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Tiling {
    /// The scale at which `size` is measured.
    pub mpp: MicronsPerPixel,
    /// A tile's side in pixels at that scale.
    pub size: u32,
    /// The side in pixels that each tile is delivered at.
    pub output_size: u32,
    /// Which tiles to keep.
    pub tissue: TissueRule,
}

/// The positions of the tiles on one slide, and the level that they are read from.
#[derive(Debug, Clone)]
pub(crate) struct TileGrid {
    pub columns: usize,
    pub rows: usize,
    /// The columns and rows of the regular grid. One more of either holds edge tiles, which end flush with the slide.
    pub regular: [usize; 2],
    /// Width and height of a tile in level-0 pixels. They differ only when a small picture is one tile.
    pub tile: [u32; 2],
    /// Width and height of level 0.
    pub slide: [u32; 2],
    pub slide_mpp: MicronsPerPixel,
    pub achieved_mpp: MicronsPerPixel,
    pub scale_assumed: bool,
    /// Whether this is a plain image, such as a PNG, and not a scanned slide.
    pub is_picture: bool,
    /// Whether the whole image is a single tile.
    pub one_tile: bool,
    pub view: LevelView,
    /// Whether the codec's halving alone brings tiles to their output size.
    pub halved_by_codec: bool,
    pub output_size: u32,
}

/// Where the pixels of tiles come from.
struct TileSource {
    /// The pyramid level at its stored size.
    stored: LevelView,
    /// The same level as it is decoded, which may be shrunk.
    view: LevelView,
    /// A tile's side in level-0 pixels.
    side: u32,
    halved_by_codec: bool,
}

impl Tiling {
    pub(crate) fn grid_for(&self, slide: &Slide) -> Result<TileGrid, SlideError> {
        let known_mpp = slide.known_scale().map_err(|problem| slide.error(problem))?;
        self.check()
            .and_then(|()| self.build_grid(slide, known_mpp))
            .map_err(|cause| slide.error(SlideProblem::BadTiling(cause)))
    }

    fn check(&self) -> Result<(), String> {
        if !(0.05..=100.0).contains(&self.mpp.0) {
            return Err(format!("tiles are asked for at {}, and the scale must be from 0.05 to 100", self.mpp));
        }
        if let Some(side) = [self.size, self.output_size].iter().find(|side| !SIDES.contains(side)) {
            return Err(format!("a tile's side is {side} px, and must be from {} to {}", SIDES.start(), SIDES.end()));
        }
        self.tissue.check()
    }

    /// Chooses the pyramid level to read, and how far to shrink it while decoding.
    fn choose_source(&self, slide: &Slide, slide_mpp: MicronsPerPixel) -> TileSource {
        let wanted = self.mpp.0 / slide_mpp.0;
        let stored = LevelView::stored(&slide.levels, wanted * (1.0 + SCALE_TOLERANCE));
        // Snap to the level's scale, or to an exact half or quarter of it, since those need little or no resampling.
        let exact = stored.downsample * (wanted / stored.downsample).log2().round().max(0.0).exp2();
        let downsample = if (exact / wanted - 1.0).abs() <= SCALE_TOLERANCE { exact } else { wanted };
        let reduction = downsample * f64::from(self.size) / f64::from(self.output_size);
        let halves = slide.levels[stored.level].halves_quickly;
        // JPEG 2000's half-size decoding is as good as resampling, so it may do all of the reduction.
        let halved = if halves { reduction.min(2.0 * stored.downsample) } else { 0.0 };
        let view = stored.shrunk(&slide.levels, halved.max(reduction / RESAMPLING_LEFT));
        // Tiles start on whole pixels of what is decoded.
        let pixels = (f64::from(self.size) * downsample / view.downsample).round().max(1.0);
        let side = (pixels * view.downsample).round() as u32;
        let halved_by_codec = halves && view.shrink == 2 && pixels == f64::from(self.output_size);
        TileSource { stored, view, side, halved_by_codec }
    }

    fn build_grid(&self, slide: &Slide, known_mpp: Option<MicronsPerPixel>) -> Result<TileGrid, String> {
        let info = slide.info();
        let slide_mpp = known_mpp.unwrap_or(self.mpp);
        let TileSource { stored, view, side, halved_by_codec } = self.choose_source(slide, slide_mpp);

        let size = [info.width, info.height];
        let one_tile = info.plain_image && size.iter().all(|&length| length <= side);
        let tile = if one_tile { size } else { [side; 2] };
        // A slide's margin is glass, but a photograph is tissue to its edge. So where at least half a tile of it
        // remains, it gets a last, overlapping tile.
        let overhang = if info.plain_image { side / 2 } else { 0 };
        let regular = size.map(|length| ((length + overhang) / side).max(1) as usize);
        let [columns, rows] = [0, 1].map(|axis| {
            let strip = size[axis].saturating_sub(regular[axis] as u32 * side);
            regular[axis] + usize::from(f64::from(strip) * slide_mpp.0 >= NARROWEST_STRIP_MICRONS)
        });
        let tiles = regular[0] * regular[1];
        if tiles > MAX_CELLS {
            return Err(format!("the slide would have {tiles} tiles, and the limit is {MAX_CELLS}"));
        }
        let side = f64::from(tile[0].max(tile[1]));
        // A small picture is stretched, not reduced.
        let view = if one_tile { stored } else { view };
        if side / view.downsample > f64::from(2 * SIDES.end()) {
            return Err(format!("one tile would span {side} px of a slide that has no level coarse enough"));
        }
        let assumed_whole = one_tile && known_mpp.is_none();
        let achieved_mpp =
            if assumed_whole { self.mpp } else { MicronsPerPixel(slide_mpp.0 * side / f64::from(self.size)) };
        let scale_assumed = known_mpp.is_none();
        let output_size = self.output_size;
        Ok(TileGrid {
            columns,
            rows,
            regular,
            tile,
            slide: size,
            slide_mpp,
            achieved_mpp,
            scale_assumed,
            is_picture: info.plain_image,
            one_tile,
            view,
            halved_by_codec,
            output_size,
        })
    }
}

impl TileGrid {
    pub fn cells(&self) -> usize {
        self.columns * self.rows
    }

    pub fn size(&self) -> [usize; 2] {
        [self.columns, self.rows]
    }

    /// Whether a cell lies beyond the regular grid.
    pub fn is_edge(&self, cell: usize) -> bool {
        cell % self.columns >= self.regular[0] || cell / self.columns >= self.regular[1]
    }

    /// The part of a cell's tile that no earlier tile overlaps, in level-0 pixels.
    pub fn exclusive_rect(&self, cell: usize) -> Rect {
        let origin = [(cell % self.columns) as u32 * self.tile[0], (cell / self.columns) as u32 * self.tile[1]];
        Rect { origin, size: [0, 1].map(|axis| self.tile[axis].min(self.slide[axis] - origin[axis])) }
    }

    /// The area of that part.
    pub fn area(&self, cell: usize) -> SquareMillimetres {
        self.slide_mpp.area(self.exclusive_rect(cell).area() as f64)
    }

    /// The area that the tissue mask measures for a cell. For an edge tile that is its strip, widened if it would hold
    /// too few pixels.
    pub fn mask_rect(&self, column: usize, row: usize) -> Rect {
        let mut rect = self.rect(column, row);
        let strip = self.exclusive_rect(row * self.columns + column).size;
        for axis in (0..2).filter(|&axis| [column, row][axis] >= self.regular[axis]) {
            let overlap = self.tile[axis] - strip[axis].max(self.tile[axis] / 4);
            rect.origin[axis] += overlap;
            rect.size[axis] -= overlap;
        }
        rect
    }

    /// A tile's side in level-0 pixels.
    pub fn side(&self) -> u32 {
        self.tile[0].max(self.tile[1])
    }

    /// A cell in level-0 pixels.
    pub fn rect(&self, column: usize, row: usize) -> Rect {
        let start = |axis: usize, index: usize| {
            (index as u32 * self.tile[axis]).min(self.slide[axis].saturating_sub(self.tile[axis]))
        };
        Rect { origin: [start(0, column), start(1, row)], size: self.tile }
    }

    /// The number, counting row by row, of the cell whose top left is at these level-0 pixels.
    pub fn cell_at(&self, x: u32, y: u32) -> usize {
        y.div_ceil(self.tile[1]) as usize * self.columns + x.div_ceil(self.tile[0]) as usize
    }
}
