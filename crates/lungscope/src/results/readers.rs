//! Human readers, against the labels, each other and the model.

use itertools::Itertools;
use lungscope_report::CohortReport;
use lungscope_stats::{Agreement, Readings};

use super::assessment::{INTERVAL_SEED, patient_numbers};
use super::predictions::{Prediction, folds_of};
use crate::recipe::tree::{Classes, LabelTree, Node, likeliest};

/// Adds the agreement of human readers with the labels and with each other, overall and on each decision.
pub(super) fn add_readers(report: &mut CohortReport, classes: &Classes, rows: &[Prediction]) {
    let readers =
        rows.iter().flat_map(|row| &row.case.remarks.ratings).map(|(reader, _)| reader).unique().collect_vec();
    if readers.is_empty() {
        return;
    }
    let tree = &classes.tree;
    let all_rows = rows.iter().collect_vec();
    // The model is not judged on a label that it has no class for, though a reader is.
    let predicted = rows.iter().map(|row| row.outcome(classes).map(|(_, predicted)| predicted)).collect_vec();
    let class_of = |label| classes.leaf_of(label);
    report.readers = Some(agreement(&all_rows, &readers, &predicted, tree, classes.names(), class_of));
    for decision in classes.decisions.iter().take(report.decisions.len()) {
        let branch_of = |label| classes.branch_of(decision, label);
        let beneath = rows.iter().filter(|row| row.label.and_then(branch_of).is_some()).collect_vec();
        let predicted_branch = |row: &&Prediction| {
            let probabilities = &row.decision.probabilities;
            let is_judged = row.label.is_some_and(|label| classes.covers(label)) && !probabilities.is_empty();
            is_judged.then(|| likeliest(&decision.probabilities(probabilities)))
        };
        let predicted = beneath.iter().map(predicted_branch).collect_vec();
        let agreement = agreement(&beneath, &readers, &predicted, tree, classes.branch_names(decision), branch_of);
        report.decision_readers.push((classes.decision_name(decision), agreement));
    }
}

/// `index_of` finds a label among `class_names`. Any other label becomes a further class, and so a wrong answer.
fn agreement(
    rows: &[&Prediction],
    readers: &[&String],
    predicted: &[Option<usize>],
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
    let readings = Readings { classes: class_names, truth, patient, readers: ratings_by_reader };
    let mut agreement = Agreement::of(&readings, INTERVAL_SEED);
    agreement.test_against_model(&readings, predicted, folds_of(rows.iter().copied()));
    agreement
}
