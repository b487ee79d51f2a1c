//! What a training's report has beyond the metrics of its predictions.

use std::collections::HashSet;

use itertools::{Itertools, izip};
use lungscope_report::CohortReport;
use lungscope_stats::Conformal;

use super::fit::Run;
use super::plan::Plan;
use crate::base::text::counted;
use crate::heads::{Ablation, CaseSize};
use crate::model::Model;
use crate::model::baseline::Baseline;
use crate::results::cohort_table::{self, CohortCase};
use crate::results::one_vs_rest::{Candidates, baseline_predictions};
use crate::results::predictions::Prediction;
use crate::results::{analyses, assessment, cautions, coverage};
use crate::validate::cross_validation::CrossValidation;
use crate::validate::decision::Decision;

impl Run<'_> {
    /// The metrics of the held-out `rows`, and a description of the cohort.
    pub fn report(&self, rows: &[Prediction], sizes: &[CaseSize]) -> CohortReport {
        let Self { cases, plan, .. } = *self;
        let recipe = self.setup.recipe;
        let labelled = izip!(cases, &plan.subjects).map(|(entry, subject)| (&entry.case, Some(subject.label)));
        let held_out = counted(rows.len(), "held-out case");
        let mut report = CohortReport {
            title: format!("Validation of a {} model", recipe.name),
            subtitle: format!("{held_out}, each tested with a model trained without that patient"),
            synthetic: recipe.synthetic,
            facts: vec![("Split".into(), plan.description.clone()), ("Seed".into(), recipe.train.seed.to_string())],
            ..assessment::assess_within(&plan.classes, rows, labelled)
        };
        if let Some(row) = cases.first().and_then(|entry| entry.case.row()) {
            report.facts.push(("Columns left out".into(), row.describe_left_out()));
        }
        report.cautions.extend(plan.notes.iter().cloned());
        let assumed = sizes.iter().filter(|size| size.scale_assumed).count();
        if assumed > 0 {
            let images = counted(assumed, "image");
            report.cautions.push(format!("No scale is stated in {images}; {} µm/px was assumed.", recipe.tiles.mpp));
        }
        if recipe.head.capabilities.labels_tiles && !recipe.is_for_ct() {
            let labelled = izip!(cases, sizes).map(|(entry, size)| (&entry.labels, size.tiles));
            report.cautions.extend(cautions::of_inherited_labels(labelled, &plan.classes));
        }
        if report.sites.is_none() {
            let caution = "The sheet names no sites, so nothing here shows how the model does at another hospital.";
            report.cautions.push(caution.into());
        }
        let table = izip!(cases, &plan.assignments, &plan.subjects, sizes).map(|(entry, &split, subject, size)| {
            CohortCase { case: &entry.case, split, label: subject.label, tiles: size.tiles }
        });
        cohort_table::add_to(&mut report, &table.collect_vec(), &plan.classes.tree, &recipe.markers);
        report
    }

    /// The clinical baselines, fitted on the cases at these indices.
    pub fn baselines(&self, cases: impl Iterator<Item = usize>) -> Vec<Baseline> {
        let Plan { classes, subjects, .. } = self.plan;
        let recipe = self.setup.recipe;
        let cases = cases.filter_map(|case| Some((&self.cases[case].case, classes.leaf_of(subjects[case].label)?)));
        Baseline::fit_all(&recipe.markers, &cases.collect_vec(), classes.leaves.len(), recipe.train.class_weights)
    }

    /// The name and the predictions of the model, whose `rows` these are, and then of each variant for the same cases.
    fn variant_rows(&self, ablation: &Ablation, rows: &[Prediction]) -> Vec<(String, Vec<Prediction>)> {
        let classes = &self.plan.classes;
        let declined: HashSet<_> =
            rows.iter().filter(|row| row.decision.prediction.is_none()).map(|row| row.case.line).collect();
        let mut variants = vec![(ablation.model_name.clone(), rows.to_vec())];
        for variant in &ablation.variants {
            let decisions = self.plan.folds.iter().flat_map(|fold| &fold.held_out).map(|&case| {
                let decision = match variant.probabilities.get(&case) {
                    Some(probabilities) if !declined.contains(&self.cases[case].case.line) => Decision {
                        prediction: Some(classes.predict(probabilities)),
                        probabilities: probabilities.clone(),
                        ..Decision::default()
                    },
                    _ => Decision::default(),
                };
                (case, decision)
            });
            variants.push((variant.name.clone(), self.rows(decisions)));
        }
        variants
    }

    pub fn add_ablations<'a>(
        &self,
        report: &mut CohortReport,
        rows: &[Prediction],
        ablations: impl IntoIterator<Item = &'a Ablation>,
    ) {
        for ablation in ablations.into_iter().filter(|ablation| !ablation.variants.is_empty()) {
            let variants = self.variant_rows(ablation, rows);
            let variants = variants.iter().map(|(name, rows)| (name.as_str(), &rows[..])).collect_vec();
            report.ablations.push(analyses::ablation(&ablation.name, &self.plan.classes, &variants));
        }
    }

    /// Sets the model beside its `alternatives` and the baselines. Gives the result in a sentence, for each case's report.
    pub fn add_one_vs_rest(
        &self,
        report: &mut CohortReport,
        rows: &[Prediction],
        alternatives: Option<&Ablation>,
    ) -> Option<String> {
        let classes = &self.plan.classes;
        let cohort = self.cases.iter().map(|entry| &entry.case).collect_vec();
        let baselines = self.plan.folds.iter().flat_map(|fold| {
            let held_out = fold.held_out.iter().map(|&case| cohort[case]).collect_vec();
            baseline_predictions(&self.baselines(fold.training_cases().into_iter()), &held_out, &cohort, classes)
        });
        let variants = &alternatives.map(|alternatives| self.variant_rows(alternatives, rows)).unwrap_or_default();
        Candidates { recipe: self.setup.recipe, classes, rows, variants, baselines: baselines.into_group_map() }
            .add_to(report)
    }

    /// `conformal` has the thresholds of the final model.
    pub fn add_coverage(
        &self,
        report: &mut CohortReport,
        rows: &[Prediction],
        validation: &CrossValidation,
        conformal: &Conformal,
    ) {
        let classes = &self.plan.classes;
        let of_folds = || validation.fold_thresholds.iter().map(|fold| &fold.conformal);
        report.coverage = coverage::weakest(of_folds()).map(|fold| coverage::coverage(classes, rows, fold));
        let cautions = coverage::cautions(classes, conformal);
        if !cautions.is_empty() {
            self.setup.context.progress.note(&format!(
                "{} With split.folds above 1, every patient is used for calibration; with a single split, only the \
                 validation patients are. Otherwise add patients, or drop or merge the class.",
                cautions.join(" ")
            ));
        }
        report.cautions.extend(cautions);
        let calibrated = |conformal: &Conformal| {
            (0..classes.leaves.len()).filter_map(|class| conformal.error_rate_of(class)).count()
        };
        if of_folds().any(|fold| calibrated(fold) < calibrated(conformal)) {
            let cause = if validation.calibrates_on_held_out {
                "The initial model (--init) had seen the validation patients, so the folds could not be calibrated on \
                 them"
            } else {
                "Some folds had too few validation patients to rule a class out"
            };
            report
                .cautions
                .push(format!("{cause}. The final model will make confident calls that were not tested here."));
        }
    }

    /// Describes the finished model, and the one that it started from.
    pub fn add_model(&self, report: &mut CohortReport, model: &Model) {
        report.facts.splice(0..0, model.facts());
        let mut cautions = Vec::new();
        let markers = model.recipe.markers.iter().enumerate();
        let unused = markers.filter(|(index, marker)| !marker.baseline && !model.predictor.uses_marker(*index));
        let unused = unused.map(|(_, marker)| &marker.name).join(", ");
        if !unused.is_empty() {
            cautions.push(format!(
                "The model does not use {unused}: too few cases have a value, or no decision here takes it."
            ));
        }
        if let Some(init_model) = self.init_model {
            report.facts.push(("Started from".into(), format!("a {} model", init_model.recipe.name)));
            report.cautions.extend(unrecognised_patients(init_model));
        }
        cautions.iter().for_each(|caution| self.setup.context.progress.note(caution));
        report.cautions.extend(cautions);
    }
}

/// Says so if the model given as `--init` cannot tell which of these patients it was trained on.
pub(super) fn unrecognised_patients(init_model: &Model) -> Option<String> {
    init_model.training_set.caution().map(|caution| format!("Training started from another model. {caution}"))
}
