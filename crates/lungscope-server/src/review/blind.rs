//! A reader study: a case's answer, label, names and verdicts stay on the server until the reader has given their own.

use std::collections::HashSet;
use std::sync::Arc;

use lungscope::Result;
use lungscope::replay::{Job, Verdicts};

use super::{ListedCase, Review, ReviewedCase};

impl Review {
    /// The same review for a blind reader study.
    pub fn blind(self) -> Self {
        Self { is_blind: true, ..self }
    }

    pub(crate) fn is_blind(&self) -> bool {
        self.is_blind
    }
}

/// What one reader has still to read in one folder.
pub(super) struct Unread<'a> {
    reader: &'a str,
    verdicts: &'a Verdicts,
    /// One case's label and answer would give away those of the patient's others.
    patients: HashSet<String>,
}

impl<'a> Unread<'a> {
    pub fn new<'c>(reader: &'a str, verdicts: &'a Verdicts, cases: impl Iterator<Item = &'c Arc<ListedCase>>) -> Self {
        let answered = cases.map(|listed| &listed.stored).filter(|case| !matches!(case.job, Job::Unread | Job::Failed));
        let unread = answered.filter(|case| !case.patient.is_empty() && !verdicts.has_read(case, reader));
        Self { reader, verdicts, patients: unread.map(|case| case.patient_key()).collect() }
    }
}

impl ReviewedCase<'_> {
    /// The case as `reader` may see it. Fails if the folder or its verdicts cannot be read.
    pub fn seen_by(self, reader: &str) -> Result<Self> {
        if !self.review.is_blind {
            return Ok(self);
        }
        let verdicts = Verdicts::read(&self.stored().folder)?;
        let all = self.review.listed_cases()?;
        let in_folder = all.iter().filter(|listed| listed.subfolder == self.listed.subfolder);
        let unread = Unread::new(reader, &verdicts, in_folder);
        Ok(self.for_reader(&unread))
    }

    /// The same, given what the reader has left in its folder.
    pub(super) fn for_reader(self, unread: &Unread) -> Self {
        let ListedCase { subfolder, stored, unread: file } = &*self.listed;
        let is_read =
            unread.verdicts.has_read(stored, unread.reader) && !unread.patients.contains(&stored.patient_key());
        if !self.review.is_blind || is_read {
            return self;
        }
        let listed = ListedCase { subfolder: subfolder.clone(), stored: stored.without_answer(), unread: file.clone() };
        Self { listed: Arc::new(listed), hidden_from: Some(unread.reader.into()), ..self }
    }

    pub fn is_hidden(&self) -> bool {
        self.hidden_from.is_some()
    }

    /// Whether its report may be shown. A cohort's gives the labels of other cases.
    pub fn shows_report(&self) -> bool {
        !self.review.is_blind || (!self.is_hidden() && self.stored().job == Job::Diagnosis)
    }
}
