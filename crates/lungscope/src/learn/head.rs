//! Trains one gated-attention head for one decision.

use itertools::Itertools;
use lungscope_nn::{AdamW, Batch, HeadSpec, HeadTrainer, Weights};
use rand::Rng;
use rand::seq::{SliceRandom, index};

use super::shift::Shift;
use super::{Example, diverged};
use crate::context::Context;
use crate::error::Result;
use crate::model::scaling::Scaling;
use crate::recipe::{Schedule, Training};
use crate::seeds::Seed;

/// A smaller draw would too often miss a small tumour.
const FEWEST_TILES: usize = 8;

pub(super) struct Task<'a> {
    /// Each case with its branch.
    pub cases: &'a [(&'a Example, usize)],
    pub spec: HeadSpec,
    pub markers: &'a [usize],
    pub scaling: &'a Scaling,
    pub seed: Seed,
}

/// The buffers of one step.
#[derive(Default)]
struct Step {
    rows: Vec<f32>,
    lengths: Vec<usize>,
    extras: Vec<f32>,
    targets: Vec<f32>,
}

impl Task<'_> {
    /// Runs a fixed schedule, so that no epoch is ever chosen by looking at other cases.
    pub fn train(&self, settings: &Training, context: &Context) -> Result<Weights> {
        let start = self.spec.seeded_weights(self.seed.and("weights").0).map_err(diverged)?;
        let optimiser = AdamW::with_decay(settings.weight_decay as f32);
        let mut trainer = HeadTrainer::new(context.device, &self.spec, &start, optimiser, self.seed.and("dropout").0)
            .map_err(diverged)?;
        let mut shift = Shift::measure(self.cases, self.scaling, settings);
        let weights = self.branch_weights(settings.class_weights);

        let mut shuffler = self.seed.and("order").generator();
        let passes = std::iter::repeat_with(|| {
            let mut pass = self.cases.to_vec();
            pass.shuffle(&mut shuffler);
            pass
        });
        let mut cases = passes.flatten();
        let mut random = self.seed.and("draws").generator();
        let batch = settings.batch.min(self.cases.len());
        let steps_per_epoch = self.cases.len().div_ceil(batch).max(settings.min_steps_per_epoch);
        let steps = settings.epochs * steps_per_epoch;
        let mut buffers = Step::default();
        for step in 0..steps {
            let Step { rows, lengths, extras, targets } = &mut buffers;
            [&mut *rows, &mut *extras, &mut *targets].into_iter().for_each(Vec::clear);
            lengths.clear();
            for (example, branch) in cases.by_ref().take(batch) {
                let (first, tiles) = (rows.len(), example.bag.tiles);
                let drawn = ((tiles as f64 * settings.tile_share).ceil() as usize).max(FEWEST_TILES);
                let drawn = drawn.min(settings.max_tiles).min(tiles);
                example.bag.gather(index::sample(&mut random, tiles, drawn), rows)?;
                self.scaling.apply_shifted(&mut rows[first..], shift.draw(&mut random));
                lengths.push(drawn);
                let markers = self.scaling.markers(&example.markers, self.markers).into_iter();
                extras
                    .extend(markers.map(|value| if random.random_bool(settings.marker_dropout) { 0.0 } else { value }));
                targets.extend((0..weights.len()).map(|other| if other == branch { weights[branch] } else { 0.0 }));
            }
            let share = match settings.schedule {
                Schedule::Constant => 1.0,
                Schedule::Cosine => (1.0 + (std::f64::consts::PI * step as f64 / steps as f64).cos()) / 2.0,
            };
            trainer.step(&Batch { rows, lengths, extras, targets }, (settings.rate * share) as f32);
            if (step + 1) % steps_per_epoch == 0 {
                context.progress.advance(1);
            }
        }
        Ok(trainer.weights())
    }

    fn branch_weights(&self, balanced: bool) -> Vec<f32> {
        let counts = self.cases.iter().map(|(_, branch)| *branch).counts();
        let weight = |branch| self.cases.len() as f32 / (counts.len() * counts.get(&branch).unwrap_or(&1)) as f32;
        (0..self.spec.classes).map(|branch| if balanced { weight(branch) } else { 1.0 }).collect()
    }
}
