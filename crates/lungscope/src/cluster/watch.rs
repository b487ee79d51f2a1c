//! Follows a submitted array, and asks the controller as seldom as it can: that serves the whole cluster.

use std::collections::HashMap;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;
use serde::de::DeserializeOwned;

use super::manifest::{self, NamedUnit};
use super::slurm::{Array, COMPLETED, TaskState};
use crate::base::context::Context;
use crate::base::error::Result;

/// How soon Ctrl-C is noticed.
const TICK: Duration = Duration::from_millis(200);
/// How often the outcomes are read.
const FILE_PAUSE: Duration = Duration::from_secs(1);
/// The time between two questions to Slurm is a fifth of the wait so far, within these.
const SHORTEST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How long a network file system may take to show what another machine wrote.
const FILE_DELAY: Duration = Duration::from_secs(90);
/// How long the controller may be out of reach, as while it restarts.
const LONGEST_OUTAGE: Duration = Duration::from_secs(1800);

pub(super) struct ArrayResult<T> {
    /// By unit.
    pub outcomes: HashMap<usize, Result<T, String>>,
    /// Slurm's last known state of each task.
    pub states: HashMap<usize, TaskState>,
    /// Slurm's reason, if the tasks that are left can never start.
    pub never_starts: Option<String>,
}

impl<T> ArrayResult<T> {
    /// Whether any of a task's `units` has no outcome.
    pub fn lacks(&self, units: &[NamedUnit]) -> bool {
        units.iter().any(|(unit, _)| !self.outcomes.contains_key(unit))
    }
}

/// Returns once every unit has an outcome, or no task is left that could give it one.
pub(super) fn wait<T: DeserializeOwned>(
    array: &Array,
    folder: &Path,
    tasks: &[Vec<NamedUnit>],
    context: &Context,
) -> Result<ArrayResult<T>> {
    let mut result = ArrayResult { outcomes: HashMap::new(), states: HashMap::new(), never_starts: None };
    let mut status = String::new();
    let start = Instant::now();
    let [mut asked, mut answered, mut last_busy] = [start; 3];
    loop {
        sleep(FILE_PAUSE, context);
        // The queue is read before the outcomes, so that a task that is seen to have ended has written all of its own.
        let mut listed = None;
        if asked.elapsed() >= (start.elapsed() / 5).clamp(SHORTEST_PAUSE, LONGEST_PAUSE) {
            asked = Instant::now();
            match array.states() {
                Ok(states) => (listed, answered) = (Some(states), asked),
                Err(error) if answered.elapsed() > LONGEST_OUTAGE => return Err(error),
                Err(error) => context.progress.note(&format!("{error}. Still waiting for Slurm job {}.", array.id)),
            }
        }
        let recorded = manifest::outcomes(folder, |unit| !result.outcomes.contains_key(&unit))?;
        context.progress.advance(recorded.len() as u64);
        result.outcomes.extend(recorded);
        if !tasks.iter().any(|units| result.lacks(units)) {
            return Ok(result);
        }

        let Some(listed) = listed else { continue };
        let active = listed.values().filter(|state| !state.has_ended()).cloned().collect_vec();
        result.states.extend(listed);
        if !active.is_empty() {
            last_busy = answered;
            if active.iter().all(TaskState::never_starts) {
                return Ok(ArrayResult { never_starts: Some(active[0].reason.clone()), ..result });
            }
            let described = describe(&active);
            if described != status {
                context.progress.report(&described);
                status = described;
            }
            continue;
        }
        // A task that completed has written all of its outcomes, but a network file system may not show them yet.
        let is_awaited = |(task, units): (usize, &Vec<NamedUnit>)| {
            result.states.get(&task).is_some_and(|task| task.state == COMPLETED) && result.lacks(units)
        };
        if !tasks.iter().enumerate().any(is_awaited) || last_busy.elapsed() > FILE_DELAY {
            return Ok(result);
        }
    }
}

fn sleep(time: Duration, context: &Context) {
    let start = Instant::now();
    while start.elapsed() < time {
        thread::sleep(TICK);
        // This is where a job can be stopped.
        context.progress.advance(0);
    }
}

fn describe(active: &[TaskState]) -> String {
    let counts = active.iter().map(ToString::to_string).counts().into_iter().sorted();
    counts.map(|(state, count)| format!("{count} {state}")).join(", ")
}
