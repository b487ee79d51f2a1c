//! Submits a stage's units, waits for them, and submits again those that failed.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::manifest::{Manifest, NamedUnit};
use super::slurm::{Array, Slurm, TaskState};
use super::watch::{ArrayResult, wait};
use super::{Stage, resources};
use crate::base::context::Context;
use crate::base::devices::DeviceChoice;
use crate::base::error::{Error, FileContext, Result, some_of};
use crate::base::files;
use crate::base::text::counted;

const ATTEMPTS: usize = 3;

/// The outcome of each unit. One that gives the same error twice has failed for good, as a damaged slide would.
///
/// Fails if Slurm refuses the array or can never start it, or if a unit's task dies every time.
pub(super) fn run<T: DeserializeOwned>(
    slurm: &Slurm,
    device: DeviceChoice,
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
        let submission = Submission { slurm, device, stage, folder: folder.path(), tasks: &tasks, attempt };
        let (array, result) = submission.see_through::<T>(context)?;
        let dead_task = tasks.iter().position(|units| result.lacks(units));
        let death = dead_task.map(|task| {
            format!("Slurm job {}: {}", array.id, describe_early_end(&array, task, result.states.get(&task)))
        });
        for (unit, outcome) in result.outcomes {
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

/// One attempt at the units that are left.
struct Submission<'a> {
    slurm: &'a Slurm,
    /// Where slides are encoded.
    device: DeviceChoice,
    stage: Stage,
    /// It holds the manifest.
    folder: &'a Path,
    tasks: &'a [Vec<NamedUnit>],
    attempt: usize,
}

impl Submission<'_> {
    /// An account's limits are not known beforehand, so if our default resources cannot be had it does without them.
    fn see_through<T: DeserializeOwned>(&self, context: &Context) -> Result<(Array, ArrayResult<T>)> {
        let defaults = resources::defaults(&self.slurm.options, self.attempt);
        if !defaults.is_empty() {
            match self.submit_and_wait(&defaults, context)? {
                Ok(ended) => return Ok(ended),
                Err(refusal) => context.progress.note(&format!("{refusal}. Trying without {}.", defaults.join(" "))),
            }
        }
        let remedy = "Ask for what the cluster offers with --sbatch";
        self.submit_and_wait(&[], context)?.map_err(|refusal| Error::Request(format!("{refusal}. {remedy}")))
    }

    /// The inner error says why Slurm will not run it.
    fn submit_and_wait<T: DeserializeOwned>(
        &self,
        defaults: &[String],
        context: &Context,
    ) -> Result<Result<(Array, ArrayResult<T>), String>> {
        let Self { slurm, stage, folder, tasks, .. } = *self;
        // Folds are trained on the CPU, from the features that are by then in the cache.
        let device = if stage == Stage::Slides { self.device } else { context.placement.device };
        let mut resources = defaults.to_vec();
        if device.is_gpu() && !resources::books_gpu(&slurm.options) {
            resources.push(resources::one_gpu(&slurm.options).into());
        }
        let array = match Array::submit(slurm, &resources, device, folder, tasks.len(), context)? {
            Ok(array) => array,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let title = format!("Slurm job {}", array.id);
        let again = if self.attempt > 1 { " again" } else { "" };
        let count = tasks.iter().map(Vec::len).sum();
        let units = counted(count, stage.to_string().trim_end_matches('s'));
        context.progress.note(&format!("{title}: submitted {units}{again}, as {}.", counted(tasks.len(), "task")));
        let result = context.stage(&title, count as u64, || wait::<T>(&array, folder, tasks, context))?;
        Ok(match &result.never_starts {
            Some(reason) => Err(format!("{title} can never start ({reason}), and was cancelled")),
            None => Ok((array, result)),
        })
    }
}

fn manifest_folder(context: &Context) -> Result<tempfile::TempDir> {
    let parent = std::path::absolute(context.cache.join("cluster")).writing(&context.cache)?;
    files::prepare_folder(&parent)?;
    tempfile::Builder::new().prefix("lungscope-").rand_bytes(10).tempdir_in(&parent).writing(&parent)
}

fn describe_early_end(array: &Array, task: usize, state: Option<&TaskState>) -> String {
    let state = state.filter(|state| state.has_ended()).map_or("gone".into(), ToString::to_string);
    let log = fs::read_to_string(array.log(task));
    let cause = match log.as_ref().map(|log| log.lines().rfind(|line| line.starts_with("error: "))) {
        Ok(error) => error.map(|error| format!(", with {error}")).unwrap_or_default(),
        Err(_) => ", and left no log: either it never started, or its node cannot see the cache".into(),
    };
    format!("task {task} ended early ({state}){cause}")
}

fn given_up(death: &str, pending: &[NamedUnit], logs: PathBuf) -> Error {
    let names = some_of(pending.iter().map(|(_, name)| name));
    Error::Request(format!(
        "{death}. After {ATTEMPTS} attempts these are not done: {names}. The logs are in {}. Ask for more time or \
         memory with --sbatch if that was short, and run again; what is done is kept",
        logs.display()
    ))
}
