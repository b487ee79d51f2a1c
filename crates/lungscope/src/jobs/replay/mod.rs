//! Looking again at the cases of a results folder, as a viewer does.
//!
//! | To | Use |
//! |---|---|
//! | List a folder's cases with their recorded answers | [`read_cases`], which gives each as a [`StoredCase`] |
//! | Open a case's slide or scan, or diagnose a new one | [`CaseFile`] |
//! | Recompute the evidence for an answer, or answer at another seed point | [`OpenModel`] |
//! | Answer with other marker values | [`PooledCase`] |
//! | Record and export what human readers say | [`Verdicts`] |
//!
//! Nothing here keeps state between calls. Which files to look for, and what to keep open, is the caller's choice.

mod case_file;
mod markers;
mod model;

use std::path::Path;

pub use case_file::CaseFile;
pub use markers::PooledCase;
pub use model::{OpenModel, TileEvidence};

use crate::base::error::{FileContext, Result};
use crate::base::files::Lock;
pub use crate::results::folder::DiagnosisFile;
pub use crate::results::folder::answer::Answer;
pub use crate::results::folder::cases::{Job, StoredCase, read_cases};
pub use crate::results::folder::failures::{Failures, read_failures};
pub use crate::results::folder::sources::ScanRecord;
pub use crate::results::folder::verdicts::{ReaderName, Verdicts};
use crate::results::folder::{failures, prepare, tables};
pub use crate::results::patients::table::PatientRow;

/// Creates a folder for diagnoses. Fails if it holds a model or a cohort's results, or cannot be written.
pub fn prepare_for_diagnoses(folder: &Path) -> Result<()> {
    prepare::prepare_unused_folder(folder, &[])
}

/// Adds to a folder's tables any diagnosis that a killed job left out of them.
///
/// If another job is writing to the folder, this does nothing, since that job will complete the tables.
pub fn complete_tables(folder: &Path) -> Result<()> {
    match Lock::folder(folder) {
        Ok(_lock) => tables::write(folder, &[], &[]).map(drop),
        Err(_) => Ok(()),
    }
}

/// Replaces a folder's list of unreadable slides, and brings its tables up to date.
pub fn record_failures(folder: &Path, unreadable: &Failures) -> Result<()> {
    failures::write(folder, unreadable)?;
    complete_tables(folder)
}

/// Removes a diagnosis that a later one of the same slide has replaced, unless a reader has given a verdict on it.
pub fn remove_superseded(case: &StoredCase) -> Result<()> {
    if Verdicts::read(&case.folder)?.on(case).next().is_some() {
        return Ok(());
    }
    for path in DiagnosisFile::ALL.into_iter().filter_map(|kind| case.file(kind)) {
        std::fs::remove_file(&path).writing(&path)?;
    }
    complete_tables(&case.folder)
}

/// How a slide is cut into tiles where there is no model to say.
pub fn default_tiling() -> lungscope_slide::Tiling {
    crate::recipe::Recipe::default().tiling()
}

/// The first of `id`, `id-2`, `id-3` and so on that is `usable`. This is how jobs tell namesakes apart.
pub fn first_usable_id(id: &str, mut usable: impl FnMut(&str) -> bool) -> String {
    crate::cohort::numbered(id).find(|id| usable(id)).expect("the numbers never end")
}
