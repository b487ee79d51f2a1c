//! Estimates how many tiles a cohort has, before the long work of reading them.

use lungscope_slide::TilePlan;

use crate::base::sampling::spread;
use crate::cohort::Case;
use crate::input::positions::Positions;
use crate::recipe::Tiles;

/// How many slides are sampled to estimate the tiles of a whole cohort.
const SAMPLED_SLIDES: usize = 6;

/// About how many tiles `cases` will give, from the tissue masks of a few and the sizes of the files.
/// `used` counts the tiles that matter of the case at an index.
pub(crate) fn estimate_tiles(
    cases: &[&Case],
    tiles: &Tiles,
    used: impl Fn(usize, &Positions) -> usize,
) -> Option<usize> {
    let sample = |index: usize| {
        let plan = TilePlan::new(&cases[index].open_slide().ok()?, &tiles.tiling(tiles.size)).ok()?;
        Some((used(index, &Positions::of(&plan, 0..plan.candidates().len())) as f64, cases[index].weight() as f64))
    };
    let samples = spread(cases.len(), SAMPLED_SLIDES).filter_map(sample);
    let (sampled_tiles, sampled_weight) = samples.reduce(|a, b| (a.0 + b.0, a.1 + b.1))?;
    let tiles_per_byte = sampled_tiles / sampled_weight;
    Some(cases.iter().map(|case| (tiles_per_byte * case.weight() as f64).round().max(1.0) as usize).sum())
}
