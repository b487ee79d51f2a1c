//! `splits.csv`: each case's fold, or its part of a single split.

use std::collections::HashMap;
use std::path::Path;

use itertools::{Itertools, izip};
use lungscope_report::{Cell, CsvWriter};

use super::SPLITS_FILE;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::table::{PATIENT, Spellings, Table};
use crate::cohort::patient_key;
use crate::cohort::split::SplitAssignment;
use crate::cohort::training::TrainingCase;

const FOLD: Spellings = &["fold"];
const ROW_LIMIT: usize = 1_000_000;

pub(crate) fn write_splits(path: &Path, cases: &[TrainingCase], assignments: &[SplitAssignment]) -> Result<()> {
    files::write_with(path, |out| {
        let mut table = CsvWriter::new(out);
        table.row(["case", "patient", "site", "fold"].map(Cell::Text))?;
        for (TrainingCase { case, .. }, assignment) in
            izip!(cases, assignments).sorted_by_key(|(entry, _)| entry.case.line)
        {
            table.row([&case.id, case.patient_name(), &case.site, &assignment.to_string()].map(Cell::Text))?;
        }
        table.finish()
    })
}

/// Each patient's assignment, from a run's folder or its `splits.csv`.
pub(crate) fn read_splits(run: &Path) -> Result<HashMap<String, SplitAssignment>> {
    let path = if run.is_dir() { run.join(SPLITS_FILE) } else { run.into() };
    let table = Table::read(&path, &[PATIENT, FOLD], ROW_LIMIT)?;
    let patient = table.required_column(PATIENT)?;
    let fold = table.required_column(FOLD)?;
    let mut assignments = HashMap::new();
    let mut problems = Vec::new();
    for row in &table.rows {
        match row.text(fold).parse() {
            Ok(assignment) => {
                let first = *assignments.entry(patient_key(row.text(patient))).or_insert(assignment);
                if first != assignment {
                    problems.push(table.problem(row, fold, "this patient is in another fold too. Keep one"));
                }
            }
            Err(cause) => problems.push(table.problem(row, fold, cause)),
        }
    }
    Error::check_table(&path, problems)?;
    Ok(assignments)
}

/// How many folds made the predictions in `table`, going by the splits beside it. 0 if it is no table of `train`'s.
pub(crate) fn folds_beside(table: &Path) -> Result<usize> {
    let splits = table.with_file_name(SPLITS_FILE);
    let is_ours = table.file_name().is_some_and(|name| name.to_string_lossy().ends_with("predictions.csv"));
    if !is_ours || !splits.is_file() {
        return Ok(0);
    }
    Ok(SplitAssignment::distinct_folds(read_splits(&splits)?.values()).len())
}
