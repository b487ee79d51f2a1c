//! The patients of a folder of diagnoses: their table, and a report and a JSON for each who has several cases.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_report::PatientAnswer;

use super::answer::{self, Finding};
use super::table;
use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::cohort::patient_key;
use crate::model::Model;
use crate::results::folder::cases::StoredCase;

const FOLDER_NAME: &str = "patient-reports";
const JSON_LIMIT_MB: u64 = 10;
const LONGEST_NAME: usize = 60;

/// Where a patient's report is. An id that is no safe file name gives one with a hash.
pub(crate) fn report_path(folder: &Path, patient: &str) -> PathBuf {
    let is_safe = |letter: char| letter.is_alphanumeric() || "-_".contains(letter);
    let name: String =
        patient.chars().map(|letter| if is_safe(letter) { letter } else { '_' }).take(LONGEST_NAME).collect();
    let name = if name == patient { name } else { format!("{name}-{:.8}", files::sha256(patient_key(patient))) };
    folder.join(FOLDER_NAME).join(format!("{name}.html"))
}

/// Gives the answers for the patients of a job whose cases gave these `findings`, from all the folder's `cases`.
pub(crate) fn update(
    folder: &Path,
    cases: &[StoredCase],
    findings: Vec<Finding>,
    model: &Model,
) -> Result<Vec<PatientAnswer>> {
    let earlier = read_all(folder);
    let in_job: HashSet<_> = findings.iter().map(|finding| patient_key(&finding.patient)).collect();
    let is_in_job = |patient: &PatientAnswer| in_job.contains(&patient_key(&patient.patient));
    let stored = |case: &StoredCase| {
        Finding::new(&case.name, &case.patient, &case.label).with_answer(&case.answer, &model.classes)
    };
    // A case that could not be read has no file of its own, and must still keep its patient from a benign call.
    let unread_before = earlier.values().sorted_by_key(|patient| &patient.patient).flat_map(|patient| {
        let cases = patient.cases.iter().filter(|case| case.status.is_none());
        cases.map(|case| Finding::new(&case.case, &patient.patient, ""))
    });
    let findings = cases.iter().map(stored).chain(findings).chain(unread_before);
    let mut patients =
        answer::of_patients(&findings.unique_by(|finding| finding.shown.case.clone()).collect_vec(), model);

    let mut reported = HashSet::new();
    for patient in patients.iter_mut().filter(|patient| patient.cases.len() > 1 || patient.cases[0].status.is_none()) {
        let path = report_path(folder, &patient.patient);
        match earlier.get(&path) {
            // This job's model may have other classes, or another confidence.
            Some(before) if !is_in_job(patient) && has_same_cases(patient, before) => patient.clone_from(before),
            _ => write(&path, patient)?,
        }
        reported.insert(path.to_string_lossy().to_lowercase());
    }
    for path in earlier.keys().filter(|path| !reported.contains(&path.to_string_lossy().to_lowercase())) {
        fs::remove_file(path).ok();
        fs::remove_file(path.with_extension("json")).writing(path)?;
    }
    table::replace(folder, &patients)?;
    patients.retain(is_in_job);
    Ok(patients)
}

fn has_same_cases(now: &PatientAnswer, before: &PatientAnswer) -> bool {
    let [now, before] = [now, before].map(|patient| {
        let cases = patient.cases.iter().sorted_by_key(|case| &case.case);
        cases.map(|case| (&case.case, case.status, &case.call, &case.prediction)).collect_vec()
    });
    now == before
}

/// By the path of the report.
fn read_all(folder: &Path) -> HashMap<PathBuf, PatientAnswer> {
    let paths = fs::read_dir(folder.join(FOLDER_NAME)).into_iter().flatten().flatten().map(|entry| entry.path());
    let read = |path: PathBuf| {
        let patient = serde_json::from_str(&files::read_text(&path, JSON_LIMIT_MB).ok()?).ok()?;
        Some((path.with_extension("html"), patient))
    };
    paths.filter(|path| files::extension(path) == "json").filter_map(read).collect()
}

fn write(report: &Path, patient: &PatientAnswer) -> Result<()> {
    files::write(report, patient.render().writing(report)?.html)?;
    let json = report.with_extension("json");
    files::write(&json, serde_json::to_vec_pretty(patient).writing(&json)?)
}
