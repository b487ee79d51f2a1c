//! Quality control of one decoded tile, at the resolution that the encoder sees.

use fearless_simd::{Level, dispatch};

use super::background::{Glass, Shade, ShadeCounts, bright_share};
use super::lattice::{self, Lattice, POINTS, point};
use super::pen::Stain;
use super::{blood, blur, pen};
use crate::pixels::Pixels;
use crate::tiles::TileGrid;
use crate::{DropReason, TissueMode, TissueRule};

/// Focus is measured on detail of about this size, or of two of the slide's pixels if that is larger.
const DETAIL_MICRONS: f64 = 1.0;

/// Why a tile is not kept.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Rejection {
    pub reason: DropReason,
    /// Whether tissue shows through a pen mark.
    pub shows_tissue: bool,
}

impl From<DropReason> for Rejection {
    fn from(reason: DropReason) -> Self {
        Self { reason, shows_tissue: false }
    }
}

/// A [`TissueRule`] together with what the tissue mask found out about one slide.
#[derive(Debug, Clone)]
pub(crate) struct TileFilter {
    pub rule: TissueRule,
    glass: Glass,
    stain: Stain,
    /// The size of the finest detail, in output pixels.
    detail_pixels: usize,
    /// The share of a tile that must be nuclear, if tiles of blood alone are dropped.
    min_nuclear_share: Option<f64>,
    /// The minimum width of a nucleus, in output pixels.
    nucleus_pixels: usize,
}

impl TileFilter {
    pub(super) fn new(grid: &TileGrid, rule: TissueRule, glass: Glass, mostly_he: bool) -> Self {
        let output_mpp = grid.slide_mpp.0 * f64::from(grid.side()) / f64::from(grid.output_size);
        let detail_pixels = (DETAIL_MICRONS.max(2.0 * grid.slide_mpp.0) / output_mpp).round().max(1.0) as usize;
        let tile_area = (grid.slide_mpp.0 * f64::from(grid.side())).powi(2);
        let min_nuclear_share =
            (rule.mode == TissueMode::Smear && !grid.one_tile).then(|| blood::MIN_NUCLEAR_AREA / tile_area);
        let nucleus_pixels = (blood::MIN_NUCLEUS_MICRONS / output_mpp).round().max(1.0) as usize;
        let stain = match rule.mode {
            TissueMode::Smear => Stain::Smear,
            _ if mostly_he => Stain::MostlyHe,
            _ => Stain::OtherSection,
        };
        Self { rule, glass, stain, detail_pixels, min_nuclear_share, nucleus_pixels }
    }

    /// `Ok` if the tile is kept.
    pub fn check(&self, tile: &Pixels) -> Result<(), Rejection> {
        dispatch!(Level::new(), _ => self.apply_rules(tile))
    }

    /// This and all that it calls are inlined, so that they are compiled for the processor's widest vectors.
    #[inline(always)]
    fn apply_rules(&self, tile: &Pixels) -> Result<(), Rejection> {
        if self.rule.max_background.is_some_and(|max| bright_share(tile) > max) {
            return Err(DropReason::Glass.into());
        }
        if self.rule.mode == TissueMode::All {
            return Ok(());
        }
        let lattice = lattice::sample(tile);
        let mut shades = [Shade::Glass; POINTS];
        for (at, shade) in shades.iter_mut().enumerate() {
            *shade = self.glass.shade(point(&lattice, at));
        }
        // The background rule again, for tiles that the mask did not see. The threshold is lower here, because low
        // resolution smears stain into the gaps between cells and so gives a larger stained fraction.
        ShadeCounts::of(&shades).check(self.rule.min_share() / 4.0)?;

        // Nuclei are sought only in smears. This is `None` for other slides, and for a tile with too few.
        let mut nuclear_share = None;
        if let Some(min) = self.min_nuclear_share {
            nuclear_share =
                Some(blood::nuclear_share(self.glass, tile, self.nucleus_pixels)).filter(|&share| share >= min);
        }
        if self.rule.drop_pen {
            self.check_pen(tile, &lattice, &shades, nuclear_share)?;
        }
        if self.min_nuclear_share.is_some() && nuclear_share.is_none() {
            let reason = if blood::has_red_cells(self.glass, &lattice) { DropReason::Blood } else { DropReason::Glass };
            return Err(reason.into());
        }
        if self.rule.drop_blur && blur::is_blurred(tile, self.detail_pixels) {
            return Err(DropReason::Blur.into());
        }
        Ok(())
    }

    /// `nuclear_share` is given for a tile of a smear that has nucleated cells.
    #[inline(always)]
    fn check_pen(
        &self,
        tile: &Pixels,
        lattice: &Lattice,
        shades: &[Shade; POINTS],
        nuclear_share: Option<f64>,
    ) -> Result<(), Rejection> {
        let Some(ink_share) = pen::ink_share(lattice, shades, self.stain, self.rule.min_share()) else { return Ok(()) };
        let mottling = pen::mottling(tile);
        if let Some(nuclear_share) = nuclear_share {
            // Thick blood is as smooth as ink, so a tile of it is kept if it has nuclei. Blue ink is itself the colour
            // of nuclei, so they count only if they cover well under the area of the ink.
            let is_blood_with_cells = nuclear_share < ink_share / 2.0;
            if is_blood_with_cells || pen::is_thick_cluster(lattice, mottling) {
                return Ok(());
            }
        }
        Err(Rejection { reason: DropReason::Pen, shows_tissue: mottling >= pen::TISSUE_MOTTLING })
    }
}
