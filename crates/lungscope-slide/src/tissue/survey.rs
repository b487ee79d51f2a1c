//! The pass over the whole slide at low resolution. It holds a few bytes for each cell of the grid, and no pixels.

use rayon::prelude::*;

use super::glass::{Glass, Shade, Tally};
use super::{Judge, fragments, pen};
use crate::level::{Rect, View};
use crate::region::{Region, RegionReader};
use crate::tiles::Grid;
use crate::{DropReason, Slide, SlideError, TissueMode, TissueRule};

/// Cells are read in groups of about this many pixels of the stored level a side, or [`GROUP_SHRUNK`] once shrunk.
const GROUP_STORED: f64 = 8192.0;
const GROUP_SHRUNK: f64 = 512.0;

/// What the survey saw in one cell of the grid.
#[derive(Clone, Copy)]
pub(super) struct Cell {
    pub verdict: Result<(), DropReason>,
    /// The share of the cell that is stained.
    pub stained: f32,
    /// The share that is stained a colour that H&E cannot give.
    foreign: f32,
}

/// A cell that cannot be seen is left for the reader to judge.
const UNSEEN: Cell = Cell { verdict: Ok(()), stained: 1.0, foreign: 0.0 };

/// The verdict on each cell, row by row, and the judge of those that pass.
pub(crate) fn survey(
    slide: &Slide,
    grid: &Grid,
    rule: TissueRule,
) -> Result<(Vec<Result<(), DropReason>>, Judge), SlideError> {
    if rule.mode == TissueMode::All {
        return Ok((vec![Ok(()); grid.cells()], Judge::new(grid, rule, Glass::default(), false)));
    }
    // A lone cell of 7 µm must colour at least one pixel of a smear's survey.
    let (pixels_a_side, microns) = if rule.mode == TissueMode::Smear { (24.0, 4.5) } else { (12.0, 12.0) };
    let view = View::coarsest(&slide.levels, (f64::from(grid.side()) / pixels_a_side).min(microns / grid.slide_mpp.0));
    let glass = Glass::find(slide, view)?;
    let mut cells = look(slide, grid, view, glass, rule.min_share())?;
    fragments::drop_small(&mut cells, grid, rule.min_fragment());

    let total = |share: fn(&Cell) -> f32| cells.iter().map(|cell| f64::from(share(cell))).sum::<f64>();
    let mostly_he = rule.mode == TissueMode::Section && total(|cell| cell.foreign) < total(|cell| cell.stained) / 2.0;
    Ok((cells.iter().map(|cell| cell.verdict).collect(), Judge::new(grid, rule, glass, mostly_he)))
}

fn look(slide: &Slide, grid: &Grid, view: View, glass: Glass, min_share: f64) -> Result<Vec<Cell>, SlideError> {
    let group_side = (GROUP_STORED / f64::from(view.shrink)).min(GROUP_SHRUNK);
    let group = ((group_side * view.downsample / f64::from(grid.side())) as usize).max(1);
    let bounds = view.bounds(&slide.levels);
    let mut cells = vec![UNSEEN; grid.cells()];
    cells.par_chunks_mut(group * grid.columns).enumerate().try_for_each(|(band, cells)| {
        let mut reader = RegionReader::new(slide, view);
        let rows = cells.len() / grid.columns;
        let rect = |column: usize, row: usize| view.project(grid.rect(column, band * group + row));
        for left in (0..grid.columns).step_by(group) {
            let right = grid.columns.min(left + group);
            let (origin, end) = (rect(left, 0).origin, rect(right - 1, rows - 1).end());
            let whole = Rect { origin, size: [end[0] - origin[0], end[1] - origin[1]] };
            let region = reader.read(whole)?;
            for (column, row) in (0..rows).flat_map(|row| (left..right).map(move |column| (column, row))) {
                if let Some(part) = rect(column, row).overlap(&bounds) {
                    cells[row * grid.columns + column] = look_at_cell(&region, whole, part, glass, min_share);
                }
            }
        }
        Ok::<_, SlideError>(())
    })?;
    Ok(cells)
}

fn look_at_cell(region: &Region, whole: Rect, cell: Rect, glass: Glass, min_share: f64) -> Cell {
    if region.damage.iter().any(|(damaged, _)| damaged.overlap(&cell).is_some()) {
        return UNSEEN;
    }
    let (pixels, [left, top]) = (region.pixels, cell.offset_in(&whole));
    let (mut shades, mut foreign) = (Vec::with_capacity((cell.size[0] * cell.size[1]) as usize), 0u32);
    for start in (top..).take(cell.size[1] as usize).map(|y| y * pixels.width + left) {
        for (at, &pixel) in (start..).zip(&pixels.rgb[start..][..cell.size[0] as usize]) {
            let shade = if pixels.transparent.get(at) == Some(&true) { Shade::Transparent } else { glass.shade(pixel) };
            shades.push(shade);
            foreign += u32::from(shade == Shade::Stain && pen::is_foreign(pixel));
        }
    }
    let (tally, foreign) = (Tally::of(&shades), foreign as f32 / shades.len() as f32);
    Cell { verdict: tally.verdict(min_share), stained: tally.stained() as f32, foreign }
}
