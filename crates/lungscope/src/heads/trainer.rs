//! How a head is trained: what it is given, and what it gives back. Cases are indices into [`Task::cases`].

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use itertools::{Itertools, izip};
use lungscope_report::{LearningCurve, MetricTable};
use rayon::prelude::*;

use super::{Predictor, predict};
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::sampling::scatter;
use crate::cohort::split::{Fold, Subject, TrainValSplit};
use crate::cohort::training::TrainingCase;
use crate::features::bag::Bag;
use crate::features::provenance::FeatureSpec;
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;

/// The most tiles of one case that calibrate the rules for tiles.
const CALIBRATION_TILES: usize = 256;

/// A bag for each case of the cohort, from one encoder.
pub(crate) type CohortBags = Arc<Vec<Bag>>;

/// The model given as `--init`.
#[derive(Clone, Copy)]
pub(crate) struct InitModel<'a> {
    pub path: &'a Path,
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    pub feature_spec: Option<&'a FeatureSpec>,
    pub predictor: &'a dyn Predictor,
}

impl<'a> InitModel<'a> {
    /// Its predictor, if that is a `P`.
    pub fn predictor_as<P: Predictor>(&self) -> Option<&'a P> {
        (self.predictor as &dyn Any).downcast_ref()
    }
}

/// What is known of a training before any case is read.
#[derive(Clone, Copy)]
pub(crate) struct Setup<'a> {
    pub recipe: &'a Recipe,
    /// The tiling and the encoder. Nothing for a table, or for stored features that do not say how they were made.
    pub feature_spec: Option<&'a FeatureSpec>,
    pub init_model: Option<InitModel<'a>>,
    /// Holds what an unfinished run has trained so far.
    pub checkpoint_dir: &'a Path,
    /// Bags may stay in memory up to this size in all. The rest are sampled from disk.
    pub memory_bytes: usize,
    pub context: &'a Context<'a>,
}

/// The same once the cases have been read and split.
#[derive(Clone)]
pub(crate) struct Task<'a> {
    pub setup: Setup<'a>,
    pub classes: &'a Classes,
    pub cases: &'a [TrainingCase],
    /// The label, the patient and the site of each case.
    pub subjects: &'a [Subject],
    /// Every fold that will be fitted, by patient or by site.
    pub all_folds: Vec<&'a Fold>,
    /// All cases that the final model may learn from.
    pub final_split: &'a TrainValSplit,
    /// For each case, whether the model given as `--init` was trained on its patient.
    pub seen_by_init_model: &'a [bool],
}

impl Task<'_> {
    /// Whether the weights that training starts from were fitted on this patient. Predictions for such a patient are
    /// optimistically biased, even from a member that validates on them, so they cannot calibrate.
    pub fn was_pretrained_on(&self, subject: &Subject) -> bool {
        let inherits_only_encoder = self.setup.recipe.head.capabilities.inherits_encoder;
        let passes_weights_on = |model: InitModel| !inherits_only_encoder || model.predictor.holds_encoder_weights();
        self.setup.init_model.is_some_and(passes_weights_on) && self.seen_by_init_model[subject.group]
    }
}

/// Fills the cache for one case at a time, so that a cluster's nodes can share the cases.
pub(crate) trait CaseCache: Sync {
    fn is_filled(&self, case: &TrainingCase) -> bool;

    /// Progress advances by the case's weight.
    fn fill(&self, case: &TrainingCase) -> Result<()>;
}

/// What a head has read of each case.
pub(crate) trait Dataset {
    fn sizes(&self) -> Vec<CaseSize>;

    fn trainer<'a>(&'a self, task: &'a Task<'a>) -> Result<Box<dyn Trainer + 'a>>;
}

/// What one case gave to learn from.
pub(crate) struct CaseSize {
    pub tiles: usize,
    pub scale_assumed: bool,
}

/// Fits a head. No label of a fold's held-out cases may reach anything in that fold's [`FoldFit`].
pub(crate) trait Trainer: Sync {
    /// `stage` names the work in the progress display.
    fn fit(&self, stage: &str, folds: &[Fold]) -> Result<FitResult>;

    /// The features in which out-of-distribution cases are detected. Any scaling is fitted on the `training` cases.
    fn ood_bags(&self, training: &[usize]) -> CohortBags;

    /// Into how many parts a cluster can divide the fitting of `folds`. None, if it is quick.
    fn parts(&self, _folds: &[Fold]) -> usize {
        0
    }

    /// Fits one of those parts, and leaves it where [`Trainer::fit`] will find it.
    fn fit_part(&self, _stage: &str, _folds: &[Fold], _part: usize) -> Result<()> {
        Ok(())
    }

    /// Trains the variants that show what each part of the head is worth, if the recipe asks for them.
    fn ablations(&self, _folds: &[Fold]) -> Result<Vec<Ablation>> {
        Ok(Vec::new())
    }
}

pub(crate) struct FitResult {
    /// The ensemble of all folds, which becomes the model.
    pub predictor: Box<dyn Predictor>,
    pub folds: Vec<FoldFit>,
    /// Set by a head whose folds had no case to calibrate on: the held-out cases, as scored once the model's
    /// temperature has been fitted on them.
    pub held_out_calibration: Option<Vec<CalibrationCase>>,
    /// Other classifiers that were fitted on the same folds.
    pub alternatives: Option<Ablation>,
    pub curves: Vec<LearningCurve>,
    /// Which named features the model relies on.
    pub importance: Option<MetricTable>,
}

impl FitResult {
    pub fn new(predictor: impl Predictor, folds: Vec<FoldFit>) -> Self {
        Self {
            predictor: Box::new(predictor),
            folds,
            held_out_calibration: None,
            alternatives: None,
            curves: Vec::new(),
            importance: None,
        }
    }
}

/// The class probabilities of each held-out case that has tiles, from its own fold and before any safeguard.
pub(crate) fn predict_held_out<'a>(
    folds: &[Fold],
    fits: &[FoldFit],
    markers_of: impl Fn(usize) -> &'a [Option<f64>] + Sync,
) -> Result<Vec<(usize, Vec<f64>)>> {
    let held_out = izip!(folds, fits).flat_map(|(fold, fit)| fold.held_out.iter().map(move |&case| (fit, case)));
    let with_tiles = held_out.filter(|(fit, case)| fit.bags.iter().all(|bags| bags[*case].tiles > 0));
    let score = |(fit, case): (&FoldFit, usize)| {
        let bags = fit.bags.iter().map(|bags| &bags[case]).collect_vec();
        Ok((case, predict(&*fit.predictor, &bags)?.scores(markers_of(case)).probabilities))
    };
    with_tiles.collect_vec().into_par_iter().map(score).collect()
}

/// What was learnt from one fold's training patients.
pub(crate) struct FoldFit {
    pub predictor: Box<dyn Predictor>,
    /// The features that the predictor reads, for each of its encoders.
    pub bags: Vec<CohortBags>,
    /// Training patients only.
    pub calibration: Vec<CalibrationCase>,
}

/// A case as scored by an ensemble member that did not learn from it.
#[derive(Clone)]
pub(crate) struct CalibrationCase {
    pub subject: Subject,
    /// Of each class, for the whole case.
    pub probabilities: Vec<f64>,
    /// Tiles × classes, for the [`calibration_tiles`]. Empty where single tiles are not scored.
    pub tiles: Vec<f64>,
}

/// Which of a case's tiles calibrate the rules for tiles.
pub(crate) fn calibration_tiles(tiles: usize) -> impl Iterator<Item = usize> {
    scatter(tiles, CALIBRATION_TILES)
}

/// The features of those tiles.
pub(crate) fn calibration_rows(bag: &Bag) -> Result<Vec<f32>> {
    let mut rows = Vec::new();
    bag.gather(calibration_tiles(bag.tiles), &mut rows)?;
    Ok(rows)
}

/// Variants of a model, to be compared with it on the same held-out cases.
#[derive(Clone)]
pub(crate) struct Ablation {
    pub name: String,
    /// What the model itself is called in this comparison.
    pub model_name: String,
    pub variants: Vec<Variant>,
}

#[derive(Clone)]
pub(crate) struct Variant {
    pub name: String,
    /// Each held-out case with its class probabilities.
    pub probabilities: std::collections::HashMap<usize, Vec<f64>>,
}
