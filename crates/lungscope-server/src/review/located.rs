//! Finds a case's file and its model, and checks that they are still the ones that gave its answer.

use std::path::PathBuf;
use std::sync::Arc;

use lungscope::replay::{CaseFile, Job, OpenModel};
use lungscope::{Context, Error, Result};
use lungscope_slide::DeepZoom;

use super::ReviewedCase;

impl ReviewedCase<'_> {
    /// The case's slide, ready for viewing.
    ///
    /// Fails if the folder does not say where it is, or if it is gone, has been replaced, or is not a slide.
    pub fn slide(&self) -> Result<Arc<DeepZoom>> {
        self.review.slides.get_or_make(&self.cache_key(), || {
            let file = self.locate()?;
            if !file.has_pixels() {
                return Err(Error::file(file.path(), "holds features, and no picture"));
            }
            file.open_slide().map(DeepZoom::new)
        })
    }

    /// Changes whenever the case is diagnosed again.
    pub(super) fn cache_key(&self) -> String {
        let stored = self.stored();
        format!("{:?}", (self.listed.key(), &stored.content, stored.time, self.chosen_series()))
    }

    /// The case as the job had it, with its file wherever that is now.
    pub(super) fn locate(&self) -> Result<CaseFile> {
        let stored = self.stored();
        if stored.is_row() {
            return Err(Error::Request("This case is a row of features, which has no picture".into()));
        }
        if let Some(file) = &self.listed.unread {
            return Ok(self.chosen_series().map_or_else(|| file.clone(), |series| file.clone().with_series(&series)));
        }
        if stored.job == Job::Failed {
            return Err(Error::Request("This slide could not be read".into()));
        }
        let offered = self.review.offered.namesakes(stored).into_iter().map(|found| stored.moved_to(found));
        let remedy = "Say where it is with --slides";
        let mut first_failure = None;
        // The recorded path is tried first, since there may be a great many namesakes.
        for file in stored.recorded_file().into_iter().chain(offered) {
            let path = file.path();
            let failure = match self.has_recorded_content(&file) {
                Ok(true) => return Ok(file),
                Ok(false) => Error::file(
                    path,
                    "has changed since the model read it, or may be another file, so it is not shown. Diagnose it again",
                ),
                Err(_) if !path.exists() => Error::file(path, format!("is no longer where it was. {remedy}")),
                Err(error) => error,
            };
            first_failure.get_or_insert(failure);
        }
        let unrecorded = || Error::Request(format!("This folder does not say where the case's file is. {remedy}"));
        Err(first_failure.unwrap_or_else(unrecorded))
    }

    fn has_recorded_content(&self, file: &CaseFile) -> Result<bool> {
        let stored = self.stored();
        if let Some(scan) = stored.scan() {
            Ok(self.open_scan(file)?.identity() == scan.identity)
        } else if let Some(content) = &stored.content {
            file.has_content(content)
        } else {
            Ok(file.path().exists())
        }
    }

    /// The whole model of the job that answered the case.
    pub(super) fn model(&self, context: &Context) -> Result<Arc<OpenModel>> {
        self.locate_model(None, context).map(|(_, model)| model)
    }

    /// What gave the answer. For a held-out case, that is only the ensemble members that never saw its patient.
    pub(super) fn answering_model(&self, file: &CaseFile, context: &Context) -> Result<Arc<OpenModel>> {
        let model = self.model(context)?;
        if self.stored().job != Job::HeldOut || model.is_adapted() {
            return Ok(model);
        }
        let fold = model.fold_holding_out(file)?;
        self.locate_model(Some(fold), context).map(|(_, model)| model)
    }

    /// Where the model is, and either all of it or the ensemble members of one fold.
    pub(super) fn locate_model(&self, fold: Option<usize>, context: &Context) -> Result<(PathBuf, Arc<OpenModel>)> {
        let stored = self.stored();
        let remedy = "Say where it is with --model";
        let mut failure = Error::Request(format!("This folder does not say where its model is. {remedy}"));
        for path in stored.model_path().iter().chain(&self.review.paths.model) {
            failure = match self.review.open_model(path, stored.model_content(), fold, context) {
                Ok(model) => return Ok((path.clone(), model)),
                Err(_) if !path.exists() => Error::file(path, format!("is no longer where it was. {remedy}")),
                Err(error) => error,
            };
        }
        Err(failure)
    }
}
