//! `patients.csv`: one row for each patient.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_report::{Cell, CsvWriter, PatientAnswer, Status};

use super::answer::{self, Finding};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::base::table::{PATIENT, Table};
use crate::cohort::{Case, patient_key};
use crate::model::Model;
use crate::results::predictions::{CLASS_SEPARATOR, NOT_RULED_OUT, Prediction};

const COLUMNS: [&str; 8] = ["patient", "cases", "cases_agree", "label", "prediction", "call", "status", NOT_RULED_OUT];
const HEADER_BYTES: u64 = 100;
const ROW_LIMIT: usize = 1_000_000;

/// Users often have a `patients.csv` of their own, which is kept.
pub(crate) fn path(folder: &Path) -> PathBuf {
    let usual = folder.join("patients.csv");
    let has_our_header = || {
        let mut header = String::new();
        let read = File::open(&usual).and_then(|file| BufReader::new(file.take(HEADER_BYTES)).read_line(&mut header));
        read.is_ok() && header.contains(&COLUMNS.join(","))
    };
    if !usual.exists() || has_our_header() { usual } else { folder.join("patients-lungscope.csv") }
}

/// What the table says of a patient with several cases.
#[derive(Clone, Debug, serde::Serialize)]
pub struct PatientRow {
    cases: usize,
    cases_agree: bool,
    status: Option<Status>,
    call: Option<String>,
}

/// By [`patient_key`]. Empty if the folder has no such table.
pub(crate) fn read(folder: &Path) -> HashMap<String, PatientRow> {
    let Ok(table) = Table::read(&path(folder), &[PATIENT, &["casesagree"]], ROW_LIMIT) else { return HashMap::new() };
    let rows = table.rows.iter().filter_map(|row| {
        let cell = |name: &str| row.filled(table.headers.iter().position(|header| header == name));
        let found = PatientRow {
            cases: cell("cases")?.parse().ok().filter(|&cases| cases > 1)?,
            cases_agree: cell("cases_agree") == Some("true"),
            status: cell("status").and_then(Status::from_name),
            call: cell("call").map(String::from),
        };
        Some((patient_key(cell("patient")?), found))
    });
    rows.collect()
}

pub(crate) fn write_of_cohort(
    folder: &Path,
    model: &Model,
    rows: &[Prediction],
    failures: &[(Case, Error)],
) -> Result<()> {
    let unread = failures.iter().map(|(case, _)| Finding::unread(case));
    let findings = rows.iter().map(|row| Finding::of_row(row, &model.classes)).chain(unread).collect_vec();
    replace(folder, &answer::of_patients(&findings, model))
}

/// If no patient has several cases, it only removes the table of an earlier run.
pub(crate) fn replace(folder: &Path, patients: &[PatientAnswer]) -> Result<()> {
    let path = path(folder);
    if patients.iter().all(|patient| patient.cases.len() < 2) {
        return if path.exists() { fs::remove_file(&path).writing(&path) } else { Ok(()) };
    }
    let classes = patients.iter().flat_map(|patient| &patient.classes).unique().collect_vec();
    let class_columns = classes.iter().map(|class| format!("p_{class}")).collect_vec();
    files::write_with(&path, |out| {
        let mut table = CsvWriter::new(out);
        table.row(COLUMNS.into_iter().chain(class_columns.iter().map(String::as_str)).map(Cell::Text))?;
        for patient in patients {
            let optional = |text: &Option<String>| text.clone().unwrap_or_default();
            let texts = [
                patient.patient.clone(),
                patient.cases.len().to_string(),
                patient.cases_agree.to_string(),
                optional(&patient.label),
                optional(&patient.prediction),
                optional(&patient.call),
                patient.status.to_string(),
                patient.not_ruled_out.join(CLASS_SEPARATOR),
            ];
            let probability = |class: &&String| {
                let found = patient.classes.iter().zip(&patient.probabilities).find(|(name, _)| name == class);
                found.map_or(Cell::Text(""), |(_, &probability)| Cell::Number(probability))
            };
            table.row(texts.iter().map(|text| Cell::Text(text)).chain(classes.iter().map(probability)))?;
        }
        table.finish()
    })
}
