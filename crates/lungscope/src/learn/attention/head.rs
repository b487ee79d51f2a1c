//! Trains one gated-attention head for one decision.

use lungscope_nn::{AdamW, Batch, HeadSpec, HeadTrainer, Tensor, Weights};
use rand::Rng;
use rand::seq::{SliceRandom, index};

use super::Example;
use super::shift::Shift;
use crate::context::Context;
use crate::error::Result;
use crate::learn::{diverged, rate, targets};
use crate::model::fusion::Fusion;
use crate::model::scaling::Scaling;
use crate::recipe::Training;
use crate::seeds::Seed;

/// A smaller draw would too often miss a small tumour.
const FEWEST_TILES: usize = 8;

pub(super) struct Task<'a> {
    /// Each case with its branch.
    pub cases: &'a [(&'a Example<'a>, usize)],
    pub spec: HeadSpec,
    pub fusion: &'a Fusion,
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
        let start = self.first_weights()?;
        let optimiser = AdamW::with_decay(settings.weight_decay as f32);
        let mut trainer = HeadTrainer::new(context.device, &self.spec, &start, optimiser, self.seed.and("dropout").0)
            .map_err(diverged)?;
        let mut shift = Shift::measure(self.cases, self.scaling, settings);
        let rows_of_targets =
            targets(self.cases.iter().map(|(_, branch)| *branch), self.spec.classes, settings.class_weights);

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
                // All are hidden at times, as the answer from the cells alone is reported too.
                let hidden =
                    if random.random_bool(settings.marker_dropout / 2.0) { 1.0 } else { settings.marker_dropout / 2.0 };
                let markers = example.case.markers.iter().map(|value| value.filter(|_| !random.random_bool(hidden)));
                extras.extend(self.fusion.extras(&markers.collect::<Vec<_>>()));
                targets.extend(&rows_of_targets[branch]);
            }
            trainer.step(&Batch { rows, lengths, extras, targets }, rate(settings, step, steps));
            if (step + 1) % steps_per_epoch == 0 {
                context.progress.advance(1);
            }
        }
        Ok(trainer.weights())
    }

    /// Markers start at no effect, or their gain would make noise of the random first weights.
    fn first_weights(&self) -> Result<Weights> {
        let mut weights = self.spec.seeded_weights(self.seed.and("weights").0).map_err(diverged)?;
        let classifier = weights.tensors.get_mut("classifier.weight").expect("every head has a classifier");
        let (shape, mut values) = (classifier.shape().to_vec(), classifier.values().to_vec());
        values.chunks_mut(shape[1]).for_each(|row| row[shape[1] - self.spec.extras..].fill(0.0));
        *classifier = Tensor::new(shape, values);
        Ok(weights)
    }
}
