//! A cohort's further analyses: subgroups, human readers, coverage, and variants of a model.

use std::collections::BTreeMap;

use itertools::Itertools;
use lungscope_report::{Ablation, ClassCoverage, CohortReport, ConformalCoverage, MetricTable, Subgroups};
use lungscope_stats::{Agreement, Comparison, Conformal, Estimate, Outcomes, Readings, Summary};

use super::assessment::{INTERVAL_SEED, decision_outcomes, outcomes, overall, patient_numbers};
use super::predictions::Prediction;
use crate::base::text::counted;
use crate::recipe::tree::{Classes, LabelTree, Node};

/// A column with more values is an identifier, or a number that has not been grouped.
const MOST_GROUPS: usize = 60;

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
            report.cautions.push(format!("There are no figures by {column}, which has over {MOST_GROUPS} values."));
            continue;
        }
        let values = groups.into_values().map(|(value, group)| (value.clone(), overall(classes, group)));
        report.subgroups.push(Subgroups { column: column.clone(), values: values.collect() });
    }
}

/// Adds the agreement of human readers with the labels and with each other, overall and on each decision.
pub(super) fn add_readers(report: &mut CohortReport, classes: &Classes, rows: &[Prediction]) {
    let readers =
        rows.iter().flat_map(|row| &row.case.remarks.ratings).map(|(reader, _)| reader).unique().collect_vec();
    if readers.is_empty() {
        return;
    }
    let tree = &classes.tree;
    let all_rows = rows.iter().collect_vec();
    report.readers = Some(agreement(&all_rows, &readers, tree, classes.names(), |label| classes.leaf_of(label)));
    for decision in classes.decisions.iter().take(report.decisions.len()) {
        let branch_of = |label| classes.branch_of(decision, label);
        let beneath = rows.iter().filter(|row| row.label.and_then(branch_of).is_some()).collect_vec();
        let agreement = agreement(&beneath, &readers, tree, classes.branch_names(decision), branch_of);
        report.decision_readers.push((classes.decision_name(decision), agreement));
    }
}

/// `index_of` finds a label among `class_names`. Any other label becomes a further class, and so a wrong answer.
fn agreement(
    rows: &[&Prediction],
    readers: &[&String],
    tree: &LabelTree,
    mut class_names: Vec<String>,
    index_of: impl Fn(Node) -> Option<usize>,
) -> Agreement {
    let mut class_of = |label: &str| {
        if label.is_empty() {
            return None;
        }
        let node = tree.find(label);
        let name = node.map_or(label, |node| tree.name(node));
        let known = node.and_then(&index_of).or_else(|| class_names.iter().position(|known| known == name));
        if known.is_some() {
            return known;
        }
        class_names.push(name.into());
        Some(class_names.len() - 1)
    };
    let truth = rows.iter().map(|row| class_of(&row.case.label)).collect();
    let mut ratings_by_reader = Vec::new();
    for &reader in readers {
        let ratings = rows.iter().map(|row| {
            let (_, rating) = row.case.remarks.ratings.iter().find(|(name, _)| name == reader)?;
            class_of(rating)
        });
        ratings_by_reader.push((reader.clone(), ratings.collect()));
    }
    let patient = patient_numbers(rows.iter().map(|row| &row.case));
    Agreement::of(&Readings { classes: class_names, truth, patient, readers: ratings_by_reader }, INTERVAL_SEED)
}

/// Says which classes have too few patients for their guarantee.
pub(crate) fn unguaranteed(classes: &Classes, conformal: &Conformal) -> Option<String> {
    let names = classes.names().into_iter().zip(conformal.classes()).enumerate();
    let few = names.filter(|(class, _)| !conformal.is_guaranteed(*class));
    let few =
        few.map(|(_, (name, threshold))| format!("{name} ({})", counted(threshold.patients, "patient"))).join(", ");
    let rate = 100.0 * conformal.error_rate();
    let needed = Conformal::patients_needed(conformal.error_rate());
    (!few.is_empty()).then(|| {
        format!("The model never rules out {few}, so it gives no confident call of another class. At an error rate of {rate}%, that takes {needed} calibration patients of the class.")
    })
}

/// How often each class's cases had a call that held their class, or none at all.
pub(crate) fn coverage(classes: &Classes, rows: &[Prediction], conformal: &Conformal) -> ConformalCoverage {
    // For each class, whether each of its cases was covered, with the case's patient.
    let mut cases_by_class = vec![Vec::new(); classes.leaves.len()];
    for (row, patient) in rows.iter().zip(patient_numbers(rows.iter().map(|row| &row.case))) {
        if let Some((class, _)) = row.outcome(classes) {
            let is_covered = row.decision.call.is_none_or(|call| classes.tree.is_within(classes.leaves[class], call));
            cases_by_class[class].push((is_covered, patient));
        }
    }
    let class = |(class, name): (usize, String)| ClassCoverage {
        name,
        patients: conformal.classes()[class].patients,
        guaranteed: conformal.is_guaranteed(class),
        covered: Estimate::proportion(cases_by_class[class].iter().copied(), INTERVAL_SEED),
    };
    ConformalCoverage {
        error_rate: conformal.error_rate(),
        classes: classes.names().into_iter().enumerate().map(class).collect(),
    }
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
        vec![summary.accuracy, summary.macro_auc, summary.macro_f1, summary.kappa.estimate]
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
        title: format!("Learners and their ensemble, by {unit}"),
        note: "The small figures of the mean learner are those of the worst and the best, not an interval.".into(),
        columns: ["Accuracy", "Macro AUC", "Macro F1", "Cohen’s kappa"].map(String::from).into(),
        rows: vec![
            (format!("Mean of {count} learners"), (0..4).map(mean).collect()),
            ("Ensemble".into(), metrics(ensemble)),
        ],
    })
}
