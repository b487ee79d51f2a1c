//! Readers' verdicts: kept for good in `verdicts.jsonl`, and exported as the `reader_` columns that `score` reads.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use itertools::Itertools;
use lungscope_report::{Cell, CsvWriter};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::cases::{self, StoredCase};
use super::journal;
use crate::base::error::Result;
use crate::base::files::{self, Lock};
use crate::base::table::key;

pub(crate) const JOURNAL: &str = "verdicts.jsonl";
const TABLE: &str = "predictions_with_readers.csv";

/// It holds the class and not just "agree", so that it still stands when the case is diagnosed again.
#[derive(Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub case: String,
    /// Tells the case from a later slide of the same name.
    pub content: Option<String>,
    pub reader: String,
    /// Nothing if the reader took their verdict back.
    pub label: Option<String>,
    /// Seconds since 1970.
    pub time: u64,
}

/// One folder's verdicts.
#[derive(Default)]
pub(crate) struct Verdicts {
    /// By case, oldest first.
    all: HashMap<String, Vec<Verdict>>,
    /// As each was first spelt.
    pub readers: Vec<String>,
}

impl Verdicts {
    pub fn read(folder: &Path) -> Result<Self> {
        let all = journal::read::<Verdict>(&folder.join(JOURNAL))?;
        let readers = all.iter().map(|verdict| verdict.reader.clone()).unique_by(|reader| key(reader)).collect();
        Ok(Self { readers, all: all.into_iter().into_group_map_by(|verdict| verdict.case.clone()) })
    }

    /// Each reader's last word on the case.
    pub fn of(&self, entry: &StoredCase) -> Value {
        let own = self.readers.iter().filter_map(|reader| Some((reader, self.label(entry, reader)?)));
        let agrees =
            |label| [&entry.answer.call, &entry.answer.prediction].iter().any(|own| own.as_deref() == Some(label));
        own.map(|(reader, label)| {
            json!({ "reader": reader, "label": label, "agrees": agrees(label) && !entry.answer.is_declined() })
        })
        .collect()
    }

    fn label(&self, entry: &StoredCase, reader: &str) -> Option<&str> {
        let is_own = |verdict: &&Verdict| {
            let contents = verdict.content.as_ref().zip(entry.content.as_ref());
            key(&verdict.reader) == key(reader) && contents.is_none_or(|(then, now)| then == now)
        };
        self.all.get(&entry.id)?.iter().rfind(is_own)?.label.as_deref()
    }

    /// `predictions.csv` with a column for each reader, but for `reference`, whose verdicts become the labels.
    /// It has the classes of all the entries' models, and any further `classes`.
    pub fn write(
        &self,
        entries: &[impl Borrow<StoredCase>],
        classes: &[String],
        reference: Option<&str>,
        out: impl Write,
    ) -> io::Result<()> {
        let entries: Vec<&StoredCase> = entries.iter().map(Borrow::borrow).collect();
        let classes = entries.iter().flat_map(|entry| entry.answer.probabilities.keys()).chain(classes);
        let classes = classes.unique().collect_vec();
        let has_read = |reader: &&String| entries.iter().any(|entry| self.label(entry, reader).is_some());
        let readers = self.readers.iter().filter(|reader| Some(key(reader)) != reference.map(key));
        let readers = readers.filter(has_read).collect_vec();
        let header = ["case", "patient", "label", "prediction", "call", "status"].map(String::from).into_iter();
        let header = header.chain(classes.iter().map(|class| format!("p_{class}")));
        let header = header.chain(readers.iter().map(|reader| format!("reader_{reader}"))).collect_vec();
        let mut table = CsvWriter::new(out);
        table.row(header.iter().map(|name| Cell::Text(name)))?;
        for entry in entries {
            let answer = &entry.answer;
            let label = |reader| self.label(entry, reader).unwrap_or_default();
            let status = answer.status.map(|status| status.to_string());
            let own = [&answer.prediction, &answer.call, &status].map(|text| text.as_deref().unwrap_or_default());
            let texts = [&*entry.name, &entry.patient, reference.map_or(&*entry.label, label)].into_iter().chain(own);
            let chances = classes.iter().map(|class| answer.probability(class).map_or(Cell::Text(""), Cell::Number));
            let verdicts = readers.iter().map(|reader| Cell::Text(label(reader)));
            table.row(texts.map(Cell::Text).chain(chances).chain(verdicts))?;
        }
        table.finish()
    }
}

/// Brings `predictions_with_readers.csv` up to date, if anyone has given a verdict in the folder.
pub(crate) fn write_table(folder: &Path) -> Result<()> {
    if !folder.join(JOURNAL).exists() {
        return Ok(());
    }
    // A reader cannot wait for a job to release the folder. Whoever writes last must have read last, though.
    let path = folder.join(TABLE);
    let _lock = Lock::file_when_free(&path)?;
    let verdicts = Verdicts::read(folder)?;
    let entries = cases::read(folder, "")?;
    files::write_with(&path, |out| verdicts.write(&entries, &[], None, out))
}
