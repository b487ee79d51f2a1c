//! The tissue mask: one pass over the whole slide at low resolution. It keeps a few numbers for each cell of the tile
//! grid, and no pixels.

use std::sync::Mutex;
use std::time::Instant;

use fearless_simd::{Level, dispatch};

use super::background::{Glass, Shade, ShadeCounts};
use super::{TileFilter, blood, fragments, pen};
use crate::level::{LevelView, Rect};
use crate::pixels::Rgb;
use crate::region::{DecodedRect, RegionReader};
use crate::tiles::TileGrid;
use crate::{DropReason, Slide, SlideError, TissueMode, TissueRule, even_sampling};

/// Cells are read in groups of about this many pixels of the stored level a side, or [`GROUP_SHRUNK`] once shrunk.
const GROUP_STORED: f64 = 4096.0;
const GROUP_SHRUNK: f64 = 1024.0;

/// One cell of the grid, which is one tile's area, as it looks at low resolution.
#[derive(Debug, Clone, Copy)]
pub(crate) struct MaskCell {
    /// `Ok` if the tile is a candidate.
    pub outcome: Result<(), DropReason>,
    /// The share of the cell that is stained.
    pub stained: f32,
    /// The share that has a stain's colour. Unlike `stained`, it leaves out shadows and most ink.
    pub tissue: f32,
    /// The share that is anything but glass.
    pub marked: f32,
    /// The share for which the file holds no pixels.
    pub empty: f32,
    /// The share that is stained a colour that H&E cannot give.
    non_he: f32,
    /// The mean share of red light that nuclei absorb, or `None` if the cell was not seen.
    pub cellularity: Option<f32>,
}

/// A cell with this share of tissue is more than a few stray cells, or the fringe that a coarse view gives an edge.
const SOLID_SHARE: f32 = 0.15;

impl MaskCell {
    /// Whether it is solid tissue, or may be since it was not seen.
    pub fn may_be_solid(&self) -> bool {
        self.tissue >= SOLID_SHARE
    }

    /// Whether it was seen, and is solid tissue.
    pub fn shows_tissue(&self) -> bool {
        self.cellularity.is_some() && self.may_be_solid()
    }
}

/// A cell that was not seen, because of damage or a deadline, is a candidate. The tile filter decides when it is read.
const UNSEEN: MaskCell =
    MaskCell { outcome: Ok(()), stained: 1.0, tissue: 1.0, marked: 1.0, empty: 0.0, non_he: 0.0, cellularity: None };

pub(crate) struct TissueMask {
    /// Row by row.
    pub cells: Vec<MaskCell>,
    /// The check that candidates must pass at full resolution.
    pub filter: TileFilter,
    /// Whether it finished before the deadline.
    pub complete: bool,
}

impl TissueMask {
    pub fn new(
        slide: &Slide,
        grid: &TileGrid,
        rule: TissueRule,
        deadline: Option<Instant>,
    ) -> Result<Self, SlideError> {
        let mut cells = vec![UNSEEN; grid.cells()];
        if rule.mode == TissueMode::All {
            measure_empty_shares(&mut cells, slide, grid);
            return Ok(Self { cells, filter: TileFilter::new(grid, rule, Glass::default(), false), complete: true });
        }
        // A lone cell of 7 µm must colour at least one pixel of a smear's mask.
        let (pixels_a_side, microns) = if rule.mode == TissueMode::Smear { (24.0, 4.5) } else { (12.0, 12.0) };
        let limit = (f64::from(grid.side()) / pixels_a_side).min(microns / grid.slide_mpp.0);
        let view = LevelView::coarsest(&slide.levels, limit);
        let glass = Glass::estimate(slide, view)?;
        let pass = LowResolutionPass { slide, grid, view, glass, min_share: rule.min_share() };
        let complete = pass.fill(&mut cells, deadline)?;
        measure_empty_shares(&mut cells, slide, grid);
        fragments::drop_small(&mut cells, grid, rule.min_fragment());
        let mostly_he = rule.mode == TissueMode::Section && is_mostly_he(&cells);
        correct_tissue_shares(&mut cells, mostly_he);
        Ok(Self { filter: TileFilter::new(grid, rule, glass, mostly_he), cells, complete })
    }
}

/// The sum of a fraction over the cells that were seen.
fn total(cells: &[MaskCell], share: fn(&MaskCell) -> f32) -> f64 {
    cells.iter().filter(|cell| cell.cellularity.is_some()).map(|cell| f64::from(share(cell))).sum()
}

fn is_mostly_he(cells: &[MaskCell]) -> bool {
    total(cells, |cell| cell.non_he) < total(cells, |cell| cell.stained) / 2.0
}

/// Corrects each cell's `tissue` for the kind of slide: in a greyscale image grey is tissue, and on an H&E slide
/// other colours are ink.
fn correct_tissue_shares(cells: &mut [MaskCell], mostly_he: bool) {
    let is_greyscale = total(cells, |cell| cell.tissue) < total(cells, |cell| cell.stained) / 10.0;
    for cell in cells {
        if is_greyscale {
            cell.tissue = cell.stained;
        } else if mostly_he {
            cell.tissue = (cell.tissue - cell.non_he).max(0.0);
        }
    }
}

/// Sets each cell's `empty`.
/// Pixels come from the level that tiles are cut from, or from a finer one where that is empty.
fn measure_empty_shares(cells: &mut [MaskCell], slide: &Slide, grid: &TileGrid) {
    for (number, cell) in cells.iter_mut().enumerate() {
        let rect = grid.exclusive_rect(number);
        cell.empty = slide.levels[grid.view.level].empty_share(rect);
        if cell.empty > 0.0 {
            cell.empty =
                slide.levels[..grid.view.level].iter().map(|level| level.empty_share(rect)).fold(cell.empty, f32::min);
        }
    }
}

struct LowResolutionPass<'a> {
    slide: &'a Slide,
    grid: &'a TileGrid,
    view: LevelView,
    glass: Glass,
    min_share: f64,
}

impl LowResolutionPass<'_> {
    /// Returns whether there was time for every cell.
    fn fill(&self, cells: &mut [MaskCell], deadline: Option<Instant>) -> Result<bool, SlideError> {
        let Self { slide, grid, view, .. } = *self;
        let group_side = (GROUP_STORED / f64::from(view.shrink)).min(GROUP_SHRUNK);
        let group = ((group_side * view.downsample / f64::from(grid.side())) as usize).max(1);
        let size = grid.size();
        let bounds = view.bounds(&slide.levels);
        let cells = Mutex::new(cells);
        let rect = |column: usize, row: usize| view.project(grid.mask_rect(column, row));
        let groups = size.map(|count| count.div_ceil(group));
        even_sampling::for_each_until(
            groups,
            deadline,
            0,
            || RegionReader::new(slide, view),
            |reader, at| {
                let [columns, rows] = [0, 1].map(|axis| at[axis] * group..size[axis].min((at[axis] + 1) * group));
                let origin = rect(columns.start, rows.start).origin;
                let end = rect(columns.end - 1, rows.end - 1).end();
                let whole = Rect { origin, size: [end[0] - origin[0], end[1] - origin[1]] };
                let region = reader.read(whole)?;
                let mut seen = Vec::new();
                for (column, row) in rows.flat_map(|row| columns.clone().map(move |column| (column, row))) {
                    if let Some(part) = rect(column, row).overlap(&bounds).and_then(|part| part.overlap(&whole)) {
                        seen.push((row * grid.columns + column, self.measure_cell(&region, whole, part)));
                    }
                }
                let mut cells = cells.lock().expect("storing cells does not panic");
                seen.into_iter().for_each(|(index, cell)| cells[index] = cell);
                Ok(())
            },
        )
    }

    fn measure_cell(&self, region: &DecodedRect, whole: Rect, cell: Rect) -> MaskCell {
        if region.damage.iter().any(|(damaged, _)| damaged.overlap(&cell).is_some()) {
            return UNSEEN;
        }
        let pixels = region.pixels;
        let [left, top] = cell.offset_in(&whole);
        let [width, height] = cell.size.map(|side| side as usize);
        let rows = || (top..top + height).map(|y| y * pixels.width + left).map(|start| start..start + width);
        let mut colours = Vec::with_capacity(width * height);
        rows().for_each(|row| colours.extend_from_slice(&pixels.rgb[row]));
        let mut shades = vec![Shade::Glass; colours.len()];
        let (non_he, nuclear) = dispatch!(Level::new(), _ => classify_pixels(self.glass, &colours, &mut shades));
        if !pixels.transparent.is_empty() {
            let transparent = shades.iter_mut().zip(rows().flatten()).filter(|&(_, at)| pixels.transparent[at]);
            transparent.for_each(|(shade, _)| *shade = Shade::Transparent);
        }
        let counts = dispatch!(Level::new(), _ => ShadeCounts::of(&shades));
        let count = shades.len() as f32;
        MaskCell {
            outcome: counts.check(self.min_share),
            stained: counts.stained() as f32,
            tissue: counts.share(Shade::Stain) as f32,
            marked: 1.0 - counts.share(Shade::Glass) as f32,
            empty: 0.0,
            non_he: non_he as f32 / count,
            cellularity: Some(nuclear as f32 / 255.0 / count),
        }
    }
}

/// Fills `shades`. Returns how many pixels have a colour that H&E cannot give, and the total red light that nuclei
/// absorb.
#[inline(always)]
fn classify_pixels(glass: Glass, colours: &[Rgb], shades: &mut [Shade]) -> (u32, u32) {
    let mut non_he = 0;
    let mut nuclear = 0;
    for (shade, &colour) in shades.iter_mut().zip(colours) {
        *shade = glass.shade(colour);
        non_he += u32::from((*shade == Shade::Stain) & pen::is_non_he_colour(colour));
        nuclear += u32::from(if blood::is_nuclear(glass, colour) { glass.absorbed(colour)[0] } else { 0 });
    }
    (non_he, nuclear)
}
