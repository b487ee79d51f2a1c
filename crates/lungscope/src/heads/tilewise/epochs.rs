//! One member's tiles, their order in each epoch, and when its training stops.

use itertools::Itertools;
use rand::seq::SliceRandom;
use serde::{Deserialize, Serialize};

use super::TilewiseConfig;
use super::store::TileStore;
use crate::base::probability::softmax;
use crate::base::seeds::Seed;
use crate::heads::shared::descent::{best_epoch, weighted_targets};
use crate::recipe::tree::likeliest;

/// One stored tile with its class.
#[derive(Clone, Copy)]
pub(crate) struct Sample<'a> {
    pub store: &'a TileStore,
    pub tile: usize,
    pub class: usize,
}

/// How one epoch went.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub loss: f64,
    /// The loss and the accuracy on the validation tiles, if there are any.
    pub validation: Option<(f64, f64)>,
}

impl From<Epoch> for lungscope_report::Epoch {
    fn from(Epoch { loss, validation }: Epoch) -> Self {
        let (validation_loss, validation_accuracy) = validation.unzip();
        Self { training_loss: loss, validation_loss, validation_accuracy }
    }
}

pub(crate) struct EpochPlan<'a> {
    pub(in crate::heads) config: &'a TilewiseConfig,
    pub train: Vec<Sample<'a>>,
    pub validation: Vec<Sample<'a>>,
    pub classes: usize,
    pub class_weights: bool,
    pub seed: Seed,
}

impl<'a> EpochPlan<'a> {
    /// How many epochs there are, unless it stops early.
    pub fn epochs(&self) -> usize {
        let epochs = self.config.descent.epochs;
        match self.config.max_steps {
            0 => epochs,
            max_steps => epochs.min(max_steps.div_ceil(self.steps_per_epoch())),
        }
    }

    pub fn steps_per_epoch(&self) -> usize {
        self.config.descent.steps_per_epoch(self.train.len())
    }

    pub fn rate_at(&self, epoch: usize, step: usize) -> f32 {
        let steps = self.steps_per_epoch();
        self.config.descent.rate_at(epoch * steps + step, self.epochs() * steps)
    }

    /// One epoch's batches. They are of even size, as a last one of a tile or two would upset batch norm.
    pub fn batches(&self, epoch: usize) -> impl Iterator<Item = Vec<Sample<'a>>> {
        let mut order = self.train.clone();
        let mut random = self.seed.and(epoch).generator();
        let per_pass = order.len().div_ceil(self.config.descent.batch);
        (0..self.steps_per_epoch()).map(move |step| {
            let batch = step % per_pass;
            if batch == 0 {
                order.shuffle(&mut random);
            }
            order[batch * order.len() / per_pass..(batch + 1) * order.len() / per_pass].to_vec()
        })
    }

    /// The target row of each class for the training tiles.
    pub fn targets(&self) -> Vec<Vec<f32>> {
        weighted_targets(self.train.iter().map(|sample| sample.class), self.classes, self.class_weights)
    }

    /// Whether training ends after these epochs.
    pub fn is_finished(&self, epochs: &[Epoch]) -> bool {
        epochs.len() >= self.epochs()
            || self.best(epochs).is_some_and(|best| epochs.len() > best + self.config.patience)
    }

    /// The epoch whose weights are kept, counted from 1.
    pub fn kept(&self, epochs: &[Epoch]) -> usize {
        self.best(epochs).map_or(self.epochs(), |best| best + 1)
    }

    /// The epoch with the lowest validation loss, if the recipe stops early and there are validation tiles.
    fn best(&self, epochs: &[Epoch]) -> Option<usize> {
        if self.config.patience == 0 {
            return None;
        }
        best_epoch(epochs.iter().filter_map(|epoch| epoch.validation).map(|(loss, _)| loss))
    }

    /// The loss and the accuracy of these logits for the validation tiles, if there are any.
    pub fn validation_scores(&self, logits: &[Vec<f64>]) -> Option<(f64, f64)> {
        if logits.is_empty() {
            return None;
        }
        let truth = self.validation.iter().map(|sample| sample.class).collect_vec();
        let targets = weighted_targets(truth.iter().copied(), self.classes, self.class_weights);
        let mut loss = 0.0;
        let mut correct = 0.0;
        for (logits, class) in logits.iter().zip(truth) {
            loss -= f64::from(targets[class][class]) * softmax(logits.iter().copied())[class].max(1e-12).ln();
            correct += f64::from(likeliest(logits) == class);
        }
        Some((loss / logits.len() as f64, correct / logits.len() as f64))
    }
}
