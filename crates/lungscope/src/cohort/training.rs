//! The cases of a cohort that can be trained on, and those that had to be left out.

use super::Case;
use super::annotations::labels::TileLabels;
use super::split::Subject;
use crate::base::context::Context;
use crate::base::error::{Error, Result};

/// A case whose label is in the tree and whose file opens.
pub(crate) struct TrainingCase {
    pub case: Case,
    pub fingerprint: String,
    /// A number that it shares with its near-duplicates, if it has any under another patient.
    pub near_duplicates: Option<usize>,
    /// Unknown unless the head learns from labelled tiles.
    pub labels: TileLabels,
}

impl AsRef<Case> for TrainingCase {
    fn as_ref(&self) -> &Case {
        &self.case
    }
}

pub(crate) struct TrainingCohort {
    /// In an order that does not depend on the sheet's.
    pub cases: Vec<TrainingCase>,
    /// With its error, each case that was left out.
    pub failures: Vec<(Case, Error)>,
}

impl TrainingCohort {
    /// Gives what `read` makes of each case, and leaves out the cases for which it fails.
    pub fn read_each<T: Send>(
        &mut self,
        stage: &str,
        context: &Context,
        read: impl Fn(&TrainingCase) -> Result<T> + Sync,
    ) -> Vec<T> {
        let mut results = Vec::new();
        context.for_each_case(stage, &self.cases, read, |_, result| results.push(result));
        let mut values = Vec::new();
        for (entry, result) in std::mem::take(&mut self.cases).into_iter().zip(results) {
            match result {
                Ok(value) => {
                    self.cases.push(entry);
                    values.push(value);
                }
                Err(error) => self.failures.push((entry.case, error)),
            }
        }
        values
    }
}

/// Sets [`Case::counted_as`] where a case is in another patient's group. Resampling copies apart would narrow every
/// interval.
pub(crate) fn mark_linked_patients(entries: &mut [TrainingCase], subjects: &[Subject]) {
    for (index, subject) in subjects.iter().enumerate() {
        let first = &entries[subject.group].case;
        if first.patient_key() != entries[index].case.patient_key() {
            entries[index].case.counted_as = Some(first.patient_name().into());
        }
    }
}
