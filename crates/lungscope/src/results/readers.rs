//! Human readers, against the labels, each other and the model.

use itertools::{Itertools, izip};
use lungscope_report::CohortReport;
use lungscope_stats::{Agreement, Readings};

use super::assessment::{INTERVAL_SEED, patient_numbers};
use super::folder::verdicts::BLIND_SUFFIX;
use super::predictions::{Prediction, folds_of};
use crate::base::text::counted;
use crate::recipe::Recipe;
use crate::recipe::tree::{Classes, LabelTree, Node, likeliest};

/// Their trees say how labels are related where a table has none of its own.
const USUAL_RECIPES: [&str; 2] = ["biopsy", "rose"];

/// Adds the agreement of human readers with the labels and with each other, overall and on each decision.
pub(super) fn add_readers(report: &mut CohortReport, classes: &Classes, rows: &[Prediction]) {
    let names = rows.iter().flat_map(|row| &row.case.remarks.ratings).map(|(reader, _)| reader).unique().collect_vec();
    if names.is_empty() {
        return;
    }
    let usual = USUAL_RECIPES.iter().filter_map(|name| Recipe::load(name, &[]).ok()?.tree().ok());
    let readers = Readers { names, trees: [classes.tree.clone()].into_iter().chain(usual).collect() };
    let all_rows = rows.iter().collect_vec();
    // The model is not judged on a label that it has no class for, though a reader is.
    let predicted = rows.iter().map(|row| row.outcome(classes).map(|(_, predicted)| predicted)).collect_vec();
    report.readers = Some(readers.overall(&all_rows, &predicted, classes));
    report.cautions.extend(readers.caution(rows));

    for decision in classes.decisions.iter().take(report.decisions.len()) {
        let branch_of = |label| classes.branch_of(decision, label);
        let beneath = rows.iter().filter(|row| row.label.and_then(branch_of).is_some()).collect_vec();
        let predicted_branch = |row: &&Prediction| {
            let probabilities = &row.decision.probabilities;
            let is_judged = row.label.is_some_and(|label| classes.covers(label)) && !probabilities.is_empty();
            is_judged.then(|| likeliest(&decision.probabilities(probabilities)))
        };
        let predicted = beneath.iter().map(predicted_branch).collect_vec();
        // A reader who stopped above this decision has not taken it.
        let stops_above =
            |rating| classes.tree.find(rating).is_some_and(|node| classes.tree.is_within(decision.node, node));
        let readings = readers.readings(&beneath, classes.branch_names(decision), branch_of, |rating, _| {
            if stops_above(rating) { "" } else { rating }
        });
        let mut agreement = readers.agreement(&readings, &readings);
        agreement.test_against_model(&readings, &predicted, folds_of(rows));
        report.decision_readers.push((classes.decision_name(decision), agreement));
    }
}

struct Readers<'a> {
    names: Vec<&'a String>,
    /// The cohort's own first.
    trees: Vec<LabelTree>,
}

impl Readers<'_> {
    /// Whether one of the two lies strictly within the other, as ADC does within NSCLC.
    fn are_nested(&self, rating: &str, label: &str) -> bool {
        self.trees.iter().any(|tree| {
            let nodes = tree.find(rating).zip(tree.find(label)).filter(|(first, second)| first != second);
            nodes.is_some_and(|(first, second)| tree.is_within(first, second) || tree.is_within(second, first))
        })
    }

    /// A rating that is nested with the label counts as right. It is left out of kappa and of the test against the model,
    /// which a reader could otherwise win by calling every tumour malignant.
    fn overall(&self, rows: &[&Prediction], predicted: &[Option<usize>], classes: &Classes) -> Agreement {
        let class_of = |label| classes.leaf_of(label);
        let as_given = self.readings(rows, classes.names(), class_of, |rating, _| rating);
        let along_tree =
            self.readings(
                rows,
                classes.names(),
                class_of,
                |rating, label| if self.are_nested(rating, label) { label } else { rating },
            );
        let decided =
            self.readings(
                rows,
                classes.names(),
                class_of,
                |rating, label| if self.are_nested(rating, label) { "" } else { rating },
            );
        let mut agreement = self.agreement(&along_tree, &as_given);
        for (reader, on_decided) in izip!(&mut agreement.readers, Agreement::of(&decided, INTERVAL_SEED).readers) {
            reader.kappa = on_decided.kappa;
        }
        agreement.test_against_model(&decided, predicted, folds_of(rows.iter().copied()));
        agreement
    }

    /// Each reader's score on `scored`, and Fleiss's kappa on `as_given`.
    fn agreement(&self, scored: &Readings, as_given: &Readings) -> Agreement {
        // A reader who has seen the answer is not independent of the others, nor of their own blind reading.
        let (blind, open): (Vec<_>, Vec<_>) =
            as_given.readers.iter().cloned().partition(|(name, _)| name.ends_with(BLIND_SUFFIX));
        let independent = Readings { readers: if blind.len() > 1 { blind } else { open }, ..as_given.clone() };
        Agreement {
            readers: Agreement::of(scored, INTERVAL_SEED).readers,
            ..Agreement::of(&independent, INTERVAL_SEED)
        }
    }

    /// `index_of` finds a label among `class_names`. Any other label becomes a further class, and so a wrong answer.
    /// `counted_as` takes a rating and the label, and gives the rating to count, which may be blank.
    fn readings<'r>(
        &self,
        rows: &[&'r Prediction],
        mut class_names: Vec<String>,
        index_of: impl Fn(Node) -> Option<usize>,
        counted_as: impl Fn(&'r str, &'r str) -> &'r str,
    ) -> Readings {
        let tree = &self.trees[0];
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
        let mut readers = Vec::new();
        for &reader in &self.names {
            let ratings = rows.iter().map(|row| {
                let (_, rating) = row.case.remarks.ratings.iter().find(|(name, _)| name == reader)?;
                class_of(counted_as(rating, &row.case.label))
            });
            readers.push((reader.clone(), ratings.collect()));
        }
        Readings { classes: class_names, truth, patient: patient_numbers(rows.iter().map(|row| &row.case)), readers }
    }

    fn caution(&self, rows: &[Prediction]) -> Option<String> {
        let ratings = rows.iter().flat_map(|row| izip!(&row.case.remarks.ratings, std::iter::repeat(&row.case.label)));
        let nested = ratings.filter(|((_, rating), label)| self.are_nested(rating, label));
        let counts = nested.counts_by(|((reader, _), _)| reader).into_iter().sorted();
        let counts = counts.map(|(reader, count)| format!("{} by {reader}", counted(count, "rating"))).join(", ");
        (!counts.is_empty()).then(|| {
            format!(
                "Some ratings were less or more specific than the label (such as NSCLC for ADC): {counts}. They count as \
                 correct, and are left out of Cohen's kappa and of the test against the model."
            )
        })
    }
}
