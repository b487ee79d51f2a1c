//! Whether enough of a slide's tissue was read for a claim about the whole slide, and what to do if not.

use itertools::Itertools;
use lungscope_slide::{TissueCoverage, UnreadCause};

/// This much unread tissue in one piece could hide a tumour of some hundreds of cells, which is enough to diagnose.
const UNREAD_PATCH_MM2: f64 = 0.1;
/// A small image or a sparse smear can be mostly unread without any unread patch being that large.
const LEAST_SHARE_READ: f64 = 2.0 / 3.0;
pub(crate) const NO_TISSUE: &str = "No tissue was found.";

/// Whether so much tissue was not read that a tumour could lie in it.
pub(crate) fn is_partial(coverage: &TissueCoverage) -> bool {
    // Tiles that a time budget skipped are too evenly spread to form a patch, so any of them counts.
    coverage.unread_mm2.contains_key(&UnreadCause::Time)
        || coverage.largest_unread_mm2 >= UNREAD_PATCH_MM2
        || coverage.share_read() < LEAST_SHARE_READ
}

/// The causes with their areas in mm², the largest first.
pub(crate) fn causes(coverage: &TissueCoverage) -> impl Iterator<Item = (UnreadCause, f64)> {
    coverage.unread_mm2.iter().map(|(&cause, &area)| (cause, area)).sorted_by(|a, b| b.1.total_cmp(&a.1))
}

/// The chief cause and its remedy, if any tissue was not read.
pub(crate) fn why_unread(coverage: &TissueCoverage) -> Option<String> {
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
