//! What a viewer needs of a results folder: its cases, their evidence, and readers' verdicts on them.
//!
//! A [`Review`] is an open folder. It gives each case as the JSON that `docs/api.md` describes. The answer always comes
//! from the folder's own files; the slide and the model, found through `sources.jsonl`, add the evidence. A [`Watch`]
//! adds to the folder each slide that a scanner finishes.

mod adding;
mod answer;
mod arrivals;
mod evidence;
mod layers;
mod located;
mod markers;
mod offered;
pub(crate) mod readers;
mod scan;
mod watch;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use itertools::Itertools;
use located::Recent;
pub use lungscope_ct::Plane;
pub use lungscope_slide::DeepZoom;
use offered::Offered;
pub use scan::Picture;
use serde_json::{Value, json};
pub use watch::Watch;

use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::cohort;
use crate::model::Model;
use crate::results::assessment::REPORT_FILE;
use crate::results::folder::cases::{Job, StoredCase};

const REPORT_LIMIT_MB: u64 = 100;
/// Some file systems date a folder this coarsely, so a listing that young may miss a change.
const DATE_STEP: Duration = Duration::from_secs(2);

/// Where a [`Review`] finds its cases.
#[derive(Clone, Debug, Default)]
pub struct Whereabouts {
    /// What `diagnose`, `train`, `evaluate`, `score` or `demo` wrote, or a folder of such folders.
    pub folder: PathBuf,
    /// The model, for cases whose own has moved or is not recorded.
    pub model: Option<PathBuf>,
    /// Files, folders or sheets, for cases whose files have moved or are not recorded. With a CT model, any other scans
    /// among them become cases that wait for a seed point.
    pub slides: Vec<PathBuf>,
}

/// An open results folder. Any number of threads may use it.
pub struct Review {
    place: Whereabouts,
    offered: Offered,
    reads_scans: bool,
    listing: Mutex<Listing>,
    models: Recent<Model>,
    slides: Recent<DeepZoom>,
    scans: Recent<lungscope_ct::Scan>,
    pooled: Recent<markers::Pooled>,
    /// Held while a verdict is recorded, so that the exported table has the last one.
    recording: Mutex<()>,
    /// Held while a case is added, as the folder's own lock is none on some file systems.
    adding: Mutex<()>,
}

/// One case of a [`Review`].
pub struct Reviewed<'a> {
    review: &'a Review,
    entry: Arc<StoredCase>,
}

#[derive(Default)]
struct Listing {
    /// Each folder's date when it was read. Files are renamed into place, which changes it.
    dates: Vec<(PathBuf, Option<SystemTime>)>,
    /// When to read again whatever the dates say.
    recheck: Option<Instant>,
    entries: Vec<Arc<StoredCase>>,
    places: HashMap<String, usize>,
    /// Why some folder could not be read.
    problems: Vec<String>,
}

impl Review {
    /// Fails if the folder cannot be read, or if the model or the slides that were named cannot.
    pub fn open(place: Whereabouts, context: &Context) -> Result<Self> {
        let mut review = Self {
            offered: Offered::default(),
            reads_scans: false,
            place,
            listing: Mutex::default(),
            models: Recent::new(8),
            slides: Recent::new(4),
            pooled: Recent::new(4),
            scans: Recent::new(2),
            recording: Mutex::default(),
            adding: Mutex::default(),
        };
        let recipe_of = |path| review.open_model(path, None, None, context).map(|model| model.recipe.clone());
        // The recipe says what a sheet's markers are, and whether a folder holds slides or scans.
        let recipe = match &review.place.model {
            Some(model) => recipe_of(model)?,
            None => recipe_of(&review.place.folder).unwrap_or_default(),
        };
        let offered = cohort::gather(&review.place.slides, &recipe, Some(&review.place.folder))?;
        review.offered = Offered::new(offered);
        review.reads_scans = review.place.model.is_some() && recipe.tiles.ct.is_some() && !review.offered.is_empty();
        if review.reads_scans {
            fs::create_dir_all(&review.place.folder).writing(&review.place.folder)?;
        }
        review.entries()?;
        Ok(review)
    }

    /// Fails, with the remedy, if there is no case to show.
    pub fn require_cases(&self) -> Result<()> {
        let listing = lock(&self.listing);
        match (listing.entries.is_empty(), listing.problems.first()) {
            (false, _) => Ok(()),
            (true, Some(problem)) => Err(Error::Request(problem.clone())),
            (true, None) => Err(Error::file(
                &self.place.folder,
                "holds no results. Give a folder that diagnose -o, train, evaluate or demo wrote",
            )),
        }
    }

    /// A line for each case, with the folder as it is now.
    ///
    /// Fails if the folder or its readers' verdicts cannot be read.
    pub fn cases(&self, context: &Context) -> Result<Value> {
        let entries = self.entries()?;
        let mut cases = Vec::new();
        for entries in entries.chunk_by(|one, other| one.set == other.set) {
            let verdicts = crate::results::folder::verdicts::Verdicts::read(&entries[0].folder)?;
            for entry in entries {
                let mut line = Reviewed { review: self, entry: entry.clone() }.line(context);
                line["readers"] = verdicts.of(entry);
                cases.push(line);
            }
        }
        let has_synthetic_model = |entry: &Arc<StoredCase>| {
            Reviewed { review: self, entry: entry.clone() }.model(context).is_ok_and(|model| model.recipe.synthetic)
        };
        let mut of_each_model =
            entries.iter().unique_by(|entry| (&entry.set, entry.source.as_ref().map(|source| &source.model_content)));
        let synthetic = entries.iter().any(|entry| entry.answer.is_from_synthetic_model())
            || of_each_model.any(has_synthetic_model);
        Ok(json!({ "cases": cases, "synthetic": synthetic, "problems": lock(&self.listing).problems }))
    }

    /// The case with this key, if the folder has it.
    pub fn case(&self, key: &str) -> Option<Reviewed<'_>> {
        let find = || {
            let listing = lock(&self.listing);
            listing.places.get(key).map(|&place| listing.entries[place].clone())
        };
        find().or_else(|| self.entries().ok().and_then(|_| find())).map(|entry| Reviewed { review: self, entry })
    }

    /// All cases, read again if a folder has changed.
    fn entries(&self) -> Result<Vec<Arc<StoredCase>>> {
        let date = |folder: &Path| fs::metadata(folder).and_then(|folder| folder.modified()).ok();
        let mut listing = lock(&self.listing);
        let is_current = listing.dates.iter().all(|(folder, then)| date(folder) == *then);
        if listing.dates.is_empty() || !is_current || listing.recheck.is_some_and(|time| time <= Instant::now()) {
            let root = &self.place.folder;
            let within = fs::read_dir(root).reading(root)?.flatten().filter(|entry| entry.path().is_dir());
            let sets = within.map(|entry| entry.file_name().to_string_lossy().into_owned()).sorted();
            let mut fresh =
                Listing { recheck: (!is_current).then(|| Instant::now() + DATE_STEP), ..Listing::default() };
            for set in std::iter::once(String::new()).chain(sets) {
                let folder = root.join(&set);
                fresh.dates.push((folder.clone(), date(&folder)));
                match crate::results::folder::cases::read(&folder, &set) {
                    Ok(entries) => fresh.entries.extend(entries.into_iter().map(Arc::new)),
                    Err(error) => fresh.problems.push(error.to_string()),
                }
            }
            if self.reads_scans {
                let unread = self.offered.unread(root, &fresh.entries);
                fresh.entries.extend(unread.into_iter().map(Arc::new));
            }
            fresh.places = fresh.entries.iter().map(|entry| entry.key()).zip(0..).collect();
            *listing = fresh;
        }
        Ok(listing.entries.clone())
    }

    /// All cases, read again at once.
    fn fresh_entries(&self) -> Result<Vec<Arc<StoredCase>>> {
        self.forget_listing();
        self.entries()
    }

    fn forget_listing(&self) {
        let listing = &mut *lock(&self.listing);
        listing.dates.clear();
        listing.places.clear();
    }
}

impl Reviewed<'_> {
    /// The recorded answer, and what else there is to see of the case.
    ///
    /// Fails if its readers' verdicts cannot be read. A slide or a model that is gone is only mentioned.
    pub fn describe(&self, context: &Context) -> Result<Value> {
        let Self { review, entry } = self;
        // Opened afresh, so that a slide that was replaced meanwhile is noticed.
        review.slides.forget(&self.identity());
        review.scans.forget(&self.identity());
        let model = self.model(context);
        let picture = if self.is_scan() { self.describe_scan() } else { self.describe_slide() };
        let lacking = [model.as_ref().err(), picture.as_ref().err()].into_iter().flatten().map(Error::without_folder);
        let lacking = lacking.collect_vec();
        let model = model.ok();
        let classes = model.as_ref().map(|model| &model.classes);
        let mut answer = entry.answer.clone().with_tree(classes);
        answer.notes.extend(model.iter().flat_map(|model| model.cautions.clone()));

        let mut description = self.line(context);
        let more = json!({
            "answer": answer,
            "slide": picture.as_ref().ok().filter(|_| !self.is_scan()),
            "scan": picture.as_ref().ok().filter(|_| self.is_scan()),
            "markers": model.as_ref().map_or(Vec::new(), |model| self.markers(model)),
            "labels": self.labels(context),
            "readers": crate::results::folder::verdicts::Verdicts::read(&entry.folder)?.of(entry),
            "synthetic": entry.answer.is_from_synthetic_model() || model.as_ref().is_some_and(|model| model.recipe.synthetic),
            "has_report": self.report_path().is_some(),
            "lacking": lacking,
        });
        more.as_object().into_iter().flatten().for_each(|(name, value)| description[name] = value.clone());
        Ok(description)
    }

    /// The HTML report of a diagnosis, or else of the case's cohort.
    ///
    /// Fails if there is none.
    pub fn report(&self) -> Result<String> {
        let missing = || Error::Request(format!("{} has no report", self.entry.name));
        files::read_text(&self.report_path().ok_or_else(missing)?, REPORT_LIMIT_MB)
    }

    fn describe_slide(&self) -> Result<Value> {
        let zoom = self.slide()?;
        let given = self.locate()?.mpp;
        let info = zoom.slide().info();
        Ok(json!({ "width": info.width, "height": info.height, "mpp": given.or(info.stated_mpp.map(|mpp| mpp.0)) }))
    }

    fn report_path(&self) -> Option<PathBuf> {
        match self.entry.job {
            Job::Diagnosis | Job::Unread => self.entry.file("html"),
            _ => Some(self.entry.folder.join(REPORT_FILE)).filter(|path| path.is_file()),
        }
    }

    fn line(&self, context: &Context) -> Value {
        let StoredCase { set, job, name, patient, label, answer, time, .. } = &*self.entry;
        json!({
            "key": self.entry.key(),
            "case": name,
            "content": self.entry.content,
            "folder": set,
            "job": job,
            "time": time,
            "patient": patient,
            "label": label,
            "status": answer.status,
            "call": answer.call,
            "prediction": answer.prediction,
            "confidence": answer.prediction.as_ref().and_then(|class| answer.probability(class)),
            "wrong": self.is_wrong(context),
        })
    }

    /// Unknown without a label and a prediction.
    fn is_wrong(&self, context: &Context) -> Option<bool> {
        let StoredCase { label, answer, .. } = &*self.entry;
        let prediction = answer.prediction.as_ref().filter(|_| !label.is_empty() && !answer.is_declined())?;
        if label == prediction || answer.probabilities.is_empty() || answer.probabilities.contains_key(label) {
            return Some(label != prediction);
        }
        // Only the model knows aliases, and that LUAD is right for a case labelled NSCLC.
        let tree = &self.model(context).ok()?.classes.tree;
        let found = tree.find(label).zip(tree.find(prediction));
        Some(!found.is_some_and(|(label, own)| tree.is_within(own, label) || tree.is_within(label, own)))
    }
}

/// A request that panicked has left nothing half done that matters to the next.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
