//! Cross-validates an adaptation on the local patients, beside the original model and a local-only one.

use itertools::{Itertools, izip};
use lungscope_report::CohortReport;
use lungscope_stats::Conformal;
use rayon::prelude::*;

use super::cohort::ScoredCohort;
use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::seeds::Seed;
use crate::base::text::counted;
use crate::cohort::split::{EnsembleSize, Fold, SplitAssignment, Splitter};
use crate::model::Model;
use crate::model::adaptation::{Adaptation, LocalCase, LocalCohort};
use crate::results::cohort_table::{self, CohortCase};
use crate::results::predictions::Prediction;
use crate::results::{analyses, assessment, coverage};
use crate::validate::decision::Decision;

const FOLDS: usize = 5;

/// Each list of predictions is in the order of the sheet.
pub(super) struct Validation {
    pub folds: usize,
    /// For each case of the cohort.
    pub assignments: Vec<SplitAssignment>,
    /// By the adapted model.
    pub rows: Vec<Prediction>,
    original: Vec<Prediction>,
    local_only: Vec<Prediction>,
    /// The conformal thresholds of each fold.
    fold_thresholds: Vec<Conformal>,
}

/// One held-out case, as each model decided it.
struct HeldOut {
    case: usize,
    adapted: Decision,
    original: Decision,
    local_only: Decision,
}

impl Validation {
    /// Also gives the adaptation to all the cases.
    pub fn run(cohort: &ScoredCohort, model: &Model, context: &Context) -> Result<(Self, Adaptation)> {
        let ensemble = EnsembleSize::default();
        let splitter = Splitter {
            subjects: &cohort.subjects,
            ensemble,
            validation_parts: ensemble.members,
            seed: Seed(model.recipe.train.seed),
        };
        let assignments = splitter.assign_folds(FOLDS);
        let folds = splitter.folds(&assignments);
        let cases = cohort.outputs.par_iter().map(|output| LocalCase::new(output.scored(), model));
        let local = LocalCohort { model, cases: cases.collect::<Result<_>>()?, subjects: &cohort.subjects };

        let (tested, fit) = context.stage("Adapting", folds.len() as u64 + 1, || -> Result<_> {
            let test = |fold| test_fold(&local, cohort, fold).inspect(|_| context.progress.advance(1));
            let tested: Vec<_> = folds.par_iter().map(test).collect::<Result<_>>()?;
            Ok((tested, local.fit(&splitter.fold_without(Vec::new()))?))
        })?;
        let (held_out, fold_thresholds): (Vec<_>, Vec<_>) = tested.into_iter().unzip();
        let held_out =
            held_out.iter().flatten().sorted_by_key(|found| cohort.entries[found.case].case.line).collect_vec();
        let rows = |decision_of: fn(&HeldOut) -> &Decision| {
            let row = |found: &&HeldOut| Prediction {
                folds: folds.len(),
                ..Prediction::new(&cohort.entries[found.case].case, decision_of(found).clone(), &model.classes)
            };
            held_out.iter().map(row).collect()
        };
        let validation = Self {
            folds: folds.len(),
            assignments,
            rows: rows(|found| &found.adapted),
            original: rows(|found| &found.original),
            local_only: rows(|found| &found.local_only),
            fold_thresholds,
        };
        Ok((validation, fit.adaptation))
    }

    pub fn split(&self) -> String {
        format!("{} folds by patient", self.folds)
    }

    /// `model` is the original, and `conformal` has the thresholds of its new adaptation.
    pub fn report(&self, cohort: &ScoredCohort, model: &Model, conformal: &Conformal) -> CohortReport {
        let Model { classes, recipe, .. } = model;
        let rows = &self.rows;
        let declined = self.original.iter().filter(|row| row.decision.is_declined()).count();
        let variants = [("Adapted", &rows[..]), ("Original", &self.original), ("Local only", &self.local_only)];
        let cases = counted(rows.len(), "local case");
        let mut report = CohortReport {
            title: format!("Adaptation of a {} model", recipe.name),
            subtitle: format!("{cases}, each tested with an adaptation fitted without that patient"),
            synthetic: recipe.synthetic,
            facts: vec![
                ("Split".into(), self.split()),
                ("Before adaptation".into(), format!("declined {declined} of {cases}")),
            ],
            adaptation: Some(analyses::ablation("Before and after adaptation", classes, &variants)),
            coverage: coverage::weakest(self.fold_thresholds.iter())
                .map(|fold| coverage::coverage(classes, rows, fold)),
            ..assessment::assess(classes, rows)
        };
        report.cautions.extend(coverage::cautions(classes, conformal));
        report.cautions.extend(cohort.notes.iter().cloned());
        let table =
            izip!(cohort.labelled(), &self.assignments, &cohort.outputs).map(|((case, label), &split, output)| {
                CohortCase { case, split, label, tiles: output.scored().head_bag.tiles }
            });
        cohort_table::add_to(&mut report, &table.collect_vec(), &classes.tree, &recipe.markers);
        report
    }
}

fn test_fold(local: &LocalCohort, cohort: &ScoredCohort, fold: &Fold) -> Result<(Vec<HeldOut>, Conformal)> {
    let model = local.model;
    let fit = local.fit(fold)?;
    let decide = |&case: &usize| {
        let scored = cohort.outputs[case].scored();
        let probabilities = local.local_only_probabilities(&fit, case);
        Ok(HeldOut {
            case,
            adapted: model.judge_with(scored, Some(&fit.adaptation))?.decision,
            original: model.judge(scored)?.decision,
            local_only: Decision {
                prediction: Some(model.classes.predict(&probabilities)),
                probabilities,
                ..Decision::default()
            },
        })
    };
    Ok((fold.held_out.par_iter().map(decide).collect::<Result<_>>()?, fit.adaptation.safeguards.conformal().clone()))
}
