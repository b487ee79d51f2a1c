//! Joins markers from a separate table to cases, by patient.

use crate::base::table::Row;
use std::collections::{HashMap, HashSet};
use std::path::Path;

use itertools::Itertools;

use super::remarks::RemarkColumns;
use super::{Case, markers, patient_key};
use crate::base::context::Progress;
use crate::base::error::{Error, Result, some_of};
use crate::base::table::{PATIENT, Table};
use crate::recipe::Marker;

const ROW_LIMIT: usize = 1_000_000;

pub(super) fn table(path: &Path) -> Result<Table> {
    Table::read(path, &[PATIENT], ROW_LIMIT)
}

/// Fills in each case's markers and remarks, and notes the ids that match nothing. A case without a patient joins by its id.
///
/// Fails if a value contradicts another for the same patient, or if no patient matches.
pub(super) fn join(
    cases: &mut [Case],
    path: &Path,
    markers: &[Marker],
    by: &[String],
    has_target: bool,
    progress: &dyn Progress,
) -> Result<()> {
    let table = table(path)?;
    let remark_columns = RemarkColumns::of(&table, by);
    let has_other_use = has_target || !remark_columns.is_empty();
    if markers.is_empty() && !has_other_use {
        return Err(Error::file(
            path,
            "is of no use, as this recipe has no markers. Set clinical.columns, or leave out --clinical",
        ));
    }
    let patient = table.required_column(PATIENT)?;
    let mut problems = Vec::new();
    let values = markers::read_columns(&table, markers, &mut problems)?;
    let patients: HashSet<_> = cases.iter().map(Case::patient_key).collect();
    let unused_rows = table.rows.iter().filter(|row| !patients.contains(&patient_key(row.text(patient)))).collect_vec();
    ignore_problems_in(&unused_rows, &mut problems);
    if problems.is_empty() && !has_other_use && values.iter().flatten().all(Option::is_none) {
        let names = markers.iter().map(|marker| &marker.name).join(", ");
        problems.push(format!("has no marker values. Name its columns {names}"));
    }
    let rows: HashMap<_, _> =
        table.rows.iter().zip(&values).into_group_map_by(|(row, _)| patient_key(row.text(patient)));
    let mut contradicted = HashSet::new();
    for case in cases.iter_mut() {
        for (row, values) in rows.get(&case.patient_key()).into_iter().flatten() {
            remark_columns.read(row, &mut case.remarks);
            let id = row.text(patient);
            if let Some(index) = merge_values(&mut case.markers, values)
                && contradicted.insert(id)
            {
                problems
                    .push(format!("row {}: {id} has another {} elsewhere. Keep one", row.line, markers[index].name));
            }
        }
    }
    let without_row = cases.iter().filter(|case| !rows.contains_key(&case.patient_key())).collect_vec();
    let unused = some_of(unused_rows.iter().map(|row| row.text(patient)).unique());
    let unmatched = some_of(without_row.iter().map(|case| case.patient_name()).unique());
    if without_row.len() == cases.len() {
        let remedy = "Use the same ids in both";
        problems.push(format!("none of its patients ({unused}) is among the cases ({unmatched}). {remedy}"));
    }
    Error::check_table(path, problems.into_iter().unique().collect())?;
    for (ids, lack) in [(unmatched, "no row for"), (unused, "no case for")] {
        if !ids.is_empty() {
            progress.note(&format!("{}: {lack} {ids}", path.display()));
        }
    }
    Ok(())
}

/// A laboratory's table has other patients too, and a faulty cell of theirs should not stop this cohort.
fn ignore_problems_in(rows: &[&Row], problems: &mut Vec<String>) {
    // `Table::problem` starts each with its row.
    let prefixes: HashSet<_> = rows.iter().map(|row| format!("row {}", row.line)).collect();
    problems.retain(|problem| problem.split_once(',').is_none_or(|(prefix, _)| !prefixes.contains(prefix)));
}

/// Fills the blanks in `known` from `given`. Gives the index of the first marker on which the two disagree.
fn merge_values(known: &mut [Option<f64>], given: &[Option<f64>]) -> Option<usize> {
    let mut contradiction = None;
    for (index, (known, given)) in known.iter_mut().zip(given).enumerate() {
        let Some(given) = *given else { continue };
        let known = *known.get_or_insert(given);
        if (known - given).abs() > 1e-6 * known.abs() {
            contradiction.get_or_insert(index);
        }
    }
    contradiction
}
