//! Under `tiles.select`, chooses among a slide's screened tiles and encodes only those.

use itertools::Itertools;
use lungscope_stats::quantile;

use super::bag::Bag;
use super::extract::Extractor;
use super::h5::{self, Contents};
use super::provenance::{Provenance, SELECTED_FORMAT};
use super::selection::Selection;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::input::facts::SlideFacts;
use crate::input::feature_file::matrix::Element;
use crate::input::positions::Positions;
use crate::input::slide::TiledSlide;

/// Even a tile without nuclei is chosen if it is far enough from all others, as necrosis or mucin may be.
const LEAST_PRIORITY: f32 = 0.1;

impl Extractor<'_> {
    /// The bag of `count` of the `screened` tiles of the case's `slide`.
    ///
    /// It is cached only if the whole slide was screened and `count` is the recipe's.
    pub fn read_closely(&self, case: &Case, slide: &TiledSlide, screened: &Bag, count: usize) -> Result<Bag> {
        let unusable = || Error::file(&screened.path, "is not from this program. Delete it");
        let of_screen = screened.provenance.as_ref().ok_or_else(unusable)?;
        let positions = screened.positions()?.ok_or_else(unusable)?;
        let selection = Selection::choose(screened, count, &priorities(slide, &positions))?;
        let chosen = positions.subset(selection.chosen());

        let (spec, _) = self.identity();
        let changed = || Error::file(&case.path, "changed while it was being read. Run again once it is complete");
        let pixels = |tile: usize| slide.read_sized(chosen.corners[tile], spec.encoder.input).ok_or_else(changed);
        let rows = self.encoder.encode_all(chosen.corners.len(), pixels)?;
        let cached = self.cache_entry(case)?;
        if files::fingerprint(&case.path)? != of_screen.fingerprint {
            return Err(changed());
        }

        // Edge tiles stay, since a selection is not on another tool's grid anyway.
        let facts = SlideFacts { edge: None, ..of_screen.slide.clone() };
        let provenance = Provenance {
            format: SELECTED_FORMAT,
            appearance: of_screen.appearance.clone(),
            weights: selection.weights(),
            ..self.provenance(facts, of_screen.fingerprint.clone())
        };
        let grid = (&chosen, spec.tiles.size, &provenance.slide);
        let mut builder = Contents { grid: Some(grid), provenance: Some(&provenance) }.builder();
        if screened.tiles > 0 {
            selection.add_to(&mut builder, &positions)?;
        }
        let is_whole = screened.scratch.is_none() && spec.tiles.select == Some(count);
        self.store(cached, is_whole, |path| {
            let shape = [chosen.corners.len(), self.encoder.features()];
            h5::write_rows(builder, path, ("features", Element::F32), shape, Some(&provenance), |out| {
                out.write_all(bytemuck::cast_slice(&rows)).writing(path)
            })
        })
    }
}

/// The most unusual tiles of a slide are often its artefacts: dust, bubbles and torn edges. Those have few nuclei, so
/// a tile's priority is its cellularity as a share of the median, up to 1.
fn priorities(slide: &TiledSlide, positions: &Positions) -> Vec<f32> {
    let cellularity = positions.corners.iter().map(|&[x, y]| slide.plan.cellularity_at(x as u32, y as u32));
    let cellularity = cellularity.collect_vec();
    let measured = cellularity.iter().flatten().map(|&value| f64::from(value)).collect_vec();
    let median = quantile(&measured, 0.5).filter(|&median| median > 0.0);
    let priority = |value: Option<f32>| Some((value? / median? as f32).clamp(LEAST_PRIORITY, 1.0));
    cellularity.into_iter().map(|value| priority(value).unwrap_or(1.0)).collect()
}
