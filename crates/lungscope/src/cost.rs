//! Estimates and words for the disk and time that long work needs.

use std::time::Duration;

use lungscope_slide::TilePlan;

use crate::cohort::Case;
use crate::features::h5::Positions;
use crate::recipe::Tiles;
use crate::spread;

/// The slides surveyed to estimate the tiles of a whole cohort.
const SURVEYED_SLIDES: usize = 6;

/// About how many tiles `cases` will give, from a survey of a few and the sizes of the files.
/// `used` counts the tiles that matter of the case at a place.
pub(crate) fn estimate_tiles(
    cases: &[&Case],
    tiles: &Tiles,
    used: impl Fn(usize, &Positions) -> usize,
) -> Option<usize> {
    let survey = |at: usize| {
        let plan = TilePlan::new(&cases[at].open_slide().ok()?, &tiles.tiling(tiles.size)).ok()?;
        Some((used(at, &Positions::of(&plan, 0..plan.candidates().len())) as f64, cases[at].weight() as f64))
    };
    let (tiles, weight) =
        spread(cases.len(), SURVEYED_SLIDES).filter_map(survey).reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    Some(cases.iter().map(|case| (tiles / weight * case.weight() as f64).round().max(1.0) as usize).sum())
}

pub(crate) fn megabytes(bytes: u64) -> String {
    format!("{} MB", bytes.div_ceil(1_000_000))
}

pub(crate) fn duration(time: Duration) -> String {
    match time.as_secs() {
        seconds @ 0..120 => format!("{} s", seconds + 1),
        seconds @ 120..7200 => format!("{} min", seconds / 60),
        seconds => format!("{:.1} h", seconds as f64 / 3600.0),
    }
}
