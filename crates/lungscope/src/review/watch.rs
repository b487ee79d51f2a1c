//! Diagnoses each slide that a scanner finishes, and tells how the answer stands meanwhile.
//!
//! It keeps no list of its own: a slide is done when the results folder has a diagnosis of that content. So a restart
//! at any moment loses no case and repeats none.

use std::collections::{HashMap, HashSet};
use std::fs::{
    File, TryLockError, {self},
};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use itertools::Itertools;
use lungscope_report::ReadProgress;
use lungscope_slide::slide_files;
use serde_json::{Value, json};

use super::arrivals::{Arrival, Stage, Turn};
use super::{Review, Reviewed, lock};
use crate::base::context::{Context, Progress, Silent};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files::Lock;
use crate::cohort::{Case, Supplements};
use crate::input::paths::name_of;
use crate::model::Model;
use crate::model::inference::Inference;
use crate::results::assessment::prepare_unused_folder;
use crate::results::folder::answer::{Answer, by_name};
use crate::results::folder::cases::{Job, StoredCase};
use crate::results::folder::tables;
use crate::{Diagnose, Diagnosis, cohort};

const LOCK_FILE: &str = ".watching";
/// Reading against the clock is what gives answers on the way, so a slide without a budget has this one.
const AMPLE_TIME: Duration = Duration::from_secs(86_400);
const FIRST_RETRY: Duration = Duration::from_secs(15);
const FINISHED_SHOWN: usize = 6;

/// A folder that a scanner writes to. One thread calls [`Watch::look`] now and then, and another
/// [`Watch::diagnose_next`].
pub struct Watch {
    incoming: PathBuf,
    results: PathBuf,
    job: Diagnose,
    model: Model,
    state: Mutex<State>,
    /// Keeps a second watcher out of the results folder.
    _lock: File,
}

#[derive(Default)]
struct State {
    arrivals: HashMap<PathBuf, Arrival>,
    /// The slide being read, and the answer so far.
    reading: Option<(PathBuf, ReadProgress)>,
    /// The first turn of each content that has an answer. A slide that is renamed or touched is no newer for it.
    answered: HashMap<String, Turn>,
    /// Why the folder cannot be listed.
    trouble: Option<String>,
}

impl Watch {
    /// Will run `job` on each slide in `incoming`, for a review of `results`.
    ///
    /// Fails now, and not while a patient waits, if a folder, the model or its encoder cannot be used.
    pub fn new(incoming: PathBuf, results: PathBuf, mut job: Diagnose, context: &Context) -> Result<Self> {
        fs::read_dir(&incoming).reading(&incoming)?;
        let model = Model::open(&job.model, context.device)?;
        if model.recipe.tiles.ct.is_some() {
            return Err(Error::file(
                &job.model,
                "reads scans, which need a seed point. Give --scans in place of --watch",
            ));
        }
        Inference::new(&model, &[Case::default()], job.encoder.take().as_deref(), context)?;
        job.supplements.clinical.iter().try_for_each(|table| File::open(table).map(drop).reading(table))?;
        if job.budget.is_some() {
            model.check_reads_against_the_clock()?;
        }
        job.budget = job.budget.or(model.check_reads_against_the_clock().is_ok().then_some(AMPLE_TIME));
        prepare_unused_folder(&results, &[])?;
        let lock = File::create(results.join(LOCK_FILE)).writing(&results)?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(Error::file(
                &results,
                "is being filled by another watcher. Stop that one, or give another folder",
            ));
        }
        // A watcher may have been killed between a diagnosis and its row. A job that has the folder now will add it.
        if let Ok(_lock) = Lock::folder(&results) {
            tables::write(&results, &[], &[]).unwrap_or_else(|error| context.progress.note(&error.to_string()));
        }
        Ok(Self { incoming, results, job, model, state: Mutex::default(), _lock: lock })
    }

    /// Sees what has arrived or changed. A folder that cannot be read is reported in [`Watch::describe`].
    pub fn look(&self, review: &Review) {
        let listed = fs::read_dir(&self.incoming).reading(&self.incoming).and_then(|_| review.entries());
        lock(&self.state).trouble = listed.as_ref().err().map(Error::to_string);
        let Ok(entries) = listed else { return };
        let done: HashSet<_> = own(&entries).filter_map(|entry| entry.content.as_ref()).collect();
        let cases = self.slides();
        let paths: HashSet<_> = cases.iter().map(|case| case.path.clone()).collect();
        lock(&self.state).arrivals.retain(|path, _| paths.contains(path));
        let now = Instant::now();
        for case in cases {
            let path = case.path.clone();
            let before = lock(&self.state).arrivals.get(&path).cloned();
            let stage = before.as_ref().map(|before| before.stage.clone());
            let mut arrival = Arrival::after(before, case, now);
            if arrival.content_ids.iter().any(|id| done.contains(id)) {
                arrival.stage = Stage::Done;
            }
            // The other thread may have finished with it meanwhile.
            let State { arrivals, answered, .. } = &mut *lock(&self.state);
            if let (Some(content), Stage::Done) = (arrival.content_ids.first(), &arrival.stage) {
                answered.entry(content.clone()).or_insert(arrival.turn());
            }
            if arrivals.get(&path).map(|own| &own.stage) == stage.as_ref() {
                arrivals.insert(path, arrival);
            }
        }
    }

    /// The slides in the watched folder, named as `diagnose` would name them.
    fn slides(&self) -> Vec<Case> {
        // An empty folder is an error to the other jobs.
        let mut cases = cohort::gather(std::slice::from_ref(&self.incoming), &Default::default(), Some(&self.results))
            .unwrap_or_default();
        cases.retain(|case| case.has_pixels());
        for case in &mut cases {
            // A folder stands for a DICOM series that is alone in it, but this one will get more.
            if case.path == self.incoming {
                case.path = slide_files(&case.path).swap_remove(0);
            }
        }
        cohort::assign_ids(&mut cases);
        cases
    }

    /// Diagnoses the finished slide that came first, if there is one.
    pub fn diagnose_next(&self, review: &Review, context: &Context) -> Option<Result<Diagnosis>> {
        let (path, arrival) = {
            let state = &mut *lock(&self.state);
            let queued = state.arrivals.iter().filter(|(_, arrival)| arrival.stage == Stage::Queued);
            let (path, arrival) = queued.min_by_key(|(path, own)| (own.turn(), *path))?;
            state.reading = Some((path.clone(), ReadProgress::default()));
            (path.clone(), arrival.clone())
        };
        // It may have changed while it waited.
        let is_same =
            Arrival::after(Some(arrival.clone()), arrival.case.clone(), Instant::now()).stage == Stage::Queued;
        // Nobody may be there to start the watcher again, so not even a fault of ours stops it.
        let attempt = || catch_unwind(AssertUnwindSafe(|| self.diagnose(&arrival, review, context)));
        let fault = |_| Err(Error::file(&path, "met a fault in lungscope. Please report it"));
        let result = is_same.then(|| attempt().unwrap_or_else(fault));
        let state = &mut *lock(&self.state);
        state.reading = None;
        if let Some(own) = state.arrivals.get_mut(&path).filter(|own| own.stamps == arrival.stamps) {
            own.stage = match &result {
                None => Stage::Arriving(None),
                Some(Ok(_)) => Stage::Done,
                // Ever more rarely, since most failures are for good.
                Some(Err(error)) => {
                    Stage::Failed(error.without_folder(), Instant::now() + FIRST_RETRY.max(own.changed.elapsed()))
                }
            };
        }
        if let (Some(content), Some(Ok(_))) = (arrival.content_ids.first(), &result) {
            state.answered.entry(content.clone()).or_insert(arrival.turn());
        }
        result?.transpose()
    }

    /// Nothing if a copy of the slide was diagnosed while it waited.
    fn diagnose(&self, arrival: &Arrival, review: &Review, context: &Context) -> Result<Option<Diagnosis>> {
        let entries = review.fresh_entries()?;
        if own(&entries).filter_map(|entry| entry.content.as_ref()).any(|id| arrival.content_ids.contains(id)) {
            return Ok(None);
        }
        let case = self.supplemented(&arrival.case, context)?;
        let progress = &Live { watch: self, outer: context.progress };
        review.diagnose(self.job.clone(), case, "", &Context { progress, ..context.clone() }).map(Some)
    }

    /// The case with the scale that was typed, and the markers that the clinical table has for it by now.
    fn supplemented(&self, case: &Case, context: &Context) -> Result<Case> {
        let supplements = &self.job.supplements;
        let markers = &self.model.recipe.markers;
        let apply = |supplements: &Supplements| -> Result<Case> {
            // The table knows the slide by its file's name, whatever namesakes it has.
            let mut joined = Case { id: name_of(&case.path), markers: vec![None; markers.len()], ..case.clone() };
            supplements.apply(std::slice::from_mut(&mut joined), markers, &Silent)?;
            Ok(Case { id: case.id.clone(), ..joined })
        };
        // The laboratory may be later than the scanner, and the answer says which markers it lacks.
        apply(supplements).or_else(|error| {
            context.progress.note(&format!("{} is read without markers. {error}", case.path.display()));
            apply(&Supplements { clinical: None, ..supplements.clone() })
        })
    }

    /// The slide being read with its answer so far, those that wait or have failed, and the last few answers.
    ///
    /// Fails if the results folder cannot be read.
    pub fn describe(&self, review: &Review, context: &Context) -> Result<Value> {
        let now = Instant::now();
        let classes = &self.model.classes;
        let state = lock(&self.state);
        let reading = state.reading.as_ref().map(|(path, ReadProgress { read, tiles, steps, .. })| {
            let so_far = steps.last().map(|(_, probabilities)| {
                let prediction = Some(classes.tree.name(classes.leaves[classes.predict(probabilities)]).into());
                Answer { prediction, probabilities: by_name(classes, probabilities), ..Answer::default() }
            });
            let answer = so_far.map(|answer| answer.with_tree(Some(classes)));
            json!({ "file": self.name(path), "read": read, "tiles": tiles, "answer": answer })
        });
        let is_waiting = |path: &PathBuf| state.reading.as_ref().is_none_or(|(own, _)| own != path);
        let waiting = state.arrivals.iter().filter(|(path, own)| own.stage != Stage::Done && is_waiting(path));
        let waiting = waiting.sorted_by_key(|(path, own)| (own.turn(), *path)).map(|(path, own)| {
            let stage = match (own.failure(now), &own.stage) {
                (Some(_), _) => "failed",
                (None, Stage::Queued) => "queued",
                (None, _) => "arriving",
            };
            let is_newer = Some(&own.turn()) > state.answered.values().max();
            json!({ "file": self.name(path), "stage": stage, "cause": own.failure(now), "is_newer": is_newer })
        });
        let mut room = json!({
            "reading": reading,
            "waiting": waiting.collect_vec(),
            "trouble": state.trouble,
        });
        // With a folder for each patient, a file's name alone says nothing.
        let nested = state.arrivals.iter().filter(|(path, _)| path.parent() != Some(&self.incoming));
        let nested: HashMap<_, _> =
            nested.flat_map(|(path, own)| own.content_ids.iter().map(|id| (id.clone(), self.name(path)))).collect();
        drop(state);
        let entries = review.entries()?;
        let shown = own(&entries).k_largest_by_key(FINISHED_SHOWN, |entry| entry.time).collect_vec();
        let is_synthetic = self.model.recipe.synthetic || shown.iter().any(|own| own.answer.is_from_synthetic_model());
        room["synthetic"] = is_synthetic.into();
        let finished = shown.into_iter().map(|entry| {
            let mut line = Reviewed { review, entry: entry.clone() }.line(context);
            line["file"] = json!(entry.content.as_ref().and_then(|content| nested.get(content)));
            line["answer"] = json!(entry.answer.clone().with_tree(Some(classes)));
            line
        });
        room["finished"] = finished.collect();
        Ok(room)
    }

    fn name(&self, path: &Path) -> String {
        path.strip_prefix(&self.incoming).unwrap_or(path).to_string_lossy().into()
    }
}

/// The diagnoses in the results folder itself.
fn own(entries: &[Arc<StoredCase>]) -> impl Iterator<Item = &Arc<StoredCase>> {
    entries.iter().filter(|entry| entry.set.is_empty() && entry.job == Job::Diagnosis)
}

/// Keeps the answer so far. A bar would show the share of the time spent, which here means nothing.
struct Live<'a> {
    watch: &'a Watch,
    outer: &'a dyn Progress,
}

impl Progress for Live<'_> {
    fn begin(&self, _stage: &str, _total: u64) {}
    fn advance(&self, _units: u64) {}
    fn report(&self, _status: &str) {}
    fn end(&self) {}

    fn note(&self, message: &str) {
        self.outer.note(message);
    }

    fn answer_so_far(&self, examined: &ReadProgress) {
        lock(&self.watch.state).reading.iter_mut().for_each(|(_, own)| own.clone_from(examined));
    }
}
