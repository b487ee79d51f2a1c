//! Trains one gated-attention network to give a score.

use itertools::{Itertools, izip};
use lungscope_nn::{AdamW, AttentionHead, AttentionPool, BagBatch, HeadSpec, HeadTrainer, Weights};
use lungscope_stats::{Loss, Response};

use super::fit::Candidate;
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::sampling::scatter;
use crate::base::seeds::Seed;
use crate::heads::casewise::{CasewiseConfig, Example, Labelled, Shift, TileSampling, shuffled_passes};
use crate::heads::shared::descent::training_failed;
use crate::heads::shared::scaling::Scaling;

/// Cox's loss compares the cases of one batch, and a smaller one would often have no event.
const SMALLEST_COX_BATCH: usize = 32;
/// The most tiles of a validation case that are scored.
const VALIDATION_TILES: usize = 512;

/// The attention head's settings.
#[derive(Clone, Copy)]
pub(in crate::heads) struct NetworkConfig {
    /// It has two logits, whose difference is the score.
    pub spec: HeadSpec,
    pub sampling: TileSampling,
}

pub(super) struct NetworkTraining<'a> {
    pub network: NetworkConfig,
    pub config: &'a CasewiseConfig,
    pub loss: Loss,
    /// Each with its stratum.
    pub cases: &'a [Labelled<'a>],
    pub validation: &'a [&'a Example<'a>],
    pub response_of: &'a (dyn Fn(&Example) -> Response + Sync),
    pub scaling: &'a Scaling,
    pub seed: Seed,
}

/// The score of the tiles in `pool`.
pub(super) fn score(pool: &AttentionPool) -> f64 {
    pool.finish(&[]).map_or(0.0, |logits| f64::from(logits[1] - logits[0]))
}

impl NetworkTraining<'_> {
    /// The weights after 1, 2, 4, … epochs and after the last, each with its scores of the validation cases.
    pub fn run(&self, context: &Context) -> Result<Vec<Candidate<Weights>>> {
        let descent = &self.config.descent;
        let spec = &self.network.spec;
        let first = spec.seeded_weights(self.seed.and("weights").0).map_err(training_failed)?;
        let optimiser = AdamW::with_decay(descent.weight_decay as f32);
        let mut trainer = HeadTrainer::new(context.device, spec, &first, optimiser, self.seed.and("dropout").0)
            .map_err(training_failed)?;
        let mut shift = Shift::measure(self.cases, self.scaling, self.config);
        let mut cases = shuffled_passes(self.cases, self.seed);
        let mut random = self.seed.and("draws").generator();
        let batch = if self.loss == Loss::Cox { descent.batch.max(SMALLEST_COX_BATCH) } else { descent.batch };
        let steps = self.cases.len().div_ceil(batch).max(descent.min_steps_per_epoch);
        let mut candidates = Vec::new();
        let mut rows = Vec::new();
        for epoch in 0..descent.epochs {
            for step in 0..steps {
                rows.clear();
                let mut lengths = Vec::new();
                let mut responses = Vec::new();
                for (example, _) in cases.by_ref().take(batch.min(self.cases.len())) {
                    let start = rows.len();
                    lengths.push(self.network.sampling.draw(example.bag, &mut rows, &mut random)?);
                    self.scaling.apply_shifted(&mut rows[start..], shift.draw(&mut random));
                    responses.push((self.response_of)(example));
                }
                let scores = self.scores(&trainer.weights(), &rows, &lengths, context)?;
                let (_, gradient) = self.loss.with_gradient(&scores, &responses);
                let targets = gradient.iter().flat_map(|&slope| [slope as f32, -slope as f32]).collect_vec();
                let batch = BagBatch { rows: &rows, lengths: &lengths, targets: &targets, ..BagBatch::default() };
                trainer.step(&batch, descent.rate_at(epoch * steps + step, descent.epochs * steps));
            }
            context.progress.advance(1);
            if (epoch + 1).is_power_of_two() || epoch + 1 == descent.epochs {
                candidates.push(self.validate(trainer.weights(), context)?);
            }
        }
        Ok(candidates)
    }

    /// Of bags that lie one after another in `rows`.
    fn scores(&self, weights: &Weights, mut rows: &[f32], lengths: &[usize], context: &Context) -> Result<Vec<f64>> {
        let network = AttentionHead::new(context.device, &self.network.spec, weights).map_err(training_failed)?;
        let mut scores = vec![0.0; lengths.len()];
        for (of_bag, length) in izip!(&mut scores, lengths) {
            let (bag, rest) = rows.split_at(length * self.network.spec.features);
            let mut pool = network.pool();
            pool.push(bag);
            *of_bag = score(&pool);
            rows = rest;
        }
        Ok(scores)
    }

    fn validate(&self, weights: Weights, context: &Context) -> Result<Candidate<Weights>> {
        let mut scores = Vec::new();
        for examples in self.validation.chunks(SMALLEST_COX_BATCH) {
            let mut rows = Vec::new();
            for example in examples {
                example.bag.gather(scatter(example.bag.tiles, VALIDATION_TILES), &mut rows)?;
            }
            self.scaling.apply(&mut rows);
            let lengths = examples.iter().map(|example| example.bag.tiles.min(VALIDATION_TILES)).collect_vec();
            scores.extend(self.scores(&weights, &rows, &lengths, context)?);
        }
        Ok(Candidate { model: weights, scores })
    }
}
