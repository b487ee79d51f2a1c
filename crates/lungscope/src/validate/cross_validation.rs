//! The one cross-validation, for every kind of head.
//!
//! Each fold gets safeguards of its own, fitted on its training patients alone, and those decide its held-out cases.
//! So no held-out label reaches the probabilities or the statuses of its own fold.

use itertools::Itertools;
use rayon::prelude::*;

use super::decision::Decision;
use super::safeguards::{Calibration, Detectors, FoldRules, Safeguards};
use super::tile_rules::TileRules;
use crate::base::error::Result;
use crate::cohort::split::Fold;
use crate::features::bag::Bag;
use crate::heads::{FitResult, FoldFit, RunningPrediction, Task, Trainer, predict};

pub(crate) struct CrossValidation {
    pub fit: FitResult,
    /// Each held-out case, as its own fold decided it.
    pub held_out: Vec<(usize, Decision)>,
    /// The conformal thresholds of each fold.
    pub fold_thresholds: Vec<Calibration>,
    /// Its rules for tiles.
    fold_tile_rules: Vec<Option<TileRules>>,
    /// Whether validation patients had to be left out of calibration, since the `--init` model was trained on them.
    /// The final model is then calibrated on the held-out cases, even after a single split.
    pub calibrates_on_held_out: bool,
}

/// A function that is called for each held-out case with tiles, with its index, its bag and its prediction.
pub(crate) type Observer<'a> = &'a (dyn Fn(usize, &Bag, &dyn RunningPrediction) -> Result<()> + Sync);

impl CrossValidation {
    /// Fits each fold, and tests it on its held-out cases. `stage` names the fitting in the progress display.
    pub fn run(task: &Task, trainer: &dyn Trainer, stage: &str, folds: &[Fold], observe: Observer) -> Result<Self> {
        let mut fit = trainer.fit(stage, folds)?;
        let mut calibrates_on_held_out = fit.held_out_calibration.is_some();
        for fold in &mut fit.folds {
            let validated = fold.calibration.len();
            fold.calibration.retain(|case| !task.was_pretrained_on(&case.subject));
            calibrates_on_held_out |= fold.calibration.len() < validated;
        }
        let cases = folds.iter().map(|fold| fold.held_out.len() as u64).sum();
        let tested: Vec<_> = task.setup.context.stage("Testing", cases, || {
            let test = |(fold, fit)| test_fold(task, trainer, fold, fit, observe);
            folds.par_iter().zip(&fit.folds).map(test).collect::<Result<_>>()
        })?;
        let (held_out, fold_thresholds, fold_tile_rules): (Vec<_>, Vec<_>, Vec<_>) = tested.into_iter().multiunzip();
        Ok(Self { fit, held_out: held_out.concat(), fold_thresholds, fold_tile_rules, calibrates_on_held_out })
    }

    /// The safeguards of the model that is kept, which joins all the folds.
    pub fn final_safeguards(&self, task: &Task, trainer: &dyn Trainer) -> Result<Safeguards> {
        let split = task.final_split;
        let calibration = self.fit.folds.iter().flat_map(|fold| fold.calibration.iter().cloned()).collect_vec();
        let detectors = Detectors::fit(&trainer.ood_bags(&split.train), task.subjects, split, task.classes)?;
        let safeguards = Safeguards::fit(detectors, &calibration, task.classes, task.setup.recipe);
        Ok(Safeguards { calibration: self.final_thresholds(task), ..safeguards })
    }

    pub fn fold_rules(&self) -> Vec<FoldRules> {
        let folds = self.fold_thresholds.iter().zip(self.fold_tile_rules.clone());
        folds
            .map(|(calibration, tile_rules)| FoldRules { conformal: calibration.conformal.clone(), tile_rules })
            .collect()
    }

    fn final_thresholds(&self, task: &Task) -> Calibration {
        let error_rate = task.setup.recipe.trust.error_rate;
        match (&self.fit.held_out_calibration, &self.fold_thresholds[..]) {
            (Some(cases), _) => Calibration::of_cases(cases, task.classes, error_rate),
            // A single test set stays a test of the very model that is kept.
            (None, [only]) if !self.calibrates_on_held_out => only.clone(),
            (None, _) => {
                let scored = self.held_out.iter().filter(|(_, decision)| decision.prediction.is_some());
                let cases = scored.map(|(case, decision)| (task.subjects[*case], &decision.probabilities[..]));
                Calibration::fit(cases, task.classes, error_rate)
            }
        }
    }
}

/// The decision on each of a fold's held-out cases, and the rules behind them.
type TestedFold = (Vec<(usize, Decision)>, Calibration, Option<TileRules>);

fn test_fold(task: &Task, trainer: &dyn Trainer, fold: &Fold, fit: &FoldFit, observe: Observer) -> Result<TestedFold> {
    // One detector serves all of the fold's members. It needs cases to fit and others to set its limit, and any member's
    // split gives those.
    let split = &fold.splits[0];
    let ood_bags = trainer.ood_bags(&split.train);
    let detectors = Detectors::fit(&ood_bags, task.subjects, split, task.classes)?;
    let safeguards = Safeguards::fit(detectors, &fit.calibration, task.classes, task.setup.recipe);
    let decide = |index: usize| {
        let case = &task.cases[index].case;
        let ood_bag = &ood_bags[index];
        let bags = fit.bags.iter().map(|bags| &bags[index]).collect_vec();
        if let Some(empty) = [ood_bag].iter().chain(&bags).find(|bag| bag.tiles == 0) {
            return Ok(Decision::inadequate(case, empty));
        }
        let prediction = predict(&*fit.predictor, &bags)?;
        observe(index, bags[0], &*prediction)?;
        Decision::new(&prediction.scores(&case.markers), ood_bag, task.classes, &safeguards)
    };
    let decisions = fold.held_out.par_iter().map(|&case| {
        let decision = decide(case)?;
        task.setup.context.progress.advance(1);
        Ok((case, decision))
    });
    Ok((decisions.collect::<Result<_>>()?, safeguards.calibration, safeguards.tile_rules))
}
