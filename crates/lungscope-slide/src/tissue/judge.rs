//! The second look at a tile, at the resolution that the encoder sees.

use fearless_simd::{Level, dispatch};

use super::glass::{Glass, Shade, Tally, bright_share};
use super::pen::Stain;
use super::{blur, nuclei, pen};
use crate::pixels::{Pixels, Rgb};
use crate::tiles::Grid;
use crate::{DropReason, TissueMode, TissueRule};

/// Colour is judged on a lattice of this many pixels a side, which costs little beside decoding.
pub(super) const LATTICE: usize = 32;
pub(super) const POINTS: usize = LATTICE * LATTICE;
/// Focus is judged on detail of about this size, or of two of the slide's pixels if that is larger.
const DETAIL_MICRONS: f64 = 1.0;

/// The lattice's red, green and blue, each row by row.
pub(super) type Lattice = [[u8; POINTS]; 3];

#[inline(always)]
pub(super) fn point(lattice: &Lattice, at: usize) -> Rgb {
    [lattice[0][at], lattice[1][at], lattice[2][at]]
}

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

#[derive(Debug, Clone)]
pub(crate) struct Judge {
    pub rule: TissueRule,
    glass: Glass,
    stain: Stain,
    /// The size of the finest detail, in output pixels.
    detail: usize,
    /// The share of a tile that must be nuclear, if tiles of blood alone are dropped.
    least_nuclear: Option<f64>,
    /// The least width of a nucleus, in output pixels.
    solid: usize,
}

impl Judge {
    pub(super) fn new(grid: &Grid, rule: TissueRule, glass: Glass, mostly_he: bool) -> Self {
        let output_mpp = grid.slide_mpp.0 * f64::from(grid.side()) / f64::from(grid.output_size);
        let detail = (DETAIL_MICRONS.max(2.0 * grid.slide_mpp.0) / output_mpp).round().max(1.0) as usize;
        let area = (grid.slide_mpp.0 * f64::from(grid.side())).powi(2);
        let least_nuclear = (rule.mode == TissueMode::Smear && !grid.one_tile).then(|| nuclei::LEAST_AREA / area);
        let solid = (nuclei::SOLID_MICRONS / output_mpp).round().max(1.0) as usize;
        let stain = match rule.mode {
            TissueMode::Smear => Stain::Smear,
            _ if mostly_he => Stain::MostlyHe,
            _ => Stain::OtherSection,
        };
        Self { rule, glass, stain, detail, least_nuclear, solid }
    }

    pub fn verdict(&self, tile: &Pixels) -> Result<(), Rejection> {
        dispatch!(Level::new(), _ => self.examine(tile))
    }

    /// This and all that it calls are inlined, so that they are compiled for the processor's widest vectors.
    #[inline(always)]
    fn examine(&self, tile: &Pixels) -> Result<(), Rejection> {
        if self.rule.max_background.is_some_and(|most| bright_share(tile) > most) {
            return Err(DropReason::Glass.into());
        }
        if self.rule.mode == TissueMode::All {
            return Ok(());
        }
        let places: [usize; LATTICE] = std::array::from_fn(|step| (2 * step + 1) * tile.width / (2 * LATTICE));
        let mut lattice = [[0; POINTS]; 3];
        for (row, y) in places.iter().enumerate() {
            let line = &tile.rgb[y * tile.width..][..tile.width];
            for (at, &x) in (row * LATTICE..).zip(&places) {
                [lattice[0][at], lattice[1][at], lattice[2][at]] = line[x];
            }
        }
        let mut shades = [Shade::Glass; POINTS];
        for (at, shade) in shades.iter_mut().enumerate() {
            *shade = self.glass.shade(point(&lattice, at));
        }
        let tally = Tally::of(&shades);
        // This catches what the survey could not see. The bar is lower, as a coarse view spreads stain into gaps.
        tally.verdict(self.rule.min_share() / 4.0)?;
        let nuclear = if self.least_nuclear.is_some() { nuclei::share(self.glass, tile, self.solid) } else { 0.0 };
        let nucleated = self.least_nuclear.map(|least| nuclear >= least);
        if self.rule.drop_pen
            && let Some(ink) = pen::cover(&lattice, &shades, self.stain, self.rule.min_share())
        {
            // Thick blood is as smooth as ink, so nuclei in it save the tile. Blue ink would pass for nuclei itself.
            let is_blood_with_cells = nucleated == Some(true) && nuclear < ink / 2.0;
            let mottling = pen::mottling(tile);
            let is_thick_cluster = nucleated == Some(true) && pen::is_thick_cluster(&lattice, mottling);
            if !is_blood_with_cells && !is_thick_cluster {
                return Err(Rejection { reason: DropReason::Pen, shows_tissue: mottling >= pen::TISSUE_MOTTLING });
            }
        }
        if nucleated == Some(false) {
            let is_blood = nuclei::has_red_cells(self.glass, &lattice);
            return Err(if is_blood { DropReason::Blood } else { DropReason::Glass }.into());
        }
        if self.rule.drop_blur && blur::is_blurred(tile, self.detail) {
            return Err(DropReason::Blur.into());
        }
        Ok(())
    }
}
