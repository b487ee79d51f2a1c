//! A reader study: a case's answer, label and verdicts stay on the server until the reader has given their own.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use lungscope::Result;
use lungscope::replay::Verdicts;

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

impl ReviewedCase<'_> {
    /// The case as `reader` may see it. Fails if the folder's verdicts cannot be read.
    pub fn seen_by(self, reader: &str) -> Result<Self> {
        if !self.review.is_blind {
            return Ok(self);
        }
        let verdicts = Verdicts::read(&self.stored().folder)?;
        Ok(self.for_reader(reader, &verdicts))
    }

    /// The same, given the folder's `verdicts`.
    pub(super) fn for_reader(self, reader: &str, verdicts: &Verdicts) -> Self {
        if !self.review.is_blind || verdicts.has_read(self.stored(), reader) {
            return self;
        }
        let ListedCase { subfolder, stored, unread } = &*self.listed;
        let listed =
            ListedCase { subfolder: subfolder.clone(), stored: stored.without_answer(), unread: unread.clone() };
        Self { listed: Arc::new(listed), is_hidden: true, ..self }
    }

    pub fn is_hidden(&self) -> bool {
        self.is_hidden
    }
}

/// A case's place in an order that says nothing about it.
pub(super) fn shuffled_place(key: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    key.hash(&mut hasher);
    hasher.finish()
}
