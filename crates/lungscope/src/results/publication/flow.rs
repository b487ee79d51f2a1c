//! What became of each row of the sheet. Every number is counted from the cases, and none is a remainder of the sheet.

use itertools::Itertools;
use lungscope_report::{CaseFlow, FlowGroup, FlowStep, Status};

use crate::cohort::Case;
use crate::cohort::split::SplitAssignment;
use crate::recipe::tree::Classes;
use crate::results::cohort_table::heading;
use crate::results::predictions::Prediction;

/// The rows of a sheet, and those that were left out before the cohort was split.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct SheetCounts {
    pub listed: usize,
    pub unlabelled: usize,
    /// Their label is in the recipe's `classes.drop`.
    pub dropped: usize,
    /// They could not be read.
    pub failed: usize,
}

/// For a training on these `cases`, of which the `held_out` were tested.
pub(crate) fn of_training(
    sheet: SheetCounts,
    cases: &[(&Case, SplitAssignment)],
    held_out: &[Prediction],
    classes: &Classes,
) -> CaseFlow {
    let by_split = cases.iter().map(|&(case, split)| (split, case)).into_group_map();
    let by_split = by_split.into_iter().sorted_by_key(|(split, _)| *split);
    let mut included = step("Included", cases.iter().map(|(case, _)| *case));
    included.parts = by_split.map(|(split, cases)| with_patients(&heading(split), cases)).collect();
    let mut steps = vec![listed(sheet), included];
    if held_out.len() < cases.len() {
        steps[1].left_out = groups([("Used only to develop the model", cases.len() - held_out.len())]);
        steps.push(step("Held out", held_out.iter().map(|row| &row.case)));
    }
    with_analysed(steps, held_out, classes)
}

pub(crate) fn of_external_test(sheet: SheetCounts, rows: &[Prediction], classes: &Classes) -> CaseFlow {
    with_analysed(vec![listed(sheet), step("Included", rows.iter().map(|row| &row.case))], rows, classes)
}

fn listed(sheet: SheetCounts) -> FlowStep {
    FlowStep {
        total: FlowGroup { name: "Listed in the sheet".into(), cases: sheet.listed, patients: None },
        parts: Vec::new(),
        left_out: groups([
            ("No label", sheet.unlabelled),
            ("Class dropped by the recipe", sheet.dropped),
            ("Could not be read", sheet.failed),
        ]),
    }
}

/// The last of `steps` holds the `rows`. A declined case is in the metrics if it has a prediction.
fn with_analysed(mut steps: Vec<FlowStep>, rows: &[Prediction], classes: &Classes) -> CaseFlow {
    let (analysed, others): (Vec<_>, Vec<_>) = rows.iter().partition(|row| row.outcome(classes).is_some());
    let (unpredicted, predicted): (Vec<_>, Vec<_>) =
        others.into_iter().partition(|row| row.decision.prediction.is_none());
    let (foreign, general): (Vec<_>, Vec<_>) =
        predicted.into_iter().partition(|row| !row.label.is_some_and(|label| classes.covers(label)));
    if let Some(last) = steps.last_mut() {
        last.left_out = groups([
            ("Declined, with nothing to predict from", unpredicted.len()),
            ("Label is none of the model’s classes", foreign.len()),
            ("Label is more general than the classes", general.len()),
        ]);
    }
    let with_status = |status| analysed.iter().filter(|row| row.decision.status == status).count();
    let mut last = step("Analysed", analysed.iter().map(|row| &row.case));
    last.parts = groups([
        ("Confident", with_status(Status::Confident)),
        ("Uncertain", with_status(Status::Uncertain)),
        ("Declined as inadequate", with_status(Status::Inadequate)),
        ("Declined as out of scope", with_status(Status::OutOfScope)),
    ]);
    steps.push(last);
    CaseFlow { steps }
}

fn step<'a>(name: &str, cases: impl Iterator<Item = &'a Case>) -> FlowStep {
    FlowStep { total: with_patients(name, cases.collect()), parts: Vec::new(), left_out: Vec::new() }
}

fn with_patients(name: &str, cases: Vec<&Case>) -> FlowGroup {
    let patients = cases.iter().map(|case| case.patient_key()).unique().count();
    FlowGroup { name: name.into(), cases: cases.len(), patients: Some(patients) }
}

/// Those that have a case.
fn groups<'a>(counts: impl IntoIterator<Item = (&'a str, usize)>) -> Vec<FlowGroup> {
    let occurring = counts.into_iter().filter(|(_, cases)| *cases > 0);
    occurring.map(|(name, cases)| FlowGroup { name: name.into(), cases, patients: None }).collect()
}
