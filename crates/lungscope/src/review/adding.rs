//! Adds one diagnosis to a folder that is under review.

use super::{Review, lock};
use crate::base::context::Context;
use crate::base::error::Result;
use crate::cohort::Case;
use crate::{Diagnose, Diagnosis};

impl Review {
    /// Runs `job` on `case`, into the folder called `set`.
    pub(super) fn diagnose(&self, job: Diagnose, case: Case, set: &str, context: &Context) -> Result<Diagnosis> {
        let _adding = lock(&self.adding);
        let mut result = None;
        let job = Diagnose { output: Some(self.place.folder.join(set)), ..job };
        job.run_case(case, context, |own| result = Some(own))?;
        self.forget_listing();
        result.expect("one case gives one result")
    }
}
