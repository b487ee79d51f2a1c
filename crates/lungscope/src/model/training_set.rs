//! Recognises a model's training patients and files by their hashes.
//!
//! Ids are short enough to be guessed, whatever hashes them. So the model file, which gets passed on, knows only the
//! files, and the list of patients is a file of its own in the run's folder.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::Sha256;
use unicode_normalization::UnicodeNormalization;

use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::cohort::training::TrainingCase;
use crate::input::row::FeatureRow;

const FILE_NAME: &str = "training-patients.json";
const SIZE_LIMIT_MB: u64 = 1000;
/// Ids are short, so each guess at one is made to cost this many hashes.
const HASH_ROUNDS: u32 = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TrainingSet {
    salt: String,
    patients: BTreeSet<String>,
    /// For each id with leading zeros, the hash of the id without them, since spreadsheets drop them.
    unpadded: BTreeSet<String>,
    /// How many training patients are left out of `patients`.
    #[serde(default)]
    unlisted_patients: usize,
    files: BTreeSet<String>,
    /// Those of `files` whose fingerprint is made from an id.
    #[serde(default)]
    named_files: BTreeSet<String>,
    /// The fold that held out each patient and file.
    held_out: BTreeMap<String, usize>,
    /// That of the model which this one started from.
    #[serde(rename = "earlier")]
    of_init_model: Option<Box<TrainingSet>>,
}

/// One case of a cohort.
pub(crate) struct CaseRecord<'a> {
    pub patient_key: String,
    pub fingerprint: &'a str,
    pub fingerprint_holds_id: bool,
    /// Whether any fold learnt from it or was calibrated on it.
    pub is_seen: bool,
    pub held_out_in: Option<usize>,
}

impl<'a> CaseRecord<'a> {
    /// Of a case that all of the model has seen.
    pub fn seen(entry: &'a TrainingCase) -> Self {
        Self {
            patient_key: entry.case.patient_key(),
            fingerprint: &entry.fingerprint,
            fingerprint_holds_id: entry.case.row().is_some_and(FeatureRow::is_known_by_name),
            is_seen: true,
            held_out_in: None,
        }
    }
}

/// What a model has had to do with a patient.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Exposure {
    Unseen,
    /// This fold never saw them, though the others may have.
    HeldOutIn(usize),
    Seen,
}

impl TrainingSet {
    pub fn new(cases: &[CaseRecord], of_init_model: Option<&Self>) -> Self {
        // Derived and not drawn, so that the same seed gives the same file.
        let salt = files::sha256(cases.iter().map(|case| case.fingerprint).sorted().join(""));
        let digests: Vec<_> = cases.par_iter().map(|case| digest(&case.patient_key, &salt)).collect();
        let seen = || cases.iter().zip(&digests).filter(|(case, _)| case.is_seen);
        let padded = cases.par_iter().filter(|case| case.is_seen && case.patient_key.starts_with('0'));
        Self {
            patients: seen().map(|(_, digest)| digest.clone()).collect(),
            unpadded: padded.map(|case| digest(case.patient_key.trim_start_matches('0'), &salt)).collect(),
            files: seen().map(|(case, _)| file_digest(case.fingerprint, &salt)).collect(),
            named_files: seen()
                .filter(|(case, _)| case.fingerprint_holds_id)
                .map(|(case, _)| file_digest(case.fingerprint, &salt))
                .collect(),
            unlisted_patients: 0,
            held_out: cases
                .iter()
                .zip(&digests)
                .filter_map(|(case, digest)| {
                    Some(([digest.clone(), file_digest(case.fingerprint, &salt)], case.held_out_in?))
                })
                .flat_map(|(digests, fold)| digests.map(|digest| (digest, fold)))
                .collect(),
            of_init_model: of_init_model.cloned().map(Box::new),
            salt,
        }
    }

    /// What the model file may hold: nothing against which a guessed id can be tried.
    pub fn without_patients(&self) -> Self {
        let files = &self.files - &self.named_files;
        let mut held_out = self.held_out.clone();
        held_out.retain(|digest, _| files.contains(digest));
        Self {
            salt: self.salt.clone(),
            unlisted_patients: self.patients(),
            files,
            held_out,
            of_init_model: self.of_init_model.as_ref().map(|set| Box::new(set.without_patients())),
            ..Self::default()
        }
    }

    /// For a table's rows, in a format that did not record which fingerprints are made from an id.
    pub fn with_every_file_named(self) -> Self {
        Self { named_files: self.files.clone(), ..self }
    }

    /// Where the whole training set of the model file at `model` is kept.
    pub fn path_beside(model: &Path) -> PathBuf {
        model.with_file_name(FILE_NAME)
    }

    pub fn save_beside(&self, model: &Path) -> Result<()> {
        files::write(&Self::path_beside(model), serde_json::to_vec(self).expect("a training set is plain data"))
    }

    /// The whole training set, if it lies beside the file at `model` that this one came from; or else this one.
    pub fn completed_from_beside(self, model: &Path) -> Result<Self> {
        let path = &Self::path_beside(model);
        if !path.exists() {
            return Ok(self);
        }
        let whole: Self = serde_json::from_str(&files::read_text(path, SIZE_LIMIT_MB)?).reading(path)?;
        // Another model may have been copied into a run's folder.
        Ok(if whole.without_patients() == self { whole } else { self })
    }

    /// Says so if some training patients can be recognised only by their files.
    pub fn caution(&self) -> Option<String> {
        self.lineage().any(|set| set.unlisted_patients > 0).then(|| {
            format!(
                "The cases were checked against the model's training files but not its training patients, who are \
                 listed only in {FILE_NAME} in the folder that `train` wrote. Make sure that no patient is in both."
            )
        })
    }

    /// This training set, and those of the models that it started from.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |set| set.of_init_model.as_deref())
    }

    fn with_patients(&self) -> impl Iterator<Item = &Self> {
        self.lineage().filter(|set| !set.patients.is_empty())
    }

    pub fn has_patient(&self, patient_key: &str) -> bool {
        // A model of format 1 kept the point of an id such as 7.0.
        let pointed = patient_key.parse::<i64>().ok().map(|_| format!("{patient_key}.0"));
        // It also kept an accent apart from its letter, if the sheet did.
        let decomposed = (!patient_key.is_ascii()).then(|| patient_key.nfd().collect::<String>());
        let keys = || [pointed.as_deref(), decomposed.as_deref(), Some(patient_key)].into_iter().flatten();
        self.with_patients().any(|set| keys().any(|key| set.patients.contains(&digest(key, &set.salt))))
    }

    /// Whether a training patient has this id but for leading zeros, which spreadsheets drop. It may miss an exact match.
    pub fn may_have_patient(&self, patient_key: &str) -> bool {
        // Each digest is slow by design.
        self.with_patients().filter(|set| patient_key.starts_with('0') || !set.unpadded.is_empty()).any(|set| {
            let digest = digest(patient_key.trim_start_matches('0'), &set.salt);
            set.unpadded.contains(&digest) || set.patients.contains(&digest)
        })
    }

    pub fn has_file(&self, fingerprint: &str) -> bool {
        self.lineage().any(|set| set.files.contains(&file_digest(fingerprint, &set.salt)))
    }

    pub fn exposure(&self, patient_key: &str, fingerprint: &str) -> Exposure {
        let look_up = |digest: String, is_known: bool| match self.held_out.get(&digest) {
            Some(&fold) => Exposure::HeldOutIn(fold),
            None if is_known => Exposure::Seen,
            None => Exposure::Unseen,
        };
        let by_id = look_up(
            digest(patient_key, &self.salt),
            self.has_patient(patient_key) || self.may_have_patient(patient_key),
        );
        // Ids get renumbered, so the file is looked up too.
        match (by_id, look_up(file_digest(fingerprint, &self.salt), self.has_file(fingerprint))) {
            (Exposure::Unseen, only) | (only, Exposure::Unseen) => only,
            (by_id, by_file) if by_id == by_file => by_id,
            _ => Exposure::Seen,
        }
    }

    pub fn patients(&self) -> usize {
        self.patients.len() + self.unlisted_patients
    }
}

fn digest(patient_key: &str, salt: &str) -> String {
    hex::encode(pbkdf2::pbkdf2_hmac_array::<Sha256, 12>(patient_key.as_bytes(), salt.as_bytes(), HASH_ROUNDS))
}

fn file_digest(fingerprint: &str, salt: &str) -> String {
    files::sha256(format!("{salt}{fingerprint}"))[..24].into()
}
