//! Readers' verdicts: kept for good in `verdicts.jsonl`, and exported as the `reader_` columns that `score` reads.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::io::{
    Write, {self},
};
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use lungscope_report::{Cell, CsvWriter};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::folder::{
    Entry, Job, {self},
};
use super::{Review, Reviewed, journal, lock};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files::{
    Lock, {self},
};
use crate::base::table::key;

const JOURNAL: &str = "verdicts.jsonl";
const TABLE: &str = "predictions_with_readers.csv";
const LONGEST_NAME: usize = 60;

/// It holds the class and not just "agree", so that it still stands when the case is diagnosed again.
#[derive(Serialize, Deserialize)]
struct Verdict {
    case: String,
    /// Tells the case from a later slide of the same name.
    content: Option<String>,
    reader: String,
    /// Nothing if the reader took their verdict back.
    label: Option<String>,
    /// Seconds since 1970.
    time: u64,
}

/// One folder's verdicts.
#[derive(Default)]
pub(super) struct Verdicts {
    /// By case, oldest first.
    all: HashMap<String, Vec<Verdict>>,
    /// As each was first spelt.
    readers: Vec<String>,
}

impl Verdicts {
    pub fn read(folder: &Path) -> Result<Self> {
        let all = journal::read::<Verdict>(&folder.join(JOURNAL))?;
        let readers = all.iter().map(|verdict| verdict.reader.clone()).unique_by(|reader| key(reader)).collect();
        Ok(Self { readers, all: all.into_iter().into_group_map_by(|verdict| verdict.case.clone()) })
    }

    /// Each reader's last word on the case.
    pub fn of(&self, entry: &Entry) -> Value {
        let own = self.readers.iter().filter_map(|reader| Some((reader, self.label(entry, reader)?)));
        let agrees =
            |label| [&entry.answer.call, &entry.answer.prediction].iter().any(|own| own.as_deref() == Some(label));
        own.map(|(reader, label)| {
            json!({ "reader": reader, "label": label, "agrees": agrees(label) && !entry.answer.is_declined() })
        })
        .collect()
    }

    fn label(&self, entry: &Entry, reader: &str) -> Option<&str> {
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
        entries: &[impl Borrow<Entry>],
        classes: &[String],
        reference: Option<&str>,
        out: impl Write,
    ) -> io::Result<()> {
        let entries: Vec<&Entry> = entries.iter().map(Borrow::borrow).collect();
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
    let entries = folder::read(folder, "")?;
    files::write_with(&path, |out| verdicts.write(&entries, &[], None, out))
}

impl Review {
    /// The predictions of one of the review's folders, with a `reader_` column for each reader. The verdicts of
    /// `reference` take the place of the labels.
    ///
    /// Fails if there is no such folder or reader, or the verdicts cannot be read.
    pub fn export(&self, folder: &str, reference: Option<&str>) -> Result<Vec<u8>> {
        let all = self.entries()?;
        let mut table = Vec::new();
        let entries = all.iter().filter(|entry| entry.set == folder && entry.job != Job::Unread).cloned().collect_vec();
        let Some(first) = entries.first() else {
            let folders = all.iter().map(|entry| format!("“{}”", entry.set)).unique().join(", ");
            return Err(Error::Request(format!("there are no cases in “{folder}”. Give as `folder` one of {folders}")));
        };
        let verdicts = Verdicts::read(&first.folder)?;
        if let Some(name) = reference.filter(|name| !verdicts.readers.iter().any(|reader| key(reader) == key(name))) {
            return Err(Error::Request(format!("“{name}” has given no verdict in this folder")));
        }
        verdicts.write(&entries, &[], reference, &mut table).expect("memory takes any table");
        Ok(table)
    }
}

impl Reviewed<'_> {
    /// Fails unless the case is still the file whose `content` a reader was shown. A scanner may use a name again.
    pub fn check_is(&self, content: &str) -> Result<()> {
        let refusal = || Error::Request("another slide has taken this name. Open the case again from the list".into());
        self.entry.content.as_ref().filter(|own| *own != content).map_or(Ok(()), |_| Err(refusal()))
    }

    /// Records that `reader` takes the case for `label`, or without one takes their verdict back. Gives all verdicts
    /// on the case once this one is on the disk.
    ///
    /// Fails on a blank or overlong name, on a label that is not the model's, or if the folder cannot be written.
    pub fn record(&self, reader: &str, label: Option<&str>, context: &Context) -> Result<Value> {
        let Self { review, entry } = self;
        let reader = reader.split_whitespace().join(" ");
        if key(&reader).is_empty() || reader.chars().count() > LONGEST_NAME || reader.contains(char::is_control) {
            return Err(Error::Request(format!(
                "give the reader's name or initials, in up to {LONGEST_NAME} characters"
            )));
        }
        if entry.job == Job::Unread {
            return Err(Error::Request(
                "this scan has no diagnosis yet. SplitAssignment a seed and save it first".into(),
            ));
        }
        let labels = self.labels(context);
        let known = |label: &str| {
            let unknown = || Error::Request(format!("“{label}” is no label. Give one of {}", labels.join(", ")));
            labels.iter().find(|own| own.to_lowercase() == label.trim().to_lowercase()).cloned().ok_or_else(unknown)
        };
        let label = label.map(known).transpose()?;
        let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
        let verdict = Verdict { case: entry.id.clone(), content: entry.content.clone(), reader, label, time };
        let _recording = lock(&review.recording);
        journal::append(&entry.folder.join(JOURNAL), &verdict)?;
        // The verdict is safe by now, even if a spreadsheet holds the table open.
        if let Err(error) = write_table(&entry.folder) {
            context.progress.note(&error.to_string());
        }
        Ok(Verdicts::read(&entry.folder)?.of(entry))
    }

    /// What a reader may call the case: any label of the model's tree, or without the model any that the folder has.
    pub(super) fn labels(&self, context: &Context) -> Vec<String> {
        if let Ok(model) = self.model(context) {
            return model.classes.tree.names().map(String::from).collect();
        }
        let entries = self.review.entries().unwrap_or_default();
        let names = entries.iter().filter(|entry| entry.set == self.entry.set).flat_map(|entry| {
            let answer = &entry.answer;
            answer.probabilities.keys().chain(&answer.call).chain(&answer.prediction).chain([&entry.label])
        });
        names.filter(|name| !name.is_empty()).unique().cloned().collect()
    }
}
