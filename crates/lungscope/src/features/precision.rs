//! Where `--precision auto` must not mean int8.

use lungscope_slide::TissueMode;

use crate::base::context::Context;
use crate::recipe::Tiles;

/// Keeps `auto` from choosing int8 for scans and smears. Its scales were calibrated on stained tissue, and on a tile of
/// mostly bare glass its error can exceed that of moving the tile by a pixel.
pub(crate) fn with_fitting_precision<'a>(context: &Context<'a>, tiles: &Tiles) -> Context<'a> {
    if tiles.ct.is_none() && tiles.tissue.mode != TissueMode::Smear {
        return context.clone();
    }
    Context { precision: context.precision.for_sparse_tiles(context.device), ..context.clone() }
}
