//! `--budget`: reads as much of a slide as the time allows, the most promising tiles first.

mod batches;
mod selected;

use std::sync::Mutex;
use std::time::Instant;

use batches::{Batches, Budget};

use itertools::izip;
use lungscope_report::ReadProgress;

use super::Model;
use super::adaptation::ScoredCase;
use super::encoders::PerEncoder;
use crate::base::context::{Context, Progress};
use crate::base::error::{Error, Result};
use crate::cohort::Case;
use crate::features::bag::Bag;
use crate::features::extract::{BagWriter, Extractor};
use crate::heads::Scores;
use crate::heads::shared::ood_encoder;
use crate::input::slide::{TiledSlide, open_at_scale};

/// The most of the time that finding the tissue may take.
const TISSUE_SEARCH_SHARE: f64 = 0.25;

impl Model {
    /// Fails unless it can answer from part of a slide.
    pub fn check_takes_budget(&self) -> Result<()> {
        let refuse = |cause: &str| Err(Error::Request(format!("{cause}. Leave out --budget")));
        if let Some(cause) = self.predictor.why_needs_whole_slide() {
            return refuse(cause);
        }
        // Each tile is cut only once, at one size, which must also suit the out-of-distribution detector's encoder.
        let smallest = ood_encoder::SMALLEST_INPUT;
        if self.predictor.has_own_encoders() && self.recipe.encoder.input < smallest {
            return refuse(&format!("a tile model needs an input of {smallest} px or more to answer in time"));
        }
        Ok(())
    }
}

/// The bags of the tiles read, leaving time for the report before `deadline`, and how the answer moved.
///
/// A slide that is read to its end gives the very bags that it gives without a deadline.
pub(super) fn read_until(
    deadline: Instant,
    case: &Case,
    model: &Model,
    extractors: &PerEncoder<Extractor>,
    context: &Context,
) -> Result<(PerEncoder<Bag>, ReadProgress)> {
    let budget = Budget { start: Instant::now(), deadline, progress: context.progress, weight: case.weight() };
    let recipe = &model.recipe;
    let slide = open_at_scale(case.input(), &recipe.tiles, context)?;
    let search_ends = budget.start + budget.allowed().mul_f64(TISSUE_SEARCH_SHARE);
    let screening = extractors.head[0].screening();
    let input = screening.map_or(recipe.encoder.input, |(screen, _)| screen.input());
    let slide = TiledSlide::until(slide, &recipe.tiles, input, search_ends)?.with_edge_tiles();
    let order = slide.plan.priority_order();
    let mut so_far = ReadProgress { read: 0, tiles: order.len(), classes: model.classes.names(), steps: Vec::new() };
    if let Some(screening) = screening {
        let bag = selected::read(case, &slide, &order, &extractors.head[0], screening, budget, &mut so_far)?;
        return Ok((PerEncoder::shared(bag), so_far));
    }
    let writers = extractors.as_ref().try_map(|extractor| BagWriter::new(extractor, case))?;
    let mut prediction = model.predictor.start();
    let mut first_tiles = FirstTiles::default();
    let mut dropped = Vec::new();

    let at_once = extractors.iter().map(|extractor| extractor.encoder.tiles_at_once()).max().unwrap_or(1);
    let mut batches = Batches::new(&order, at_once, budget);
    while let Some(tiles) = batches.next() {
        let submitted = Mutex::new(Vec::new());
        dropped.extend(slide.read_some(tiles, |tile, pixels| {
            let pending = writers.as_ref().try_map(|writer| Ok((writer, writer.submit(pixels))))?;
            submitted.lock().expect("no thread panics with the tiles").push((tile, pending));
            Ok(())
        })?);
        let mut rows = vec![Vec::new(); writers.head.len()];
        let mut ood_rows = Vec::new();
        for (tile, pending) in submitted.into_inner().expect("no thread panics with the tiles") {
            let features = pending.try_map(|(writer, row)| writer.write(tile, row))?;
            ood_rows.extend(features.for_ood());
            izip!(&mut rows, features.head).for_each(|(rows, features)| rows.extend(features));
        }
        so_far.read = batches.read;
        let encoded = Instant::now();
        if !rows[0].is_empty() {
            for (encoder, extractor, rows) in izip!(0.., &extractors.head, &rows) {
                prediction.push(encoder, extractor.encoder.features(), rows);
            }
            let mut scores = prediction.scores(&case.markers);
            if !model.adaptations.is_empty() {
                first_tiles.add(&rows[0], &ood_rows, extractors);
                scores.probabilities = first_tiles.adapted(&scores, case, model, extractors)?;
            }
            add_step(&mut so_far, scores.probabilities, model, context.progress);
            // The head reads the whole bag once more at the end, so its time so far is kept back too.
            batches.reserve += encoded.elapsed();
        }
        context.progress.answer_so_far(&so_far);
    }
    let facts = slide.facts(&slide.plan.tile_counts(&order[..so_far.read], &dropped)?)?;
    let is_whole = so_far.read == order.len() && slide.plan.is_complete();
    let bags = writers.try_map(|writer| writer.finish(&slide, facts.clone(), is_whole))?;
    Ok((bags, so_far))
}

/// The features of the first tiles read, which are the most promising. An adapted model's interim answers rest on them.
#[derive(Default)]
struct FirstTiles {
    head: Vec<f32>,
    ood: Vec<f32>,
}

impl FirstTiles {
    const MOST: usize = 512;

    fn add(&mut self, head: &[f32], ood: &[f32], extractors: &PerEncoder<Extractor>) {
        self.head.extend(head);
        self.head.truncate(Self::MOST * extractors.head[0].encoder.features());
        self.ood.extend(ood);
        self.ood.truncate(Self::MOST * extractors.for_ood().encoder.features());
    }

    /// The class probabilities, where the head's `scores` are those of all tiles so far.
    fn adapted(
        &self,
        scores: &Scores,
        case: &Case,
        model: &Model,
        extractors: &PerEncoder<Extractor>,
    ) -> Result<Vec<f64>> {
        let head_bag = &Bag::in_memory(&case.path, extractors.head[0].encoder.features(), self.head.clone());
        let ood_bag = &Bag::in_memory(&case.path, extractors.for_ood().encoder.features(), self.ood.clone());
        let mut scores = scores.clone();
        scores.tiles.truncate(head_bag.tiles * model.classes.leaves.len());
        Ok(model.judge(ScoredCase { scores: &scores, head_bag, ood_bag })?.decision.probabilities)
    }
}

fn add_step(so_far: &mut ReadProgress, probabilities: Vec<f64>, model: &Model, progress: &dyn Progress) {
    let leading = model.classes.predict(&probabilities);
    let share = 100.0 * so_far.read as f64 / so_far.tiles as f64;
    let name = &so_far.classes[leading];
    progress.report(&format!("{share:.1}% read, leaning to {name} ({:.0}%)", 100.0 * probabilities[leading]));
    so_far.steps.push((so_far.read, probabilities));
}
