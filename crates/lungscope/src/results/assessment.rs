//! The metrics of a set of predictions, as `train`, `evaluate` and `score` all report them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_report::{CohortReport, Mistake, RegressionReport, Status, StatusCounts};
use lungscope_stats::{Estimate, Outcomes, Reliability, Summary};

use super::folder::{REPORT_FILE, verdicts};
use super::metrics::Metrics;
use super::predictions::{self, Prediction};
use super::{analyses, cautions, confounding, patients, plots, readers};
use crate::base::error::{Error, FileContext, Result};
use crate::base::text::counted;
use crate::cohort::Case;
use crate::recipe::tree::{Classes, DecisionNode, Node, likeliest};

/// Intervals use one seed, so that `score` gives the same ones as the run that made its table.
pub(crate) const INTERVAL_SEED: u64 = 0;
const MISTAKES_SHOWN: usize = 10;

/// What `train`, `evaluate` or `score` found.
#[derive(Debug)]
pub struct Assessment {
    /// All that `metrics.json` holds.
    pub metrics: Metrics,
    /// All that the report shows.
    pub report: CohortReport,
    /// For a numeric or survival target, what `metrics.json` and the report hold. The two above are then empty.
    pub regression: Option<RegressionReport>,
    /// Where the report is.
    pub report_path: PathBuf,
    /// The cases that could not be read. They are in no metric.
    pub failures: Vec<Error>,
}

/// Numbers each case's patient, in the order of first mention. Patients who share an image have one number.
pub(crate) fn patient_numbers<'a>(cases: impl Iterator<Item = &'a Case>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |case: &Case| {
        let next = numbers.len();
        *numbers.entry(case.cluster_key()).or_insert(next)
    };
    cases.map(number).collect()
}

/// One row's true class and predicted class, with its probabilities if it has any.
struct RowOutcome {
    truth: usize,
    predicted: usize,
    probabilities: Vec<f64>,
}

/// The outcomes of the rows for which `outcome_of` gives one.
fn outcomes_of<'a>(
    classes: Vec<String>,
    rows: impl Iterator<Item = &'a Prediction>,
    outcome_of: impl Fn(&Prediction) -> Option<RowOutcome>,
) -> Outcomes {
    let mut outcomes = Outcomes { classes, ..Outcomes::default() };
    let mut probabilities = Vec::new();
    let mut cases = Vec::new();
    for row in rows {
        if let Some(outcome) = outcome_of(row) {
            outcomes.truth.push(outcome.truth);
            outcomes.predicted.push(outcome.predicted);
            probabilities.extend(outcome.probabilities);
            outcomes.folds = row.folds;
            cases.push(&row.case);
        }
    }
    outcomes.patient = patient_numbers(cases.into_iter());
    if probabilities.len() == outcomes.truth.len() * outcomes.classes.len() {
        outcomes.probabilities = Some(probabilities);
    }
    outcomes
}

pub(crate) fn overall<'a>(classes: &Classes, rows: impl IntoIterator<Item = &'a Prediction>) -> Summary {
    Summary::of(&outcomes(classes, rows), INTERVAL_SEED)
}

pub(crate) fn outcomes<'a>(classes: &Classes, rows: impl IntoIterator<Item = &'a Prediction>) -> Outcomes {
    outcomes_of(classes.names(), rows.into_iter(), |row| {
        let (truth, predicted) = row.outcome(classes)?;
        Some(RowOutcome { truth, predicted, probabilities: row.decision.probabilities.clone() })
    })
}

/// A decision is judged on the cases that truly lie beneath it, whatever the decisions above made of them.
pub(super) fn decision_outcomes(classes: &Classes, decision: &DecisionNode, rows: &[Prediction]) -> Outcomes {
    outcomes_of(classes.branch_names(decision), rows.iter(), |row| {
        let label = row.label?;
        if !classes.covers(label) || row.decision.probabilities.is_empty() {
            return None;
        }
        let probabilities = decision.probabilities(&row.decision.probabilities);
        Some(RowOutcome {
            truth: classes.branch_of(decision, label)?,
            predicted: likeliest(&probabilities),
            probabilities,
        })
    })
}

pub(crate) fn statuses(classes: &Classes, rows: &[Prediction]) -> StatusCounts {
    let with = |status| rows.iter().filter(move |row| row.decision.status == status);
    let confident = with(Status::Confident).zip(patient_numbers(with(Status::Confident).map(|row| &row.case)));
    let is_right = confident
        .filter_map(|(row, patient)| row.outcome(classes).map(|(truth, predicted)| (truth == predicted, patient)));
    StatusCounts {
        counts: Status::ALL.map(|status| (status, with(status).count())).into(),
        confident_accuracy: Estimate::proportion_over_folds(is_right, predictions::folds_of(rows), INTERVAL_SEED),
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

/// The case's id and the reason, if it is in no overall metric.
fn left_out(classes: &Classes, row: &Prediction) -> Option<(String, String)> {
    let label = row.label_name(classes);
    let reason = match row.label {
        _ if row.outcome(classes).is_some() => return None,
        _ if label.is_empty() => "It has no label.".into(),
        _ if row.decision.prediction.is_none() && row.has_status => {
            row.decision.why_empty.as_deref().unwrap_or("It was not read.").into()
        }
        _ if row.decision.prediction.is_none() => "It has no prediction.".into(),
        Some(node) if classes.covers(node) => format!(
            "Its label, {label}, is more general than the classes, and counts only in the decisions above it in the \
             label tree."
        ),
        _ => format!("The model has no class for its label, {label}."),
    };
    Some((row.case.id.clone(), reason))
}

/// The metrics of each decision of the label tree, if it has several and there are probabilities to judge them by.
fn by_decision(classes: &Classes, rows: &[Prediction]) -> Vec<(String, Summary)> {
    if classes.decisions.len() < 2 || rows.iter().all(|row| row.decision.probabilities.is_empty()) {
        return Vec::new();
    }
    let summary = |decision| Summary::of(&decision_outcomes(classes, decision, rows), INTERVAL_SEED);
    classes.decisions.iter().map(|decision| (classes.decision_name(decision), summary(decision))).collect()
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
    let outcomes = outcomes(classes, rows);
    let mut report = CohortReport {
        overall: Summary::of(&outcomes, INTERVAL_SEED),
        reliability: Reliability::of(&outcomes, INTERVAL_SEED),
        decisions: by_decision(classes, rows),

        left_out: rows.iter().filter_map(|row| left_out(classes, row)).collect(),
        mistakes: mistakes(classes, rows),
        ..CohortReport::default()
    };
    if rows.iter().any(|row| row.has_status) {
        report.statuses = Some(statuses(classes, rows));
    }
    report.cautions.extend(cautions::of_appearance(rows));
    report.cautions.extend(cautions::of_classes(classes, rows));
    if let Some(by_patient) = patients::by_patient(classes, rows) {
        report.by_patient = Some(overall(classes, &by_patient.rows));
        report.cautions.extend(by_patient.caution);
    }
    confounding::add(&mut report, classes, rows, whole);
    let members = rows.iter().filter(|row| row.outcome(classes).is_some()).map(|row| &row.decision.members[..]);
    report.metric_tables.extend(analyses::members_and_ensemble("case", &outcomes, &members.collect_vec(), classes));

    analyses::add_subgroups(&mut report, classes, rows);
    readers::add_readers(&mut report, classes, rows);
    report
}

/// Writes the predictions, the metrics and the report. `failures` are the unread cases, with their errors.
pub(crate) fn publish(
    folder: &Path,
    classes: &Classes,
    rows: &[Prediction],
    mut report: CohortReport,
    failures: Vec<(Case, Error)>,
) -> Result<Assessment> {
    // A report gets passed on, and folder names may identify people.
    report.left_out.extend(failures.iter().map(|(case, error)| (case.id.clone(), error.without_folder())));
    if !failures.is_empty() {
        report
            .cautions
            .push(format!("{} could not be read, and the metrics exclude them.", counted(failures.len(), "case")));
    }
    predictions::write(folder, classes, rows)?;
    let metrics = Metrics::of(&report, cautions::classes_lacking(classes, rows));
    metrics.write(folder)?;
    let report_path = folder.join(REPORT_FILE);
    plots::write_report(&report_path, &report.render().writing(&report_path)?)?;
    verdicts::write_table(folder)?;
    Ok(Assessment {
        metrics,
        report,
        regression: None,
        report_path,
        failures: failures.into_iter().map(|(_, error)| error).collect(),
    })
}
