//! Recognises a model's training patients and files without holding any id.

use std::collections::BTreeSet;

use itertools::Itertools;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use sha2::Sha256;

use crate::files;

/// Ids are short, so each guess at one is made to cost this many hashes.
const ROUNDS: u32 = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Register {
    salt: String,
    patients: BTreeSet<String>,
    /// Of ids with leading zeros, without them.
    unpadded: BTreeSet<String>,
    files: BTreeSet<String>,
}

impl Register {
    /// Takes each training case's patient key and fingerprint.
    pub fn new(cases: &[(String, &str)]) -> Self {
        // Derived and not drawn, so that the same seed gives the same file.
        let salt = files::sha256(cases.iter().map(|(_, fingerprint)| fingerprint).sorted().join(""));
        let patients = cases.par_iter().map(|(patient, _)| digest(patient, &salt)).collect();
        let files = cases.iter().map(|(_, fingerprint)| file_digest(fingerprint, &salt)).collect();
        let padded = cases.par_iter().filter(|(patient, _)| patient.starts_with('0'));
        let unpadded = padded.map(|(patient, _)| digest(patient.trim_start_matches('0'), &salt)).collect();
        Self { salt, patients, unpadded, files }
    }

    pub fn has_patient(&self, patient_key: &str) -> bool {
        self.patients.contains(&digest(patient_key, &self.salt))
    }

    /// Whether a training patient has this id but for leading zeros, which spreadsheets drop.
    pub fn may_have_patient(&self, patient_key: &str) -> bool {
        let digest = digest(patient_key.trim_start_matches('0'), &self.salt);
        self.unpadded.contains(&digest) || self.patients.contains(&digest)
    }

    pub fn has_file(&self, fingerprint: &str) -> bool {
        self.files.contains(&file_digest(fingerprint, &self.salt))
    }

    pub fn patients(&self) -> usize {
        self.patients.len()
    }
}

fn digest(patient_key: &str, salt: &str) -> String {
    hex::encode(pbkdf2::pbkdf2_hmac_array::<Sha256, 12>(patient_key.as_bytes(), salt.as_bytes(), ROUNDS))
}

fn file_digest(fingerprint: &str, salt: &str) -> String {
    files::sha256(format!("{salt}{fingerprint}"))[..24].into()
}
