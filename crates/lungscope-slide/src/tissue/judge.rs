//! The second look at a tile, at the resolution that the encoder sees.

use super::glass::{Glass, Tally};
use super::{blur, pen};
use crate::pixels::Pixels;
use crate::tiles::Grid;
use crate::{DropReason, TissueMode, TissueRule};

/// Colour is judged on a lattice of this many pixels a side, which costs little beside decoding.
pub(super) const LATTICE: usize = 32;
/// Focus is judged on detail of about this size, or of the slide's own pixels if those are larger.
const DETAIL_MICRONS: f64 = 0.5;

#[derive(Debug, Clone)]
pub(crate) struct Judge {
    rule: TissueRule,
    glass: Glass,
    /// The slide is a section in H&E, so that blue and green can only be ink.
    mostly_he: bool,
    /// The size of the finest detail, in output pixels.
    detail: usize,
}

impl Judge {
    pub(super) fn new(grid: &Grid, rule: TissueRule, glass: Glass, mostly_he: bool) -> Self {
        let output_mpp = grid.slide_mpp.0 * f64::from(grid.side()) / f64::from(grid.output_size);
        let detail = (DETAIL_MICRONS.max(grid.slide_mpp.0) / output_mpp).round().max(1.0) as usize;
        Self { rule, glass, mostly_he, detail }
    }

    pub fn verdict(&self, tile: &Pixels) -> Result<(), DropReason> {
        if self.rule.mode == TissueMode::All {
            return Ok(());
        }
        let places: [usize; LATTICE] = std::array::from_fn(|step| (2 * step + 1) * tile.width / (2 * LATTICE));
        let lattice = places.map(|y| places.map(|x| tile.rgb[y * tile.width + x]));
        let shades = lattice.map(|row| row.map(|pixel| self.glass.shade(pixel)));
        let mut tally = Tally::default();
        shades.as_flattened().iter().for_each(|&shade| tally.add(shade));
        // This catches what the survey could not see. The bar is lower, as a coarse view spreads stain into gaps.
        tally.verdict(self.rule.min_share() / 4.0)?;
        if self.rule.drop_pen && pen::covers(&lattice, &shades, self.mostly_he, self.rule.min_share()) {
            return Err(DropReason::Pen);
        }
        if self.rule.drop_blur && blur::is_blurred(tile, self.detail) {
            return Err(DropReason::Blur);
        }
        Ok(())
    }
}
