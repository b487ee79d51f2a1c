//! Checks that a job's results will replace nothing but earlier results of the same kind.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use super::{COMPARISON_FILE, METRICS_FILE, SPLITS_FILE, cases};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::model::{FILE_NAME as MODEL_FILE, TARGETS_FILE};
use crate::results::{doubtful_labels, patients, plots, predictions, tiles};

/// Prepares a folder for a cohort's results, which may replace those of an earlier test and nothing else.
pub(crate) fn prepare_results_folder<'a>(folder: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    check_holds_no_model(folder)?;
    check_inputs_survive(folder, inputs)?;
    check_holds_no_other_kind(folder)?;
    files::prepare_folder(folder)
}

/// The same for a job that writes no metrics, and would leave a cohort's results half replaced.
pub(crate) fn prepare_unused_folder(folder: &Path, inputs: &[PathBuf]) -> Result<()> {
    check_holds_no_model(folder)?;
    check_inputs_survive(folder, inputs)?;
    if folder.join(METRICS_FILE).exists() {
        return Err(occupied(folder, "a cohort's results"));
    }
    files::prepare_folder(folder)
}

fn check_holds_no_model(folder: &Path) -> Result<()> {
    if folder.join(MODEL_FILE).exists() { Err(occupied(folder, "a model and its results")) } else { Ok(()) }
}

/// Fails if a cohort's results would replace the table of some diagnoses, or the report of a comparison.
pub(crate) fn check_holds_no_other_kind(folder: &Path) -> Result<()> {
    if folder.join(TARGETS_FILE).exists() {
        Err(occupied(folder, "the results of several targets"))
    } else if folder.join(METRICS_FILE).exists() {
        Ok(())
    } else if folder.join(COMPARISON_FILE).exists() {
        Err(occupied(folder, "a comparison"))
    } else if !cases::read_cases(folder)?.is_empty() {
        Err(occupied(folder, "the results of diagnose"))
    } else {
        Ok(())
    }
}

fn occupied(folder: &Path, results: &str) -> Error {
    Error::file(folder, format!("holds {results}, which this would replace. Give another folder"))
}

/// Fails if one of `inputs` is a table that is about to be written.
pub(crate) fn check_inputs_survive<'a>(folder: &Path, inputs: impl IntoIterator<Item = &'a PathBuf>) -> Result<()> {
    let tables = [predictions::FILE_NAME, tiles::FILE_NAME, doubtful_labels::FILE_NAME, SPLITS_FILE];
    let tables = tables
        .iter()
        .map(|name| folder.join(name))
        .chain([patients::table::path(folder)])
        .chain(plots::replaced_tables(folder));
    let written = tables.filter_map(|table| table.canonicalize().ok()).collect_vec();
    for input in inputs {
        if input.canonicalize().is_ok_and(|input| written.contains(&input)) {
            return Err(Error::file(input, "would be replaced by the results. Give another folder"));
        }
    }
    Ok(())
}
