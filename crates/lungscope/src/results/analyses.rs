//! A cohort's further analyses: subgroups, human readers, coverage, and variants of a model.

use std::collections::HashMap;

use itertools::Itertools;
use lungscope_report::{Ablation, ClassCoverage, CohortReport, ConformalCoverage, MetricTable, Subgroups};
use lungscope_stats::{Agreement, Comparison, Conformal, Estimate, Outcomes, Readings, Summary};

use super::assessment::{INTERVAL_SEED, decision_outcomes, outcomes, overall, patient_numbers};
use super::predictions::Prediction;
use crate::base::text::counted;
use crate::recipe::tree::{Classes, Node};

/// A column with more values is an identifier, or a number that has not been grouped.
const MOST_GROUPS: usize = 60;

pub(super) fn add_subgroups(report: &mut CohortReport, classes: &Classes, rows: &[Prediction]) {
    let cells =
        rows.iter().flat_map(|row| row.case.remarks.groups.iter().map(move |(column, value)| (column, (value, row))));
    for (column, cells) in cells
        .filter(|(_, (value, _))| !value.is_empty())
        .into_group_map()
        .into_iter()
        .sorted_by_key(|(column, _)| *column)
    {
        let groups = cells.into_iter().into_group_map_by(|(value, _)| value.to_lowercase());
        if groups.len() > MOST_GROUPS {
            report.cautions.push(format!("There are no figures by {column}, which has over {MOST_GROUPS} values."));
            continue;
        }
        let groups = groups.into_iter().sorted_by(|a, b| a.0.cmp(&b.0)).map(|(_, cells)| cells);
        let values = groups.map(|cells| (cells[0].0.clone(), overall(classes, cells.iter().map(|(_, row)| *row))));
        report.subgroups.push(Subgroups { column: column.clone(), values: values.collect() });
    }
}

pub(super) fn add_readers(report: &mut CohortReport, classes: &Classes, rows: &[Prediction]) {
    let tree = &classes.tree;
    let readers =
        rows.iter().flat_map(|row| &row.case.remarks.ratings).map(|(reader, _)| reader).unique().collect_vec();
    if readers.is_empty() {
        return;
    }
    // `place` numbers a label among `names`. Any other label is a further class, and so a wrong answer.
    let agreement = |rows: Vec<&Prediction>, mut names: Vec<String>, place: &dyn Fn(Node) -> Option<usize>| {
        let mut number = |label: &str| {
            let node = tree.find(label);
            let name = node.map_or(label, |node| tree.name(node));
            let known = node.and_then(place).or_else(|| names.iter().position(|known| known == name));
            (!label.is_empty()).then(|| {
                known.unwrap_or_else(|| {
                    names.push(name.into());
                    names.len() - 1
                })
            })
        };
        let truth = rows.iter().map(|row| number(&row.case.label)).collect();
        let mut ratings = |reader: &String| {
            let cells = rows.iter().map(|row| row.case.remarks.ratings.iter().find(|(own, _)| own == reader));
            (reader.clone(), cells.map(|cell| number(&cell?.1)).collect())
        };
        let readers = readers.iter().map(|reader| ratings(reader)).collect();
        let patient = patient_numbers(rows.iter().map(|row| &row.case));
        Agreement::of(&Readings { classes: names, truth, patient, readers }, INTERVAL_SEED)
    };
    report.readers = Some(agreement(rows.iter().collect(), classes.names(), &|label| classes.leaf_of(label)));
    for decision in classes.decisions.iter().take(report.decisions.len()) {
        let branch = |label| classes.branch_of(decision, label);
        let beneath = rows.iter().filter(|row| row.label.and_then(branch).is_some()).collect();
        report
            .decision_readers
            .push((classes.decision_name(decision), agreement(beneath, classes.branch_names(decision), &branch)));
    }
}

/// Says which classes have too few patients for their guarantee.
pub(crate) fn unguaranteed(classes: &Classes, conformal: &Conformal) -> Option<String> {
    let names = classes.names().into_iter().zip(conformal.classes()).enumerate();
    let few = names.filter(|(class, _)| !conformal.is_guaranteed(*class));
    let few = few.map(|(_, (name, own))| format!("{name} ({})", counted(own.patients, "patient"))).join(", ");
    let rate = 100.0 * conformal.error_rate();
    let needed = Conformal::patients_needed(conformal.error_rate());
    (!few.is_empty()).then(|| {
        format!("The model never rules out {few}, so it gives no confident call of another class. At an error rate of {rate}%, that takes {needed} calibration patients of the class.")
    })
}

/// How often each class's cases had a call that held their class, or none at all.
pub(crate) fn coverage(classes: &Classes, rows: &[Prediction], conformal: &Conformal) -> ConformalCoverage {
    let of_class = rows.iter().zip(patient_numbers(rows.iter().map(|row| &row.case))).filter_map(|(row, patient)| {
        let class = row.outcome(classes)?.0;
        Some((
            class,
            (row.decision.call.is_none_or(|call| classes.tree.is_within(classes.leaves[class], call)), patient),
        ))
    });
    let mut of_class: HashMap<_, _> = of_class.into_group_map();
    let class = |(class, name): (usize, String)| ClassCoverage {
        name,
        patients: conformal.classes()[class].patients,
        guaranteed: conformal.is_guaranteed(class),
        covered: Estimate::proportion(of_class.remove(&class).unwrap_or_default(), INTERVAL_SEED),
    };
    ConformalCoverage {
        error_rate: conformal.error_rate(),
        classes: classes.names().into_iter().enumerate().map(class).collect(),
    }
}

/// Variants with their predictions for the same cases in the same order. The first is the model itself.
pub(crate) fn ablation(name: &str, classes: &Classes, variants: &[(&str, &[Prediction])]) -> Ablation {
    let compare = |outcomes: Vec<_>| Comparison::against_first(&outcomes, INTERVAL_SEED);
    let decisions = classes.decisions.iter().filter(|_| classes.decisions.len() > 1).map(|decision| {
        (
            classes.decision_name(decision),
            compare(variants.iter().map(|(_, rows)| decision_outcomes(classes, decision, rows)).collect()),
        )
    });
    Ablation {
        name: name.into(),
        variants: variants.iter().map(|(name, _)| (*name).into()).collect(),
        overall: compare(variants.iter().map(|(_, rows)| outcomes(classes, *rows)).collect()),
        decisions: decisions.collect(),
    }
}

/// The mean of the bagged learners' own figures beside the ensemble's. `learners` has their probabilities for each
/// `unit` of `ensemble`.
pub(super) fn learners_and_ensemble(
    unit: &str,
    ensemble: &Outcomes,
    learners: &[&[Vec<f64>]],
    classes: &Classes,
) -> Option<MetricTable> {
    let count = learners.iter().map(|own| own.len()).min().filter(|&count| count > 1)?;
    let figures = |outcomes: &Outcomes| {
        let summary = Summary::of(outcomes, INTERVAL_SEED);
        vec![summary.accuracy, summary.macro_auc, summary.macro_f1, summary.kappa.estimate]
    };
    let of_each = (0..count).map(|learner| {
        let rows = || learners.iter().map(|own| &own[learner]);
        let predicted = rows().map(|row| classes.predict(row)).collect();
        figures(&Outcomes { predicted, probabilities: Some(rows().flatten().copied().collect()), ..ensemble.clone() })
    });
    let of_each = of_each.collect_vec();
    let mean = |figure: usize| {
        let values = of_each.iter().filter_map(|own| own[figure].value).collect_vec();
        let (low, high) = values.iter().copied().minmax().into_option().unzip();
        Estimate { value: low.map(|_| values.iter().sum::<f64>() / values.len() as f64), low, high }
    };
    Some(MetricTable {
        title: format!("Learners and their ensemble, by {unit}"),
        note: "The small figures of the mean learner are those of the worst and the best, not an interval.".into(),
        columns: ["Accuracy", "Macro AUC", "Macro F1", "Cohen’s kappa"].map(String::from).into(),
        rows: vec![
            (format!("Mean of {count} learners"), (0..4).map(mean).collect()),
            ("Ensemble".into(), figures(ensemble)),
        ],
    })
}
