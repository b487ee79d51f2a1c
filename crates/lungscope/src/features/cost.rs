//! Estimates how many tiles a cohort has, before the long work of reading them.

use lungscope_slide::TilePlan;

use crate::base::sampling::spread;
use crate::cohort::Case;
use crate::input::positions::Positions;
use crate::recipe::Tiles;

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
