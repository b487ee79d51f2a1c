//! An open results folder: its cases, their evidence, and readers' verdicts on them.
//!
//! The types that are serialised here are the JSON of `docs/api.md`. A case's answer always comes from the folder's own
//! files. The slide and the model, found through `sources.jsonl`, add the evidence.

mod answer;
mod blind;
mod case;
mod evidence;
mod layers;
mod listing;
mod located;
mod markers;
mod offered;
mod readers;
mod scan;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use itertools::Itertools;
use lungscope::replay::{CaseFile, OpenModel, PooledCase, Verdicts};
use lungscope::{Context, Diagnose, Diagnosis, Error, FileContext, Result};
use lungscope_ct::{Mask, Scan};
use lungscope_slide::DeepZoom;
use serde::Serialize;

pub(crate) use answer::AnswerWithTree;
pub(crate) use case::{CaseSummary, ReviewedCase};
pub(crate) use listing::ListedCase;
use listing::Listing;
use offered::OfferedFiles;
use readers::ReaderVerdict;

use crate::lock;
use crate::lru::LruCache;

/// The subfolder for the diagnoses of a folder of bare slides or scans.
const BARE_RESULTS: &str = "lungscope-results";

/// Where a [`Review`] finds its cases.
#[derive(Clone, Debug, Default)]
pub struct ReviewPaths {
    /// What `diagnose`, `train`, `evaluate`, `score` or `demo` wrote, or a folder of such folders.
    pub folder: PathBuf,
    /// The model, for cases whose model has moved or is not recorded.
    pub model: Option<PathBuf>,
    /// Files, folders or sheets, for cases whose files have moved or are not recorded. With a CT model, any other scans
    /// among them become cases that wait for a seed point.
    pub slides: Vec<PathBuf>,
}

/// An open results folder. Any number of threads may use it.
pub struct Review {
    paths: ReviewPaths,
    offered: OfferedFiles,
    /// The subfolder that the offered files would be diagnosed into, if those without a diagnosis are listed too.
    unread_into: Option<&'static str>,
    /// Whether a case's answer is hidden from a reader until they have given their verdict.
    is_blind: bool,
    /// For a scan that waits for its seed point, the series that a reader chose, by the case's key.
    chosen_series: Mutex<HashMap<String, String>>,
    listing: Mutex<Listing>,
    models: LruCache<OpenModel>,
    slides: LruCache<DeepZoom>,
    scans: LruCache<Scan>,
    masks: LruCache<Mask>,
    pooled: LruCache<PooledCase>,
    /// Held while a verdict is recorded, so that the exported table has the last one.
    recording: Mutex<()>,
    /// Held while a case is added, because some file systems cannot lock the folder.
    adding: Mutex<()>,
}

/// The reply to `GET api/cases`.
#[derive(Serialize)]
pub(crate) struct CaseList {
    cases: Vec<CaseLine>,
    synthetic: bool,
    problems: Vec<String>,
    watching: bool,
    blind: bool,
}

#[derive(Serialize)]
struct CaseLine {
    #[serde(flatten)]
    summary: CaseSummary,
    readers: Vec<ReaderVerdict>,
}

impl Review {
    /// Fails if the folder cannot be read, or if the model or the slides that were named cannot.
    pub fn open(paths: ReviewPaths, context: &Context) -> Result<Self> {
        let mut review = Self {
            paths,
            offered: OfferedFiles::default(),
            unread_into: None,
            is_blind: false,
            chosen_series: Mutex::default(),
            listing: Mutex::default(),
            models: LruCache::new(8),
            slides: LruCache::new(4),
            scans: LruCache::new(2),
            masks: LruCache::new(2),
            pooled: LruCache::new(4),
            recording: Mutex::default(),
            adding: Mutex::default(),
        };
        let paths = &review.paths;
        let model = match &paths.model {
            Some(path) => Some(review.open_model(path, None, None, context)?),
            // A folder that `train` wrote holds its model.
            None => review.open_model(&paths.folder, None, None, context).ok(),
        };
        let offered = CaseFile::find(&paths.slides, model.as_deref(), &paths.folder)?;
        if paths.model.is_some() && model.is_some_and(|model| model.reads_scans()) && !offered.is_empty() {
            fs::create_dir_all(&paths.folder).writing(&paths.folder)?;
            review.unread_into = Some("");
        }
        review.offered = OfferedFiles::new(offered);
        review.listed_cases()?;
        Ok(review)
    }

    /// If the folder has no results but those made here, lists the slides and scans that it holds.
    pub fn with_bare_files(mut self) -> Result<Self> {
        let has_results = self.listed_cases()?.iter().any(|listed| listed.subfolder != BARE_RESULTS);
        if !has_results && self.paths.slides.is_empty() {
            let folder = &self.paths.folder;
            self.offered = OfferedFiles::new(CaseFile::slides_and_scans_in(folder, &folder.join(BARE_RESULTS)));
            self.unread_into = Some(BARE_RESULTS);
            self.relist_cases()?;
        }
        Ok(self)
    }

    /// Fails, with the remedy, if there is no case to show.
    pub fn require_cases(&self) -> Result<()> {
        let listing = lock(&self.listing);
        if !listing.cases.is_empty() {
            return Ok(());
        }
        Err(match listing.problems.first() {
            Some(problem) => Error::Request(problem.clone()),
            None => Error::file(&self.paths.folder, "holds no results, slides or scans. Give a folder of those"),
        })
    }

    /// A line for each case, with the folder as it is now. `watching` says whether the server has a watched folder.
    ///
    /// Fails if the folder or its readers' verdicts cannot be read.
    pub(crate) fn case_list(&self, reader: &str, watching: bool, context: &Context) -> Result<CaseList> {
        let all = self.listed_cases()?;
        let mut cases = Vec::new();
        for in_folder in all.chunk_by(|first, second| first.subfolder == second.subfolder) {
            let verdicts = Verdicts::read(&in_folder[0].stored.folder)?;
            let unread = blind::Unread::new(reader, &verdicts, in_folder.iter());
            for listed in in_folder {
                let case = self.reviewed(listed).for_reader(&unread);
                cases.push(CaseLine { summary: case.summary(context), readers: case.verdicts(&verdicts) });
            }
        }
        if self.is_blind {
            // A sheet is often in the order of its labels.
            cases.sort_by_cached_key(|line| line.summary.key().to_owned());
        }
        let mut one_per_model = all.iter().unique_by(|&listed| (&listed.subfolder, listed.stored.model_content()));
        let has_synthetic_model = |listed| self.reviewed(listed).model(context).is_ok_and(|model| model.is_synthetic());
        let synthetic = all.iter().any(|listed| listed.stored.answer.is_from_synthetic_model())
            || one_per_model.any(has_synthetic_model);
        Ok(CaseList {
            cases,
            synthetic,
            problems: lock(&self.listing).problems.clone(),
            watching,
            blind: self.is_blind,
        })
    }

    /// The case with this key, if the folder has it.
    pub(crate) fn case(&self, key: &str) -> Option<ReviewedCase<'_>> {
        let find = || lock(&self.listing).get(key).map(|listed| self.reviewed(listed));
        find().or_else(|| {
            // It may have been added since the folder was listed.
            self.listed_cases().ok()?;
            find()
        })
    }

    pub(crate) fn reviewed(&self, listed: &Arc<ListedCase>) -> ReviewedCase<'_> {
        ReviewedCase { review: self, listed: listed.clone(), hidden_from: None }
    }

    /// All cases, read again if a folder has changed.
    pub(crate) fn listed_cases(&self) -> Result<Vec<Arc<ListedCase>>> {
        let mut listing = lock(&self.listing);
        listing.refresh(&self.paths.folder, self.unread_into.map(|subfolder| (subfolder, &self.offered)))?;
        Ok(listing.cases.clone())
    }

    /// All cases, read again whether or not a folder seems to have changed.
    pub(crate) fn relist_cases(&self) -> Result<Vec<Arc<ListedCase>>> {
        lock(&self.listing).invalidate();
        self.listed_cases()
    }

    /// Runs `job` on `case`, and adds the diagnosis to `subfolder`.
    pub(crate) fn diagnose(
        &self,
        job: Diagnose,
        case: CaseFile,
        subfolder: &str,
        context: &Context,
    ) -> Result<Diagnosis> {
        let _adding = lock(&self.adding);
        let job = Diagnose { output: Some(self.paths.folder.join(subfolder)), ..job };
        let diagnosis = case.diagnose(&job, context);
        lock(&self.listing).invalidate();
        diagnosis
    }

    /// The model at `path`, if it has the hash `content`. With a `fold`, only the ensemble members of that fold.
    fn open_model(
        &self,
        path: &Path,
        content: Option<&str>,
        fold: Option<usize>,
        context: &Context,
    ) -> Result<Arc<OpenModel>> {
        self.models.get_or_make(&format!("{:?}", (path, content, fold)), || {
            let model = OpenModel::open(path, content, context)?;
            Ok(match fold {
                Some(fold) => model.into_fold(fold),
                None => model,
            })
        })
    }
}
