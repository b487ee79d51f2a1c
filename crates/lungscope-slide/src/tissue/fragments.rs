//! The fragment rule: drop connected pieces of tissue that are smaller than a minimum area.

use super::mask::MaskCell;
use crate::tiles::TileGrid;
use crate::{DropReason, SquareMillimetres, connectivity};

/// A cell with this stained fraction connects its neighbours and adds to their area, even if it is not itself kept.
const CONNECTING_SHARE: f32 = 0.02;

pub(super) fn drop_small(cells: &mut [MaskCell], grid: &TileGrid, min_area: SquareMillimetres) {
    // A piece that fills a tenth of the image is kept, however small the image is.
    let image_area = grid.area(0).0 * (grid.regular[0] * grid.regular[1]) as f64;
    let min_area = min_area.0.min(image_area / 10.0);
    let members = cells.iter().map(|cell| cell.outcome.is_ok() || cell.stained >= CONNECTING_SHARE).collect();
    connectivity::for_each_component(members, grid.size(), |fragment| {
        let area: f64 = fragment.iter().map(|&cell| f64::from(cells[cell].stained) * grid.area(cell).0).sum();
        if area < min_area {
            for &cell in fragment {
                if cells[cell].outcome.is_ok() {
                    cells[cell].outcome = Err(DropReason::SmallFragment);
                }
            }
        }
    });
}
