//! What must be right in a labelled sheet before long work starts.

use std::collections::HashSet;

use itertools::Itertools;

use super::split::{Partition, SplitAssignment};
use super::tcga::Barcode;
use super::training::TrainingCase;
use super::{Case, Sheet};
use crate::base::error::some_of;
use crate::base::text::counted;
use crate::recipe::tree::LabelTree;

/// Such as "row 4" or "rows 4, 9".
pub(crate) fn rows<'a>(cases: impl IntoIterator<Item = &'a Case>) -> String {
    let lines = cases.into_iter().map(|case| case.line).sorted().collect_vec();
    format!("{} {}", if lines.len() == 1 { "row" } else { "rows" }, some_of(lines))
}

/// The sheet's own faults, and blank cells, missing or repeated files, and labels that `tree` lacks.
pub(crate) fn of_labelled(sheet: &Sheet, tree: Option<&LabelTree>) -> Vec<String> {
    let mut problems = sheet.problems.clone();
    if sheet.has_labels {
        problems.extend(blank_cells(sheet, "label", |case| &case.label));
    } else {
        problems.push("has no `label` column. Add one with each case's diagnosis".into());
    }
    if sheet.has_patients {
        problems.extend(blank_cells(sheet, "patient", |case| &case.patient));
    }
    if let Some(tree) = tree {
        problems.extend(unknown_labels(sheet, tree));
        problems.extend(of_ratings(sheet, tree));
    }
    problems.extend(missing_or_repeated_files(sheet));
    problems
}

/// Says so if a patient could be on both sides of a split, since the sheet does not name the patients.
pub(crate) fn of_patients(sheet: &Sheet, one_patient_per_row: bool) -> Option<String> {
    if sheet.has_patients {
        return None;
    }
    if !one_patient_per_row {
        let cause = "has no `patient` column, so one patient could be in both the training and the test set";
        return Some(format!("{cause}. Add one, or give --one-patient-per-row if no patient has two cases"));
    }
    let barcodes = sheet.cases.iter().filter_map(|case| Barcode::within(&case.id));
    let shared = some_of(barcodes.map(|barcode| barcode.patient).duplicates());
    let remedy = "Leave out --one-patient-per-row, and make the sheet with `lungscope sheet`";
    (!shared.is_empty()).then(|| format!("has several rows of these TCGA patients: {shared}. {remedy}"))
}

fn blank_cells(sheet: &Sheet, column: &str, cell: fn(&Case) -> &str) -> Option<String> {
    let cases = sheet.cases.iter().filter(|case| cell(case).is_empty()).collect_vec();
    (!cases.is_empty()).then(|| format!("{}: the {column} is blank or unknown. Fill it in", rows(cases)))
}

fn unknown_labels(sheet: &Sheet, tree: &LabelTree) -> Vec<String> {
    let known = tree.names().join(", ");
    let unknown = sheet.cases.iter().filter(|case| !case.label.is_empty() && tree.find(&case.label).is_none());
    let by_label = unknown.into_group_map_by(|case| &case.label).into_iter().sorted_by_key(|(label, _)| *label);
    let problem = |(label, cases): (&String, Vec<&Case>)| {
        format!("{}: the label \"{label}\" is unknown. Use one of {known}, or add it to the recipe", rows(cases))
    };
    by_label.map(problem).collect()
}

fn missing_or_repeated_files(sheet: &Sheet) -> Vec<String> {
    let mut problems = Vec::new();
    let files = sheet.cases.iter().into_group_map_by(|case| (&case.path, case.part_of_file()));
    for ((path, _), cases) in files.into_iter().sorted_by_key(|(_, cases)| cases[0].line) {
        let is_repeated = cases.len() > 1;
        let rows = rows(cases);
        if !path.exists() {
            problems.push(format!("{rows}: {} is missing. Paths start at the sheet's folder", path.display()));
        } else if is_repeated {
            problems.push(format!("{rows}: {} is listed more than once. Keep one row", path.display()));
        }
    }
    problems
}

/// The readers' ratings that are neither a label of `tree` nor any case's, and would count as wrong answers.
pub(crate) fn of_ratings(sheet: &Sheet, tree: &LabelTree) -> Vec<String> {
    let labels: HashSet<_> = sheet.cases.iter().map(|case| case.label.to_lowercase()).collect();
    let is_unknown = |rating: &str| tree.find(rating).is_none() && !labels.contains(&rating.to_lowercase());
    let ratings = sheet.cases.iter().flat_map(|case| case.remarks.ratings.iter().map(move |rating| (rating, case)));
    let unknown = ratings.filter(|((_, rating), _)| !rating.is_empty() && is_unknown(rating)).into_group_map();
    let problem = |((reader, rating), cases): (&(String, String), Vec<&Case>)| {
        format!("{}: reader {reader}'s \"{rating}\" is not a known label. Correct it, or leave it blank", rows(cases))
    };
    unknown.into_iter().sorted_by_key(|(rating, _)| *rating).map(problem).collect()
}

/// Faults in a split that the user gave: one assignment for each of `entries`, in the same order.
pub(crate) fn of_split(entries: &[TrainingCase], groups: &[usize], assignments: &[SplitAssignment]) -> Vec<String> {
    let cases = entries.iter().map(|entry| &entry.case).collect_vec();
    let by_group = (0..cases.len()).into_group_map_by(|&case| groups[case]).into_values().sorted();
    let crossing = by_group.filter(|group| !group.iter().map(|&case| assignments[case]).all_equal()).map(|group| {
        let patients = group.iter().map(|&case| cases[case].patient_name()).unique().collect_vec();
        let rows = rows(group.iter().map(|&case| cases[case]));
        let partitions = group.iter().map(|&case| assignments[case]).unique().join(" and ");
        if group.iter().any(|&case| entries[case].near_duplicates.is_some()) {
            return format!(
                "{rows}: patients {} have near-duplicate images, and are in both {partitions}. Put them in the same \
                 split, remove the copies, or give no split",
                some_of(patients)
            );
        }
        let who = match patients[..] {
            [patient] => format!("patient {patient} is"),
            _ => format!("patients {} share a file or an id, and are", some_of(patients)),
        };
        format!("{rows}: {who} in both {partitions}. Put all of a patient's cases in the same split")
    });
    let mut problems = crossing.collect_vec();
    let (folds, partitions): (Vec<&SplitAssignment>, Vec<_>) =
        assignments.iter().unique().partition(|assignment| matches!(assignment, SplitAssignment::Fold(_)));
    let has_train_and_test = match folds.len() {
        0 => partitions.len() > 1 && partitions.contains(&&SplitAssignment::Partition(Partition::Train)),
        folds => {
            folds > 1 && partitions.iter().all(|partition| **partition == SplitAssignment::Partition(Partition::Train))
        }
    };
    if !has_train_and_test {
        let found = assignments.iter().unique().join(", ");
        problems.push(format!(
            "the split has {} ({found}). It needs train and test cases",
            counted(folds.len() + partitions.len(), "part")
        ));
    }
    problems
}
