//! Validates and publishes a model of a number or of survival. Its cases are read and split as any model's are.

use itertools::Itertools;
use lungscope_report::ClassCount;
use lungscope_stats::Loss;

use super::Train;
use super::candidates::Datasets;
use super::fit::Run;
use crate::base::error::{Error, Result};
use crate::base::text::counted;
use crate::cohort::split::Fold;
use crate::cohort::{Case, targets};
use crate::model::Model;
use crate::model::baseline::RegressionBaseline;
use crate::recipe::Recipe;
use crate::results::assessment::Assessment;
use crate::results::model_card;
use crate::results::predictions::{Prediction, UNSEEN_SITES_FILE};
use crate::results::regression::{self, Tested};
use crate::validate::cross_validation::CrossValidation;

/// Fails if the target is a number or survival, and the job asks for something that needs classes.
pub(super) fn check_job(job: &Train, recipe: &Recipe) -> Result<()> {
    if recipe.regression_loss().is_none() {
        return Ok(());
    }
    if !recipe.head.capabilities.learns_regression {
        let cause = format!("a {} head learns only classes", recipe.head.kind);
        return Err(Error::Request(format!(
            "{cause}. For --value or --survival, give --set head.kind=mean or attention"
        )));
    }
    let unsupported = [
        ("--init", job.init.is_some()),
        ("--search", !job.search.is_empty()),
        ("split.repeats", recipe.split.repeats > 1),
        ("trust.permutations", recipe.trust.permutations > 0),
    ];
    match unsupported.into_iter().find(|(_, is_given)| *is_given) {
        Some((option, _)) => {
            Err(Error::Request(format!("{option} needs classes. Leave it out with --value or --survival")))
        }
        None => Ok(()),
    }
}

impl Train {
    /// `blank` cases had no target.
    pub(super) fn train_regression(
        &self,
        run: &Run,
        datasets: &Datasets,
        loss: Loss,
        blank: usize,
        failures: Vec<(Case, Error)>,
    ) -> Result<Assessment> {
        let Run { setup, plan, .. } = *run;
        let recipe = setup.recipe;
        let site_folds = if recipe.split.by_site { &plan.site_folds[..] } else { &[] };
        let task = &run.task(site_folds);
        let (validation, safeguards, unseen_site_rows) = datasets.with_trainer(task, |trainer| {
            let validate = |stage, folds| CrossValidation::run(task, trainer, stage, folds, &|_, _, _| Ok(()));
            let validation = validate("Training", &plan.folds)?;
            let safeguards = validation.final_safeguards(task, trainer)?;
            let by_site = if site_folds.is_empty() {
                Vec::new()
            } else {
                validate("Training with sites held out", site_folds)?.held_out
            };
            Ok::<_, Error>((validation, safeguards, with_responses(run.rows(by_site))))
        })?;
        let rows = with_responses(run.rows(validation.held_out));

        let cohort = run.cases.iter().map(|entry| &entry.case).collect_vec();
        let cases_at = |indices: &[usize]| indices.iter().map(|&case| cohort[case]).collect_vec();
        let fit_baselines = |indices: &[usize]| RegressionBaseline::fit_all(&recipe.markers, &cases_at(indices), loss);
        let of_fold = |fold: &Fold| {
            regression::baseline_scores(
                &fit_baselines(&fold.training_cases()),
                &cases_at(&fold.held_out),
                &cohort,
                loss,
            )
        };
        let baselines = plan.folds.iter().flat_map(of_fold).collect();
        let mut report =
            Tested { recipe, loss, rows: &rows, unseen_site_rows: &unseen_site_rows, baselines, blank }.assess();

        let count = ClassCount {
            name: report.target.clone(),
            patients: cohort.iter().unique_by(|case| case.patient_key()).count(),
            cases: cohort.len(),
        };
        let model = Model {
            record: Some(model_card::dated_record(
                vec![count],
                format!("Held-out cases ({})", plan.description),
                report.main_metrics(),
            )),
            regression_baselines: fit_baselines(&plan.final_split.cases().collect_vec()),
            cautions: report.cautions.clone(),
            ..run.model(recipe, validation.fit.predictor, safeguards, false)
        };
        report.title = format!("Validation of a model of {}", report.target);
        report.subtitle =
            format!("{}, each tested with a model trained without that patient", counted(rows.len(), "held-out case"));
        report.facts = model.facts();
        report
            .facts
            .extend([("Split".into(), plan.description.clone()), ("Seed".into(), recipe.train.seed.to_string())]);
        report.cautions.extend(plan.notes.iter().cloned());
        if report.sites.as_ref().is_none_or(|sites| sites.unseen.is_none()) {
            report
                .cautions
                .push("No site was held out, so nothing here shows how the model does at another hospital.".into());
        }
        report.methods = regression::describe_methods(&model, &report, Some(&plan.description));

        self.stage(run, &model, recipe, &rows)?;
        regression::write_table(&self.output.join(UNSEEN_SITES_FILE), &unseen_site_rows)?;
        let assessment = regression::publish(&self.output, &rows, report, failures)?;
        self.folder().finish()?;
        Ok(assessment)
    }
}

/// With each case's response as its label, in place of its stratum.
fn with_responses(mut rows: Vec<Prediction>) -> Vec<Prediction> {
    rows.iter_mut().for_each(|row| row.case.label = row.case.response.map(targets::describe).unwrap_or_default());
    rows
}
