//! The tables of a folder of diagnoses. They are made from all its `<id>.json`, whichever job wrote those.

use std::collections::HashMap;
use std::path::Path;

use itertools::Itertools;
use lungscope_report::{Cell, CsvWriter};

use super::cases::{self, StoredCase};
use super::failures;
use super::verdicts::{self, Verdicts};
use crate::base::error::Result;
use crate::base::files;
use crate::results::predictions;

const PATTERNS_FILE: &str = "patterns.csv";

/// What a new row says of a case that its JSON does not, since reports get passed on.
pub(crate) struct AddedRow {
    pub name: String,
    pub patient: String,
    pub label: String,
}

/// Writes `predictions.csv`, `patterns.csv` and `predictions_with_readers.csv`. The caller holds the folder's lock.
///
/// Gives the cases in the order of the rows.
/// Earlier rows keep their order, and the `added` come last. Each of `classes` has a column even if it stays blank.
pub(crate) fn write(folder: &Path, added: &[AddedRow], classes: &[String]) -> Result<Vec<StoredCase>> {
    let mut cases = cases::read_diagnoses(folder)?;
    let unreadable = failures::as_cases(folder);
    if cases.is_empty() && unreadable.is_empty() {
        return Ok(cases);
    }
    let index_by_name: HashMap<_, _> = added.iter().enumerate().map(|(index, row)| (&row.name, index)).collect();
    // `sources.jsonl` has these too, but not every file system lets it grow.
    for case in &mut cases {
        if let Some(&index) = index_by_name.get(&case.name) {
            case.patient.clone_from(&added[index].patient);
            case.label.clone_from(&added[index].label);
        }
    }
    cases.sort_by_cached_key(|case| (index_by_name.get(&case.name).copied(), case.table_line.unwrap_or(u64::MAX)));
    let table = folder.join(predictions::FILE_NAME);
    files::write_with(&table, |out| {
        Verdicts::default().write_csv(&cases.iter().chain(&unreadable).collect_vec(), classes, None, out)
    })?;
    write_patterns(folder, &cases)?;
    verdicts::write_table(folder)?;
    Ok(cases)
}

/// Writes a row for each case that a model of growth patterns read.
fn write_patterns(folder: &Path, cases: &[StoredCase]) -> Result<()> {
    let path = folder.join(PATTERNS_FILE);
    let rows = cases.iter().filter_map(|case| Some((&case.name, case.answer.growth.as_ref()?))).collect_vec();
    if rows.is_empty() {
        // An earlier table's last case may have been diagnosed again without them.
        std::fs::remove_file(path).ok();
        return Ok(());
    }
    let patterns = rows.iter().flat_map(|(_, growth)| growth.patterns.names()).map(String::as_str);
    let patterns = patterns.sorted().dedup().collect_vec();
    files::write_with(&path, |out| {
        let mut table = CsvWriter::new(out);
        let header = ["case", "predominant", "secondary", "grade", "grade_is_borderline"];
        table.row(header.iter().chain(&patterns).copied().map(Cell::Text))?;
        for (case, growth) in &rows {
            let predominant = growth.predominant.as_deref().unwrap_or_default();
            let secondary = growth.secondary.as_deref().unwrap_or_default();
            let grade = growth.grade.map_or(String::new(), |grade| grade.to_string());
            let is_borderline = growth.grade_is_borderline.to_string();
            let texts = [case, predominant, secondary, &grade, &is_borderline];
            let share = |name: &&str| growth.patterns.get(name).map_or(Cell::Text(""), |share| Cell::Number(*share));
            table.row(texts.into_iter().map(Cell::Text).chain(patterns.iter().map(share)))?;
        }
        table.finish()
    })
}
