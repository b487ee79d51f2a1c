//! Reads back the cases that a job left in a folder.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use lungscope_report::{ExportedTiles, Status, read_geojson};
use rayon::prelude::*;
use serde::Serialize;

use super::answer::Answer;
use super::sources::{self, ScanRecord, SourceRecord};
use super::{DiagnosisFile, METRICS_FILE, REPORT_FILE, SPLITS_FILE, failures, journal};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::base::table::Table;
use crate::cohort::patient_key;
use crate::results::diagnosis::{Diagnosis, SeedFindings};
use crate::results::optional_columns::OptionalValues;
use crate::results::patients::{self, table::PatientRow};
use crate::results::{predictions, scored};

const ROW_LIMIT: usize = 1_000_000;
const DIAGNOSIS_LIMIT_MB: u64 = 1;
const REPORT_LIMIT_MB: u64 = 100;
const GEOJSON_LIMIT_MB: u64 = 2000;

/// Which job gave an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Job {
    /// `train`, by the ensemble members of the fold that held the patient out.
    HeldOut,
    /// `evaluate` or `score`.
    #[default]
    Test,
    /// `diagnose`.
    Diagnosis,
    /// None yet: the case is a slide that waits to be diagnosed, or a scan that waits for its seed point.
    Unread,
    /// None: a watcher could not read the slide.
    Failed,
}

/// One case, as its folder records it.
#[derive(Clone, Default)]
pub struct StoredCase {
    /// The folder that holds it.
    pub folder: PathBuf,
    /// Which job gave its answer.
    pub job: Job,
    /// What its files are called. It differs from the id once another file has taken that.
    pub name: String,
    /// Its id when the model read it.
    pub id: String,
    /// A hash of what the model read, if the folder says.
    pub content: Option<String>,
    /// Empty if unknown.
    pub patient: String,
    /// Empty if unknown.
    pub label: String,
    /// What the model said.
    pub answer: Answer,
    /// The answer for its patient, if they have several cases.
    pub patient_answer: Option<PatientRow>,
    /// Whether it is a scan that no job has read.
    pub(crate) is_unread_scan: bool,
    /// When a diagnosis was written, in milliseconds since 1970.
    pub time: Option<u64>,
    /// A hash of where a diagnosis's file was.
    pub(crate) location: Option<String>,
    pub(crate) source: Option<SourceRecord>,
    /// Its line in `predictions.csv`, if it has one.
    pub(crate) table_line: Option<u64>,
}

impl StoredCase {
    /// Whether it can be about `patient`. If only one of the two is named, the file must be in the same location.
    pub fn is_of_patient(&self, patient: &str, is_same_location: bool) -> bool {
        let is_unnamed = self.patient.is_empty() || patient.is_empty();
        patient_key(&self.patient) == patient_key(patient) || (is_unnamed && is_same_location)
    }

    /// The same for each spelling of its patient's id.
    pub fn patient_key(&self) -> String {
        patient_key(&self.patient)
    }

    /// Whether it is a CT scan.
    pub fn is_scan(&self) -> bool {
        self.scan().is_some() || self.is_unread_scan || self.answer.seed.is_some()
    }

    /// The scan, series and seed that were read, if the folder says.
    pub fn scan(&self) -> Option<&ScanRecord> {
        self.source.as_ref()?.scan.as_ref()
    }

    /// The mask or the markups file that gave a scan's seed point, if the folder says.
    pub fn seed_file(&self) -> Option<PathBuf> {
        Some(self.folder.join(self.scan()?.seed_file.as_ref()?))
    }

    /// The same case as a blind reader may see it.
    pub fn without_answer(&self) -> Self {
        let seed = self.answer.seed.clone().map(|seed| SeedFindings { grad_cam: Vec::new(), ..seed });
        Self {
            label: String::new(),
            answer: Answer { seed, ..Answer::default() },
            patient_answer: None,
            ..self.clone()
        }
    }

    /// Whether it is a row of a table of features.
    pub fn is_row(&self) -> bool {
        self.source.as_ref().is_some_and(|source| source.is_row)
    }

    /// Where its model was, if the folder says.
    pub fn model_path(&self) -> Option<PathBuf> {
        match &self.source {
            Some(source) => Some(self.folder.join(&source.model)),
            None if self.job == Job::HeldOut => Some(self.folder.clone()),
            None => None,
        }
    }

    /// A hash of its model's file, if the folder says.
    pub fn model_content(&self) -> Option<&str> {
        self.source.as_ref().map(|source| source.model_content.as_str())
    }

    /// One of a diagnosis's files, if it is there.
    pub fn file(&self, kind: DiagnosisFile) -> Option<PathBuf> {
        if self.job != Job::Diagnosis {
            return None;
        }
        Some(kind.path(&self.folder, &self.name)).filter(|path| path.is_file())
    }

    /// The tiles in one of a diagnosis's GeoJSON files, if it is there.
    pub fn exported_tiles(&self, kind: DiagnosisFile) -> Result<Option<ExportedTiles>> {
        let Some(path) = self.file(kind) else { return Ok(None) };
        files::check_size(&path, GEOJSON_LIMIT_MB)?;
        read_geojson(File::open(&path).reading(&path)?).reading(&path).map(Some)
    }

    /// Where the HTML report of a diagnosis is, or else that of the case's cohort.
    pub fn report_path(&self) -> Option<PathBuf> {
        match self.job {
            Job::Diagnosis | Job::Unread | Job::Failed => self.file(DiagnosisFile::Report),
            Job::HeldOut | Job::Test => Some(self.folder.join(REPORT_FILE)).filter(|path| path.is_file()),
        }
    }

    /// That report. Fails if there is none.
    pub fn report(&self) -> Result<String> {
        let path = self.report_path().ok_or_else(|| Error::Request(format!("{} has no report", self.name)))?;
        files::read_text(&path, REPORT_LIMIT_MB)
    }

    /// Whether its files have been renamed to make room for another case with its id.
    pub(crate) fn is_set_aside(&self) -> bool {
        self.name != self.id
    }
}

/// The cases in a folder. A folder that no job wrote has none.
pub fn read_cases(folder: &Path) -> Result<Vec<StoredCase>> {
    let mut cases = if !folder.join(predictions::FILE_NAME).exists() && !folder.join(sources::FILE_NAME).exists() {
        Vec::new()
    } else if folder.join(METRICS_FILE).exists() {
        with_sources(read_table(folder)?, folder)?
    } else {
        read_diagnoses(folder)?
    };
    if !cases.is_empty() {
        let patients = patients::table::read(folder);
        cases.iter_mut().for_each(|case| case.patient_answer = patients.get(&patient_key(&case.patient)).cloned());
    }
    cases.extend(failures::as_cases(folder));
    Ok(cases)
}

/// Every run's diagnoses in order of name, whether or not the table has them.
pub(crate) fn read_diagnoses(folder: &Path) -> Result<Vec<StoredCase>> {
    let paths = fs::read_dir(folder).reading(folder)?.flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| files::extension(path) == "json").sorted().collect_vec();
    let mut cases: Vec<_> = paths.par_iter().filter_map(|path| read_diagnosis(path, folder)).collect();

    // What `diagnose --json` printed may have been saved beside the file that it repeats.
    let identity = |case: &StoredCase| (case.id.clone(), case.content.clone());
    let originals: HashSet<_> = cases.iter().filter(|case| !case.is_set_aside()).map(identity).collect();
    cases.retain(|case| !case.is_set_aside() || !originals.contains(&identity(case)));

    // A damaged file must not take its case out of the table too.
    let rows = read_table(folder).unwrap_or_default();
    let readable: HashSet<_> = cases.iter().map(|case| case.name.clone()).collect();
    for row in &rows {
        if !readable.contains(&row.name) && DiagnosisFile::Json.path(folder, &row.name).exists() {
            cases.push(StoredCase { job: Job::Diagnosis, ..row.clone() });
        }
    }
    cases.sort_by(|a, b| a.name.cmp(&b.name));

    // The JSON gets passed on, so only the table has the patient and the label.
    let rows: HashMap<_, _> = rows.iter().map(|row| (&row.name, row)).collect();
    for case in &mut cases {
        if let Some(row) = rows.get(&case.name) {
            case.patient.clone_from(&row.patient);
            case.label.clone_from(&row.label);
            case.table_line = row.table_line;
        }
    }
    with_sources(cases, folder)
}

/// Gives each case the last line of `sources.jsonl` that is about it.
fn with_sources(mut cases: Vec<StoredCase>, folder: &Path) -> Result<Vec<StoredCase>> {
    let records = journal::read::<SourceRecord>(&folder.join(sources::FILE_NAME))?;
    let mut records_by_id = records.into_iter().into_group_map_by(|record| record.case.clone());
    let table_time = time_written(&folder.join(predictions::FILE_NAME));
    for case in &mut cases {
        let Some(records) = records_by_id.get_mut(&case.id) else { continue };
        let has_content = |record: &SourceRecord| case.content.as_ref().is_none_or(|hash| *hash == record.content);
        let Some(index) = records.iter().rposition(has_content) else { continue };
        let record = records.remove(index);
        // Until a job has written the table, the row of this name may be an earlier case's.
        let is_newer_than_row = case.time > table_time;
        if case.patient.is_empty() || is_newer_than_row {
            case.patient.clone_from(&record.patient);
        }
        if case.label.is_empty() || is_newer_than_row {
            case.label.clone_from(&record.label);
        }
        case.content = Some(record.content.clone());
        case.source = Some(record);
    }
    Ok(cases)
}

/// A case for each row of `predictions.csv`.
fn read_table(folder: &Path) -> Result<Vec<StoredCase>> {
    let table = Table::read(&folder.join(predictions::FILE_NAME), &[&["case"], &["prediction"]], ROW_LIMIT)?;
    let columns = [&["case"], &["patient"], &["label"], &["prediction"], &["call"], &["status"]];
    let [case, patient, label, prediction, call, status] = columns.map(|name| table.column(name).ok().flatten());
    let not_ruled_out = table.column(scored::NOT_RULED_OUT).ok().flatten();
    let class_columns = table.prefixed("p_");
    let job = if folder.join(SPLITS_FILE).exists() { Job::HeldOut } else { Job::Test };
    let optional_values = OptionalValues::reader(&table);
    let mut seen = HashSet::new();
    let mut cases = Vec::new();
    for row in &table.rows {
        let probability = |&(column, class): &(usize, &str)| Some((class.into(), row.text(column).parse().ok()?));
        let OptionalValues { estimate, tumour } = optional_values(row);
        let answer = Answer {
            estimate,
            tumour,
            status: Status::from_name(row.text(status)),
            call: row.filled(call).map(String::from),
            prediction: row.filled(prediction).map(String::from),
            probabilities: class_columns.iter().filter_map(probability).collect(),
            not_ruled_out: row
                .text(not_ruled_out)
                .split_terminator(predictions::CLASS_SEPARATOR)
                .map(String::from)
                .collect(),
            ..Answer::default()
        };
        // A table that was given to `score` may name its cases by path, or twice.
        let id = row.text(case).replace('/', "_");
        let name = if seen.insert(id.clone()) { id } else { format!("{id} (row {})", row.line) };
        cases.push(StoredCase {
            folder: folder.into(),
            job,
            id: name.clone(),
            name,
            patient: row.text(patient).into(),
            label: row.text(label).into(),
            answer,
            table_line: Some(row.line),
            ..StoredCase::default()
        });
    }
    Ok(cases)
}

/// Nothing if the file is some other JSON, or is damaged.
fn read_diagnosis(path: &Path, folder: &Path) -> Option<StoredCase> {
    let text = files::read_text(path, DIAGNOSIS_LIMIT_MB).ok()?;
    let diagnosis: Diagnosis = serde_json::from_str(&text).ok()?;
    Some(StoredCase {
        folder: folder.into(),
        job: Job::Diagnosis,
        name: path.file_stem()?.to_string_lossy().into_owned(),
        id: diagnosis.case.clone(),
        content: Some(diagnosis.source.content.clone()),
        location: Some(diagnosis.source.location.clone()),
        answer: diagnosis.into(),
        time: time_written(path),
        ..StoredCase::default()
    })
}

/// In milliseconds since 1970.
fn time_written(path: &Path) -> Option<u64> {
    let written = fs::metadata(path).and_then(|file| file.modified()).ok()?;
    written.duration_since(UNIX_EPOCH).ok().map(|time| time.as_millis() as u64)
}
