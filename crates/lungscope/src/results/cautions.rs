//! What a reader should distrust in a cohort's metrics.

use itertools::Itertools;
use lungscope_report::Status;
use lungscope_stats::Summary;

use super::metrics::ClassesLacking;
use super::predictions::Prediction;
use crate::base::text::counted;
use crate::cohort::annotations::labels::TileLabels;
use crate::recipe::tree::Classes;

/// Below this, one patient moves a class's metrics by five points or more.
const FEW_PATIENTS: usize = 20;
/// More than twice the share of familiar cases that the out-of-distribution detector is set to decline.
const MANY_OUT_OF_SCOPE: f64 = 0.05;

pub(super) fn classes_lacking(classes: &Classes, rows: &[Prediction]) -> ClassesLacking {
    let mut lacking = ClassesLacking::new();
    for row in rows.iter().filter(|row| row.has_label_without_class(classes)) {
        let answer =
            if row.decision.is_declined() { "declined" } else { row.predicted_name(classes).unwrap_or_default() };
        *lacking.entry(row.label_name(classes).into()).or_default().entry(answer.into()).or_default() += 1;
    }
    lacking
}

pub(super) fn of_metrics(classes: &Classes, rows: &[Prediction], overall: &Summary) -> Vec<String> {
    let mut cautions = Vec::new();
    if overall.macro_auc.low.is_some_and(|low| low <= 0.5) {
        cautions.push("The AUC's interval includes 0.5: these results do not show that the model beats chance.".into());
    }
    let patients = rows.iter().filter_map(|row| Some((row.outcome(classes)?.0, row.case.patient_key())));
    let patients = patients.unique().counts_by(|(class, _)| class);
    let sizes =
        classes.names().into_iter().enumerate().map(|(class, name)| (name, *patients.get(&class).unwrap_or(&0)));
    let mut few =
        sizes.filter(|(_, patients)| *patients < FEW_PATIENTS).map(|(name, patients)| format!("{name} ({patients})"));
    let few = few.join(", ");
    if !few.is_empty() {
        cautions.push(format!("Few patients were tested for {few}. Read the intervals, not the values."));
    }
    for (label, answers) in classes_lacking(classes, rows) {
        let cases = counted(answers.values().sum(), "case");
        let answers = answers.iter().map(|(answer, count)| format!("{answer} {count}")).join(", ");
        cautions.push(format!(
            "The model has no class for {label}, so the overall metrics leave out its {cases}. It answered: {answers}."
        ));
    }
    let out_of_scope = rows.iter().filter(|row| row.decision.status == Status::OutOfScope).count();
    if out_of_scope as f64 > MANY_OUT_OF_SCOPE * rows.len() as f64 {
        cautions.push(format!(
            "The model declined {} of {} as unlike its training data. The metrics still count its best guess for them.",
            out_of_scope,
            counted(rows.len(), "case")
        ));
    }
    cautions
}

/// Says so if tumour slides passed their label on to all their tiles. Each case comes with its number of tiles.
pub(crate) fn of_inherited_labels<'a>(
    cases: impl Iterator<Item = (&'a TileLabels, usize)>,
    classes: &Classes,
) -> Option<String> {
    let inherits = |(labels, tiles): &(&TileLabels, usize)| {
        *tiles > 1 && matches!(labels, TileLabels::Inherited(label) if !classes.tree.is_benign(*label))
    };
    let count = cases.filter(inherits).count();
    if count == 0 {
        return None;
    }
    let slides = counted(count, "tumour slide");
    Some(format!(
        "Without annotations, every tile of {slides} counts as tumour, its normal tissue too. Metrics by tile are rough."
    ))
}
