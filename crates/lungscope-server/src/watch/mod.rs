//! Diagnoses each slide that a scanner finishes, and keeps the answer so far for the room screen.
//!
//! It keeps no list of its own: a slide is done when the results folder has a diagnosis of that content. So a restart
//! at any moment loses no case and repeats none.

mod arrivals;
mod growth;
mod room;

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, TryLockError};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lungscope::replay::{self, CaseFile, Job, OpenModel};
use lungscope::{Context, Diagnose, Diagnosis, Error, FileContext, Progress, Result, Supplements};
use lungscope_report::ReadProgress;

use arrivals::{Arrival, ArrivalOrder, Stage};
pub use room::Room;

use crate::lock;
use crate::review::{ListedCase, Review};

const LOCK_FILE: &str = ".watching";
/// Only a slide that is read under a time budget has interim answers, so one without a budget is given this.
const AMPLE_TIME: Duration = Duration::from_secs(86_400);
const FIRST_RETRY: Duration = Duration::from_secs(15);

/// A folder that a scanner writes to. One thread calls [`Watch::look`] now and then, and another
/// [`Watch::diagnose_next`].
pub struct Watch {
    incoming: PathBuf,
    results: PathBuf,
    job: Diagnose,
    model: OpenModel,
    state: Mutex<State>,
    /// Keeps a second watcher out of the results folder.
    _lock: File,
}

#[derive(Default)]
struct State {
    arrivals: HashMap<PathBuf, Arrival>,
    /// The slide being read, and the answer so far.
    reading: Option<(PathBuf, ReadProgress)>,
    /// When each content that has an answer first arrived. Renaming or touching a slide does not make it newer.
    answered: HashMap<String, ArrivalOrder>,
    /// The contents that were answered at a retry or after they grew. They never displace a later slide.
    answered_late: HashSet<String>,
    /// When the folder was first listed. What it held then is no new arrival.
    started: Option<Instant>,
    /// Why the folder cannot be listed.
    trouble: Option<String>,
}

impl State {
    fn note_answered(&mut self, arrival: &Arrival) {
        if let Some(content) = arrival.content_ids.first() {
            if arrival.earlier_failure.is_some() || arrival.grown_from.is_some() {
                self.answered_late.insert(content.clone());
            }
            self.answered.entry(content.clone()).or_insert(arrival.order());
        }
    }
}

impl Watch {
    /// Will run `job` on each slide in `incoming`, for a review of `results`.
    ///
    /// Fails now, and not while a patient waits, if a folder, the model or its encoder cannot be used.
    pub fn new(incoming: PathBuf, results: PathBuf, mut job: Diagnose, context: &Context) -> Result<Self> {
        fs::read_dir(&incoming).reading(&incoming)?;
        let model = OpenModel::open(&job.model, None, context)?;
        if model.reads_scans() {
            let cause = "reads scans, which need a seed point. Give --scans in place of --watch";
            return Err(Error::file(&job.model, cause));
        }
        model.check_encoder(job.encoder.take().as_deref(), context)?;
        if let Some(table) = &job.supplements.clinical {
            File::open(table).reading(table)?;
        }
        if job.budget.is_some() {
            model.check_takes_budget()?;
        } else if model.check_takes_budget().is_ok() {
            job.budget = Some(AMPLE_TIME);
        }
        replay::prepare_for_diagnoses(&results)?;
        let lock = lock_against_watchers(&results)?;
        // A watcher may have been killed between writing a diagnosis and adding its row.
        if let Err(error) = replay::complete_tables(&results) {
            context.progress.note(&error.to_string());
        }
        Ok(Self { incoming, results, job, model, state: Mutex::default(), _lock: lock })
    }

    /// Sees what has arrived or changed. A folder that cannot be read is reported in [`Watch::describe`].
    pub fn look(&self, review: &Review) {
        let listed = fs::read_dir(&self.incoming).reading(&self.incoming).and_then(|_| review.listed_cases());
        lock(&self.state).trouble = listed.as_ref().err().map(Error::to_string);
        let Ok(listed) = listed else { return };
        let diagnosed = diagnosed_contents(&listed);
        let slides = CaseFile::slides_in(&self.incoming, &self.results);
        let paths: HashSet<_> = slides.iter().map(|slide| slide.path().to_owned()).collect();
        lock(&self.state).arrivals.retain(|path, _| paths.contains(path));
        let now = Instant::now();
        let started = *lock(&self.state).started.get_or_insert(now);
        let earlier_failures = replay::read_failures(&self.results);
        for slide in slides {
            let path = slide.path().to_owned();
            let before = lock(&self.state).arrivals.get(&path).cloned();
            let stage_before = before.as_ref().map(|before| before.stage.clone());
            let mut arrival = Arrival::after(before, slide, now);
            if now == started {
                // A slide that failed before the watcher was started again is still a retry.
                arrival.earlier_failure = earlier_failures.get(&self.relative_path(&path)).cloned();
            }
            let mut state = lock(&self.state);
            if arrival.stage != Stage::Done
                && let Some(case) = arrival.content_ids.iter().find_map(|id| diagnosed.get(id))
            {
                let is_being_read = state.reading.as_ref().is_some_and(|(read, _)| *read == path);
                arrival.repeats = (arrival.order().0 > started && !is_being_read).then(|| case.to_string());
                arrival.stage = Stage::Done;
            }
            if arrival.stage == Stage::Done {
                state.note_answered(&arrival);
            }
            // The other thread may have finished with it meanwhile.
            if state.arrivals.get(&path).map(|current| &current.stage) == stage_before.as_ref() {
                state.arrivals.insert(path, arrival);
            }
        }
        if let Err(error) = self.record_failures(&earlier_failures, now) {
            lock(&self.state).trouble = Some(error.to_string());
        }
    }

    /// Keeps the results folder's list of unreadable slides up to date. One that is deleted stays in it.
    fn record_failures(&self, recorded: &replay::Failures, now: Instant) -> Result<()> {
        let mut failures = recorded.clone();
        for (path, arrival) in &lock(&self.state).arrivals {
            if let Some(cause) = arrival.failure(now) {
                failures.insert(self.relative_path(path), cause.into());
            } else if arrival.stage == Stage::Done {
                failures.remove(&self.relative_path(path));
            }
        }
        if failures == *recorded { Ok(()) } else { replay::record_failures(&self.results, &failures) }
    }

    /// Diagnoses the finished slide that came first, if there is one.
    pub fn diagnose_next(&self, review: &Review, context: &Context) -> Option<Result<Diagnosis>> {
        let arrival = self.begin_next()?;
        // It may have changed while it waited.
        if Arrival::after(Some(arrival.clone()), arrival.file.clone(), Instant::now()).stage != Stage::Queued {
            self.finish(&arrival, Stage::Arriving(None));
            return None;
        }
        // Nobody may be there to start the watcher again, so not even a panic stops it.
        let result = catch_unwind(AssertUnwindSafe(|| self.diagnose(&arrival, review, context)))
            .unwrap_or_else(|_| Err(Error::file(arrival.file.path(), "met a fault in lungscope. Please report it")));
        let stage = match &result {
            Ok(_) => Stage::Done,
            Err(error) => {
                // The wait grows with the slide's age, since most failures are permanent.
                let retry = Instant::now() + FIRST_RETRY.max(arrival.changed.elapsed());
                Stage::Failed { cause: error.without_folder(), retry }
            }
        };
        self.finish(&arrival, stage);
        result.transpose()
    }

    /// The queued slide that came first, with retries last, which is now the one being read.
    fn begin_next(&self) -> Option<Arrival> {
        let state = &mut *lock(&self.state);
        let queued = state.arrivals.iter().filter(|(_, arrival)| arrival.stage == Stage::Queued);
        let (path, arrival) =
            queued.min_by_key(|(path, arrival)| (arrival.earlier_failure.is_some(), arrival.order(), *path))?;
        state.reading = Some((path.clone(), ReadProgress::default()));
        Some(arrival.clone())
    }

    /// Ends the reading of a slide. It gets this `stage` unless its files have changed meanwhile.
    fn finish(&self, arrival: &Arrival, stage: Stage) {
        let mut state = lock(&self.state);
        state.reading = None;
        if stage == Stage::Done {
            state.note_answered(arrival);
        }
        if let Some(current) = state.arrivals.get_mut(arrival.file.path())
            && current.stamps == arrival.stamps
        {
            current.stage = stage;
        }
    }

    /// Nothing if a copy of the slide was diagnosed while it waited.
    fn diagnose(&self, arrival: &Arrival, review: &Review, context: &Context) -> Result<Option<Diagnosis>> {
        let listed = review.relist_cases()?;
        let diagnosed = diagnosed_contents(&listed);
        if arrival.content_ids.iter().any(|id| diagnosed.contains_key(id)) {
            return Ok(None);
        }
        let file = self.supplemented(&arrival.file, context)?;
        let progress = &InterimAnswers { watch: self, outer: context.progress };
        let diagnosis = review.diagnose(self.job.clone(), file, "", &Context { progress, ..context.clone() })?;
        if arrival.grown_from.is_some() {
            for listed in
                root_diagnoses(&review.relist_cases()?).filter(|listed| listed.stored.content == arrival.grown_from)
            {
                replay::remove_superseded(&listed.stored)
                    .unwrap_or_else(|error| context.progress.note(&error.to_string()));
            }
        }
        Ok(Some(diagnosis))
    }

    /// The slide with the scale that was typed, and the markers that the clinical table has for it by now.
    fn supplemented(&self, file: &CaseFile, context: &Context) -> Result<CaseFile> {
        let supplements = &self.job.supplements;
        // The laboratory may be later than the scanner, and the answer says which markers it lacks.
        file.supplemented(supplements, &self.model).or_else(|error| {
            context.progress.note(&format!("{} is read without markers. {error}", file.path().display()));
            file.supplemented(&Supplements { clinical: None, ..supplements.clone() }, &self.model)
        })
    }
}

fn lock_against_watchers(results: &Path) -> Result<File> {
    let file = File::create(results.join(LOCK_FILE)).writing(results)?;
    if let Err(TryLockError::WouldBlock) = file.try_lock() {
        return Err(Error::file(results, "is being filled by another watcher. Stop that one, or give another folder"));
    }
    Ok(file)
}

/// The diagnoses in the results folder itself, and not in its subfolders.
fn root_diagnoses(listed: &[Arc<ListedCase>]) -> impl Iterator<Item = &Arc<ListedCase>> {
    listed.iter().filter(|listed| listed.subfolder.is_empty() && listed.stored.job == Job::Diagnosis)
}

/// The name of the case with each content.
fn diagnosed_contents(listed: &[Arc<ListedCase>]) -> HashMap<&String, &String> {
    root_diagnoses(listed).filter_map(|listed| Some((listed.stored.content.as_ref()?, &listed.stored.name))).collect()
}

/// Keeps the answer so far. It passes on no progress bar, which would show the share of [`AMPLE_TIME`] spent.
struct InterimAnswers<'a> {
    watch: &'a Watch,
    outer: &'a dyn Progress,
}

impl Progress for InterimAnswers<'_> {
    fn begin(&self, _stage: &str, _total: u64) {}
    fn advance(&self, _units: u64) {}
    fn report(&self, _status: &str) {}
    fn end(&self) {}

    fn note(&self, message: &str) {
        self.outer.note(message);
    }

    fn answer_so_far(&self, latest: &ReadProgress) {
        if let Some((_, progress)) = &mut lock(&self.watch.state).reading {
            progress.clone_from(latest);
        }
    }
}
