//! Finds a case's file and its model, and checks that they are still the ones that gave its answer.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use super::{DeepZoom, Review, Reviewed, lock};
use crate::base::context::{Context, Silent};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::cohort::Case;
use crate::model::training_set::Exposure;
use crate::model::{Ensemble, Model};
use crate::results::folder::cases::Job;
use crate::results::folder::sources::model_file;

/// The few things of a kind that were last used, each under a name.
pub(super) struct Recent<T> {
    most: usize,
    /// The latest last.
    kept: Mutex<Vec<(String, Arc<T>)>>,
}

impl<T> Recent<T> {
    pub fn new(most: usize) -> Self {
        Self { most, kept: Mutex::default() }
    }

    /// No lock is held while a thing is made, so a slow one holds up no other.
    pub fn get_or_make(&self, name: &str, make: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
        let use_or_add = |new: Option<Arc<T>>| {
            let mut kept = lock(&self.kept);
            let thing = kept.iter().position(|(own, _)| own == name).map(|place| kept.remove(place).1).or(new)?;
            if kept.len() == self.most {
                kept.remove(0);
            }
            kept.push((name.into(), thing.clone()));
            Some(thing)
        };
        match use_or_add(None) {
            Some(thing) => Ok(thing),
            None => Ok(use_or_add(Some(Arc::new(make()?))).expect("there is one to add")),
        }
    }

    /// Drops all whose name starts like this.
    pub fn forget(&self, start: &str) {
        lock(&self.kept).retain(|(own, _)| !own.starts_with(start));
    }
}

impl Review {
    /// The model at `path`, if it has that `content`, with only what was learnt in that `round`.
    pub(super) fn open_model(
        &self,
        path: &Path,
        content: Option<&str>,
        round: Option<usize>,
        context: &Context,
    ) -> Result<Arc<Model>> {
        let path = &model_file(path);
        self.models.get_or_make(&format!("{:?}", (path, content, round)), || {
            if let Some(content) = content
                && !files::is_recorded_as(path, content)?
            {
                return Err(Error::file(
                    path,
                    "is no longer the model that gave this answer. Give that one as --model",
                ));
            }
            let mut model = Model::open(path, context.device)?;
            if let Some(round) = round.filter(|&round| round < model.rounds()) {
                let learners = model.recipe.train.learners;
                match &mut model.ensemble {
                    Ensemble::Attention(members) => *members = vec![members.swap_remove(round)],
                    Ensemble::Classical(own) => own.members = vec![own.members.swap_remove(round)],
                    Ensemble::Networks(networks) => {
                        *networks = networks.drain(round * learners..).take(learners).collect()
                    }
                }
            }
            Ok(model)
        })
    }
}

impl Reviewed<'_> {
    /// The case's slide, ready for viewing.
    ///
    /// Fails if the folder does not say where it is, or if it is gone, is another by now, or is not a slide.
    pub fn slide(&self) -> Result<Arc<DeepZoom>> {
        self.review.slides.get_or_make(&self.identity(), || match self.locate()? {
            case if !case.has_pixels() => Err(Error::file(&case.path, "holds features, and no picture")),
            case => case.open_slide().map(DeepZoom::new),
        })
    }

    /// Changes whenever the case is judged anew.
    pub(super) fn identity(&self) -> String {
        format!("{:?}", (self.entry.key(), &self.entry.content, self.entry.time))
    }

    /// The case as the job had it, with its file wherever that is now.
    pub(super) fn locate(&self) -> Result<Case> {
        let Self { review, entry } = self;
        if entry.source.as_ref().is_some_and(|source| source.is_row) {
            return Err(Error::Request("This case is a row of features, which has no picture".into()));
        }
        if let Some(case) = &entry.unread {
            return Ok(case.clone());
        }
        let recorded = entry.source.as_ref().map(|source| source.to_case(&entry.folder));
        let offered = review.offered.namesakes(entry).into_iter().map(|offered| match &recorded {
            Some(recorded) => Case { path: offered.path.clone(), ..recorded.clone() },
            None => Case { patient: entry.patient.clone(), label: entry.label.clone(), ..offered.clone() },
        });
        // The recorded place first, since there may be a great many namesakes.
        let candidates = recorded.iter().cloned().chain(offered);
        let remedy = "Say where it is with --slides";
        let mut failure = None;
        for case in candidates {
            failure.get_or_insert(match self.is_judged_file(&case) {
                Ok(true) => return Ok(case),
                Ok(false) => Error::file(
                    &case.path,
                    "has changed since it was judged, or may be another file, so it is not shown. Diagnose it again",
                ),
                Err(_) if !case.path.exists() => {
                    Error::file(&case.path, format!("is no longer where it was. {remedy}"))
                }
                Err(error) => error,
            });
        }
        let unrecorded = || Error::Request(format!("This folder does not say where the case's file is. {remedy}"));
        Err(failure.unwrap_or_else(unrecorded))
    }

    fn is_judged_file(&self, case: &Case) -> Result<bool> {
        Ok(match (self.entry.source.as_ref().and_then(|source| source.scan.as_ref()), &self.entry.content) {
            (Some(scan), _) => self.open_scan(case)?.identity() == scan.identity,
            (None, Some(content)) => case.has_content(content)?,
            (None, None) => case.path.exists(),
        })
    }

    /// The whole model of the job that judged the case.
    pub(super) fn model(&self, context: &Context) -> Result<Arc<Model>> {
        Ok(self.model_in(None, context)?.1)
    }

    /// What judged the case: for a held-out one, only the part of the model that never saw its patient.
    pub(super) fn judge(&self, case: &Case, context: &Context) -> Result<Arc<Model>> {
        let model = self.model(context)?;
        if self.entry.job != Job::HeldOut {
            return Ok(model);
        }
        match model.training_set.exposure(&case.patient_key(), "") {
            Exposure::HeldOutIn(round) if round < model.rounds() => Ok(self.model_in(Some(round), context)?.1),
            _ => Err(Error::Request("The model does not say which part of it never saw this patient".into())),
        }
    }

    /// Where the model is, and all of it or one round's part.
    pub(super) fn model_in(&self, round: Option<usize>, context: &Context) -> Result<(PathBuf, Arc<Model>)> {
        let Self { review, entry } = self;
        let content = entry.source.as_ref().map(|source| source.model_content.as_str());
        let recorded = match &entry.source {
            Some(source) => Some(entry.folder.join(&source.model)),
            None => (entry.job == Job::HeldOut).then(|| entry.folder.clone()),
        };
        let remedy = "Say where it is with --model";
        let mut failure = Error::Request(format!("This folder does not say where its model is. {remedy}"));
        for path in recorded.iter().chain(&review.place.model) {
            failure = match review.open_model(path, content, round, context) {
                Ok(model) => return Ok((path.clone(), model)),
                Err(_) if !path.exists() => Error::file(path, format!("is no longer where it was. {remedy}")),
                Err(error) => error,
            };
        }
        Err(failure)
    }

    /// The job's own cache and precision, under which its features are found again. The page shows its own progress.
    pub(super) fn as_then<'a>(&self, context: &Context<'a>) -> Context<'a> {
        let context = Context { progress: &Silent, ..context.clone() };
        let then = self.entry.source.as_ref().map(|source| {
            let precision = source.precision.parse().ok().filter(|own| context.device.precisions().contains(own));
            let cache = self.entry.folder.join(&source.cache);
            let precision = precision.unwrap_or(context.precision);
            Context { cache, precision, ..context.clone() }
        });
        then.filter(|then| then.features_folder().is_dir()).unwrap_or(context)
    }
}
