//! Trains one network on stored tiles, epoch by epoch.

use std::path::PathBuf;
use std::time::Instant;

use itertools::Itertools;
use lungscope_nn::{Encoder, EncoderSpec, NetworkTrainer, Precision, TrainerSpec, Weights};
use lungscope_slide::{ORIENTATIONS, augment_stain, orient};
use rand::Rng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::checkpoint::{
    Epoch, {self},
};
use super::memo::Memo;
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::base::seeds::Seed;
use crate::heads::tilewise::store::TileStore;
use crate::learn::{best_epoch, diverged, rate, targets};
use crate::model::network::Classifier;
use crate::model::softmax;
use crate::recipe::tree::likeliest;
use crate::recipe::{Recipe, Training};

/// A checkpoint waits until this many times as long has passed as the last one took to write.
const WORK_PER_CHECKPOINT: u32 = 20;

/// One stored tile with its class.
#[derive(Clone, Copy)]
pub(super) struct Sample<'a> {
    pub store: &'a TileStore,
    pub tile: usize,
    pub class: usize,
}

pub(super) struct Run<'a> {
    pub recipe: &'a Recipe,
    pub spec: TrainerSpec,
    pub train: Vec<Sample<'a>>,
    pub validation: Vec<Sample<'a>>,
    /// Its files are this with two extensions. It changes with all that decides the result.
    pub checkpoint: PathBuf,
    pub context: &'a Context<'a>,
}

impl Run<'_> {
    /// Goes on from the last checkpoint. Gives the last epoch's network or, with early stopping, the best one's.
    pub fn train(&self, stage: &str, pretrained: Option<&Weights>) -> Result<(Weights, Vec<Epoch>)> {
        let settings = &self.recipe.train;
        let device = self.context.device;
        let [progress_path, kept_path] = ["progress", "kept"].map(|kind| self.checkpoint.with_extension(kind));
        let resumed = checkpoint::load_progress(&progress_path, |state| {
            NetworkTrainer::from_bytes(device, &self.spec, state).ok()
        });
        let start = || NetworkTrainer::new(device, &self.spec, pretrained).map(|trainer| (Vec::new(), trainer));
        let (mut epochs, mut trainer) = resumed.map_or_else(start, Ok).map_err(diverged)?;
        let memory = trainer.memory(settings.batch.min(self.train.len()));
        if Vec::<u8>::new().try_reserve(memory as usize).is_err() {
            let needed = crate::base::text::megabytes(memory);
            return Err(Error::Request(format!(
                "training needs {needed} of memory, more than there is. Lower train.batch"
            )));
        }
        if !epochs.is_empty() {
            self.context.progress.note(&format!("{stage}: resuming after epoch {}", epochs.len()));
        }
        let work = self.epochs().saturating_sub(epochs.len()) * self.steps_per_epoch();
        // A jittered stain is never the same twice.
        let mut memo = (trainer.frozen_size() > 0 && settings.stain_jitter == 0.0).then(Memo::default);
        let mut kept = None;
        let mut is_kept_saved = true;
        let mut next_checkpoint = Instant::now();
        self.context.stage(stage, work as u64, || {
            while epochs.len() < self.epochs() && !self.has_stalled(&epochs) {
                let loss = self.run_epoch(&mut trainer, epochs.len(), memo.as_mut())?;
                let validation = self.score(&match &mut memo {
                    Some(memo) => self.remembered_logits(&trainer, memo)?,
                    None => self.validation_logits(&trainer.weights())?,
                });
                epochs.push(Epoch { loss, validation });
                let scores =
                    validation.map(|(loss, accuracy)| format!(", validation loss {loss:.3}, accuracy {accuracy:.3}"));
                let report =
                    format!("epoch {}/{}, loss {loss:.3}{}", epochs.len(), self.epochs(), scores.unwrap_or_default());
                self.context.progress.report(&report);
                if self.kept(&epochs) == epochs.len() {
                    (kept, is_kept_saved) = (Some(trainer.weights()), false);
                }
                let now = Instant::now();
                if now >= next_checkpoint || epochs.len() == self.epochs() || self.has_stalled(&epochs) {
                    if let Some(weights) = kept.as_ref().filter(|_| !std::mem::replace(&mut is_kept_saved, true)) {
                        files::write(&kept_path, weights.to_safetensors().writing(&kept_path)?)?;
                    }
                    checkpoint::save_progress(&progress_path, &epochs, &trainer.to_bytes())?;
                    next_checkpoint = now + WORK_PER_CHECKPOINT * now.elapsed();
                }
            }
            let saved =
                || Weights::from_safetensors(&std::fs::read(&kept_path).reading(&kept_path)?).reading(&kept_path);
            Ok((kept.map_or_else(saved, Ok)?, epochs))
        })
    }

    /// The epoch whose network is kept, counted from 1.
    pub fn kept(&self, epochs: &[Epoch]) -> usize {
        self.best(epochs).map_or(self.epochs(), |best| best + 1)
    }

    /// The epoch with the least validation loss, if the recipe stops early and there are tiles to tell by.
    fn best(&self, epochs: &[Epoch]) -> Option<usize> {
        best_epoch(epochs.iter().filter_map(|epoch| epoch.validation).map(|(loss, _)| loss), &self.recipe.train)
    }

    pub fn has_stalled(&self, epochs: &[Epoch]) -> bool {
        self.best(epochs).is_some_and(|best| epochs.len() > best + self.recipe.train.patience)
    }

    /// How many epochs there are, unless it stops early.
    pub fn epochs(&self) -> usize {
        let Training { epochs, max_steps, .. } = self.recipe.train;
        if max_steps == 0 { epochs } else { epochs.min(max_steps.div_ceil(self.steps_per_epoch())) }
    }

    /// One epoch's batches. They are even, as a last one of a tile or two would upset batch norm.
    pub fn batches(&self, epoch: usize) -> impl Iterator<Item = Vec<Sample<'_>>> {
        let mut order = self.train.clone();
        let mut random = Seed(self.spec.seed).and(epoch).generator();
        let per_pass = order.len().div_ceil(self.recipe.train.batch);
        (0..self.steps_per_epoch()).map(move |step| {
            let batch = step % per_pass;
            if batch == 0 {
                order.shuffle(&mut random);
            }
            order[batch * order.len() / per_pass..(batch + 1) * order.len() / per_pass].to_vec()
        })
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.train.len().div_ceil(self.recipe.train.batch).max(self.recipe.train.min_steps_per_epoch)
    }

    /// Gives the mean loss. Every draw follows from the epoch's number, so none needs saving.
    fn run_epoch(&self, trainer: &mut NetworkTrainer, epoch: usize, mut memo: Option<&mut Memo>) -> Result<f64> {
        let settings = &self.recipe.train;
        let mut random = Seed(self.spec.seed).and(epoch).and("augment").generator();
        let steps = self.steps_per_epoch();
        let rows = targets(self.train.iter().map(|sample| sample.class), self.spec.classes, settings.class_weights);
        let mut total = 0.0;
        for (step, samples) in self.batches(epoch).enumerate() {
            let seeds = samples.iter().map(|_| Seed(random.random())).collect_vec();
            let mut draws = seeds.into_iter().map(Seed::generator).collect_vec();
            let turn = |draws: &mut Pcg64Mcg| if settings.flips { draws.random_range(0..ORIENTATIONS) } else { 0 };
            let tiles = samples.iter().copied().zip(draws.iter_mut().map(turn)).collect_vec();
            let targets = samples.iter().flat_map(|sample| &rows[sample.class]).copied().collect_vec();
            let rate = rate(settings, epoch * steps + step, self.epochs() * steps);
            let loss = match &mut memo {
                Some(memo) => {
                    let frozen = memo.outputs(trainer, &tiles, |tiles| self.pixels(tiles))?;
                    trainer.step_from(&frozen, &targets, rate)
                }
                None => {
                    let mut pixels = self.pixels(&tiles)?;
                    if settings.stain_jitter > 0.0 {
                        let jitter = |(rgb, mut draws)| augment_stain(rgb, settings.stain_jitter as f32, &mut draws);
                        pixels.par_chunks_mut(self.tile_bytes()).zip(draws).for_each(jitter);
                    }
                    trainer.step(&pixels, &targets, rate)
                }
            };
            if !loss.is_finite() {
                return Err(diverged(format!("the loss became {loss} in epoch {}", epoch + 1)));
            }
            total += f64::from(loss);
            self.context.progress.advance(1);
        }
        Ok(total / steps as f64)
    }

    fn tile_bytes(&self) -> usize {
        3 * self.spec.encoder.side.pow(2)
    }

    /// Reads tiles, each in an orientation.
    fn pixels(&self, tiles: &[(Sample, u8)]) -> Result<Vec<u8>> {
        let mut pixels = vec![0; tiles.len() * self.tile_bytes()];
        pixels.par_chunks_mut(self.tile_bytes()).zip(tiles).try_for_each(|(rgb, (sample, orientation))| {
            sample.store.read(sample.tile, rgb).map(|()| orient(rgb, *orientation))
        })?;
        Ok(pixels)
    }

    /// The logits of each validation tile, without its frozen layers running again.
    fn remembered_logits(&self, trainer: &NetworkTrainer, memo: &mut Memo) -> Result<Vec<Vec<f64>>> {
        let mut logits = Vec::new();
        for samples in self.validation.chunks(self.recipe.train.batch) {
            let tiles = samples.iter().map(|&sample| (sample, 0)).collect_vec();
            logits.extend(trainer.logits_from(&memo.outputs(trainer, &tiles, |tiles| self.pixels(tiles))?));
        }
        Ok(logits.chunks(self.spec.classes).map(|row| row.iter().copied().map_into().collect()).collect())
    }

    /// The logits of each validation tile.
    pub fn validation_logits(&self, weights: &Weights) -> Result<Vec<Vec<f64>>> {
        // Not `auto`, which takes seconds to prepare.
        let quick =
            self.context.precision != Precision::F32 && self.context.device.precisions().contains(&Precision::Bf16);
        let spec = EncoderSpec { precision: if quick { Precision::Bf16 } else { Precision::F32 }, ..self.spec.encoder };
        let encoder = Encoder::new(self.context.device, &spec, weights).map_err(diverged)?;
        let classifier = Classifier::of(weights, self.spec.classes, encoder.features()).map_err(diverged)?;
        let buffer = || vec![0; self.tile_bytes()];
        let logits = self.validation.par_iter().map_init(buffer, |rgb, sample| {
            sample.store.read(sample.tile, rgb)?;
            Ok(classifier.logits(&encoder.submit(rgb).wait().map_err(diverged)?))
        });
        logits.collect()
    }

    /// The loss and the accuracy of these logits for the validation tiles, if there are any.
    pub fn score(&self, logits: &[Vec<f64>]) -> Option<(f64, f64)> {
        let classes = || self.validation.iter().map(|sample| sample.class);
        let rows = targets(classes(), self.spec.classes, self.recipe.train.class_weights);
        let mut loss = 0.0;
        let mut right = 0.0;
        for (logits, class) in logits.iter().zip(classes()) {
            loss -= f64::from(rows[class][class]) * softmax(logits.iter().copied())[class].max(1e-12).ln();
            right += f64::from(likeliest(logits) == class);
        }
        (!logits.is_empty()).then(|| (loss / logits.len() as f64, right / logits.len() as f64))
    }
}
