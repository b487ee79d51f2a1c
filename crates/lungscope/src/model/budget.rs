//! Reads as much of a slide as the time allows, the most promising tiles first.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use itertools::Itertools;
use lungscope_report::ReadProgress;

use super::attention::Reading;
use super::{Ensemble, Model, mean, network};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::Case;
use crate::features::bag::Bag;
use crate::features::extract::{BagWriter, Extractor};
use crate::input::slide::{TiledSlide, open_at_scale};

/// The most of the time that finding the tissue may take.
const SURVEY_SHARE: f64 = 0.25;
/// How often the answer is brought up to date.
const BATCH_TIME: Duration = Duration::from_secs(2);
/// Kept for the report, whatever its size.
const REPORT_TIME: Duration = Duration::from_millis(400);
/// Kept for each tile read, which is then saved, drawn and exported.
const TIME_PER_TILE: Duration = Duration::from_micros(40);

impl Model {
    /// Against the clock each tile is cut once, at one size, which must also suit a tile model's sentinel.
    pub fn check_reads_against_the_clock(&self) -> Result<()> {
        if matches!(self.ensemble, Ensemble::Classical(_)) {
            return Err(Error::Request("a classical model needs the whole slide. Leave out --budget".into()));
        }
        if matches!(self.ensemble, Ensemble::Networks(_)) && self.recipe.encoder.input < network::SENTINEL_INPUT {
            let cause =
                format!("a tile model needs an input of {} px or more to answer in time", network::SENTINEL_INPUT);
            return Err(Error::Request(format!("{cause}. Leave out --budget")));
        }
        Ok(())
    }
}

/// The answer so far.
enum Running<'a> {
    Attention(Reading<'a>),
    /// Each network's tiles × classes.
    Networks(Vec<Vec<f64>>),
}

impl<'a> Running<'a> {
    fn start(model: &'a Model) -> Self {
        match &model.ensemble {
            Ensemble::Attention(members) => Self::Attention(Reading::start(members, &model.classes)),
            Ensemble::Networks(networks) => Self::Networks(vec![Vec::new(); networks.len()]),
            Ensemble::Classical(_) => unreachable!("it does not read against the clock"),
        }
    }

    /// Takes each extractor's new rows, and gives the class probabilities.
    fn update(&mut self, rows: &[Vec<f32>], model: &Model, case: &Case) -> Vec<f64> {
        match (self, &model.ensemble) {
            (Self::Attention(reading), _) => {
                reading.push(&rows[0]);
                reading.probabilities(&case.markers)
            }
            (Self::Networks(tiles), Ensemble::Networks(networks)) => {
                mean(tiles.iter_mut().zip(network::paired(networks, &rows[1..])).map(|(tiles, (network, rows))| {
                    tiles.extend(network.probabilities_of(rows));
                    network.rule.probabilities(tiles, &model.classes)
                }))
            }
            (Self::Networks(_), _) => unreachable!("it was started from this model"),
        }
    }
}

/// Each extractor's bag of the tiles read, leaving time for the report before `deadline`, and how the answer moved.
///
/// A slide that is read to its end gives the very bags that it gives without a deadline.
pub(super) fn read_until(
    deadline: Instant,
    case: &Case,
    model: &Model,
    extractors: &[Extractor],
    context: &Context,
) -> Result<(Vec<Bag>, ReadProgress)> {
    let start = Instant::now();
    let tiles = &model.recipe.tiles;
    let allowed = deadline.saturating_duration_since(start);
    let cut = TiledSlide::until(
        open_at_scale(case.input(), tiles, context)?,
        tiles,
        model.recipe.encoder.input,
        start + allowed.mul_f64(SURVEY_SHARE),
    )?
    .with_edge_tiles();
    let order = cut.plan.priority_order();
    let spools = extractors.iter().map(|extractor| BagWriter::new(extractor, case)).collect::<Result<Vec<_>>>()?;
    let mut examined = ReadProgress { read: 0, tiles: order.len(), classes: model.classes.names(), steps: Vec::new() };
    let mut running = Running::start(model);
    let mut dropped = Vec::new();
    let mut advanced = 0;
    // The heads read the whole bag once more at the end, so their time so far is kept back too.
    let mut reserve = REPORT_TIME + allowed / 100;
    let mut batch = 2 * rayon::current_num_threads();
    while batch > 0 && examined.read < order.len() {
        let began = Instant::now();
        let tiles = &order[examined.read..order.len().min(examined.read + batch)];
        let rows = Mutex::new(vec![Vec::new(); spools.len()]);
        dropped.extend(cut.read_some(tiles, |tile, pixels| {
            let own = spools.iter().map(|spool| spool.encode(tile, pixels)).collect::<Result<Vec<_>>>()?;
            rows.lock()
                .expect("no thread panics with the rows")
                .iter_mut()
                .zip(own)
                .for_each(|(rows, own)| rows.extend(own));
            Ok(())
        })?);
        examined.read += tiles.len();
        let encoded = Instant::now();
        let rows = rows.into_inner().expect("no thread panics with the rows");
        if !rows[0].is_empty() {
            let probabilities = running.update(&rows, model, case);
            let leading = model.classes.predict(&probabilities);
            let share = 100.0 * examined.read as f64 / order.len() as f64;
            let name = &examined.classes[leading];
            context
                .progress
                .report(&format!("{share:.1}% read, leaning to {name} ({:.0}%)", 100.0 * probabilities[leading]));
            examined.steps.push((examined.read, probabilities));
            reserve += encoded.elapsed() + TIME_PER_TILE * tiles.len() as u32;
        }
        context.progress.answer_so_far(&examined);
        let spent = (start.elapsed().div_duration_f64(allowed).min(1.0) * case.weight() as f64) as u64;
        context.progress.advance(spent.saturating_sub(std::mem::replace(&mut advanced, spent)));
        // Half of what is left, so that a slower batch still ends in time. Batches grow gently, as a run of tiles
        // that were dropped says little about the next.
        let time = (deadline.saturating_duration_since(Instant::now() + reserve) / 2).min(BATCH_TIME);
        batch = ((time.div_duration_f64(began.elapsed()) * tiles.len() as f64) as usize).min(4 * tiles.len());
    }
    let facts = cut.facts(&cut.plan.tile_counts(&order[..examined.read], &dropped)?)?;
    let is_whole = examined.read == order.len() && cut.plan.is_complete();
    let bags = spools.into_iter().map(|spool| spool.finish(&cut, facts.clone(), is_whole)).try_collect()?;
    Ok((bags, examined))
}
