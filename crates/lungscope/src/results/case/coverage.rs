//! What a case's result says about tissue that was not read.

use itertools::Itertools;
use lungscope_report::ReadProgress;

use super::CaseResult;
use crate::input::coverage::{causes, remedy};

/// Below this share read, the reader is told even if no unread piece could hide a tumour.
const NOTABLY_UNREAD: f64 = 0.95;

impl CaseResult<'_> {
    /// The share of the slide's tissue that was read.
    pub fn share_examined(&self) -> f64 {
        self.bag.coverage().map_or(1.0, |coverage| coverage.share_read())
    }

    /// The report's bar of what was read, and its plot of how the answer moved under a budget.
    pub(super) fn read_progress(&self) -> Option<ReadProgress> {
        let progress = self.progress.cloned();
        let read = self.bag.tiles;
        if read == 0 || !self.bag.is_partly_read() {
            return progress;
        }
        let tiles = ((read as f64 / self.share_examined()).round() as usize).max(read + 1);
        Some(ReadProgress { read, tiles, ..progress.unwrap_or_default() })
    }

    pub(super) fn coverage_note(&self) -> Option<String> {
        let is_notable = self.bag.is_partly_read() || self.share_examined() < NOTABLY_UNREAD;
        if !is_notable {
            return None;
        }
        let coverage = self.bag.coverage()?;
        // Rounded down, so that it never reads as 100%.
        let share = (1000.0 * coverage.share_read()).floor() / 10.0;
        let unread = causes(&coverage).map(|(cause, area)| format!("{} is {cause}", square_millimetres(area)));
        let remedy = match &self.bag.provenance {
            Some(provenance) if provenance.slide.coverage.is_none() => {
                "This feature file does not say where those tiles lay. Give the slide, or embed it again."
            }
            _ => remedy(causes(&coverage).next()?.0),
        };
        let risk = if self.bag.is_partly_read() {
            "A tumour there cannot be ruled out."
        } else {
            "The unexamined tissue lies in small pieces."
        };
        Some(format!("Only {share:.1}% of the tissue was examined: {}. {risk} {remedy}", unread.format(", ")))
    }

    /// Rows for the report's table of facts.
    pub(super) fn coverage_facts(&self) -> Vec<(String, String)> {
        let mut facts = vec![("Tiles read".to_owned(), self.bag.tiles.to_string())];
        facts.extend(self.tiles_read_closely().map(|read| ("Tiles read closely".into(), read.to_string())));
        let Some((provenance, coverage)) = self.bag.provenance.as_ref().zip(self.bag.coverage()) else { return facts };
        let dropped = provenance.slide.dropped.iter().map(|(reason, count)| format!("{reason} {count}")).join(", ");
        if !dropped.is_empty() {
            facts.push(("Tiles left out".into(), dropped));
        }
        if !coverage.unread_mm2.is_empty() {
            let unread = causes(&coverage).map(|(cause, area)| format!("{} {cause}", square_millimetres(area)));
            facts.push(("Tissue read".into(), square_millimetres(coverage.read_mm2)));
            facts.push(("Tissue not read".into(), unread.format(", ").to_string()));
            facts.push(("Largest unread piece".into(), square_millimetres(coverage.largest_unread_mm2)));
        }
        facts
    }
}

/// To two significant figures, or to whole units for a large area.
fn square_millimetres(area: f64) -> String {
    let decimals = (1.0 - area.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{area:.decimals$} mm²")
}
