//! What a reader should distrust in a cohort's metrics.

use itertools::Itertools;
use lungscope_report::{AucScope, Status};
use lungscope_stats::Estimate;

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

/// "0.57 (95% interval 0.47 to 0.66)".
pub(crate) fn with_interval(Estimate { value, low, high }: Estimate) -> Option<String> {
    Some(format!("{:.2} (95% interval {:.2} to {:.2})", value?, low?, high?))
}

/// Sets the `accuracy` of a guess from one variable against that of the `commonest` class, if it is higher as printed.
pub(super) fn beats_commonest(accuracy: f64, commonest: f64) -> Option<String> {
    let [accuracy, commonest] = [accuracy, commonest].map(|share| (100.0 * share).round());
    (accuracy > commonest)
        .then(|| format!("correct for {accuracy}% of patients, against {commonest}% for the majority class"))
}

/// Says so unless the whole interval of the headline's `auc` is above 0.5.
pub(super) fn of_chance(auc: Estimate, scope: AucScope) -> Option<String> {
    let name = if scope == AucScope::WithinSite { "within-site AUC" } else { "AUC" };
    if auc.high? < 0.5 {
        return Some(format!(
            "The {name}'s interval lies below 0.5: the model ranks patients worse than chance. Check that no labels or \
             classes are swapped."
        ));
    }
    (auc.low? <= 0.5)
        .then(|| format!("The {name}'s interval includes 0.5: the model is not significantly better than chance."))
}

/// Says so if many cases were out of scope.
pub(super) fn of_declined(rows: &[Prediction]) -> Option<String> {
    let out_of_scope = rows.iter().filter(|row| row.decision.status == Status::OutOfScope).count();
    (out_of_scope as f64 > MANY_OUT_OF_SCOPE * rows.len() as f64).then(|| {
        format!(
            "The model declined {} of {} as unlike its training data. The metrics still score them by their most \
             probable class. `lungscope adapt` fits a model to a new lab.",
            out_of_scope,
            counted(rows.len(), "case")
        )
    })
}

/// Says so if many cases got no call because of their colour and texture.
pub(super) fn of_appearance(rows: &[Prediction]) -> Option<String> {
    let unusual = rows.iter().filter(|row| row.decision.unusual_appearance.is_some()).count();
    (unusual as f64 > MANY_OUT_OF_SCOPE * rows.len() as f64).then(|| {
        format!(
            "The model made no call on {unusual} of {}, whose stain, scale or focus is unlike its training slides'. \
             `lungscope adapt` fits a model to a new lab.",
            counted(rows.len(), "case")
        )
    })
}

/// The classes that have few patients, and the labels that have no class.
pub(super) fn of_classes(classes: &Classes, rows: &[Prediction]) -> Vec<String> {
    let mut cautions = Vec::new();
    let patients = rows.iter().filter_map(|row| Some((row.outcome(classes)?.0, row.case.cluster_key())));
    let patients = patients.unique().counts_by(|(class, _)| class);
    let sizes =
        classes.names().into_iter().enumerate().map(|(class, name)| (name, *patients.get(&class).unwrap_or(&0)));
    let mut few =
        sizes.filter(|(_, patients)| *patients < FEW_PATIENTS).map(|(name, patients)| format!("{name} ({patients})"));
    let few = few.join(", ");
    if !few.is_empty() {
        cautions.push(format!(
            "Few patients were tested for {few}. Rely on the confidence intervals, not the point estimates."
        ));
    }
    for (label, answers) in classes_lacking(classes, rows) {
        let cases = counted(answers.values().sum(), "case");
        let answers = answers.iter().map(|(answer, count)| format!("{answer} {count}")).join(", ");
        cautions.push(format!(
            "The model has no class for {label}, so the overall metrics leave out its {cases}. It answered: {answers}."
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
        "Without annotations, every tile of {slides} is labelled as tumour, including normal tissue. Metrics by tile \
         are approximate."
    ))
}
