//! `.unreadable`: the slides that a watcher could not read, so that the folder's list and table still have them.

use std::collections::BTreeMap;
use std::path::Path;

use super::answer::Answer;
use super::cases::{Job, StoredCase};
use crate::base::error::{FileContext, Result};
use crate::base::files;

const FILE_NAME: &str = ".unreadable";
const SIZE_LIMIT_MB: u64 = 10;
/// In the `status` column.
pub(super) const STATUS: &str = "unreadable";

/// Each file's name, with the cause.
pub type Failures = BTreeMap<String, String>;

/// A folder without the file has none.
pub fn read_failures(folder: &Path) -> Failures {
    let text = files::read_text(&folder.join(FILE_NAME), SIZE_LIMIT_MB);
    text.ok().and_then(|text| serde_json::from_str(&text).ok()).unwrap_or_default()
}

pub(crate) fn write(folder: &Path, failures: &Failures) -> Result<()> {
    let path = folder.join(FILE_NAME);
    files::write(&path, serde_json::to_vec_pretty(failures).writing(&path)?)
}

pub(super) fn as_cases(folder: &Path) -> Vec<StoredCase> {
    let case = |(file, explanation): (String, String)| {
        let name = file.replace(['/', '\\'], "_");
        let answer = Answer { explanation, ..Answer::default() };
        StoredCase { folder: folder.into(), job: Job::Failed, id: name.clone(), name, answer, ..StoredCase::default() }
    };
    read_failures(folder).into_iter().map(case).collect()
}
