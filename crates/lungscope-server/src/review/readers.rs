//! Human readers' verdicts on the cases: recording, showing and exporting them.

use itertools::Itertools;
use lungscope::replay::{Job, ReaderName, Verdicts};
use lungscope::{Context, Error, Result};
use serde::Serialize;

use super::{Review, ReviewedCase};
use crate::lock;

/// One reader's latest verdict on a case.
#[derive(Serialize)]
pub(crate) struct ReaderVerdict {
    reader: String,
    label: String,
    /// Whether it is the model's call or prediction, unless that is hidden.
    agrees: Option<bool>,
    blind: bool,
}

impl Review {
    /// The predictions of one subfolder as CSV, with a `reader_` column for each reader. The verdicts of the reader
    /// `reference` take the place of the labels.
    ///
    /// Fails if there is no such folder or reader, or the verdicts cannot be read.
    pub(crate) fn export(&self, subfolder: &str, reference: Option<&str>) -> Result<Vec<u8>> {
        let all = self.listed_cases()?;
        let in_folder = all.iter().filter(|listed| listed.subfolder == subfolder).map(|listed| &listed.stored);
        let cases = in_folder.filter(|stored| stored.job != Job::Unread).collect_vec();
        let Some(first) = cases.first() else {
            let folders = all.iter().map(|listed| format!("“{}”", listed.subfolder)).unique().join(", ");
            let message = format!("there are no cases in “{subfolder}”. Give as `folder` one of {folders}");
            return Err(Error::Request(message));
        };
        Verdicts::read(&first.folder)?.export(&cases, reference)
    }
}

impl ReviewedCase<'_> {
    /// Fails unless the case is still the file whose `content` a reader was shown. A scanner may use a name again.
    pub fn check_content(&self, content: &str) -> Result<()> {
        if self.stored().content.as_ref().is_some_and(|recorded| recorded != content) {
            return Err(Error::Request("another slide has taken this name. Open the case again from the list".into()));
        }
        Ok(())
    }

    /// Records that `reader` gives the case this `label`, or without one takes their verdict back. Gives all verdicts
    /// on the case once this one is on the disk. It is blind if the case is hidden from them, unless they `saw_answer`
    /// under another's name.
    ///
    /// Fails on a blank or overlong name, on a label that is not the model's, or if the folder cannot be written.
    pub fn record_verdict(
        &self,
        reader: &str,
        label: Option<&str>,
        saw_answer: bool,
        context: &Context,
    ) -> Result<Vec<ReaderVerdict>> {
        let stored = self.stored();
        let name = ReaderName::new(reader)?;
        if matches!(stored.job, Job::Unread | Job::Failed) {
            return Err(Error::Request(
                "this case has no diagnosis yet. Diagnose it, or place a scan's seed and save it".into(),
            ));
        }
        if self.is_hidden() && label.is_none() {
            return Err(Error::Request("there is no verdict to take back. Give a label".into()));
        }
        let label = label.map(|typed| self.find_label(typed, context)).transpose()?;
        let _recording = lock(&self.review.recording);
        let is_blind = self.is_hidden() && !saw_answer;
        Verdicts::record(stored, name, label, is_blind, |error| context.progress.note(&error.to_string()))?;
        let revealed = self.review.case(&self.listed.key()).map(|case| case.seen_by(reader)).transpose()?;
        Ok(revealed.as_ref().unwrap_or(self).verdicts(&Verdicts::read(&stored.folder)?))
    }

    /// Those of a folder's verdicts that are on this case.
    pub(super) fn verdicts(&self, in_folder: &Verdicts) -> Vec<ReaderVerdict> {
        let answer = &self.stored().answer;
        let verdict = |(reader, label, blind): (&str, &str, bool)| {
            let is_answer = answer.call.as_deref() == Some(label) || answer.prediction.as_deref() == Some(label);
            ReaderVerdict {
                reader: reader.into(),
                label: label.into(),
                agrees: (!self.is_hidden()).then(|| is_answer && !answer.is_declined()),
                blind,
            }
        };
        let is_shown = |reader| self.hidden_from.as_deref().is_none_or(|own| ReaderName::is_same(own, reader));
        in_folder.on(self.stored()).filter(|(reader, ..)| is_shown(*reader)).map(verdict).collect()
    }

    /// What a reader may call the case: any label of the model's tree, or without the model any that the folder has.
    pub(super) fn labels(&self, context: &Context) -> Vec<String> {
        if let Ok(model) = self.model(context) {
            return model.labels();
        }
        let all = self.review.listed_cases().unwrap_or_default();
        let names = all
            .iter()
            .filter(|listed| listed.subfolder == self.listed.subfolder)
            .filter(|listed| listed.stored.answer.estimate.is_none())
            .flat_map(|listed| {
                let answer = &listed.stored.answer;
                answer.probabilities.names().chain(&answer.call).chain(&answer.prediction).chain([&listed.stored.label])
            });
        names.filter(|name| !name.is_empty()).sorted().dedup().cloned().collect()
    }

    /// The label that was `typed` in any letter case.
    fn find_label(&self, typed: &str, context: &Context) -> Result<String> {
        let labels = self.labels(context);
        let found = labels.iter().find(|label| label.to_lowercase() == typed.trim().to_lowercase()).cloned();
        found.ok_or_else(|| Error::Request(format!("“{typed}” is no label. Give one of {}", labels.join(", "))))
    }
}
