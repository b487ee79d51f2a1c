//! Estimates the tiles, the disk and the time that a cohort needs, before the long work of reading it.

use std::time::Duration;

use itertools::Itertools;
use lungscope_slide::TilePlan;

use super::extract::Extractor;
use super::selection::SCREEN_WIDTH;
use crate::base::error::Result;
use crate::base::files;
use crate::base::sampling::spread;
use crate::base::text::{duration, megabytes};
use crate::cohort::Case;
use crate::encoder;
use crate::input::Source;
use crate::input::positions::Positions;
use crate::recipe::Tiles;

/// The `tiles.select` that is suggested. `docs/benchmarks.md` has the measurements behind it.
const SUGGESTED_SELECTION: usize = 64;
/// Selection is suggested for a run that is longer than this, if it would be at least so many times quicker.
const LONG_RUN: Duration = Duration::from_secs(300);
const WORTHWHILE_SPEEDUP: u32 = 2;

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

/// Whether the user can still choose how the slides are read.
#[derive(Clone, Copy)]
pub(crate) enum Reading {
    /// So a long run is told of `tiles.select`.
    MaySelect,
    /// By a model with so many encoders alike.
    AsTrained { encoders: usize },
}

impl Extractor<'_> {
    /// States the disk and time that the uncached slides need. Fails if they cannot fit.
    pub fn announce_cost(&self, cases: &[Case], reading: Reading) -> Result<()> {
        self.announce_cost_from(Duration::ZERO, cases, reading)
    }

    /// The same, in silence if it is known to take less than `shortest`.
    pub fn announce_cost_from(&self, shortest: Duration, cases: &[Case], reading: Reading) -> Result<()> {
        let (encoders, may_select) = match reading {
            Reading::MaySelect => (1, self.screening().is_none()),
            Reading::AsTrained { encoders } => (encoders, false),
        };
        let slides = cases.iter().filter(|case| matches!(case.source, Source::Slide));
        let uncached = slides.filter(|case| !self.has_cached(case)).collect_vec();
        let (spec, _) = self.identity();
        let Some(tiles) = estimate_tiles(&uncached, &spec.tiles, |_, tiles| tiles.corners.len()) else {
            return Ok(());
        };
        let mut work = format!("Encoding about {tiles} tiles");
        let mut passes = vec![(self, tiles * encoders)];
        let mut bytes = 0;
        if let Some((screen, count)) = self.screening() {
            let selected = tiles.min(count * uncached.len());
            let unscreened = uncached.iter().filter(|case| !screen.has_cached(case)).count();
            work = format!("Screening about {tiles} tiles and encoding {selected} of them");
            passes = vec![(screen, tiles * unscreened / uncached.len()), (self, selected)];
            bytes = tiles * SCREEN_WIDTH * size_of::<f32>();
        }
        bytes += passes.iter().map(|(extractor, tiles)| tiles * extractor.row_bytes()).sum::<usize>();
        let time: Option<Duration> = passes.iter().map(|(extractor, tiles)| extractor.time_for(*tiles)).sum();

        let cache = self.context.cache.display();
        let disk = megabytes(bytes as u64);
        let and_time = time.map(|time| format!(", and about {}", duration(time))).unwrap_or_default();
        if time.is_none_or(|time| time >= shortest) {
            self.context.progress.note(&format!("{work} needs {disk} in {cache}{and_time}."));
        }
        if let Some(time) = time.filter(|&time| time > LONG_RUN && may_select) {
            self.suggest_selection(time, tiles, uncached.len());
        }
        files::check_space(&self.context.features_folder(), bytes as u64)
    }

    /// `time` is what it takes to encode all the `tiles` of so many `slides`.
    fn suggest_selection(&self, time: Duration, tiles: usize, slides: usize) {
        let Some(screening) = encoder::time_of_usual_screen(self.context) else { return };
        let selected = tiles.min(SUGGESTED_SELECTION * slides);
        let with_selection = on_all_threads(screening, tiles) + time.mul_f64(selected as f64 / tiles as f64);
        if with_selection * WORTHWHILE_SPEEDUP < time {
            self.context.progress.note(&format!(
                "With --set tiles.select={SUGGESTED_SELECTION}, it would take about {} and save {}: ResNet-50 \
                 then screens every tile, and this encoder reads {SUGGESTED_SELECTION} of each slide.",
                duration(with_selection),
                duration(time - with_selection)
            ));
        }
    }

    /// Extrapolates from the time of one tile. That says nothing where tiles go in batches.
    pub fn time_for(&self, tiles: usize) -> Option<Duration> {
        (!self.encoder.is_batched()).then(|| on_all_threads(self.encoder.time_of_tile(self.input()), tiles))
    }
}

fn on_all_threads(per_tile: Duration, tiles: usize) -> Duration {
    per_tile.mul_f64(tiles as f64 / rayon::current_num_threads() as f64)
}
