//! `splits.csv`: each case's fold, or its part of a single split.

use std::collections::HashMap;
use std::path::Path;

use itertools::{Itertools, izip};
use lungscope_report::{Cell, CsvWriter};

use super::{RECIPE_FILE, SPLITS_FILE};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::table::{PATIENT, SITE, Spellings, Table};
use crate::cohort::patient_key;
use crate::cohort::split::SplitAssignment;
use crate::cohort::training::TrainingCase;

const FOLD: Spellings = &["fold"];
const CASE: Spellings = &["case"];
const COUNTED_AS: Spellings = &["countedas"];
const ROW_LIMIT: usize = 1_000_000;

pub(crate) fn write_splits(path: &Path, cases: &[TrainingCase], assignments: &[SplitAssignment]) -> Result<()> {
    files::write_with(path, |out| {
        let mut table = CsvWriter::new(out);
        let has_links = cases.iter().any(|entry| entry.case.counted_as.is_some());
        let columns = if has_links { 5 } else { 4 };
        table.row(["case", "patient", "site", "fold", "counted_as"].map(Cell::Text).into_iter().take(columns))?;
        for (TrainingCase { case, .. }, assignment) in
            izip!(cases, assignments).sorted_by_key(|(entry, _)| entry.case.line)
        {
            let counted_as = case.counted_as.as_deref().unwrap_or_default();
            let cells = [&case.id, case.patient_name(), &case.site, &assignment.to_string(), counted_as];
            table.row(cells.map(Cell::Text).into_iter().take(columns))?;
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

/// What the splits beside one of `train`'s tables of predictions add to it. Empty for any other table.
#[derive(Default)]
pub(crate) struct SplitsBeside {
    /// How many folds made the predictions.
    pub folds: usize,
    /// By case.
    pub sites: HashMap<String, String>,
    /// As [`Case::counted_as`](crate::cohort::Case::counted_as), by patient.
    pub counted_as: HashMap<String, String>,
}

impl SplitsBeside {
    pub fn read(predictions: &Path) -> Result<Self> {
        let path = predictions.with_file_name(SPLITS_FILE);
        let is_ours = predictions.file_name().is_some_and(|name| name.to_string_lossy().ends_with("predictions.csv"));
        if !is_ours || !path.is_file() {
            return Ok(Self::default());
        }
        let table = match Table::read(&path, &[PATIENT, FOLD], ROW_LIMIT) {
            // Another tool's folder may have a file of that name in a layout of its own, but no recipe.
            Err(_) if !predictions.with_file_name(RECIPE_FILE).is_file() => return Ok(Self::default()),
            table => table?,
        };
        let pairs = |key, value| -> Result<HashMap<String, String>> {
            let key = table.column(key)?;
            let value = table.column(value)?;
            Ok(table.rows.iter().filter_map(|row| Some((row.filled(key)?.into(), row.filled(value)?.into()))).collect())
        };
        let fold = table.column(FOLD)?;
        let assignments = table.rows.iter().filter_map(|row| row.text(fold).parse().ok()).collect_vec();
        Ok(Self {
            folds: SplitAssignment::distinct_folds(&assignments).len(),
            sites: pairs(CASE, SITE)?,
            counted_as: pairs(PATIENT, COUNTED_AS)?,
        })
    }
}
