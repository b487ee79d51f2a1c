//! Fits the feature selection and each classifier on a fold's training cases, and calibrates the first classifier by
//! cross-validation within those cases.

use std::sync::Arc;

use itertools::{Itertools, izip};
use lungscope_report::MetricTable;
use lungscope_stats::{Classifier, ClassifierKind, ClassifierSettings, FitError, Selection, SelectionSettings};
use rayon::prelude::*;

use super::dataset::ClassicalDataset;
use super::importance::{self, HeldOut};
use super::predict::{CaseInputs, ClassicalPredictor, FoldModel, with_markers};
use crate::base::error::{Error, Result};
use crate::base::probability::calibrated;
use crate::base::sampling::scatter;
use crate::base::seeds::Seed;
use crate::cohort::split::{EnsembleSize, Fold, SplitAssignment, Splitter};
use crate::features::bag::Bag;
use crate::heads::shared::columns::Columns;
use crate::heads::shared::descent::temperature_for;
use crate::heads::shared::fusion::Fusion;
use crate::heads::{
    Ablation, CalibrationCase, CohortBags, FitResult, FoldFit, Predictor, Task, Trainer, Variant, calibration_rows,
};

pub(super) const INNER_FOLDS: usize = 5;
/// About so many tiles fit the classifier of single tiles.
const FITTED_TILES: usize = 2048;
/// The classifiers beside the model's need only a temperature from the inner folds, for which so many cases are ample.
const CASES_FOR_TEMPERATURE: usize = 800;

pub(super) struct ClassicalTrainer<'a> {
    pub dataset: &'a ClassicalDataset,
    pub task: &'a Task<'a>,
}

/// Models for `head.classifiers` in order, with cases that they did not train on.
struct Tested {
    models: Vec<FoldModel>,
    cases: Vec<usize>,
    /// By model and case, before calibration.
    logits: Vec<Vec<Vec<f64>>>,
}

impl Tested {
    /// Each case with its probabilities under the model at this index.
    fn probabilities(&self, model: usize) -> impl Iterator<Item = (usize, Vec<f64>)> {
        let temperature = self.models[model].temperature;
        izip!(&self.cases, &self.logits[model]).map(move |(&case, logits)| (case, calibrated(logits, temperature)))
    }
}

struct FittedFold {
    /// On all of the fold's training cases, with its held-out cases.
    outer: Tested,
    calibration: Vec<CalibrationCase>,
}

impl Trainer for ClassicalTrainer<'_> {
    fn fit(&self, stage: &str, folds: &[Fold]) -> Result<FitResult> {
        let context = self.task.setup.context;
        let fit = |fold| self.fit_fold(fold).inspect(|_| context.progress.advance(1));
        let fitted: Vec<_> =
            context.stage(stage, folds.len() as u64, || folds.par_iter().map(fit).collect::<Result<_>>())?;
        let (mut outer, calibrations): (Vec<_>, Vec<_>) =
            fitted.into_iter().map(|fold| (fold.outer, fold.calibration)).unzip();

        let uncalibrated = self.predictor(&outer);
        let fit_of_fold = |(fold, calibration): (usize, _)| {
            let bags = vec![self.dataset.features[outer[fold].models[0].network].bags.clone()];
            FoldFit { predictor: uncalibrated.of_fold(fold), bags, calibration }
        };
        let fits = calibrations.into_iter().enumerate().map(fit_of_fold).collect();
        let alternatives = Some(self.alternatives(&outer));
        let mut held_out_calibration = None;
        if self.features_know_labels() {
            // The folds were tested without calibration, but the model that is kept may learn from that test.
            outer.iter_mut().for_each(|fold| fold.models[0].tested_temperature = Some(fold.models[0].temperature));
            self.set_temperatures(&mut outer);
            held_out_calibration = Some(self.calibration_cases(&outer)?);
        }
        let importance = self.importance(&outer);
        Ok(FitResult { held_out_calibration, alternatives, importance, ..FitResult::new(self.predictor(&outer), fits) })
    }

    fn ood_bags(&self, training: &[usize]) -> CohortBags {
        if let Some(bags) = &self.dataset.ood_bags {
            return bags.clone();
        }
        let columns = self.columns(training);
        let scaled = self
            .task
            .cases
            .iter()
            .filter_map(|entry| Some(columns.as_ref()?.scaled(&entry.case, &entry.case.row()?.values)));
        Arc::new(scaled.collect())
    }
}

fn cannot_fit(cause: FitError) -> Error {
    Error::Request(format!("the classical head cannot be fitted: {cause}"))
}

impl ClassicalTrainer<'_> {
    /// Whether the networks that give the features were trained on these patients. Any classifier then looks too good
    /// on a fold's training cases. The other folds cannot calibrate it either, as they trained on its held-out cases.
    fn features_know_labels(&self) -> bool {
        self.task.subjects.iter().any(|subject| self.task.was_pretrained_on(subject))
    }

    fn predictor(&self, folds: &[Tested]) -> ClassicalPredictor {
        let models = folds.iter().map(|fold| fold.models[0].clone()).collect();
        let columns = self.columns(&self.task.final_split.train);
        ClassicalPredictor::new(
            models,
            self.dataset.networks.clone(),
            columns,
            &self.dataset.config,
            self.task.setup.recipe,
        )
    }

    /// Nothing unless the cases are rows of a table.
    fn columns(&self, cases: &[usize]) -> Option<Columns> {
        Columns::fit(&cases.iter().filter_map(|&case| self.task.cases[case].case.row()).collect_vec())
    }

    fn class_of(&self, case: usize) -> Option<usize> {
        self.task.classes.leaf_of(self.task.subjects[case].label)
    }

    fn vector(&self, network: usize, case: usize) -> &[f32] {
        &self.dataset.features[network].moments[case].mean
    }

    fn inputs(&self, network: usize, case: usize) -> CaseInputs<'_> {
        CaseInputs { features: self.vector(network, case), markers: &self.task.cases[case].case.markers }
    }

    /// Nothing unless the cases are rows of a table, whose columns have names.
    fn importance(&self, folds: &[Tested]) -> Option<MetricTable> {
        let columns = &self.task.cases[0].case.row()?.columns;
        let held_out = folds.iter().map(|fold| HeldOut {
            model: &fold.models[0],
            cases: fold.cases.iter().filter_map(|&case| Some((self.inputs(0, case), self.class_of(case)?))).collect(),
        });
        Some(importance::table(&held_out.collect_vec(), columns, &self.task.setup.recipe.markers))
    }

    /// The case's tiles, unless it is a scan or a row, whose parts mean nothing by themselves.
    fn tiles(&self, network: usize, case: usize) -> Option<&Bag> {
        let is_slide = !self.task.setup.recipe.is_for_ct() && self.dataset.ood_bags.is_some();
        is_slide.then(|| &self.dataset.features[network].bags[case])
    }

    fn fit_fold(&self, fold: &Fold) -> Result<FittedFold> {
        let network = fold.init_fold.min(self.dataset.features.len() - 1);
        let cases = fold.training_cases().into_iter().filter(|&case| self.class_of(case).is_some()).collect_vec();
        let (models, mut inner) = rayon::join(
            || self.fit_models(&self.dataset.config.classifiers, &cases, network),
            || self.fit_inner_folds(&cases, network),
        );
        let mut outer = self.test(models?, fold.held_out.clone());
        for (model, temperature) in izip!(&mut outer.models, self.set_temperatures(&mut inner)) {
            model.temperature = temperature;
        }
        Ok(FittedFold { outer, calibration: self.calibration_cases(&inner)? })
    }

    fn fit_inner_folds(&self, cases: &[usize], network: usize) -> Vec<Tested> {
        if self.features_know_labels() {
            return Vec::new();
        }
        let subjects = cases.iter().map(|&case| self.task.subjects[case]).collect_vec();
        let seed = Seed(self.task.setup.recipe.train.seed).and("calibration");
        let ensemble = EnsembleSize::ONE;
        let assignments =
            Splitter { subjects: &subjects, ensemble, validation_parts: 1, seed }.assign_folds(INNER_FOLDS);
        let fit = |fold: usize| {
            let (held_out, train): (Vec<_>, Vec<_>) =
                izip!(cases, &assignments).partition_map(|(&case, &assignment)| {
                    if assignment == SplitAssignment::Fold(fold) {
                        itertools::Either::Left(case)
                    } else {
                        itertools::Either::Right(case)
                    }
                });
            // An inner fold that is too small to fit is left out of the calibration.
            let kinds = &self.dataset.config.classifiers;
            let is_needed_by_all = fold * cases.len() < CASES_FOR_TEMPERATURE * INNER_FOLDS;
            let kinds = if is_needed_by_all { kinds } else { &kinds[..1] };
            Some(self.test(self.fit_models(kinds, &train, network).ok()?, held_out))
        };
        (0..INNER_FOLDS).into_par_iter().filter_map(fit).collect()
    }

    fn test(&self, models: Vec<FoldModel>, cases: Vec<usize>) -> Tested {
        let vectors = cases.iter().map(|&case| self.inputs(models[0].network, case)).collect_vec();
        let logits = models.iter().map(|model| model.logits_of_all(&vectors)).collect();
        Tested { models, cases, logits }
    }

    /// A model for each of these `kinds`, all on one selection of features.
    fn fit_models(&self, kinds: &[ClassifierKind], cases: &[usize], network: usize) -> Result<Vec<FoldModel>> {
        let config = &self.dataset.config;
        let recipe = self.task.setup.recipe;
        let classes = self.task.classes.leaves.len();
        let rows = cases.iter().map(|&case| self.vector(network, case).to_vec()).collect_vec();
        let labels = cases.iter().filter_map(|&case| self.class_of(case)).collect_vec();
        let selection = SelectionSettings { variance: config.variance, alpha: config.lasso };
        let selection = Selection::fit(&rows, &labels, classes, &selection).map_err(cannot_fit)?;
        let selected = rows.iter().map(|row| selection.apply(row)).collect_vec();
        // A marker is spread as widely as the average selected feature, so that it counts as much in a distance.
        let variance =
            selected.iter().flatten().map(|value| value * value).sum::<f64>() / (cases.len() * selection.kept()) as f64;
        let markers = cases.iter().map(|&case| &self.task.cases[case].case.markers).collect_vec();
        let offered = recipe.markers.iter().enumerate().filter(|(_, marker)| !marker.baseline);
        let fusion = Fusion::fit(offered, &markers, variance.sqrt());
        let selected = izip!(selected, markers).map(|(row, markers)| with_markers(row, &fusion, markers)).collect_vec();
        let settings = ClassifierSettings {
            neighbours: config.neighbours,
            cost: config.cost,
            trees: config.trees,
            weigh_classes: recipe.train.class_weights,
            seed: recipe.train.seed,
        };
        let fit = |&kind| {
            let classifier = Classifier::fit(kind, &selected, &labels, classes, &settings).map_err(cannot_fit)?;
            Ok(FoldModel {
                selection: selection.clone(),
                fusion: fusion.clone(),
                classifier,
                temperature: 1.0,
                tested_temperature: None,
                tile_classifier: None,
                network,
            })
        };
        let mut models: Vec<_> = kinds.par_iter().map(fit).collect::<Result<_>>()?;
        models[0].tile_classifier = self.fit_on_tiles(&models[0], cases, &settings)?;
        Ok(models)
    }

    /// Each tile takes its case's label. Nothing unless the cases are slides.
    fn fit_on_tiles(
        &self,
        model: &FoldModel,
        cases: &[usize],
        settings: &ClassifierSettings,
    ) -> Result<Option<Classifier>> {
        let mut selected = Vec::new();
        let mut labels = Vec::new();
        for &case in cases {
            let (Some(bag), Some(class)) = (self.tiles(model.network, case), self.class_of(case)) else {
                return Ok(None);
            };
            let mut rows = Vec::new();
            bag.gather(scatter(bag.tiles, FITTED_TILES.div_ceil(cases.len())), &mut rows)?;
            selected.extend(rows.chunks(bag.width).map(|row| model.selection.apply(row)));
            labels.resize(selected.len(), class);
        }
        let classes = self.task.classes.leaves.len();
        Classifier::fit(ClassifierKind::Logistic, &selected, &labels, classes, settings).map(Some).map_err(cannot_fit)
    }

    /// Fits one temperature for each kind of classifier on all the tested cases. Sets it in each model, and gives it.
    fn set_temperatures(&self, folds: &mut [Tested]) -> Vec<f64> {
        let mut temperatures = Vec::new();
        for index in 0..self.dataset.config.classifiers.len() {
            let tested = folds.iter().flat_map(|fold| izip!(&fold.cases, fold.logits.get(index).into_iter().flatten()));
            let labelled = tested.filter_map(|(&case, logits)| Some((logits.clone(), self.class_of(case)?)));
            let (logits, truth): (Vec<_>, Vec<_>) = labelled.unzip();
            let temperature = temperature_for(&logits, self.task.classes.leaves.len(), &truth);
            for model in folds.iter_mut().filter_map(|fold| fold.models.get_mut(index)) {
                model.temperature = temperature;
            }
            temperatures.push(temperature);
        }
        temperatures
    }

    /// The tested cases as the first classifier scores them.
    fn calibration_cases(&self, folds: &[Tested]) -> Result<Vec<CalibrationCase>> {
        let mut scored = Vec::new();
        for fold in folds {
            let model = &fold.models[0];
            for (case, probabilities) in fold.probabilities(0) {
                let tiles = match self.tiles(model.network, case) {
                    Some(bag) => model.tile_probabilities(bag.width, &calibration_rows(bag)?),
                    None => Vec::new(),
                };

                scored.push(CalibrationCase { subject: self.task.subjects[case], probabilities, tiles });
            }
        }
        Ok(scored)
    }

    /// The held-out probabilities of every classifier but the first, which is the model.
    fn alternatives(&self, folds: &[Tested]) -> Ablation {
        let kinds = &self.dataset.config.classifiers;
        let variant = |index: usize| {
            let probabilities = folds.iter().flat_map(|fold| fold.probabilities(index));
            Variant { name: kinds[index].to_string(), probabilities: probabilities.collect() }
        };
        let variants = (1..kinds.len()).map(variant).collect();
        Ablation { name: "Classical classifiers".into(), model_name: kinds[0].to_string(), variants }
    }
}
