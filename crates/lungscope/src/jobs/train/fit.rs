//! Cross-validates a head on the cases that it has read, and joins its folds into a model.

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use itertools::{Itertools, izip};
use lungscope_report::CohortReport;

use super::candidates::Datasets;
use super::plan::Plan;
use super::sharding::Sharding;
use crate::base::error::Result;
use crate::cluster::Runner;
use crate::cohort::split::Fold;
use crate::cohort::training::TrainingCase;
use crate::features::bag::Bag;
use crate::features::foreign::ForeignProvenance;
use crate::heads::{Predictor, RunningPrediction, Setup, Task, TileView, Trainer};
use crate::model::training_set::{CaseRecord, TrainingSet};
use crate::model::{self, Model};
use crate::recipe::Recipe;
use crate::results::model_card;
use crate::results::predictions::Prediction;
use crate::results::tiles::TilePredictions;
use crate::validate::cross_validation::CrossValidation;
use crate::validate::decision::Decision;
use crate::validate::safeguards::Safeguards;
use crate::validate::search::SearchTrainer;

/// A training whose cases have been read and split.
pub(super) struct Run<'a> {
    pub setup: Setup<'a>,
    pub cases: &'a [TrainingCase],
    pub plan: &'a Plan,
    pub foreign: &'a ForeignProvenance,
    pub init_model: Option<&'a Model>,
    pub labels_from_sheet: bool,
}

pub(super) struct Trained {
    pub model: Model,
    /// With the settings that a search chose. Unlike the model's, it names the encoder as the user did.
    pub recipe: Recipe,
    pub report: CohortReport,
    /// The held-out cases, in the order of the sheet.
    pub rows: Vec<Prediction>,
    /// The same cases as predicted without their sites, if sites were held out.
    pub unseen_site_rows: Vec<Prediction>,
    /// The held-out tiles, if the head classifies single tiles.
    pub tile_predictions: Vec<TilePredictions>,
}

impl Run<'_> {
    pub fn fit<R: Runner>(&self, datasets: &Datasets, sharding: &Sharding<R>) -> Result<Trained, R::Exit> {
        let plan = self.plan;
        plan.notes.iter().for_each(|note| self.setup.context.progress.note(note));
        let site_folds = if self.setup.recipe.split.by_site { &plan.site_folds[..] } else { &[] };
        let task = &self.task(site_folds);
        datasets.with_trainer(task, |trainer| {
            sharding.share_folds(trainer, [&plan.folds, site_folds])?;
            Ok(self.validate_and_build(task, trainer, site_folds, datasets)?)
        })
    }

    /// For the plan's folds by patient, and these by site.
    pub fn task<'t>(&'t self, site_folds: &'t [Fold]) -> Task<'t> {
        let plan = self.plan;
        Task {
            setup: self.setup,
            classes: &plan.classes,
            cases: self.cases,
            subjects: &plan.subjects,
            all_folds: plan.folds.iter().chain(site_folds).collect(),
            final_split: &plan.final_split,
            seen_by_init_model: &plan.seen_by_init_model,
        }
    }

    fn validate_and_build(
        &self,
        task: &Task,
        trainer: &SearchTrainer,
        site_folds: &[Fold],
        datasets: &Datasets,
    ) -> Result<Trained> {
        let plan = self.plan;
        let (validation, tile_predictions) = self.cross_validate(task, trainer)?;
        let safeguards = validation.final_safeguards(task, trainer)?;
        let rows = self.rows(validation.held_out.iter().cloned());
        let mut report = self.report(&rows, &datasets.sizes());
        let mut unseen_site_rows = Vec::new();
        let site_caution = self.add_unseen_sites(&mut report, &rows, || {
            let by_site =
                CrossValidation::run(task, trainer, "Training with sites held out", site_folds, &|_, _, _| Ok(()))?;
            unseen_site_rows = self.rows(by_site.held_out);
            Ok(unseen_site_rows.clone())
        })?;
        let alternatives = validation.fit.alternatives.as_ref();
        self.add_ablations(&mut report, &rows, trainer.ablations(&plan.folds)?.iter().chain(alternatives));
        let performance = self.add_one_vs_rest(&mut report, &rows, alternatives);
        self.add_coverage(&mut report, &rows, &validation, safeguards.conformal());

        report.retraining.search = trainer.search().cloned();
        report.retraining.repeats = self.repeats(datasets, &rows)?;
        let chance_caution = self.add_permutation_test(&mut report, datasets, &validation.fit.folds)?;

        let recipe = datasets.recipe(trainer.chosen()).clone();
        let labelled = izip!(self.cases, &plan.subjects).map(|(entry, subject)| (&entry.case, subject.label));
        let record = model_card::record(labelled, (&rows, &report), &plan.description, &plan.classes, &recipe);
        let model = Model {
            record: Some(record),
            fold_rules: validation.fold_rules(),
            baselines: self.baselines(plan.final_split.cases()),
            cautions: [performance, chance_caution, plan.class_caution.clone(), site_caution]
                .into_iter()
                .flatten()
                .collect(),
            ..self.model(&recipe, validation.fit.predictor, safeguards, validation.calibrates_on_held_out)
        };
        report.metric_tables.extend(validation.fit.importance);
        report.learning = validation.fit.curves;
        self.add_model(&mut report, &model);
        Ok(Trained { model, recipe, report, rows, unseen_site_rows, tile_predictions })
    }

    /// The model, without its record, baselines and cautions.
    pub fn model(
        &self,
        recipe: &Recipe,
        predictor: Box<dyn Predictor>,
        safeguards: Safeguards,
        calibrates_on_held_out: bool,
    ) -> Model {
        let mut recipe = recipe.clone();
        // The recipe may name weights by a path, which is of no use elsewhere and may name a person.
        recipe.encoder.name = self.setup.feature_spec.map_or("unknown".into(), |spec| spec.encoder.name.clone());
        recipe.encoder.screen = None;
        Model {
            format: model::FORMAT,
            recipe,
            labels_from_sheet: self.labels_from_sheet,
            classes: self.plan.classes.clone(),
            feature_spec: self.setup.feature_spec.cloned(),
            foreign: self.foreign.clone(),
            predictor,
            safeguards,
            adaptations: Vec::new(),
            record: None,
            training_set: self.training_set(calibrates_on_held_out),
            baselines: Vec::new(),
            regression_baselines: Vec::new(),
            fold_rules: Vec::new(),
            cautions: Vec::new(),
        }
    }

    /// On the folds by patient. Also gives the held-out tiles' predictions, if the head classifies single tiles.
    fn cross_validate(&self, task: &Task, trainer: &dyn Trainer) -> Result<(CrossValidation, Vec<TilePredictions>)> {
        let recipe = self.setup.recipe;
        let tiles = Mutex::new(HashMap::new());
        let keep_tiles = |index: usize, bag: &Bag, prediction: &dyn RunningPrediction| {
            if recipe.head.capabilities.labels_tiles
                && let TileView::Classes(view) = prediction.tile_view()
            {
                let TrainingCase { case, labels, .. } = &self.cases[index];
                let predictions = TilePredictions::new(case, bag, labels, &view, task.classes, recipe)?;
                tiles.lock().expect("no thread panics with the tiles").insert(index, predictions);
            }
            Ok(())
        };
        let validation = CrossValidation::run(task, trainer, "Training", &self.plan.folds, &keep_tiles)?;
        let mut tiles = tiles.into_inner().expect("no thread panics with the tiles");
        let in_order = validation.held_out.iter().filter_map(|(case, _)| tiles.remove(case)).collect();
        Ok((validation, in_order))
    }

    /// The cases at these indices with their decisions, in the order of the sheet.
    pub fn rows(&self, decisions: impl IntoIterator<Item = (usize, Decision)>) -> Vec<Prediction> {
        let rows = decisions.into_iter().map(|(case, decision)| Prediction {
            folds: self.plan.folds.len(),
            ..Prediction::new(&self.cases[case].case, decision, &self.plan.classes)
        });
        rows.sorted_by_key(|row| row.case.line).collect()
    }

    /// If the model `calibrates_on_held_out` cases, those count as training cases too, even after a single split.
    fn training_set(&self, calibrates_on_held_out: bool) -> TrainingSet {
        let folds = &self.plan.folds;
        let trained: HashSet<_> = folds.iter().flat_map(Fold::training_cases).collect();
        let held_out =
            folds.iter().enumerate().flat_map(|(number, fold)| fold.held_out.iter().map(move |&case| (case, number)));
        let held_out: HashMap<_, _> = held_out.collect();
        let records = self.cases.iter().enumerate().map(|(index, entry)| CaseRecord {
            is_seen: trained.contains(&index) || (calibrates_on_held_out && held_out.contains_key(&index)),
            held_out_in: held_out.get(&index).copied(),
            ..CaseRecord::seen(entry)
        });
        TrainingSet::new(&records.collect_vec(), self.init_model.map(|model| &model.training_set))
    }
}
