//! How much of a slide's tissue a bag stands for, and whether that is enough for a claim about the whole slide.

use std::borrow::Cow;

use itertools::Itertools;
use lungscope_slide::{DropReason, TissueCoverage, UnreadCause};

use super::bag::Bag;
use super::provenance::{Origin, SlideFacts};
use crate::base::text::counted;
use crate::input::cut::SMALLEST_SIDE;

/// This much unread tissue in one piece could hide a tumour of some hundreds of cells, which is enough to diagnose.
const UNREAD_PATCH_MM2: f64 = 0.1;
/// A small image or a sparse smear may lose most of itself in less than that.
const LEAST_SHARE_READ: f64 = 2.0 / 3.0;
pub(crate) const NO_TISSUE: &str = "No tissue was found.";

impl Bag {
    /// Nothing for another tool's features, which do not say what they left out.
    pub fn coverage(&self) -> Option<Cow<'_, TissueCoverage>> {
        let origin = self.origin.as_ref()?;
        let recorded = origin.slide.coverage.as_ref().map(Cow::Borrowed);
        Some(recorded.unwrap_or_else(|| Cow::Owned(coverage_from_counts(origin, self.tiles))))
    }

    /// Whether so much tissue was not read that a tumour could lie in it.
    pub fn is_partly_read(&self) -> bool {
        self.coverage().is_some_and(|coverage| is_partial(&coverage))
    }

    /// In a sentence, why the bag has too few tiles for an answer. `needed` is the fewest that the model accepts.
    pub fn why_inadequate(&self, needed: usize) -> String {
        let too_few = || format!("It has {}, and the model needs {needed}.", counted(self.tiles, "usable tile"));
        let coverage = self.coverage().unwrap_or_default();
        match &self.origin {
            Some(origin) if self.tiles == 0 => origin.slide.why_no_tiles(&coverage),
            None if self.tiles == 0 => NO_TISSUE.into(),
            _ if is_partial(&coverage) => [too_few()].into_iter().chain(why_unread(&coverage)).join(" "),
            _ => too_few(),
        }
    }

    /// The bag without its edge tiles, which are its last rows. Their tissue then counts as unread.
    pub fn on_regular_grid(mut self) -> Self {
        if let Some(slide) = self.origin.as_mut().map(|origin| &mut origin.slide)
            && let Some(edge) = slide.edge.take()
        {
            self.rows_left_out = edge.tiles.min(self.tiles);
            self.tiles -= self.rows_left_out;
            slide.coverage = Some(edge.coverage_without);
        }
        self
    }
}

impl SlideFacts {
    /// In a sentence or two, why a slide with this `coverage` gave no tile at all.
    pub fn why_no_tiles(&self, coverage: &TissueCoverage) -> String {
        let has = |reason| self.count(reason) > 0;
        match why_unread(coverage) {
            _ if self.width.min(self.height) < SMALLEST_SIDE.into() => {
                format!("The image is under {SMALLEST_SIDE} px a side. Give a larger one.")
            }
            Some(cause) => cause,
            None if has(DropReason::Blood) => "Only blood was found, without nucleated cells.".into(),
            None if has(DropReason::Pen) => {
                "Only ink was found. If it covers tissue, clean the slide and scan it again.".into()
            }
            None if has(DropReason::Black) && !has(DropReason::Glass) => "The image is black. Scan it again.".into(),
            None => NO_TISSUE.into(),
        }
    }

    fn count(&self, reason: DropReason) -> usize {
        self.dropped.get(&reason.to_string()).copied().unwrap_or(0)
    }
}

fn is_partial(coverage: &TissueCoverage) -> bool {
    // A budget leaves its unread tiles evenly spread, and could have read them.
    coverage.unread_mm2.contains_key(&UnreadCause::Time)
        || coverage.largest_unread_mm2 >= UNREAD_PATCH_MM2
        || coverage.share_read() < LEAST_SHARE_READ
}

/// The causes with their areas in mm², the largest first.
pub(crate) fn causes(coverage: &TissueCoverage) -> impl Iterator<Item = (UnreadCause, f64)> {
    coverage.unread_mm2.iter().map(|(&cause, &area)| (cause, area)).sorted_by(|a, b| b.1.total_cmp(&a.1))
}

/// The chief cause and its remedy, if any tissue was not read.
fn why_unread(coverage: &TissueCoverage) -> Option<String> {
    let (cause, _) = causes(coverage).next()?;
    let amount = if coverage.read_mm2 > 0.0 { "Part of the tissue" } else { "The tissue" };
    Some(match cause {
        UnreadCause::Time => "Too little tissue was read in the time.".into(),
        _ => format!("{amount} is {cause}. {}", remedy(cause)),
    })
}

pub(crate) fn remedy(cause: UnreadCause) -> &'static str {
    match cause {
        UnreadCause::Time => "Allow more time.",
        UnreadCause::Blur => "Scan the slide again.",
        UnreadCause::Pen => "Clean the slide and scan it again.",
        UnreadCause::Black | UnreadCause::Unreadable | UnreadCause::Missing => {
            "Copy or export the file again, or scan the slide again."
        }
        UnreadCause::Edge | UnreadCause::Coordinates => "Give the slide itself in place of its features.",
        UnreadCause::OtherScan => "Export each image as a slide of its own.",
    }
}

/// A file that only counts its dropped tiles does not say where they lay, or whether its pen marks were on glass. So
/// they are all taken for tissue, in one piece.
fn coverage_from_counts(Origin { slide, method, .. }: &Origin, tiles: usize) -> TissueCoverage {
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
            let slide = &mut bag.origin.as_mut().unwrap().slide;
            assert!(slide.coverage.is_none());
            slide.dropped = dropped.iter().map(|&(reason, count)| (reason.into(), count)).collect();
            assert_eq!(bag.is_partly_read(), is_partly_read, "{dropped:?}");
        }
    }
}
