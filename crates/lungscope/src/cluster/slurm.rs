//! Job arrays, through `sbatch`, `squeue` and `scancel`. Many clusters have no `sacct`.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::base::context::Context;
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
            return Err(Error::Request(format!("--sbatch {stray}: is no option. Write each as in --sbatch=--mem=8G")));
        }
        if !(1..=Self::TASK_LIMIT).contains(&self.tasks) {
            return Err(Error::Request(format!("--tasks {}: give from 1 to {}", self.tasks, Self::TASK_LIMIT)));
        }
        Ok(())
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
    /// Has `tasks` tasks do the manifest in `folder`, whose name is unique and becomes the array's.
    pub fn submit(slurm: &Slurm, folder: &Path, tasks: usize, context: &Context) -> Result<Self> {
        let script = folder.join("task.sh");
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        files::write(&script, SCRIPT)?;
        let mut array = Self { selection: vec![format!("--name={name}")], folder: folder.into(), id: String::new() };
        let mut sbatch = Command::new("sbatch");
        // Of two options that clash, the later holds.
        sbatch.arg("--output=/dev/null").args(&slurm.options);
        sbatch.args(["--parsable", &format!("--job-name={name}"), &format!("--array=0-{}", tasks - 1)]);
        sbatch.arg(script).arg(folder).args(&slurm.program).args([
            "task",
            "--precision",
            &context.precision.to_string(),
        ]);
        sbatch.arg("--cache").arg(std::path::absolute(&context.cache).reading(&context.cache)?);
        let answer = output_of(&mut sbatch)?;
        let mut parts = answer.lines().last().unwrap_or_default().split(';');
        array.id = parts.next().unwrap_or_default().into();
        array.selection.extend(parts.map(|cluster| format!("--clusters={cluster}")));
        Ok(array)
    }

    /// The state of each task that Slurm still remembers.
    pub fn states(&self) -> Result<HashMap<usize, String>> {
        let options = ["--me", "--all", "--array", "--states=all", "--noheader", "--format=%K %T"];
        let listing = output_of(without_defaults("squeue").args(options).args(&self.selection))?;
        let state =
            |line: &str| line.split_once(' ').and_then(|(task, state)| Some((task.parse().ok()?, state.into())));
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

pub(super) fn has_ended(state: &str) -> bool {
    FINAL_STATES.contains(&state)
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

fn output_of(command: &mut Command) -> Result<String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.stdin(Stdio::null()).output().map_err(|cause| {
        Error::Request(format!("{program} cannot be run: {cause}. Run this where Slurm is, or give --shard I/N"))
    })?;
    if !output.status.success() {
        return Err(Error::Request(format!("{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
