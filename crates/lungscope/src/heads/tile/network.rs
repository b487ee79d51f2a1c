//! Trains one network on stored tiles, epoch by epoch.

use std::path::PathBuf;
use std::time::Instant;

use itertools::Itertools;
use lungscope_nn::{Encoder, EncoderSpec, NetworkTrainer, Precision, TrainerSpec, Weights};
use lungscope_slide::{ORIENTATIONS, augment_stain, orient};
use rand::Rng;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;

use super::activation_cache::ActivationCache;
use super::{TileConfig, checkpoint};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::base::seeds::Seed;
use crate::base::text::megabytes;
use crate::heads::shared::descent::training_failed;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::tilewise::{Epoch, EpochPlan, Sample};

/// A checkpoint waits until this many times as long has passed as the last one took to write.
const WORK_PER_CHECKPOINT: u32 = 20;

pub(super) struct NetworkTraining<'a> {
    pub config: &'a TileConfig,
    pub spec: TrainerSpec,
    pub plan: &'a EpochPlan<'a>,
    /// The checkpoint's two files have this path, with the extensions `progress` and `kept`.
    pub checkpoint: PathBuf,
    pub context: &'a Context<'a>,
}

impl NetworkTraining<'_> {
    /// Resumes from the last checkpoint. Gives the last epoch's network or, with early stopping, the best one's.
    pub fn train(&self, stage: &str, pretrained: Option<&Weights>) -> Result<(Weights, Vec<Epoch>)> {
        let (mut epochs, mut trainer) = self.resume_or_start(pretrained)?;
        if !epochs.is_empty() {
            self.context.progress.note(&format!("{stage}: resuming after epoch {}", epochs.len()));
        }
        let steps = self.plan.epochs().saturating_sub(epochs.len()) * self.plan.steps_per_epoch();
        let weights = self.context.stage(stage, steps as u64, || self.run_epochs(&mut trainer, &mut epochs))?;
        Ok((weights, epochs))
    }

    fn resume_or_start(&self, pretrained: Option<&Weights>) -> Result<(Vec<Epoch>, NetworkTrainer)> {
        let device = self.context.device;
        let restore = |state: &[u8]| NetworkTrainer::from_bytes(device, &self.spec, state).ok();
        let (epochs, trainer) = match checkpoint::load_progress(&self.checkpoint.with_extension("progress"), restore) {
            Some(resumed) => resumed,
            None => (Vec::new(), NetworkTrainer::new(device, &self.spec, pretrained).map_err(training_failed)?),
        };
        let memory = trainer.memory(self.batch_size().min(self.plan.train.len()));
        if Vec::<u8>::new().try_reserve(memory as usize).is_err() {
            let needed = megabytes(memory);
            return Err(Error::Request(format!(
                "training needs {needed} of memory, more than there is. Lower train.batch"
            )));
        }
        Ok((epochs, trainer))
    }

    /// Runs the epochs that remain, and gives the weights to keep.
    fn run_epochs(&self, trainer: &mut NetworkTrainer, epochs: &mut Vec<Epoch>) -> Result<Weights> {
        let kept_path = self.checkpoint.with_extension("kept");
        // A jittered stain is never the same twice.
        let can_cache = trainer.frozen_size() > 0 && self.config.stain_jitter == 0.0;
        let mut cache = can_cache.then(ActivationCache::default);
        let mut unsaved_best = None;
        let mut next_checkpoint = Instant::now();
        while !self.plan.is_finished(epochs) {
            let loss = self.run_epoch(trainer, epochs.len(), cache.as_mut())?;
            let logits = match &mut cache {
                Some(cache) => self.cached_validation_logits(trainer, cache)?,
                None => self.validation_logits(&trainer.weights())?,
            };
            let epoch = Epoch { loss, validation: self.plan.validation_scores(&logits) };
            epochs.push(epoch);
            self.report(epochs.len(), epoch);
            if self.plan.kept(epochs) == epochs.len() {
                unsaved_best = Some(trainer.weights());
            }
            let now = Instant::now();
            if now >= next_checkpoint || self.plan.is_finished(epochs) {
                if let Some(weights) = unsaved_best.take() {
                    files::write(&kept_path, weights.to_safetensors().writing(&kept_path)?)?;
                }
                checkpoint::save_progress(&self.checkpoint.with_extension("progress"), epochs, &trainer.to_bytes())?;
                next_checkpoint = now + WORK_PER_CHECKPOINT * now.elapsed();
            }
        }
        Weights::from_safetensors(&std::fs::read(&kept_path).reading(&kept_path)?).reading(&kept_path)
    }

    fn report(&self, number: usize, Epoch { loss, validation }: Epoch) {
        let mut report = format!("epoch {number}/{}, loss {loss:.3}", self.plan.epochs());
        if let Some((loss, accuracy)) = validation {
            report += &format!(", validation loss {loss:.3}, accuracy {accuracy:.3}");
        }
        self.context.progress.report(&report);
    }

    /// Gives the mean loss. Every random draw follows from the epoch's number, so no generator needs saving.
    fn run_epoch(
        &self,
        trainer: &mut NetworkTrainer,
        epoch: usize,
        mut cache: Option<&mut ActivationCache>,
    ) -> Result<f64> {
        let mut random = self.plan.seed.and(epoch).and("augment").generator();
        let class_targets = self.plan.targets();
        let mut total = 0.0;
        for (step, samples) in self.plan.batches(epoch).enumerate() {
            let mut generators = samples.iter().map(|_| Seed(random.random()).generator()).collect_vec();
            let orientation =
                |random: &mut Pcg64Mcg| if self.config.flips { random.random_range(0..ORIENTATIONS) } else { 0 };
            let tiles = samples.iter().copied().zip(generators.iter_mut().map(orientation)).collect_vec();
            let targets = samples.iter().flat_map(|sample| &class_targets[sample.class]).copied().collect_vec();
            let rate = self.plan.rate_at(epoch, step);
            let loss = if let Some(cache) = &mut cache {
                let frozen = cache.outputs(trainer, &tiles, |tiles| self.pixels(tiles))?;
                trainer.step_from(&frozen, &targets, rate)
            } else {
                let mut pixels = self.pixels(&tiles)?;
                if self.config.stain_jitter > 0.0 {
                    let jitter = |(rgb, mut random)| augment_stain(rgb, self.config.stain_jitter as f32, &mut random);
                    pixels.par_chunks_mut(self.tile_bytes()).zip(generators).for_each(jitter);
                }
                trainer.step(&pixels, &targets, rate)
            };
            if !loss.is_finite() {
                return Err(training_failed(format!("the loss became {loss} in epoch {}", epoch + 1)));
            }
            total += f64::from(loss);
            self.context.progress.advance(1);
        }
        Ok(total / self.plan.steps_per_epoch() as f64)
    }

    fn batch_size(&self) -> usize {
        self.config.tilewise.descent.batch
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

    /// The logits of each validation tile, without running the frozen layers again.
    fn cached_validation_logits(&self, trainer: &NetworkTrainer, cache: &mut ActivationCache) -> Result<Vec<Vec<f64>>> {
        let mut logits = Vec::new();
        for samples in self.plan.validation.chunks(self.batch_size()) {
            let tiles = samples.iter().map(|&sample| (sample, 0)).collect_vec();
            logits.extend(trainer.logits_from(&cache.outputs(trainer, &tiles, |tiles| self.pixels(tiles))?));
        }
        Ok(logits.chunks(self.spec.classes).map(|row| row.iter().copied().map_into().collect()).collect())
    }

    /// The logits of each validation tile.
    pub fn validation_logits(&self, weights: &Weights) -> Result<Vec<Vec<f64>>> {
        // Not `auto`, which takes seconds to prepare.
        let Context { device, precision, .. } = *self.context;
        let takes_bf16 = precision != Precision::F32 && device.precisions().contains(&Precision::Bf16);
        let spec =
            EncoderSpec { precision: if takes_bf16 { Precision::Bf16 } else { Precision::F32 }, ..self.spec.encoder };
        let encoder = Encoder::new(device, &spec, weights).map_err(training_failed)?;
        let layer = LinearLayer::of(weights, self.spec.classes, encoder.features()).map_err(training_failed)?;
        let buffer = || vec![0; self.tile_bytes()];
        let logits = self.plan.validation.par_iter().map_init(buffer, |rgb, sample| {
            sample.store.read(sample.tile, rgb)?;
            let mut features = vec![0.0; encoder.features()];
            encoder.encode(rgb, &mut features);
            Ok(layer.logits(&features))
        });
        logits.collect()
    }
}
