//! Reads the answers that a job left in one folder.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::time::UNIX_EPOCH;

use itertools::Itertools;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::Value;

use super::answer::Answer;
use super::sources::{
    SourceRecord, {self},
};
use super::{SPLITS_FILE, journal};
use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::base::table::{Row, Table};
use crate::cohort::{Case, patient_key};
use crate::results::assessment::METRICS_FILE;
use crate::results::predictions;

const ROW_LIMIT: usize = 1_000_000;
const DIAGNOSIS_LIMIT_MB: u64 = 1;

/// Which job gave an answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Job {
    /// `train`, by the part of the ensemble that never saw the patient.
    HeldOut,
    /// `evaluate` or `score`.
    #[default]
    Test,
    Diagnosis,
    /// None has: a scan that waits for its seed point.
    Unread,
}

/// One case, as its folder has it.
#[derive(Clone, Default)]
pub(crate) struct StoredCase {
    /// The folder's name within the one that was opened; empty for that one itself.
    pub set: String,
    pub folder: PathBuf,
    pub job: Job,
    /// What its files are called.
    pub name: String,
    /// Its id when it was judged.
    pub id: String,
    /// A hash of the file that was judged, if the folder says.
    pub content: Option<String>,
    /// A hash of where that file was, for a diagnosis.
    pub place: Option<String>,
    pub patient: String,
    pub label: String,
    pub answer: Answer,
    pub source: Option<SourceRecord>,
    /// When a diagnosis was written, in milliseconds since 1970.
    pub time: Option<u64>,
    /// Its line in `predictions.csv`, if it has one.
    pub row: Option<u64>,
    /// A scan that waits for its seed point, with all that its sheet says.
    pub unread: Option<Case>,
}

impl StoredCase {
    pub fn unread(folder: &Path, case: Case) -> Self {
        Self {
            folder: folder.into(),
            job: Job::Unread,
            name: case.id.clone(),
            id: case.id.clone(),
            patient: case.patient.clone(),
            label: case.label.clone(),
            unread: Some(case),
            ..Self::default()
        }
    }

    /// Whether it can be about the case's patient. Where only one of the two names a patient, it takes the same place.
    pub fn is_of_patient(&self, case: &Case, is_same_place: bool) -> bool {
        let is_unnamed = self.patient.is_empty() || case.patient.is_empty();
        patient_key(&self.patient) == patient_key(&case.patient) || (is_unnamed && is_same_place)
    }

    /// Unique among the cases of a review, since a name holds no slash.
    pub fn key(&self) -> String {
        self.key_of(&self.name)
    }

    /// The key of the case of this name in the same folder.
    pub fn key_of(&self, name: &str) -> String {
        if self.set.is_empty() { name.into() } else { format!("{}/{name}", self.set) }
    }

    /// One of a diagnosis's own files, if it is there.
    pub fn file(&self, kind: &str) -> Option<PathBuf> {
        Some(self.folder.join(format!("{}.{kind}", self.name)))
            .filter(|path| self.job == Job::Diagnosis && path.is_file())
    }
}

/// What the files of a diagnosis are called once another file has taken its place and its id.
pub(crate) fn aside_name(id: &str, content: &str) -> String {
    format!("{id}-earlier-{content:.8}")
}

/// The folder's cases. A folder that no job wrote has none.
pub(crate) fn read(folder: &Path, set: &str) -> Result<Vec<StoredCase>> {
    let table = folder.join(predictions::FILE_NAME);
    if !table.exists() && !folder.join(sources::FILE_NAME).exists() {
        Ok(Vec::new())
    } else if folder.join(METRICS_FILE).exists() {
        with_sources(rows(&table, folder, set)?, folder)
    } else {
        read_diagnoses(folder, set)
    }
}

/// Every run's diagnoses in order of name, whether or not the table has them.
pub(crate) fn read_diagnoses(folder: &Path, set: &str) -> Result<Vec<StoredCase>> {
    let rows = rows(&folder.join(predictions::FILE_NAME), folder, set).unwrap_or_default();
    let rows: HashMap<_, _> = rows.iter().map(|row| (&row.id, row)).collect();
    let paths = fs::read_dir(folder).reading(folder)?.flatten().map(|entry| entry.path());
    let paths = paths.filter(|path| files::extension(path) == "json").sorted().collect_vec();
    let mut entries: Vec<_> = paths.par_iter().filter_map(|path| diagnosis(path, folder, set)).collect();
    // What `diagnose --json` printed may have been saved beside the file that it repeats.
    let originals = entries.iter().filter(|entry| entry.name == entry.id);
    let originals: HashSet<_> = originals.map(|entry| (entry.id.clone(), entry.content.clone())).collect();
    entries.retain(|entry| entry.name == entry.id || !originals.contains(&(entry.id.clone(), entry.content.clone())));
    // A damaged file must not take its case out of the table too.
    let readable: HashSet<_> = entries.iter().map(|entry| entry.name.clone()).collect();
    let is_damaged =
        |row: &&&StoredCase| !readable.contains(&row.name) && folder.join(format!("{}.json", row.name)).exists();
    entries.extend(
        rows.values().filter(is_damaged).map(|row| StoredCase { job: Job::Diagnosis, ..StoredCase::clone(row) }),
    );
    entries.sort_by(|a, b| a.name.cmp(&b.name));
    for entry in &mut entries {
        if let Some(row) = rows.get(&entry.name) {
            (entry.patient, entry.label, entry.row) = (row.patient.clone(), row.label.clone(), row.row);
        }
    }
    with_sources(entries, folder)
}

fn with_sources(entries: Vec<StoredCase>, folder: &Path) -> Result<Vec<StoredCase>> {
    let mut known = journal::read::<SourceRecord>(&folder.join(sources::FILE_NAME))?
        .into_iter()
        .into_group_map_by(|source| source.case.clone());
    let tabled = time_of(&folder.join(predictions::FILE_NAME));
    let with_source = |mut entry: StoredCase| {
        let is_own = |source: &SourceRecord| entry.content.as_ref().is_none_or(|content| *content == source.content);
        let own = known.get_mut(&entry.id).and_then(|all| Some(all.remove(all.iter().rposition(is_own)?)));
        if let Some(source) = &own {
            entry.content = Some(source.content.clone());
            // Until a job has written the table, the row of this name may be an earlier case's.
            let is_newer_than_row = entry.time > tabled;
            for (field, noted) in [(&mut entry.patient, &source.patient), (&mut entry.label, &source.label)] {
                if field.is_empty() || is_newer_than_row {
                    field.clone_from(noted);
                }
            }
        }
        StoredCase { source: own, ..entry }
    };
    Ok(entries.into_iter().map(with_source).collect())
}

fn rows(path: &Path, folder: &Path, set: &str) -> Result<Vec<StoredCase>> {
    let table = Table::read(path, &[&["case"], &["prediction"]], ROW_LIMIT)?;
    let columns = [&["case"], &["patient"], &["label"], &["prediction"], &["call"], &["status"]];
    let [case, patient, label, prediction, call, status] = columns.map(|name| table.column(name).ok().flatten());
    let classes = table.prefixed("p_");
    let job = if folder.join(SPLITS_FILE).exists() { Job::HeldOut } else { Job::Test };
    let mut uses = HashMap::<String, usize>::new();
    let entry = |row: &Row| {
        let chance =
            |&(column, class): &(usize, &str)| Some((class.into(), row.text(column).parse::<f64>().ok()?.into()));
        let answer = Answer {
            status: serde_json::from_value(row.text(status).into()).ok(),
            call: row.filled(call).map(String::from),
            prediction: row.filled(prediction).map(String::from),
            probabilities: classes.iter().filter_map(chance).collect(),
            ..Answer::default()
        };
        // A table that was given to `score` may name its cases by path, or twice.
        let id = row.text(case).replace('/', "_");
        let name = match *uses.entry(id.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => id,
            _ => format!("{id} (row {})", row.line),
        };
        let set = set.into();
        let folder = folder.into();
        let patient = row.text(patient).into();
        let label = row.text(label).into();
        StoredCase {
            set,
            folder,
            job,
            id: name.clone(),
            name,
            patient,
            label,
            answer,
            row: Some(row.line),
            ..StoredCase::default()
        }
    };
    Ok(table.rows.iter().map(entry).collect())
}

/// Nothing if the file is some other JSON.
fn diagnosis(path: &Path, folder: &Path, set: &str) -> Option<StoredCase> {
    let mut fields: Value = serde_json::from_str(&files::read_text(path, DIAGNOSIS_LIMIT_MB).ok()?).ok()?;
    let fields = fields.as_object_mut()?;
    let id = fields.shift_remove("case").filter(|_| fields.contains_key("probabilities"))?.as_str()?.to_owned();
    let source = fields.shift_remove("source").unwrap_or_default();
    let [place, content] = [0, 1].map(|at| source[at].as_str().map(String::from));
    Some(StoredCase {
        set: set.into(),
        folder: folder.into(),
        job: Job::Diagnosis,
        name: path.file_stem()?.to_string_lossy().into_owned(),
        id,
        content,
        place,
        answer: serde_json::from_value(std::mem::take(fields).into()).ok()?,
        time: time_of(path),
        ..StoredCase::default()
    })
}

/// When a file was written, in milliseconds since 1970.
fn time_of(path: &Path) -> Option<u64> {
    let written = fs::metadata(path).and_then(|file| file.modified()).ok()?;
    written.duration_since(UNIX_EPOCH).ok().map(|time| time.as_millis() as u64)
}
