//! Trains one ensemble member's network for one decision.

use lungscope_nn::{AdamW, AttentionHead, BagBatch, HeadSpec, HeadTrainer, Tensor, Weights};
use rand::Rng;

use super::AttentionConfig;
use super::dilution::dilute;
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::probability::softmax;
use crate::base::seeds::Seed;
use crate::heads::casewise::{Example, Labelled, Shift, shuffled_passes};
use crate::heads::shared::descent::{best_epoch, training_failed, weighted_targets};
use crate::heads::shared::fusion::Fusion;
use crate::heads::shared::scaling::Scaling;
use crate::recipe::tree::LabelTree;

pub(super) struct MemberTraining<'a> {
    pub cases: &'a [Labelled<'a>],
    /// The cases for early stopping, if the recipe asks for it.
    pub validation: &'a [Labelled<'a>],
    /// The benign training cases that dilute the tumours. There may be none.
    pub benign: &'a [&'a Example<'a>],
    pub tree: &'a LabelTree,
    /// Another model's network, to start from.
    pub init_weights: Option<&'a Weights>,
    pub spec: HeadSpec,
    pub fusion: &'a Fusion,
    pub scaling: &'a Scaling,
    pub seed: Seed,
    pub config: &'a AttentionConfig,
    pub class_weights: bool,
}

/// The buffers behind a [`BagBatch`], which are reused from step to step.
#[derive(Default)]
struct BatchBuffers {
    rows: Vec<f32>,
    lengths: Vec<usize>,
    log_weights: Vec<f32>,
    extras: Vec<f32>,
    targets: Vec<f32>,
}

impl BatchBuffers {
    fn clear(&mut self) {
        self.rows.clear();
        self.lengths.clear();
        self.log_weights.clear();
        self.extras.clear();
        self.targets.clear();
    }

    fn as_batch(&self) -> BagBatch<'_> {
        let Self { rows, lengths, log_weights, extras, targets } = self;
        BagBatch { rows, lengths, log_weights, extras, targets }
    }
}

impl MemberTraining<'_> {
    /// Gives the last epoch's weights or, with early stopping, the best one's.
    pub fn run(&self, context: &Context) -> Result<Weights> {
        let descent = &self.config.casewise.descent;
        let optimiser = AdamW::with_decay(descent.weight_decay as f32);
        let dropout_seed = self.seed.and("dropout").0;
        let mut trainer = HeadTrainer::new(context.device, &self.spec, &self.first_weights()?, optimiser, dropout_seed)
            .map_err(training_failed)?;
        let mut shift = Shift::measure(self.cases, self.scaling, &self.config.casewise);
        let branches = self.cases.iter().map(|(_, branch)| *branch);
        let targets = weighted_targets(branches, self.spec.classes, self.class_weights);
        let mut cases = shuffled_passes(self.cases, self.seed);
        let mut random = self.seed.and("draws").generator();
        let steps = descent.steps_per_epoch(self.cases.len());

        let mut batch = BatchBuffers::default();
        let mut losses = Vec::new();
        let mut best_weights = None;
        for epoch in 0..descent.epochs {
            for step in 0..steps {
                batch.clear();
                for (example, branch) in cases.by_ref().take(descent.batch.min(self.cases.len())) {
                    self.add_sample(&mut batch, example, &mut shift, &mut random)?;
                    batch.targets.extend(&targets[branch]);
                }
                trainer.step(&batch.as_batch(), descent.rate_at(epoch * steps + step, descent.epochs * steps));
            }
            context.progress.advance(1);
            if self.config.patience == 0 || self.validation.is_empty() {
                continue;
            }
            let weights = trainer.weights();
            losses.push(self.validation_loss(&weights, &targets, context)?);
            let epochs_since_best = epoch - best_epoch(losses.iter().copied()).unwrap_or(epoch);
            if epochs_since_best == 0 {
                best_weights = Some(weights);
            } else if epochs_since_best >= self.config.patience {
                break;
            }
        }
        Ok(best_weights.unwrap_or_else(|| trainer.weights()))
    }

    /// Adds a random sample of the case's tiles, at times diluted, and its markers.
    fn add_sample(
        &self,
        batch: &mut BatchBuffers,
        example: &Example,
        shift: &mut Shift,
        random: &mut impl Rng,
    ) -> Result<()> {
        let start = batch.rows.len();
        let drawn = self.config.sampling().draw(example.bag, &mut batch.rows, random)?;
        batch.log_weights.extend(std::iter::repeat_n(0.0, drawn));
        if self.may_dilute(example) && random.random_bool(self.config.dilution) {
            batch.log_weights.extend(dilute(&mut batch.rows, drawn, self.benign, random)?);
        }
        self.scaling.apply_shifted(&mut batch.rows[start..], shift.draw(random));
        batch.lengths.push((batch.rows.len() - start) / self.spec.features);
        batch.extras.extend(self.fusion.extras(&self.config.casewise.markers_with_dropout(example.case, random)));
        Ok(())
    }

    /// A benign case keeps its label only if all the diluting cases have the same.
    fn may_dilute(&self, example: &Example) -> bool {
        let label = example.subject.label;
        let has_same_label = |other: &&Example| other.subject.label == label;
        !self.benign.is_empty() && (!self.tree.is_benign(label) || self.benign.iter().all(has_same_label))
    }

    /// The weighted cross-entropy of the validation cases, from all their tiles.
    fn validation_loss(&self, weights: &Weights, targets: &[Vec<f32>], context: &Context) -> Result<f64> {
        let network = AttentionHead::new(context.device, &self.spec, weights).map_err(training_failed)?;
        let mut loss = 0.0;
        for &(example, branch) in self.validation {
            let mut pool = network.pool();
            example.bag.stream(|rows| {
                self.scaling.apply(rows);
                pool.push(rows);
                Ok(())
            })?;
            let logits = pool.finish(&self.fusion.extras(&example.case.markers)).unwrap_or_default();
            let probability = softmax(logits.into_iter().map(f64::from))[branch];
            loss -= f64::from(targets[branch][branch]) * probability.max(1e-12).ln();
        }
        Ok(loss)
    }

    /// The markers' weights start at zero, or their gain would turn the random first weights into noise.
    fn first_weights(&self) -> Result<Weights> {
        let mut weights = self.spec.seeded_weights(self.seed.and("weights").0).map_err(training_failed)?;
        let inherited = self.init_weights.iter().flat_map(|init| init.tensors.clone());
        weights.tensors.extend(inherited.filter(|(name, _)| !name.starts_with("classifier.")));
        let classifier = weights.tensors.get_mut("classifier.weight").expect("every head has a classifier");
        let shape = classifier.shape().to_vec();
        let mut values = classifier.values().to_vec();
        values.chunks_mut(shape[1]).for_each(|row| row[shape[1] - self.spec.extras..].fill(0.0));
        *classifier = Tensor::new(shape, values);
        Ok(weights)
    }
}
