//! What a case's result says about a slide of which only selected tiles were read closely.

use itertools::Itertools;
use lungscope_report::{CloseReading, Measure};
use lungscope_slide::Slide;

use super::CaseResult;
use crate::base::error::Result;
use crate::base::text::counted;
use crate::input::positions::Positions;
use crate::validate::decision::ScreenedTiles;

const TILES_SHOWN: usize = 6;

impl CaseResult<'_> {
    /// How many tiles the encoder read, if the others were only screened.
    pub(super) fn tiles_read_closely(&self) -> Option<usize> {
        Some(self.bag.stored_rows()).filter(|&read| read < self.bag.tiles)
    }

    pub(super) fn selection_note(&self) -> Option<String> {
        let read = self.tiles_read_closely()?;
        let tiles = self.bag.tiles;
        Some(format!(
            "The model read {read} of {tiles} tiles closely, chosen after screening them all. Each other tile takes \
             the result of the chosen tile that is most like it, so maps and counts of tiles are estimates."
        ))
    }

    /// Why the tiles that were only screened stand in the way of a benign call, if they do.
    pub(super) fn screening_obstacle(&self) -> Option<String> {
        match &self.decision.screened {
            ScreenedTiles::Clear => None,
            ScreenedTiles::Suspicious(tiles) => Some(format!(
                "screening found {} among those not read closely",
                counted(tiles.len(), "suspicious tile")
            )),
            ScreenedTiles::Unchecked => Some("the tiles that were not read closely could not be checked".into()),
        }
    }

    /// For each tile that was read closely, how many tiles it stands for. The others have 0.
    pub(super) fn tile_weights(&self) -> Option<(Measure, Vec<f32>)> {
        let selection = self.tiles_read_closely().and(self.bag.selection.as_ref())?;
        let mut weights = vec![0.0; self.bag.tiles];
        for (&tile, weight) in selection.chosen().iter().zip(selection.weights()) {
            weights[tile] = weight as f32;
        }
        Some((Measure::Represents, weights))
    }

    /// The report's section on the selection. It pictures the tiles that stand for most, or else those that stood in the
    /// way of a benign call.
    pub(super) fn close_reading(
        &self,
        slide: Option<&Slide>,
        positions: Option<&Positions>,
    ) -> Result<Option<CloseReading>> {
        let Some(selection) = self.tiles_read_closely().and(self.bag.selection.as_ref()) else { return Ok(None) };
        let (summary, pictured) = match &self.decision.screened {
            ScreenedTiles::Suspicious(tiles) if !self.leans_to_tumour() => (
                "The numbered tiles looked malignant in screening, and were not read closely.",
                tiles.iter().take(TILES_SHOWN).map(|&tile| (tile, "suspicious".to_owned())).collect(),
            ),
            _ => {
                let weighted = selection.chosen().iter().copied().zip(selection.weights());
                let largest = weighted.k_largest_by_key(TILES_SHOWN, |&(_, weight)| weight);
                let caption = |(tile, weight)| (tile, format!("stands for {}", counted(weight, "tile")));
                ("The numbered tiles are those that represent the most tissue.", largest.map(caption).collect())
            }
        };
        Ok(Some(CloseReading {
            summary: format!("{} of {} tiles were read closely. {summary}", selection.chosen().len(), self.bag.tiles),
            tiles: selection.chosen().to_vec(),
            pictured: self.pictured(pictured, slide, positions)?,
        }))
    }
}
