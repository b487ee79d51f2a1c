//! Joins markers from a separate table to cases, by patient.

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
    progress: &dyn Progress,
) -> Result<()> {
    let table = table(path)?;
    let remark_columns = RemarkColumns::of(&table, by);
    if markers.is_empty() && remark_columns.is_empty() {
        return Err(Error::file(
            path,
            "is of no use, as this recipe has no markers. Set clinical.columns, or leave out --clinical",
        ));
    }
    let patient = table.required_column(PATIENT)?;
    let mut problems = Vec::new();
    let values = markers::read_columns(&table, markers, &mut problems)?;
    // A laboratory's table has other patients too, whose faulty cells are no reason to do without these.
    let known: HashSet<_> = cases.iter().map(Case::patient_key).collect();
    let others = table.rows.iter().filter(|row| !known.contains(&patient_key(row.text(patient))));
    let others: HashSet<_> = others.map(|row| format!("row {}", row.line)).collect();
    problems.retain(|problem| problem.split_once(',').is_none_or(|(row, _)| !others.contains(row)));
    if problems.is_empty() && remark_columns.is_empty() && values.iter().flatten().all(Option::is_none) {
        let names = markers.iter().map(|marker| &marker.name).join(", ");
        problems.push(format!("has no marker values. Name its columns {names}"));
    }
    let rows: HashMap<_, _> =
        table.rows.iter().zip(&values).into_group_map_by(|(row, _)| patient_key(row.text(patient)));
    let mut ambiguous = HashSet::new();
    for case in cases.iter_mut() {
        for (row, values) in rows.get(&case.patient_key()).into_iter().flatten() {
            remark_columns.read(row, &mut case.remarks);
            for ((own, value), marker) in case.markers.iter_mut().zip(*values).zip(markers) {
                let Some(value) = *value else { continue };
                let earlier = *own.get_or_insert(value);
                if (earlier - value).abs() > 1e-6 * earlier.abs() && ambiguous.insert(row.text(patient)) {
                    let line = row.line;
                    let name = &marker.name;
                    let patient = row.text(patient);
                    problems.push(format!("row {line}: {patient} has another {name} elsewhere. Keep one"));
                }
            }
        }
    }
    let without_row = cases.iter().filter(|case| !rows.contains_key(&case.patient_key())).collect_vec();
    let unused = table.rows.iter().map(|row| row.text(patient)).filter(|id| !known.contains(&patient_key(id)));
    let unused = some_of(unused.unique());
    let named = without_row.iter().map(|case| case.patient_name());
    let named = some_of(named.unique());
    if without_row.len() == cases.len() {
        problems
            .push(format!("none of its patients ({unused}) is among the cases ({named}). Use the same ids in both"));
    }
    Error::check_table(path, problems.into_iter().unique().collect())?;
    for (ids, lack) in [(named, "no row for"), (unused, "no case for")] {
        if !ids.is_empty() {
            progress.note(&format!("{}: {lack} {ids}", path.display()));
        }
    }
    Ok(())
}
