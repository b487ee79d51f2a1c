//! Readers' verdicts: kept for good in `verdicts.jsonl`, and exported as the `reader_` columns that `score` reads.

use std::time::{SystemTime, UNIX_EPOCH};

use itertools::Itertools;
use serde_json::Value;

use super::{Review, Reviewed, lock};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::table::key;
use crate::results::folder::cases::Job;
use crate::results::folder::journal;
use crate::results::folder::verdicts::{JOURNAL, Verdict, Verdicts, write_table};

const LONGEST_NAME: usize = 60;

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
            return Err(Error::Request("this scan has no diagnosis yet. Place a seed and save it first".into()));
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
