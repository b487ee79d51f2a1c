//! The two ways of learning: `attention` over frozen features, and a whole `network` on labelled tiles.
//!
//! Both are a [`Teacher`]. Nothing about a round's held-out cases reaches what is learnt in that round.

pub(crate) mod attention;
mod checkpoint;
mod epochs;
pub(crate) mod network;

use lungscope_report::LearningCurve;

use crate::cohort::split::Round;
use crate::error::{Error, Result};
use crate::model::Ensemble;
use crate::model::scope::Scope;
use crate::recipe::{Schedule, Training};
use crate::results::predictions::Prediction;
use crate::results::tiles::TilePredictions;

pub(crate) trait Teacher {
    /// Learns each round, and tests it on its held-out cases.
    fn teach(&self, stage: &str, rounds: &[Round]) -> Result<Taught>;
}

pub(crate) struct Taught {
    pub ensemble: Ensemble,
    pub scope: Scope,
    /// Each held-out case as its own round sees it.
    pub rows: Vec<Prediction>,
    pub tiles: Vec<TilePredictions>,
    pub curves: Vec<LearningCurve>,
}

/// The learning rate at one of so many steps.
fn rate(settings: &Training, step: usize, steps: usize) -> f32 {
    let share = match settings.schedule {
        Schedule::Constant => 1.0,
        Schedule::Cosine => (1.0 + (std::f64::consts::PI * step as f64 / steps as f64).cos()) / 2.0,
    };
    (settings.rate * share) as f32
}

/// For each class, a row of targets with its weight in the loss. `answers` are the classes of the training items.
fn targets(answers: impl Iterator<Item = usize>, classes: usize, balanced: bool) -> Vec<Vec<f32>> {
    let mut counts = vec![0; classes];
    answers.for_each(|answer| counts[answer] += 1);
    let even = counts.iter().sum::<usize>() as f32 / counts.iter().filter(|&&count| count > 0).count() as f32;
    let row = |class: usize| {
        let mut row = vec![0.0; classes];
        row[class] = if balanced { even / counts[class].max(1) as f32 } else { 1.0 };
        row
    };
    (0..classes).map(row).collect()
}

fn diverged(cause: impl std::fmt::Display) -> Error {
    Error::Request(format!("training failed: {cause}. Check the recipe; a lower train.rate may help"))
}
