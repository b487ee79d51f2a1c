//! `--budget` for a model that selects tiles: it screens what it can, and keeps back the time to read closely.

use std::time::{Duration, Instant};

use lungscope_report::ReadProgress;

use super::batches::{Batches, Budget};
use crate::base::error::Result;
use crate::cohort::Case;
use crate::features::bag::Bag;
use crate::features::extract::{BagWriter, Extractor};
use crate::input::slide::TiledSlide;

/// The most of the time that is kept back for reading closely.
const CLOSE_READING_SHARE: f64 = 0.5;
/// Tiles take longer side by side than the one that was timed alone.
const TIME_MARGIN: f64 = 1.3;
/// Time reserved for each screened tile, which is then clustered and scored.
const TIME_PER_TILE: Duration = Duration::from_micros(60);

/// Screens the slide's tiles in this `order`. If time is short, fewer than `count` are then read closely.
///
/// The head cannot score screening features, so `so_far` gains no interim answers.
pub(super) fn read(
    case: &Case,
    slide: &TiledSlide,
    order: &[usize],
    extractor: &Extractor,
    (screen, count): (&Extractor, usize),
    budget: Budget,
    so_far: &mut ReadProgress,
) -> Result<Bag> {
    let close_reading = extractor.time_for(count).unwrap_or_default().mul_f64(TIME_MARGIN);
    let mut batches = Batches::new(order, screen.encoder.tiles_at_once(), budget);
    let screened = match screen.cached(case) {
        Some(bag) => {
            so_far.read = order.len();
            batches.reserve += TIME_PER_TILE * bag.tiles as u32;
            bag
        }
        None => {
            let kept_back = close_reading.min(budget.allowed().mul_f64(CLOSE_READING_SHARE));
            batches.reserve += kept_back;
            let bag = screen_in_batches(case, slide, order, screen, &mut batches, budget, so_far)?;
            batches.reserve -= kept_back;
            bag
        }
    };
    let left = budget.deadline.saturating_duration_since(Instant::now() + batches.reserve);
    let affordable = (count as f64 * left.div_duration_f64(close_reading)) as usize;
    let count = if close_reading <= left { count } else { affordable.max(rayon::current_num_threads()).min(count) };
    extractor.read_closely(case, slide, &screened, count)
}

fn screen_in_batches(
    case: &Case,
    slide: &TiledSlide,
    order: &[usize],
    screen: &Extractor,
    batches: &mut Batches,
    budget: Budget,
    so_far: &mut ReadProgress,
) -> Result<Bag> {
    let writer = BagWriter::new(screen, case)?;
    let mut dropped = Vec::new();
    while let Some(tiles) = batches.next() {
        dropped.extend(slide.read_some(tiles, |tile, pixels| writer.add(tile, pixels))?);
        batches.reserve += TIME_PER_TILE * tiles.len() as u32;
        so_far.read = batches.read;
        budget.progress.report(&format!("{:.1}% screened", 100.0 * so_far.read as f64 / so_far.tiles as f64));
        budget.progress.answer_so_far(so_far);
    }
    let facts = slide.facts(&slide.plan.tile_counts(&order[..so_far.read], &dropped)?)?;
    writer.finish(slide, facts, so_far.read == order.len() && slide.plan.is_complete())
}
