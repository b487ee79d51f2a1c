//! Submits a stage's units, waits for them, and submits again those that failed.

use crate::base::error::some_of;
use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, thread};

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Stage;
use super::manifest::{self, Manifest, NamedUnit};
use super::slurm::{Array, COMPLETED, Slurm, has_ended};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::base::text::counted;

const ATTEMPTS: usize = 3;
/// How soon Ctrl-C is noticed, and the shortest time between two questions to Slurm.
const TICK: Duration = Duration::from_millis(200);
/// The longest time between two questions. They become rarer because the controller serves the whole cluster.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// How long a network file system may take to show what another machine wrote.
const FILE_DELAY: Duration = Duration::from_secs(90);
/// How long the controller may be out of reach, as while it restarts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(1800);

/// The outcome of each unit. One that gives the same error twice has failed for good, as a damaged slide would.
///
/// Fails if Slurm refuses the array, or if a unit's task dies every time.
pub(super) fn run<T: DeserializeOwned>(
    slurm: &Slurm,
    job: &impl Serialize,
    stage: Stage,
    mut pending: Vec<NamedUnit>,
    context: &Context,
) -> Result<BTreeMap<usize, Result<T>>> {
    slurm.check()?;
    let mut settled = BTreeMap::new();
    let mut last_errors = HashMap::new();
    for attempt in 1.. {
        if pending.is_empty() {
            break;
        }
        let count = pending.len().min(slurm.tasks);
        let tasks = (0..count).map(|task| pending.iter().skip(task).step_by(count).cloned().collect()).collect_vec();
        let folder = manifest_folder(context)?;
        Manifest::new(job, stage, tasks.clone(), context).write(folder.path())?;
        let array = Array::submit(slurm, folder.path(), count, context)?;
        let title = format!("Slurm job {}", array.id);
        let again = if attempt > 1 { " again" } else { "" };
        let units = counted(pending.len(), stage.to_string().trim_end_matches('s'));
        context.progress.note(&format!("{title}: submitted {units}{again}, as {}.", counted(count, "task")));
        let ArrayResult { outcomes, states } =
            context.stage(&title, pending.len() as u64, || wait::<T>(&array, folder.path(), &tasks, context))?;

        let dead_task = tasks.iter().position(|units| is_unfinished(units, &outcomes));
        let death = dead_task.map(|task| format!("{title}: {}", describe_early_end(&array, task, states.get(&task))));
        for (unit, outcome) in outcomes {
            match outcome {
                Err(cause) if attempt < ATTEMPTS && last_errors.get(&unit) != Some(&cause) => {
                    last_errors.insert(unit, cause);
                }
                outcome => {
                    settled.insert(unit, outcome.map_err(Error::Request));
                }
            }
        }
        pending.retain(|(unit, _)| !settled.contains_key(unit));
        match death {
            Some(death) if attempt == ATTEMPTS => return Err(given_up(&death, &pending, folder.keep())),
            Some(death) => context.progress.note(&death),
            None => {}
        }
    }
    Ok(settled)
}

fn manifest_folder(context: &Context) -> Result<tempfile::TempDir> {
    let parent = std::path::absolute(context.cache.join("cluster")).writing(&context.cache)?;
    files::prepare_folder(&parent)?;
    tempfile::Builder::new().prefix("lungscope-").rand_bytes(10).tempdir_in(&parent).writing(&parent)
}

/// Whether any of a task's `units` has no outcome.
fn is_unfinished<T>(units: &[NamedUnit], outcomes: &HashMap<usize, T>) -> bool {
    units.iter().any(|(unit, _)| !outcomes.contains_key(unit))
}

struct ArrayResult<T> {
    /// By unit.
    outcomes: HashMap<usize, Result<T, String>>,
    /// Slurm's last known state of each task.
    states: HashMap<usize, String>,
}

/// Returns once every unit has an outcome, or no task is left that could give it one.
fn wait<T: DeserializeOwned>(
    array: &Array,
    folder: &Path,
    tasks: &[Vec<NamedUnit>],
    context: &Context,
) -> Result<ArrayResult<T>> {
    let mut outcomes = HashMap::new();
    let mut states = HashMap::new();
    let mut status = String::new();
    let start = Instant::now();
    let mut answered = start;
    let mut last_busy = start;
    loop {
        let asked = Instant::now();
        let pause = (start.elapsed() / 10).clamp(TICK, LONGEST_PAUSE);
        while asked.elapsed() < pause {
            thread::sleep(TICK);
            // This is where a job can be stopped.
            context.progress.advance(0);
        }
        // The queue is read before the outcomes, so that a task that is seen to have ended has written all of its own.
        let listed = match array.states() {
            Ok(listed) => listed,
            Err(_) if answered.elapsed() < LONGEST_OUTAGE => continue,
            Err(error) => return Err(error),
        };
        answered = Instant::now();
        let recorded = manifest::outcomes(folder, |unit| !outcomes.contains_key(&unit))?;
        context.progress.advance(recorded.len() as u64);
        outcomes.extend(recorded);

        let active = listed.values().filter(|state| !has_ended(state)).counts().into_iter().sorted();
        let active = active.map(|(state, count)| format!("{count} {}", state.to_lowercase())).join(", ");
        states.extend(listed);
        if !active.is_empty() {
            last_busy = answered;
            if active != status {
                context.progress.report(&active);
                status = active;
            }
            continue;
        }
        // A task that completed has written all of its outcomes, but a network file system may not show them yet.
        let is_awaited = |(task, units): (usize, &Vec<NamedUnit>)| {
            states.get(&task).is_some_and(|state| state == COMPLETED) && is_unfinished(units, &outcomes)
        };
        if !tasks.iter().enumerate().any(is_awaited) || last_busy.elapsed() > FILE_DELAY {
            return Ok(ArrayResult { outcomes, states });
        }
    }
}

fn describe_early_end(array: &Array, task: usize, state: Option<&String>) -> String {
    let state = state.filter(|state| has_ended(state)).map_or("gone".into(), |state| state.to_lowercase());
    let log = fs::read_to_string(array.log(task));
    let cause = match log.as_ref().map(|log| log.lines().rfind(|line| line.starts_with("error: "))) {
        Ok(error) => error.map(|error| format!(", with {error}")).unwrap_or_default(),
        Err(_) => ", and left no log: either it never started, or its node cannot see the cache".into(),
    };
    format!("task {task} ended early ({}){cause}", state.replace('_', " "))
}

fn given_up(death: &str, pending: &[NamedUnit], logs: PathBuf) -> Error {
    let names = some_of(pending.iter().map(|(_, name)| name));
    Error::Request(format!(
        "{death}. After {ATTEMPTS} attempts these are not done: {names}. The logs are in {}. Ask for more time or \
         memory with --sbatch if that was short, and run again; what is done is kept",
        logs.display()
    ))
}
