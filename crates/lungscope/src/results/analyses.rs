//! A cohort's further analyses: subgroups, probabilities by label, and variants of a model.

use std::collections::BTreeMap;

use itertools::Itertools;
use lungscope_report::{Ablation, CohortReport, MetricTable, ProbabilityByLabel, Subgroups};
use lungscope_stats::{Comparison, Estimate, KruskalWallis, Outcomes, Quartiles, Summary};

use super::assessment::{INTERVAL_SEED, decision_outcomes, outcomes, overall};
use super::predictions::{Prediction, folds_of};
use crate::recipe::tree::Classes;

/// A column with more values is an identifier, or a number that has not been grouped.
const MOST_GROUPS: usize = 60;
const MEMBER_METRICS: [&str; 6] =
    ["Accuracy", "Macro AUC", "Macro F1", "Cohen’s kappa", "Macro precision", "Macro recall"];

pub(super) fn add_subgroups(report: &mut CohortReport, classes: &Classes, rows: &[Prediction]) {
    // By column, and then by value in lower case: the value as it was first spelt, and its rows.
    let mut columns = BTreeMap::<&String, BTreeMap<String, (&String, Vec<&Prediction>)>>::new();
    for row in rows {
        for (column, value) in row.case.remarks.groups.iter().filter(|(_, value)| !value.is_empty()) {
            let (_, group) =
                columns.entry(column).or_default().entry(value.to_lowercase()).or_insert((value, Vec::new()));
            group.push(row);
        }
    }
    for (column, groups) in columns {
        if groups.len() > MOST_GROUPS {
            report.cautions.push(format!("There are no metrics by {column}, which has over {MOST_GROUPS} values."));
            continue;
        }
        let values = groups.into_values().map(|(value, group)| (value.clone(), overall(classes, group)));
        report.subgroups.push(Subgroups { column: column.clone(), values: values.collect() });
    }
}

/// For each class, its probability by the true label, whether or not the model has a class for that label.
pub(crate) fn probability_by_label(classes: &Classes, rows: &[Prediction]) -> Vec<ProbabilityByLabel> {
    // By label, in the order of the tree with any other last, and then by patient.
    let mut labels = BTreeMap::<_, BTreeMap<String, Vec<&[f64]>>>::new();
    for row in rows.iter().filter(|row| !row.case.label.is_empty() && !row.decision.probabilities.is_empty()) {
        let patients = labels.entry((row.label.unwrap_or(usize::MAX), row.label_name(classes))).or_default();
        patients.entry(row.case.cluster_key()).or_default().push(&row.decision.probabilities);
    }
    if !(2..=MOST_GROUPS).contains(&labels.len()) {
        return Vec::new();
    }
    let of_class = |(class, name): (usize, String)| {
        // A patient's cases are not independent, so each patient counts once, with their mean.
        let mean = |cases: &Vec<&[f64]>| cases.iter().map(|case| case[class]).sum::<f64>() / cases.len() as f64;
        let means = labels.values().map(|patients| patients.values().map(mean).collect_vec()).collect_vec();
        let quartiles = labels.keys().zip(&means);
        let quartiles = quartiles.filter_map(|((_, label), means)| Some((label.to_string(), Quartiles::of(means)?)));
        let test = if folds_of(rows) > 1 { None } else { KruskalWallis::of(&means) };
        ProbabilityByLabel { class: name, labels: quartiles.collect(), test }
    };
    // Of two classes, either says all that the other would.
    let skipped = usize::from(classes.leaves.len() == 2);
    classes.names().into_iter().enumerate().skip(skipped).map(of_class).collect()
}

/// Variants with their predictions for the same cases in the same order. The first is the model itself.
pub(crate) fn ablation(name: &str, classes: &Classes, variants: &[(&str, &[Prediction])]) -> Ablation {
    let compare = |outcomes: Vec<_>| Comparison::against_first(&outcomes, INTERVAL_SEED);
    let mut decisions = Vec::new();
    if classes.decisions.len() > 1 {
        for decision in &classes.decisions {
            let outcomes = variants.iter().map(|(_, rows)| decision_outcomes(classes, decision, rows));
            decisions.push((classes.decision_name(decision), compare(outcomes.collect())));
        }
    }
    Ablation {
        name: name.into(),
        variants: variants.iter().map(|(name, _)| (*name).into()).collect(),
        overall: compare(variants.iter().map(|(_, rows)| outcomes(classes, *rows)).collect()),
        decisions,
    }
}

/// The mean metrics of the members of a bagged ensemble, beside those of the ensemble.
///
/// For each `unit` in `ensemble`, `members_by_row` has each member's probabilities.
pub(super) fn members_and_ensemble(
    unit: &str,
    ensemble: &Outcomes,
    members_by_row: &[&[Vec<f64>]],
    classes: &Classes,
) -> Option<MetricTable> {
    let count = members_by_row.iter().map(|members| members.len()).min().filter(|&count| count > 1)?;
    let metrics = |outcomes: &Outcomes| {
        let summary = Summary::of(outcomes, INTERVAL_SEED);
        vec![
            summary.accuracy,
            summary.macro_auc,
            summary.macro_f1,
            summary.kappa.estimate,
            summary.macro_precision,
            summary.macro_recall,
        ]
    };
    let metrics_by_member = (0..count).map(|member| {
        let rows = || members_by_row.iter().map(|members| &members[member]);
        let predicted = rows().map(|row| classes.predict(row)).collect();
        metrics(&Outcomes { predicted, probabilities: Some(rows().flatten().copied().collect()), ..ensemble.clone() })
    });
    let metrics_by_member = metrics_by_member.collect_vec();
    let mean = |column: usize| {
        let values = metrics_by_member.iter().filter_map(|metrics| metrics[column].value).collect_vec();
        let (low, high) = values.iter().copied().minmax().into_option().unzip();
        Estimate { value: low.map(|_| values.iter().sum::<f64>() / values.len() as f64), low, high }
    };
    Some(MetricTable {
        title: format!("Ensemble and its members, by {unit}"),
        note: "The small numbers beside the members' mean are their minimum and maximum, not an interval.".into(),
        columns: MEMBER_METRICS.map(String::from).into(),
        rows: vec![
            (format!("Mean of {count} members"), (0..MEMBER_METRICS.len()).map(mean).collect()),
            ("Ensemble".into(), metrics(ensemble)),
        ],
    })
}
