//! The ways of learning: `attention` over frozen features, a whole `network` on labelled tiles, and `classical`
//! learners on one vector for each case.
//!
//! Each is a [`Teacher`]. Nothing about a round's held-out cases reaches what is learnt in that round.

pub(crate) mod attention;
pub(crate) mod classical;
pub(crate) mod network;

use itertools::Itertools;
use lungscope_report::{Ablation, LearningCurve};
use lungscope_stats::{Conformal, Outcomes};

use crate::base::error::{Error, Result};
use crate::base::sampling::scatter;
use crate::cohort::split::{Fold, Subject};
use crate::features::bag::Bag;
use crate::model::Ensemble;
use crate::recipe::tree::Classes;
use crate::recipe::{Recipe, Schedule, Training};
use crate::results::assessment::outcomes;
use crate::results::predictions::Prediction;
use crate::results::tiles::TilePredictions;
use crate::validate::decision::Safeguards;
use crate::validate::tile_rules::CALIBRATION_TILES;

pub(crate) trait Teacher {
    /// Learns each round, and tests it on its held-out cases.
    fn teach(&self, stage: &str, rounds: &[Fold]) -> Result<Taught>;

    /// Into how many parts the learning of `rounds` divides, for other machines. None, if it is quick.
    fn parts(&self, _rounds: &[Fold]) -> usize {
        0
    }

    /// Learns one of those parts, and leaves it where [`Teacher::teach`] will find it.
    fn learn_part(&self, _stage: &str, _rounds: &[Fold], _part: usize) -> Result<()> {
        Ok(())
    }

    /// Whether the final model learns from its held-out cases even after a single split.
    fn calibrates_on_held_out(&self) -> bool {
        false
    }

    /// Sets variants of the method beside its own held-out `rows`, which are in the order of the sheet.
    fn ablations(&self, _rounds: &[Fold], _rows: &[Prediction]) -> Result<Vec<Ablation>> {
        Ok(Vec::new())
    }
}

pub(crate) struct Taught {
    pub ensemble: Ensemble,
    pub safeguards: Safeguards,
    /// Each round's own.
    pub sets: Vec<Conformal>,
    /// Each held-out case as its own round sees it.
    pub rows: Vec<Prediction>,
    /// The same for each of several named learners, of which the first is the model.
    pub variants: Vec<(String, Vec<Prediction>)>,
    pub tiles: Vec<TilePredictions>,
    pub curves: Vec<LearningCurve>,
}

/// Conformal sets from validation cases and their class probabilities.
fn calibrate_sets(cases: impl Iterator<Item = (Subject, Vec<f64>)>, classes: &Classes, recipe: &Recipe) -> Conformal {
    let cases = cases
        .filter_map(|(subject, probabilities)| Some((classes.leaf_of(subject.label)?, probabilities, subject.group)));
    let (truth, probabilities, patients): (Vec<_>, Vec<_>, Vec<_>) = itertools::multiunzip(cases);
    Conformal::fit(classes.leaves.len(), &truth, &probabilities.concat(), &patients, recipe.trust.error_rate)
}

/// The features of the tiles of a validation case that calibrate the rules for tiles.
fn calibration_rows(bag: &Bag) -> Result<Vec<f32>> {
    let mut rows = Vec::new();
    bag.gather(scatter(bag.tiles, CALIBRATION_TILES), &mut rows)?;
    Ok(rows)
}

/// The model's sets: from all held-out `rows` after folds, or else those of its one round.
fn final_sets(of_rounds: &[Conformal], rows: &[Prediction], classes: &Classes) -> Conformal {
    if let [only] = of_rounds {
        return only.clone();
    }
    let Outcomes { truth, probabilities, patient, .. } = outcomes(classes, rows);
    Conformal::fit(
        classes.leaves.len(),
        &truth,
        &probabilities.unwrap_or_default(),
        &patient,
        of_rounds[0].error_rate(),
    )
}

/// The place of the least validation loss so far, if the recipe stops early and there are any.
fn best_epoch(losses: impl Iterator<Item = f64>, settings: &Training) -> Option<usize> {
    losses.position_min_by(f64::total_cmp).filter(|_| settings.patience > 0)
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
