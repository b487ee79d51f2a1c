//! The settings and the arithmetic of training by gradient descent.

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::base::error::Error;
use crate::recipe::checks::KeyRange;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GradientDescent {
    /// Passes over the training cases, or over their tiles.
    #[serde(rename = "train.epochs")]
    pub epochs: usize,
    /// Lengthens the epochs of a small cohort, which would otherwise end before anything is learnt.
    #[serde(rename = "train.min_steps_per_epoch")]
    pub min_steps_per_epoch: usize,
    /// The cases, or the tiles, in one step.
    #[serde(rename = "train.batch")]
    pub batch: usize,
    /// The learning rate at the start.
    #[serde(rename = "train.rate")]
    pub rate: f64,
    #[serde(rename = "train.schedule")]
    pub schedule: Schedule,
    #[serde(rename = "train.weight_decay")]
    pub weight_decay: f64,
}

impl Default for GradientDescent {
    fn default() -> Self {
        Self {
            epochs: 60,
            min_steps_per_epoch: 8,
            batch: 16,
            rate: 0.002,
            schedule: Schedule::Cosine,
            weight_decay: 0.05,
        }
    }
}

/// How the learning rate changes.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Schedule {
    Constant,
    /// It falls to zero along half a cosine.
    Cosine,
}

impl GradientDescent {
    pub fn ranges(&self) -> Vec<KeyRange> {
        vec![
            ("train.epochs", self.epochs as f64, 1.0, 100_000.0),
            ("train.min_steps_per_epoch", self.min_steps_per_epoch as f64, 0.0, 100_000.0),
            ("train.batch", self.batch as f64, 1.0, 1024.0),
            ("train.rate", self.rate, 1e-9, 1.0),
            ("train.weight_decay", self.weight_decay, 0.0, 10.0),
        ]
    }

    pub fn steps_per_epoch(&self, examples: usize) -> usize {
        examples.div_ceil(self.batch).max(self.min_steps_per_epoch)
    }

    /// The learning rate at one of so many steps.
    pub fn rate_at(&self, step: usize, steps: usize) -> f32 {
        let share = match self.schedule {
            Schedule::Constant => 1.0,
            Schedule::Cosine => (1.0 + (std::f64::consts::PI * step as f64 / steps as f64).cos()) / 2.0,
        };
        (self.rate * share) as f32
    }
}

/// The index of the lowest validation loss so far.
pub(crate) fn best_epoch(losses: impl Iterator<Item = f64>) -> Option<usize> {
    losses.position_min_by(f64::total_cmp)
}

/// For each class, a one-hot row scaled by the class's weight in the loss. `labels` are those of the training examples.
pub(crate) fn weighted_targets(labels: impl Iterator<Item = usize>, classes: usize, balanced: bool) -> Vec<Vec<f32>> {
    let mut counts = vec![0; classes];
    labels.for_each(|label| counts[label] += 1);
    let mean_count = counts.iter().sum::<usize>() as f32 / counts.iter().filter(|&&count| count > 0).count() as f32;
    let row = |class: usize| {
        let mut row = vec![0.0; classes];
        row[class] = if balanced { mean_count / counts[class].max(1) as f32 } else { 1.0 };
        row
    };
    (0..classes).map(row).collect()
}

/// The temperature that best calibrates these rows of logits, given each one's true class.
pub(crate) fn temperature_for(logits: &[Vec<f64>], classes: usize, truth: &[usize]) -> f64 {
    lungscope_stats::fit_temperature(&logits.concat(), classes, truth, &vec![1.0; truth.len()])
}

pub(crate) fn training_failed(cause: impl std::fmt::Display) -> Error {
    Error::Request(format!("training failed: {cause}. Check the recipe; a lower train.rate may help"))
}
