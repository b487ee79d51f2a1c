//! `train` and `evaluate` for several targets: a subfolder for each, and one table of all.

use std::path::{Path, PathBuf};

use itertools::{Itertools, izip};
use lungscope_report::{AucScope, Cell, CsvWriter, TargetSummary};
use lungscope_stats::holm;

use super::evaluate::Evaluate;
use super::train::Train;
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::targets::is_given;
use crate::model::{Model, TARGETS_FILE};
use crate::recipe::{Recipe, Target};
use crate::results::assessment::Assessment;
use crate::results::folder::{METRICS_FILE, REPORT_FILE, prepare};
use crate::results::regression::sites::target_differs;

const TABLE_FILE: &str = "targets.csv";
const SUMMARY_LIMIT_MB: u64 = 10;

/// What a job found for one target, or for several.
#[derive(Debug)]
pub enum Results {
    /// In the output folder itself.
    One(Box<Assessment>),
    /// Each in a subfolder.
    Several(TargetResults),
}

/// The results of several targets.
#[derive(Debug)]
pub struct TargetResults {
    /// Each target's line in the table, and its whole result.
    pub targets: Vec<(TargetSummary, Assessment)>,
    /// Where the page with that table is.
    pub report_path: PathBuf,
}

impl Train {
    /// Trains for each of `targets`, or without any for the recipe's. `run` does one job, as [`Train::run`] does.
    ///
    /// Nothing if `run` gave nothing, as for a shard. Fails before any long work if any target cannot be trained.
    pub fn run_targets(
        &self,
        targets: &[Target],
        context: &Context,
        mut run: impl FnMut(&Self) -> Result<Option<Assessment>>,
    ) -> Result<Option<Results>> {
        if targets.len() < 2 {
            let recipe =
                targets.first().map_or_else(|| self.recipe.clone(), |target| self.recipe.with_target(target.clone()));
            return Ok(run(&Self { recipe, ..self.clone() })?.map(|assessment| Results::One(assessment.into())));
        }
        if self.init.is_some() {
            return Err(Error::Request("--init is for one target. Train each by itself".into()));
        }
        if let Some(repeated) = targets.iter().map(folder_name).duplicates_by(|name| name.to_lowercase()).next() {
            return Err(Error::Request(format!(
                "two targets would share the folder \"{repeated}\". Give each once, or rename a column"
            )));
        }
        check_folder(&self.output, [&self.sheet].into_iter().chain(&self.supplements.clinical))?;
        let job = |target: &Target| {
            let other_targets = targets.iter().filter(|other| *other != target).cloned().collect();
            let recipe = Recipe { other_targets, ..self.recipe.with_target(target.clone()) };
            Self { recipe, output: self.output.join(folder_name(target)), ..self.clone() }
        };
        let jobs = targets.iter().map(job).collect_vec();
        let splits = Self::share_split(&jobs, &self.output, context)?;
        let mut results = Vec::new();
        for (target, job) in izip!(targets, jobs) {
            context.progress.note(&format!("Target: {}", target.name()));
            results.push(run(&Self { splits: splits.clone(), ..job })?.map(|assessment| (target.clone(), assessment)));
        }
        results.into_iter().collect::<Option<_>>().map(|results| publish(&self.output, results)).transpose()
    }
}

impl Evaluate {
    /// As [`Evaluate::run`], for a folder of several targets too. Those that the tables lack are left out, with a note.
    pub fn run_targets(&self, context: &Context) -> Result<Results> {
        let list = self.model.join(TARGETS_FILE);
        if !list.exists() {
            return Ok(Results::One(self.run(context)?.into()));
        }
        let trained: Vec<TargetSummary> =
            serde_json::from_str(&files::read_text(&list, SUMMARY_LIMIT_MB)?).reading(&list)?;
        check_folder(&self.output, [&self.sheet].into_iter().chain(&self.supplements.clinical))?;
        let mut results = Vec::new();
        for summary in &trained {
            let model = self.model.join(&summary.folder);
            match Model::open(&model, context.device)?.recipe.target {
                Some(target) if is_given(&target, &self.sheet, self.supplements.clinical.as_deref())? => {
                    let job = Self { model, output: self.output.join(folder_name(&target)), ..self.clone() };
                    results.push((target, job.run(context)?));
                }
                _ => context.progress.note(&format!("No table has {}, so it is not tested.", summary.target)),
            }
        }
        if results.is_empty() {
            let names = trained.iter().map(|summary| &summary.target).join(", ");
            return Err(Error::file(
                &self.sheet,
                format!("has none of the targets ({names}). Add their columns, or give --clinical"),
            ));
        }
        publish(&self.output, results)
    }
}

fn folder_name(target: &Target) -> String {
    let name = match target {
        Target::Survival([time, _]) => format!("survival-{time}"),
        _ => target.name(),
    };
    name.replace(|letter: char| !letter.is_alphanumeric() && letter != '-', "_")
}

/// Fails unless the table of targets would replace nothing but an earlier one.
fn check_folder<'a>(folder: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    prepare::check_inputs_survive(folder, inputs)?;
    if folder.join(TARGETS_FILE).exists() {
        return Ok(());
    }
    match [METRICS_FILE, TABLE_FILE].into_iter().find(|name| folder.join(name).exists()) {
        Some(name) => {
            Err(Error::file(folder, format!("holds a {name} already. Give another folder for several targets")))
        }
        None => prepare::check_holds_no_other_kind(folder),
    }
}

fn summary(target: &Target, assessment: &Assessment) -> TargetSummary {
    let named = TargetSummary { target: target.name(), folder: folder_name(target), ..TargetSummary::default() };
    if let Some(report) = &assessment.regression {
        let spearman = report.overall.spearman.map(|estimate| ("Spearman", estimate));
        // The p-value is then adjusted for the site too.
        let confounded = report.sites.as_ref().filter(|sites| target_differs(sites));
        let within_site = confounded.map(|sites| ("C-index within a site", sites.within_site_c_index));
        let (metric, estimate) = within_site.or(spearman).unwrap_or(("C-index", report.overall.c_index));
        return TargetSummary {
            patients: report.patients,
            blank_targets: report.blank_targets,
            metric: metric.into(),
            estimate,
            p_value: report.p_value,
            added_value: report.added_value.conclusion.clone(),
            ..named
        };
    }
    let report = &assessment.report;
    // The model is each comparison's first candidate. With more than two classes each is tested, hence Bonferroni's factor.
    let tests =
        report.one_vs_rest.iter().filter_map(|class| class.candidates.first()).map(|model| model.discrimination);
    let p_values = tests.map(|test| if test.auc.value > Some(0.5) { test.p_value } else { 1.0 });
    TargetSummary {
        patients: report.overall.patients,
        blank_targets: report.blank_targets.unwrap_or_default(),
        metric: if report.auc_scope() == AucScope::WithinSite { "AUC within a site" } else { "AUC" }.into(),
        estimate: report.headline_auc(),
        p_value: p_values.reduce(f64::min).map(|least| (least * report.one_vs_rest.len() as f64).min(1.0)),
        added_value: report.added_value.as_ref().map(|added| added.conclusion.clone()).unwrap_or_default(),
        ..named
    }
}

fn publish(folder: &Path, results: Vec<(Target, Assessment)>) -> Result<Results> {
    let mut summaries = results.iter().map(|(target, assessment)| summary(target, assessment)).collect_vec();
    // A target that could not be tested still counts towards their number.
    let p_values = summaries.iter().map(|summary| summary.p_value.unwrap_or(1.0)).collect_vec();
    for (index, corrected) in holm(izip!(p_values, 0..summaries.len())) {
        summaries[index].holm_p_value = summaries[index].p_value.and(Some(corrected));
    }
    let list = folder.join(TARGETS_FILE);
    files::write(&list, serde_json::to_vec_pretty(&summaries).writing(&list)?)?;
    files::write_with(&folder.join(TABLE_FILE), |out| {
        let mut table = CsvWriter::new(out);
        table.row(
            ["target", "metric", "patients", "blank_targets", "value", "low", "high", "p_value", "holm_p_value"]
                .map(Cell::Text),
        )?;
        for row in &summaries {
            let counts = [row.patients, row.blank_targets].map(|count| count.to_string());
            let numbers = [row.estimate.value, row.estimate.low, row.estimate.high, row.p_value, row.holm_p_value];
            let texts = [&row.target, &row.metric].into_iter().chain(&counts).map(|text| Cell::Text(text));
            table.row(texts.chain(numbers.map(|number| number.map_or(Cell::Text(""), Cell::Number))))?;
        }
        table.finish()
    })?;
    let is_synthetic = results.iter().any(|(_, found)| {
        found.report.synthetic || found.regression.as_ref().is_some_and(|report| report.synthetic_model)
    });
    let report_path = folder.join(REPORT_FILE);
    files::write(&report_path, TargetSummary::render(&summaries, is_synthetic).writing(&report_path)?.html)?;
    let targets = izip!(summaries, results).map(|(summary, (_, assessment))| (summary, assessment)).collect();
    Ok(Results::Several(TargetResults { targets, report_path }))
}
