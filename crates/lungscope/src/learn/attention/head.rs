//! Trains one gated-attention head for one decision.

use lungscope_nn::{AdamW, AttentionHead, BagBatch, HeadSpec, HeadTrainer, Tensor, Weights};
use rand::Rng;
use rand::seq::{SliceRandom, index};

use super::Example;
use super::dilution::dilute;
use super::shift::Shift;
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::seeds::Seed;
use crate::learn::{best_epoch, diverged, rate, targets};
use crate::model::fusion::Fusion;
use crate::model::scaling::Scaling;
use crate::model::softmax;
use crate::recipe::Training;
use crate::recipe::tree::LabelTree;

/// A smaller draw would too often miss a small tumour.
const FEWEST_TILES: usize = 8;

pub(super) struct Task<'a> {
    /// Each case with its branch.
    pub cases: &'a [(&'a Example<'a>, usize)],
    /// The same for the cases that stop it early, if the recipe does.
    pub validation: &'a [(&'a Example<'a>, usize)],
    /// The benign training cases that dilute the tumours. There may be none.
    pub benign: &'a [&'a Example<'a>],
    pub tree: &'a LabelTree,
    /// An earlier model's head, to start from.
    pub earlier: Option<&'a Weights>,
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
    log_weights: Vec<f32>,
    extras: Vec<f32>,
    targets: Vec<f32>,
}

impl Task<'_> {
    /// Gives the last epoch's head or, with early stopping, the best one's.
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
        let mut losses = Vec::new();
        let mut kept = None;
        for step in 0..steps {
            let Step { rows, lengths, log_weights, extras, targets } = &mut buffers;
            [&mut *rows, &mut *log_weights, &mut *extras, &mut *targets].into_iter().for_each(Vec::clear);
            lengths.clear();
            for (example, branch) in cases.by_ref().take(batch) {
                let first = rows.len();
                let tiles = example.bag.tiles;
                let drawn = ((tiles as f64 * settings.tile_share).ceil() as usize).max(FEWEST_TILES);
                let drawn = drawn.min(settings.max_tiles).min(tiles);
                example.bag.gather(index::sample(&mut random, tiles, drawn), rows)?;
                log_weights.extend(std::iter::repeat_n(0.0, drawn));
                if self.may_dilute(example) && random.random_bool(settings.dilution) {
                    log_weights.extend(dilute(rows, drawn, self.benign, &mut random)?);
                }
                self.scaling.apply_shifted(&mut rows[first..], shift.draw(&mut random));
                lengths.push((rows.len() - first) / self.spec.features);
                // All are hidden at times, as the answer from the cells alone is reported too.
                let hidden =
                    if random.random_bool(settings.marker_dropout / 2.0) { 1.0 } else { settings.marker_dropout / 2.0 };
                let markers = example.case.markers.iter().map(|value| value.filter(|_| !random.random_bool(hidden)));
                extras.extend(self.fusion.extras(&markers.collect::<Vec<_>>()));
                targets.extend(&rows_of_targets[branch]);
            }
            trainer.step(&BagBatch { rows, lengths, log_weights, extras, targets }, rate(settings, step, steps));
            if (step + 1) % steps_per_epoch != 0 {
                continue;
            }
            context.progress.advance(1);
            if settings.patience > 0 && !self.validation.is_empty() {
                let weights = trainer.weights();
                let logits = self.logits(&weights, self.validation.iter().map(|(example, _)| *example), context)?;
                let loss = |(logits, &(_, branch)): (Vec<f64>, &(_, usize))| {
                    -f64::from(rows_of_targets[branch][branch]) * softmax(logits.into_iter())[branch].max(1e-12).ln()
                };
                losses.push(logits.into_iter().zip(self.validation).map(loss).sum());
                match best_epoch(losses.iter().copied(), settings).map(|best| losses.len() - 1 - best) {
                    Some(0) => kept = Some(weights),
                    Some(since) if since >= settings.patience => break,
                    _ => {}
                }
            }
        }
        Ok(kept.unwrap_or_else(|| trainer.weights()))
    }

    /// A benign case keeps its label only among cases that have the same.
    fn may_dilute(&self, example: &Example) -> bool {
        let label = example.subject.label;
        let is_alike = |other: &&Example| other.subject.label == label;
        !self.benign.is_empty() && (!self.tree.is_benign(label) || self.benign.iter().all(is_alike))
    }

    /// Each case's logits from all its tiles.
    fn logits<'e>(
        &self,
        weights: &Weights,
        cases: impl Iterator<Item = &'e Example<'e>>,
        context: &Context,
    ) -> Result<Vec<Vec<f64>>> {
        let head = AttentionHead::new(context.device, &self.spec, weights).map_err(diverged)?;
        let logits = |Example { case, bag, .. }: &Example| {
            let mut pool = head.pool();
            bag.stream(|rows| {
                self.scaling.apply(rows);
                pool.push(rows);
                Ok(())
            })?;
            Ok(pool.finish(&self.fusion.extras(&case.markers)).into_iter().flatten().map(f64::from).collect())
        };
        cases.map(logits).collect()
    }

    /// Markers start at no effect, or their gain would make noise of the random first weights.
    fn first_weights(&self) -> Result<Weights> {
        let mut weights = self.spec.seeded_weights(self.seed.and("weights").0).map_err(diverged)?;
        let inherited = self.earlier.iter().flat_map(|earlier| earlier.tensors.clone());
        weights.tensors.extend(inherited.filter(|(name, _)| !name.starts_with("classifier.")));
        let classifier = weights.tensors.get_mut("classifier.weight").expect("every head has a classifier");
        let shape = classifier.shape().to_vec();
        let mut values = classifier.values().to_vec();
        values.chunks_mut(shape[1]).for_each(|row| row[shape[1] - self.spec.extras..].fill(0.0));
        *classifier = Tensor::new(shape, values);
        Ok(weights)
    }
}
