//! The figures of a set of predictions, as `train`, `evaluate` and `score` all report them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_report::{CohortReport, Mistake, Status, StatusCounts};
use lungscope_stats::{Estimate, Outcomes, Reliability, Summary};
use serde_json::{Map, json};

use super::predictions::{
    Prediction, {self},
};
use super::{analyses, cautions, folder, patients, plots, preparation, sites};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::model::FILE_NAME as MODEL_FILE;
use crate::recipe::tree::{Classes, DecisionNode, Node, likeliest};

pub(crate) const REPORT_FILE: &str = "report.html";
pub(crate) const METRICS_FILE: &str = "metrics.json";
pub(crate) const COMPARISON_FILE: &str = "comparison.json";
/// Intervals use one seed, so that `score` gives the same ones as the run that made its table.
pub(crate) const INTERVAL_SEED: u64 = 0;
const MISTAKES_SHOWN: usize = 10;

/// What `train`, `evaluate` or `score` found.
#[derive(Debug)]
pub struct Assessment {
    /// All that the report shows.
    pub report: CohortReport,
    /// Where the report is.
    pub report_path: PathBuf,
    /// The cases that could not be read. They are in no figure.
    pub failures: Vec<Error>,
}

/// Numbers each case's patient, in the order of first mention.
pub(crate) fn patient_numbers<'a>(cases: impl Iterator<Item = &'a Case>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |case: &Case| {
        let next = numbers.len();
        *numbers.entry(case.patient_key()).or_insert(next)
    };
    cases.map(number).collect()
}

/// The rows for which `answer` gives the truth, the prediction and any probabilities.
fn outcomes_of<'a>(
    classes: Vec<String>,
    rows: impl Iterator<Item = &'a Prediction>,
    answer: impl Fn(&Prediction) -> Option<((usize, usize), Vec<f64>)>,
) -> Outcomes {
    let mut outcomes = Outcomes { classes, ..Outcomes::default() };
    let mut probabilities = Vec::new();
    let answered = rows.filter(|row| {
        let Some(((truth, predicted), own)) = answer(row) else { return false };
        outcomes.truth.push(truth);
        outcomes.predicted.push(predicted);
        probabilities.extend(own);
        true
    });
    outcomes.patient = patient_numbers(answered.map(|row| &row.case));
    let complete = probabilities.len() == outcomes.truth.len() * outcomes.classes.len();
    outcomes.probabilities = complete.then_some(probabilities);
    outcomes
}

pub(crate) fn overall<'a>(classes: &Classes, rows: impl IntoIterator<Item = &'a Prediction>) -> Summary {
    Summary::of(&outcomes(classes, rows), INTERVAL_SEED)
}

pub(crate) fn outcomes<'a>(classes: &Classes, rows: impl IntoIterator<Item = &'a Prediction>) -> Outcomes {
    let answer = |row: &Prediction| Some((row.outcome(classes)?, row.decision.probabilities.clone()));
    outcomes_of(classes.names(), rows.into_iter(), answer)
}

/// A decision is judged on the cases that truly lie beneath it, whatever the decisions above made of them.
pub(super) fn decision_outcomes(classes: &Classes, decision: &DecisionNode, rows: &[Prediction]) -> Outcomes {
    let answer = |row: &Prediction| {
        let label = row.label.filter(|&label| classes.covers(label) && !row.decision.probabilities.is_empty())?;
        let probabilities = decision.probabilities(&row.decision.probabilities);
        Some(((classes.branch_of(decision, label)?, likeliest(&probabilities)), probabilities))
    };
    outcomes_of(classes.branch_names(decision), rows.iter(), answer)
}

pub(crate) fn statuses(classes: &Classes, rows: &[Prediction]) -> StatusCounts {
    let with = |status| rows.iter().filter(move |row| row.decision.status == status);
    let all = [Status::Confident, Status::Uncertain, Status::Inadequate, Status::OutOfScope];
    let confident = with(Status::Confident).zip(patient_numbers(with(Status::Confident).map(|row| &row.case)));
    let is_right = confident
        .filter_map(|(row, patient)| row.outcome(classes).map(|(truth, predicted)| (truth == predicted, patient)));
    StatusCounts {
        counts: all.map(|status| (status, with(status).count())).into(),
        confident_accuracy: Estimate::proportion(is_right, INTERVAL_SEED),
    }
}

fn mistakes(classes: &Classes, rows: &[Prediction]) -> Vec<Mistake> {
    let wrong = rows.iter().filter_map(|row| {
        let (_, predicted) = row.outcome(classes).filter(|(truth, predicted)| truth != predicted)?;
        Some((row, *row.decision.probabilities.get(predicted)?))
    });
    let worst = wrong.k_largest_by(MISTAKES_SHOWN, |a, b| a.1.total_cmp(&b.1));
    let mistake = |(row, probability): (&Prediction, f64)| Mistake {
        case: row.case.id.clone(),
        label: row.label_name(classes).into(),
        prediction: row.predicted_name(classes).unwrap_or_default().into(),
        probability,
        status: row.has_status.then_some(row.decision.status),
    };
    worst.map(mistake).collect()
}

fn left_out(classes: &Classes, row: &Prediction) -> Option<(String, String)> {
    let label = row.label_name(classes);
    let reason = match row.label {
        _ if row.outcome(classes).is_some() => return None,
        _ if label.is_empty() => "It has no label.".into(),
        _ if row.decision.prediction.is_none() && row.has_status => {
            row.decision.why_empty.as_deref().unwrap_or("It was not read.").into()
        }
        _ if row.decision.prediction.is_none() => "It has no prediction.".into(),
        Some(node) if classes.covers(node) => format!("Its label, {label}, counts only in the decisions above it."),
        _ => format!("The model has no class for its label, {label}."),
    };
    Some((row.case.id.clone(), reason))
}

/// Everything in a cohort's report that follows from the predictions alone.
pub(crate) fn assess(classes: &Classes, rows: &[Prediction]) -> CohortReport {
    assess_within(classes, rows, rows.iter().map(|row| (&row.case, row.label)))
}

/// The same for predictions on a part of a cohort, where confounders are sought in the `whole`.
pub(crate) fn assess_within<'a>(
    classes: &Classes,
    rows: &[Prediction],
    whole: impl Iterator<Item = (&'a Case, Option<Node>)> + Clone,
) -> CohortReport {
    let sites = sites::describe(classes, whole.clone());
    let outcomes = outcomes(classes, rows);
    let overall = Summary::of(&outcomes, INTERVAL_SEED);
    let (by_patient, conflicts) = patients::merged(classes, rows);
    let by_patient = by_patient.map(|rows| self::overall(classes, &rows));
    let has_decisions = classes.decisions.len() > 1 && rows.iter().any(|row| !row.decision.probabilities.is_empty());
    let decisions = classes.decisions.iter().filter(|_| has_decisions);
    let cautions = [cautions::of_figures(classes, rows, &overall), conflicts.into_iter().collect()];
    let of_decision = |decision| Summary::of(&decision_outcomes(classes, decision, rows), INTERVAL_SEED);
    let mut report = CohortReport {
        reliability: Reliability::of(&outcomes, INTERVAL_SEED),
        cautions: cautions.concat().into_iter().chain(sites.iter().flat_map(sites::cautions)).collect(),
        overall,
        by_patient,
        decisions: decisions.map(|decision| (classes.decision_name(decision), of_decision(decision))).collect(),
        sites,
        statuses: rows.iter().any(|row| row.has_status).then(|| statuses(classes, rows)),
        left_out: rows.iter().filter_map(|row| left_out(classes, row)).collect(),
        mistakes: mistakes(classes, rows),
        ..CohortReport::default()
    };
    let learners = rows.iter().filter(|row| row.outcome(classes).is_some()).map(|row| &row.decision.learners[..]);
    report.metric_tables.extend(analyses::learners_and_ensemble("case", &outcomes, &learners.collect_vec(), classes));
    preparation::add(&mut report, classes, whole);
    analyses::add_subgroups(&mut report, classes, rows);
    analyses::add_readers(&mut report, classes, rows);
    report
}

/// Prepares a folder for a cohort's results, which may replace those of an earlier test and nothing else.
pub(crate) fn prepare_results_folder<'a>(folder: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    check_holds_no_model(folder)?;
    check_inputs_survive(folder, inputs)?;
    check_holds_no_other_kind(folder)?;
    files::prepare_folder(folder)
}

/// The same for a job that writes no metrics, and would leave a cohort's results half replaced.
pub(crate) fn prepare_unused_folder(folder: &Path, inputs: &[PathBuf]) -> Result<()> {
    check_holds_no_model(folder)?;
    check_inputs_survive(folder, inputs)?;
    if folder.join(METRICS_FILE).exists() {
        return Err(occupied(folder, "a cohort's results"));
    }
    files::prepare_folder(folder)
}

fn check_holds_no_model(folder: &Path) -> Result<()> {
    if folder.join(MODEL_FILE).exists() { Err(occupied(folder, "a model and its results")) } else { Ok(()) }
}

/// Fails if a cohort's results would replace the table of some diagnoses, or the report of a comparison.
pub(crate) fn check_holds_no_other_kind(folder: &Path) -> Result<()> {
    if folder.join(METRICS_FILE).exists() {
        Ok(())
    } else if folder.join(COMPARISON_FILE).exists() {
        Err(occupied(folder, "a comparison"))
    } else if !folder::cases::read(folder, "")?.is_empty() {
        Err(occupied(folder, "the results of diagnose"))
    } else {
        Ok(())
    }
}

fn occupied(folder: &Path, results: &str) -> Error {
    Error::file(folder, format!("holds {results}, which this would replace. Give another folder"))
}

/// Fails if one of `inputs` is a table that is about to be written.
pub(crate) fn check_inputs_survive<'a>(folder: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let tables = [predictions::FILE_NAME, super::tiles::FILE_NAME, folder::SPLITS_FILE];
    let written = tables.iter().filter_map(|name| folder.join(name).canonicalize().ok()).collect_vec();
    let replaced = inputs.into_iter().find(|input| input.canonicalize().is_ok_and(|input| written.contains(&input)));
    replaced.map_or(Ok(()), |input| Err(Error::file(input, "would be replaced by the results. Give another folder")))
}

/// Writes the predictions, the metrics and the report. `failures` are the ids and errors of unread cases.
pub(crate) fn publish(
    folder: &Path,
    classes: &Classes,
    rows: &[Prediction],
    mut report: CohortReport,
    failures: Vec<(String, Error)>,
) -> Result<Assessment> {
    // A report gets passed on, and folder names may identify people.
    report.left_out.extend(failures.iter().map(|(case, error)| (case.clone(), error.without_folder())));
    if !failures.is_empty() {
        report.cautions.push(format!(
            "{} could not be read, and no figure counts them.",
            crate::base::text::counted(failures.len(), "case")
        ));
    }
    predictions::write(folder, classes, rows)?;
    let metrics_path = folder.join(METRICS_FILE);
    files::write(&metrics_path, serde_json::to_vec_pretty(&metrics(&report, classes, rows)).writing(&metrics_path)?)?;
    let report_path = folder.join(REPORT_FILE);
    plots::write_report(&report_path, &report.html().writing(&report_path)?)?;
    folder::verdicts::write_table(folder)?;
    Ok(Assessment { report, report_path, failures: failures.into_iter().map(|(_, error)| error).collect() })
}

fn metrics(report: &CohortReport, classes: &Classes, rows: &[Prediction]) -> serde_json::Value {
    let mut metrics = json!(report.overall);
    let decisions: Map<_, _> = report.decisions.iter().map(|(name, summary)| (name.clone(), json!(summary))).collect();
    metrics["decisions"] = decisions.into();
    metrics["by_tile"] = json!(report.by_tile);
    metrics["learning"] = json!(report.learning);
    metrics["by_patient"] = json!(report.by_patient);
    metrics["figures"] = json!(report.metric_tables);
    metrics["contests"] = json!(report.one_vs_rest);
    metrics["label_spread"] = json!(report.label_spread);
    metrics["by_confidence"] = json!(report.by_confidence);
    metrics["subgroups"] = json!(report.subgroups);
    metrics["ablations"] = json!(report.ablations);
    metrics["reliability"] = json!(report.reliability);
    metrics["coverage"] = json!(report.coverage);
    metrics["balance"] = report.balance.iter().map(|(name, balance)| (name, json!(balance))).collect();
    metrics["sites"] = json!(report.sites);
    metrics["preparations"] = json!(report.preparations);
    if let Some(StatusCounts { counts, confident_accuracy }) = &report.statuses {
        metrics["statuses"] = counts.iter().map(|(status, count)| (status.to_string(), *count)).collect();
        metrics["confident_accuracy"] = json!(confident_accuracy);
    }
    if let Some(agreement) = &report.readers {
        metrics["fleiss_kappa"] = json!(agreement.fleiss_kappa);
        metrics["readers"] = json!(agreement.readers);
    }
    metrics["classes_lacking"] = json!(cautions::lacking(classes, rows));
    metrics["left_out"] =
        report.left_out.iter().map(|(case, reason)| json!({"case": case, "reason": reason})).collect();
    metrics["synthetic_model"] = json!(report.synthetic);
    metrics["cautions"] = json!(report.cautions);
    metrics
}
