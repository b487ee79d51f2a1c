//! Drops specks, by their area on the glass.

use super::survey::Cell;
use crate::tiles::Grid;
use crate::{DropReason, SquareMillimetres, spread};

/// A cell stained this much joins its neighbours and adds to their area, even if it is not itself kept.
const JOINING_SHARE: f32 = 0.02;

pub(super) fn drop_small(cells: &mut [Cell], grid: &Grid, least: SquareMillimetres) {
    let cell_area = grid.slide_mpp.area(f64::from(grid.side()).powi(2));
    // Whatever fills a tenth of the picture is its subject, however small the picture.
    let least_cells = (least.0 / cell_area.0).min(cells.len() as f64 / 10.0);
    let mut unvisited: Vec<bool> =
        cells.iter().map(|cell| cell.verdict.is_ok() || cell.stained >= JOINING_SHARE).collect();
    let mut fragment = Vec::new();
    for start in 0..cells.len() {
        if !std::mem::take(&mut unvisited[start]) {
            continue;
        }
        fragment.clear();
        fragment.push(start);
        let mut next = 0;
        while let Some(&cell) = fragment.get(next) {
            fragment.extend(
                spread::around(cell, [grid.columns, grid.rows])
                    .filter(|&neighbour| std::mem::take(&mut unvisited[neighbour])),
            );
            next += 1;
        }
        if fragment.iter().map(|&cell| f64::from(cells[cell].stained)).sum::<f64>() < least_cells {
            for &cell in &fragment {
                cells[cell].verdict = cells[cell].verdict.and(Err(DropReason::SmallFragment));
            }
        }
    }
}
