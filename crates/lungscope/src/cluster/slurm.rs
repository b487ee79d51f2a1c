//! Job arrays, through `sbatch`, `squeue` and `scancel`. Many clusters have no `sacct`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use itertools::Itertools;

use crate::base::context::Context;
use crate::base::devices::DeviceChoice;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;

/// The same for every job: paths and options reach it as arguments, so none is ever read as code. It writes its own
/// log because Slurm would expand any `%` in the path.
const SCRIPT: &str = r#"#!/bin/sh
folder=$1
shift
exec "$@" --threads "$SLURM_CPUS_ON_NODE" -- "$folder" "$SLURM_ARRAY_TASK_ID" >"$folder/$SLURM_ARRAY_TASK_ID.log" 2>&1
"#;

pub(super) const COMPLETED: &str = "COMPLETED";
const FINAL_STATES: [&str; 9] =
    [COMPLETED, "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL", "DEADLINE"];

/// Slurm's reasons for a pending task that no wait will change. `PartitionNodeLimit` is not one, as nodes that
/// are down cause it too, and `InvalidAccount` can pass within a minute.
const FINAL_REASONS: [&str; 9] = [
    "AccountNotAllowed",
    "BadConstraints",
    "DependencyNeverSatisfied",
    "InvalidQOS",
    "MaxMemPerLimit",
    "PartitionConfig",
    "PartitionTimeLimit",
    "QOSNotAllowed",
    "ReservationDeleted",
];

/// How to submit work to Slurm. The nodes must see the inputs, the output and the cache under the same paths.
#[derive(Clone, Debug)]
pub struct Slurm {
    /// What starts the `lungscope` command on a node, with any arguments that come first.
    pub program: Vec<OsString>,
    /// Options for `sbatch`, such as `--mem=8G`.
    pub options: Vec<String>,
    /// The most tasks in one array, from 1 to [`Slurm::TASK_LIMIT`].
    pub tasks: usize,
}

impl Slurm {
    /// Few enough for most clusters' limit on one user's queued jobs.
    pub const DEFAULT_TASKS: usize = 100;
    /// The size of an array in Slurm's default configuration.
    pub const TASK_LIMIT: usize = 1001;

    pub(super) fn check(&self) -> Result<()> {
        // `sbatch` would take anything else for the script.
        if let Some(stray) = self.options.iter().find(|option| !option.starts_with('-') || *option == "--") {
            return Err(Error::Request(format!(
                "--sbatch {stray}: is not an option. Write each as in --sbatch=--mem=8G"
            )));
        }
        if !(1..=Self::TASK_LIMIT).contains(&self.tasks) {
            return Err(Error::Request(format!("--tasks {}: give from 1 to {}", self.tasks, Self::TASK_LIMIT)));
        }
        Ok(())
    }
}

/// What Slurm says of one task.
#[derive(Clone)]
pub(super) struct TaskState {
    pub state: String,
    /// Why it is pending.
    pub reason: String,
}

impl TaskState {
    pub fn has_ended(&self) -> bool {
        FINAL_STATES.contains(&self.state.as_str())
    }

    fn is_pending(&self) -> bool {
        self.state == "PENDING"
    }

    pub fn never_starts(&self) -> bool {
        let reason = self.reason.as_str();
        // Such as QOSMaxWallDurationPerJobLimit. A limit for each user lifts when their other jobs end.
        let is_limit_of_job = reason.contains("PerJob") || reason.contains("PerNode") || reason.starts_with("QOSMin");
        self.is_pending() && (FINAL_REASONS.contains(&reason) || is_limit_of_job)
    }
}

impl fmt::Display for TaskState {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.state.to_lowercase().replace('_', " "))?;
        if self.is_pending() && self.reason != "None" { write!(out, " ({})", self.reason) } else { Ok(()) }
    }
}

/// A submitted array. Dropping it cancels whatever is left of it.
pub(super) struct Array {
    /// Options that pick it out. Its name is known even if `sbatch` is interrupted before it gives the number.
    selection: Vec<String>,
    folder: PathBuf,
    pub id: String,
}

impl Array {
    /// Has `tasks` tasks do the manifest in `folder`, whose name is unique and becomes the array's. They encode on
    /// the `device`, and `resources` are further options for `sbatch`. The inner error is Slurm's refusal.
    pub fn submit(
        slurm: &Slurm,
        resources: &[String],
        device: DeviceChoice,
        folder: &Path,
        tasks: usize,
        context: &Context,
    ) -> Result<Result<Self, String>> {
        let script = folder.join("task.sh");
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        files::write(&script, SCRIPT)?;
        let mut array = Self { selection: vec![format!("--name={name}")], folder: folder.into(), id: String::new() };
        let mut sbatch = Command::new("sbatch");
        // Of two options that clash, the later holds.
        sbatch.arg("--output=/dev/null").args(resources).args(&slurm.options);
        sbatch.args(["--parsable", &format!("--job-name={name}"), &format!("--array=0-{}", tasks - 1)]);
        let precision = if device == DeviceChoice::Cpu { context.precision } else { context.placement.precision };
        sbatch.arg(script).arg(folder).args(&slurm.program).arg("task");
        sbatch.args([format!("--device={device}"), format!("--precision={precision}")]);
        sbatch.arg("--cache").arg(std::path::absolute(&context.cache).reading(&context.cache)?);
        let answer = match answer_of(&mut sbatch)? {
            Ok(answer) => answer,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let mut parts = answer.lines().last().unwrap_or_default().split(';');
        array.id = parts.next().unwrap_or_default().into();
        array.selection.extend(parts.map(|cluster| format!("--clusters={cluster}")));
        Ok(Ok(array))
    }

    /// The state of each task that Slurm still remembers.
    pub fn states(&self) -> Result<HashMap<usize, TaskState>> {
        let options = ["--me", "--all", "--array", "--states=all", "--noheader", "--format=%F %K %T %r"];
        let listing = output_of(without_defaults("squeue").args(options).args(&self.selection))?;
        let state = |line: &str| {
            // An array that was cancelled before this one has the same name.
            let (_, task, state, reason) =
                line.splitn(4, ' ').collect_tuple::<(_, _, _, _)>().filter(|(id, ..)| *id == self.id)?;
            Some((task.parse().ok()?, TaskState { state: state.into(), reason: reason.into() }))
        };
        Ok(listing.lines().filter_map(state).collect())
    }

    pub fn log(&self, task: usize) -> PathBuf {
        self.folder.join(format!("{task}.log"))
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        output_of(without_defaults("scancel").args(&self.selection)).ok();
    }
}

/// A user's `SQUEUE_PARTITION`, say, would hide the array, and it would pass for finished.
fn without_defaults(program: &str) -> Command {
    let mut command = Command::new(program);
    let prefix = format!("{}_", program.to_uppercase());
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(&prefix)) {
        command.env_remove(name);
    }
    command
}

pub(super) fn output_of(command: &mut Command) -> Result<String> {
    answer_of(command)?.map_err(Error::Request)
}

/// Fails if the command cannot be run. The inner error is its own.
fn answer_of(command: &mut Command) -> Result<Result<String, String>> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().map_err(|cause| {
        Error::Request(format!("{program} cannot be run: {cause}. Run this where Slurm is, or give --shard I/N"))
    })?;
    if !output.status.success() {
        return Ok(Err(format!(
            "{program} failed: {}",
            String::from_utf8_lossy(&output.stderr).trim().lines().join("; ")
        )));
    }
    Ok(Ok(String::from_utf8_lossy(&output.stdout).into()))
}
