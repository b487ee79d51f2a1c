//! What must be right in a labelled sheet before long work starts.

use std::collections::HashSet;

use itertools::Itertools;

use super::split::{Partition, SplitAssignment};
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
    if !sheet.has_labels {
        problems.push("has no `label` column. Add one with each case's diagnosis".into());
    }
    let mut blank = |name: &str, is_blank: fn(&Case) -> bool| {
        let cases = sheet.cases.iter().filter(|case| is_blank(case)).collect_vec();
        problems.extend(
            (!cases.is_empty()).then(|| format!("{}: the {name} is blank or unknown. Fill it in", rows(cases))),
        );
    };
    if sheet.has_labels {
        blank("label", |case| case.label.is_empty());
    }
    if sheet.has_patients {
        blank("patient", |case| case.patient.is_empty());
    }
    if let Some(tree) = tree {
        let unknown = sheet.cases.iter().filter(|case| !case.label.is_empty() && tree.find(&case.label).is_none());
        for (label, cases) in
            unknown.into_group_map_by(|case| &case.label).into_iter().sorted_by_key(|(label, _)| *label)
        {
            let known = tree.names().join(", ");
            problems.push(format!(
                "{}: the label \"{label}\" is unknown. Use one of {known}, or add it to the recipe",
                rows(cases)
            ));
        }
        problems.extend(of_ratings(sheet, tree));
    }
    let files = sheet.cases.iter().into_group_map_by(|case| (&case.path, case.part_of_file()));
    for ((path, _), cases) in files.into_iter().sorted_by_key(|(_, cases)| cases[0].line) {
        let repeated = cases.len() > 1;
        let rows = rows(cases);
        let shown = path.display();
        if !path.exists() {
            problems.push(format!("{rows}: {shown} is missing. Paths start at the sheet's folder"));
        } else if repeated {
            problems.push(format!("{rows}: {shown} is listed more than once. Keep one row"));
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
        format!("{}: reader {reader}'s \"{rating}\" is no label. Correct it, or leave it blank", rows(cases))
    };
    unknown.into_iter().sorted_by_key(|(rating, _)| *rating).map(problem).collect()
}

/// Faults in a split that the user gave: one place for each of `cases`, in the same order.
pub(crate) fn of_split(cases: &[&Case], groups: &[usize], places: &[SplitAssignment]) -> Vec<String> {
    let by_group = (0..cases.len()).into_group_map_by(|&case| groups[case]).into_values().sorted();
    let crossing = by_group.filter(|group| !group.iter().map(|&case| places[case]).all_equal()).map(|group| {
        let patients = group.iter().map(|&case| cases[case].patient_name()).unique().collect_vec();
        let who = match patients[..] {
            [patient] => format!("patient {patient} is"),
            _ => format!("patients {} share a file or an id, and are", some_of(patients)),
        };
        let sides = group.iter().map(|&case| places[case]).unique().join(" and ");
        format!(
            "{}: {who} in both {sides}. Put all of a patient's cases on one side",
            rows(group.iter().map(|&case| cases[case]))
        )
    });
    let mut problems = crossing.collect_vec();
    let (folds, sides): (Vec<&SplitAssignment>, Vec<_>) =
        places.iter().unique().partition(|place| matches!(place, SplitAssignment::Fold(_)));
    let whole = match folds.len() {
        0 => sides.len() > 1 && sides.contains(&&SplitAssignment::Partition(Partition::Train)),
        folds => folds > 1 && sides.iter().all(|side| **side == SplitAssignment::Partition(Partition::Train)),
    };
    if !whole {
        let found = places.iter().unique().join(", ");
        problems.push(format!(
            "the split has {} ({found}). It needs train and test cases",
            counted(folds.len() + sides.len(), "part")
        ));
    }
    problems
}
