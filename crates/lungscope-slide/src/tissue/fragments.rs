//! Drops specks, by their area on the glass.

use super::survey::Cell;
use crate::tiles::Grid;
use crate::{DropReason, SquareMillimetres, spread};

/// A cell stained this much joins its neighbours and adds to their area, even if it is not itself kept.
const JOINING_SHARE: f32 = 0.02;

pub(super) fn drop_small(cells: &mut [Cell], grid: &Grid, least: SquareMillimetres) {
    // Whatever fills a tenth of the picture is its subject, however small the picture.
    let least = least.0.min(grid.area(0).0 * (grid.regular[0] * grid.regular[1]) as f64 / 10.0);
    let members = cells.iter().map(|cell| cell.verdict.is_ok() || cell.stained >= JOINING_SHARE).collect();
    spread::for_each_patch(members, grid.size(), |fragment| {
        if fragment.iter().map(|&cell| f64::from(cells[cell].stained) * grid.area(cell).0).sum::<f64>() < least {
            for &cell in fragment {
                cells[cell].verdict = cells[cell].verdict.and(Err(DropReason::SmallFragment));
            }
        }
    });
}
