//! The tables of a folder of diagnoses. They are made from all its `<id>.json`, whichever job wrote those.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use serde::Deserialize;

use super::cases::{
    StoredCase, {self},
};
use super::verdicts::{
    Verdicts, {self},
};
use crate::base::error::Result;
use crate::base::files;
use crate::results::patterns::{
    GrowthRow, {self},
};
use crate::results::predictions;

/// What a row says of a case that its JSON does not, since reports get passed on.
pub(crate) struct Listed {
    pub name: String,
    pub patient: String,
    pub label: String,
}

/// Writes `predictions.csv`, `patterns.csv` and `predictions_with_readers.csv`. The caller holds the folder's lock.
///
/// Earlier rows keep their order, and the `added` come last. Each of `classes` has a column even if it stays blank.
pub(crate) fn write(folder: &Path, added: &[Listed], classes: &[String]) -> Result<()> {
    let mut entries = cases::read_diagnoses(folder, "")?;
    if entries.is_empty() {
        return Ok(());
    }
    let added: HashMap<_, _> = added.iter().enumerate().map(|(turn, own)| (&own.name, (turn, own))).collect();
    // `sources.jsonl` has these too, but not every file system lets it grow.
    for entry in &mut entries {
        if let Some((_, listed)) = added.get(&entry.name) {
            (entry.patient, entry.label) = (listed.patient.clone(), listed.label.clone());
        }
    }
    entries.sort_by_cached_key(|entry| (added.get(&entry.name).map(|(turn, _)| *turn), entry.row.unwrap_or(u64::MAX)));
    let table = folder.join(predictions::FILE_NAME);
    files::write_with(&table, |out| Verdicts::default().write(&entries, classes, None, out))?;
    let growth = |entry: &StoredCase| Some((entry.name.clone(), GrowthRow::deserialize(&entry.answer.rest).ok()?));
    patterns::write_table(folder, &entries.iter().filter_map(growth).collect_vec())?;
    verdicts::write_table(folder)
}
