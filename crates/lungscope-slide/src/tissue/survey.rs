//! The pass over the whole slide at low resolution. It holds a few bytes for each cell of the grid, and no pixels.

use std::sync::Mutex;
use std::time::Instant;

use fearless_simd::{Level, dispatch};

use super::glass::{Glass, Shade, Tally};
use super::{Judge, fragments, nuclei, pen};
use crate::level::{Rect, View};
use crate::pixels::Rgb;
use crate::region::{Region, RegionReader};
use crate::tiles::Grid;
use crate::{DropReason, Slide, SlideError, TissueMode, TissueRule, spread};

/// Cells are read in groups of about this many pixels of the stored level a side, or [`GROUP_SHRUNK`] once shrunk.
const GROUP_STORED: f64 = 4096.0;
const GROUP_SHRUNK: f64 = 1024.0;

/// What the survey saw in one cell of the grid.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Cell {
    pub verdict: Result<(), DropReason>,
    /// The share of the cell that is stained.
    pub stained: f32,
    /// The share that has a stain's colour. Unlike `stained`, it leaves out shadows and most ink.
    pub tissue: f32,
    /// The share that is anything but glass.
    pub marked: f32,
    /// The share for which the file holds no pixels.
    pub empty: f32,
    /// The share that is stained a colour that H&E cannot give.
    foreign: f32,
    /// The mean share of red light that nuclei absorb, or `None` if the cell was not seen.
    pub cellularity: Option<f32>,
}

/// A cell with this share of tissue is more than a few stray cells, or the fringe that a coarse view gives an edge.
const SOLID_SHARE: f32 = 0.15;

impl Cell {
    /// Whether it is solid tissue, or may be since it was not seen.
    pub fn may_be_solid(&self) -> bool {
        self.tissue >= SOLID_SHARE
    }

    /// Whether it was seen to be.
    pub fn shows_tissue(&self) -> bool {
        self.cellularity.is_some() && self.may_be_solid()
    }
}

/// A cell that was not seen, through damage or for want of time, is left for the reader to judge.
const UNSEEN: Cell =
    Cell { verdict: Ok(()), stained: 1.0, tissue: 1.0, marked: 1.0, empty: 0.0, foreign: 0.0, cellularity: None };

pub(crate) struct Survey {
    /// Row by row.
    pub cells: Vec<Cell>,
    /// The judge of the cells that pass.
    pub judge: Judge,
    /// Whether it finished before the deadline.
    pub complete: bool,
}

impl Survey {
    pub fn new(slide: &Slide, grid: &Grid, rule: TissueRule, deadline: Option<Instant>) -> Result<Self, SlideError> {
        let mut cells = vec![UNSEEN; grid.cells()];
        if rule.mode == TissueMode::All {
            find_empty(&mut cells, slide, grid);
            return Ok(Self { cells, judge: Judge::new(grid, rule, Glass::default(), false), complete: true });
        }
        // A lone cell of 7 µm must colour at least one pixel of a smear's survey.
        let (pixels_a_side, microns) = if rule.mode == TissueMode::Smear { (24.0, 4.5) } else { (12.0, 12.0) };
        let limit = (f64::from(grid.side()) / pixels_a_side).min(microns / grid.slide_mpp.0);
        let view = View::coarsest(&slide.levels, limit);
        let glass = Glass::find(slide, view)?;
        let complete = Look { slide, grid, view, glass, min_share: rule.min_share() }.fill(&mut cells, deadline)?;
        find_empty(&mut cells, slide, grid);
        fragments::drop_small(&mut cells, grid, rule.min_fragment());

        let seen = || cells.iter().filter(|cell| cell.cellularity.is_some());
        let total = |share: fn(&Cell) -> f32| seen().map(|cell| f64::from(share(cell))).sum::<f64>();
        let mostly_he =
            rule.mode == TissueMode::Section && total(|cell| cell.foreign) < total(|cell| cell.stained) / 2.0;
        let is_colourless = total(|cell| cell.tissue) < total(|cell| cell.stained) / 10.0;
        for cell in &mut cells {
            if is_colourless {
                cell.tissue = cell.stained;
            } else if mostly_he {
                cell.tissue = (cell.tissue - cell.foreign).max(0.0);
            }
        }
        Ok(Self { judge: Judge::new(grid, rule, glass, mostly_he), cells, complete })
    }
}

/// Pixels come from the level that tiles are cut from, or from a finer one where that is empty.
fn find_empty(cells: &mut [Cell], slide: &Slide, grid: &Grid) {
    for (number, cell) in cells.iter_mut().enumerate() {
        let rect = grid.own_rect(number);
        cell.empty = slide.levels[grid.view.level].empty_share(rect);
        if cell.empty > 0.0 {
            cell.empty =
                slide.levels[..grid.view.level].iter().map(|level| level.empty_share(rect)).fold(cell.empty, f32::min);
        }
    }
}

struct Look<'a> {
    slide: &'a Slide,
    grid: &'a Grid,
    view: View,
    glass: Glass,
    min_share: f64,
}

impl Look<'_> {
    /// Returns whether there was time for every cell.
    fn fill(&self, cells: &mut [Cell], deadline: Option<Instant>) -> Result<bool, SlideError> {
        let Self { slide, grid, view, .. } = *self;
        let group_side = (GROUP_STORED / f64::from(view.shrink)).min(GROUP_SHRUNK);
        let group = ((group_side * view.downsample / f64::from(grid.side())) as usize).max(1);
        let size = grid.size();
        let bounds = view.bounds(&slide.levels);
        let cells = Mutex::new(cells);
        let rect = |column: usize, row: usize| view.project(grid.surveyed_rect(column, row));
        let groups = size.map(|count| count.div_ceil(group));
        spread::for_each_until(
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
                        seen.push((row * grid.columns + column, self.cell(&region, whole, part)));
                    }
                }
                let mut cells = cells.lock().expect("storing cells does not panic");
                seen.into_iter().for_each(|(place, cell)| cells[place] = cell);
                Ok(())
            },
        )
    }

    fn cell(&self, region: &Region, whole: Rect, cell: Rect) -> Cell {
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
        let (foreign, nuclear) = dispatch!(Level::new(), _ => sort(self.glass, &colours, &mut shades));
        if !pixels.transparent.is_empty() {
            let hidden = shades.iter_mut().zip(rows().flatten()).filter(|&(_, at)| pixels.transparent[at]);
            hidden.for_each(|(shade, _)| *shade = Shade::Transparent);
        }
        let tally = dispatch!(Level::new(), _ => Tally::of(&shades));
        let count = shades.len() as f32;
        Cell {
            verdict: tally.verdict(self.min_share),
            stained: tally.stained() as f32,
            tissue: tally.share(Shade::Stain) as f32,
            marked: 1.0 - tally.share(Shade::Glass) as f32,
            empty: 0.0,
            foreign: foreign as f32 / count,
            cellularity: Some(nuclear as f32 / 255.0 / count),
        }
    }
}

/// Gives each colour its shade. Returns how many are foreign to H&E, and the red light that nuclei absorb.
#[inline(always)]
fn sort(glass: Glass, colours: &[Rgb], shades: &mut [Shade]) -> (u32, u32) {
    let mut foreign = 0;
    let mut nuclear = 0;
    for (shade, &colour) in shades.iter_mut().zip(colours) {
        *shade = glass.shade(colour);
        foreign += u32::from((*shade == Shade::Stain) & pen::is_foreign(colour));
        nuclear += u32::from(if nuclei::is_nuclear(glass, colour) { glass.absorbed(colour)[0] } else { 0 });
    }
    (foreign, nuclear)
}
