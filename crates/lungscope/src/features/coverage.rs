//! How much of a slide's tissue a bag stands for.

use std::borrow::Cow;

use itertools::Itertools;
use lungscope_slide::{DropReason, TissueCoverage, UnreadCause};

use super::bag::Bag;
use super::provenance::Provenance;
use crate::base::text::counted;
use crate::input::coverage::{NO_TISSUE, is_partial, why_unread};

impl Bag {
    /// Nothing for another tool's features, which do not say what they left out.
    pub fn coverage(&self) -> Option<Cow<'_, TissueCoverage>> {
        let provenance = self.provenance.as_ref()?;
        let recorded = provenance.slide.coverage.as_ref().map(Cow::Borrowed);
        Some(recorded.unwrap_or_else(|| Cow::Owned(coverage_from_counts(provenance, self.tiles))))
    }

    /// Whether so much tissue was not read that a tumour could lie in it.
    pub fn is_partly_read(&self) -> bool {
        self.coverage().is_some_and(|coverage| is_partial(&coverage))
    }

    /// In a sentence, why the bag has too few tiles for an answer. `needed` is the fewest that the model accepts.
    pub fn why_inadequate(&self, needed: usize) -> String {
        let too_few = || format!("It has {}, and the model needs {needed}.", counted(self.tiles, "usable tile"));
        let coverage = self.coverage().unwrap_or_default();
        match &self.provenance {
            Some(provenance) if self.tiles == 0 => provenance.slide.why_no_tiles(&coverage),
            None if self.tiles == 0 => NO_TISSUE.into(),
            _ if is_partial(&coverage) => [too_few()].into_iter().chain(why_unread(&coverage)).join(" "),
            _ => too_few(),
        }
    }

    /// The bag without its edge tiles, which are its last rows. Their tissue then counts as unread.
    pub fn on_regular_grid(mut self) -> Self {
        if let Some(slide) = self.provenance.as_mut().map(|provenance| &mut provenance.slide)
            && let Some(edge) = slide.edge.take()
        {
            self.rows_left_out = edge.tiles.min(self.tiles);
            self.tiles -= self.rows_left_out;
            slide.coverage = Some(edge.coverage_without);
        }
        self
    }
}

/// A file that only counts its dropped tiles does not say where they lay, or whether its pen marks were on glass. So
/// they are all taken for tissue, in one piece.
fn coverage_from_counts(Provenance { slide, method, .. }: &Provenance, tiles: usize) -> TissueCoverage {
    let tile_mm2 = (slide.achieved_mpp * f64::from(method.tiles.size) / 1000.0).powi(2);
    let counts = [
        (UnreadCause::Time, slide.unread),
        (UnreadCause::Blur, slide.count(DropReason::Blur)),
        (UnreadCause::Pen, slide.count(DropReason::Pen)),
        (UnreadCause::Unreadable, slide.count(DropReason::Unreadable)),
    ];
    let areas =
        counts.into_iter().filter(|&(_, count)| count > 0).map(|(cause, count)| (cause, count as f64 * tile_mm2));
    TissueCoverage {
        read_mm2: tiles as f64 * tile_mm2,
        largest_unread_mm2: areas.clone().map(|(_, area)| area).sum(),
        unread_mm2: areas.collect(),
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn a_file_that_only_counts_its_dropped_tiles_has_them_all_in_one_piece() {
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("../lungscope-cli/tests/stored/format-1/case.h5");
        // Its 48 tiles are of 0.0125 mm² each.
        for (dropped, is_partly_read) in [
            (vec![("glass", 900), ("blood", 90)], false),
            (vec![("blur", 2), ("pen", 1)], false),
            (vec![("blur", 4), ("pen", 3), ("unreadable", 1)], true),
        ] {
            let mut bag = Bag::open(&stored).unwrap();
            let slide = &mut bag.provenance.as_mut().unwrap().slide;
            assert!(slide.coverage.is_none());
            slide.dropped = dropped.iter().map(|&(reason, count)| (reason.into(), count)).collect();
            assert_eq!(bag.is_partly_read(), is_partly_read, "{dropped:?}");
        }
    }
}
