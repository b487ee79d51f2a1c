//! What passes between a coordinator and its tasks: a manifest of the work, and one file with each unit's outcome.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use lungscope_nn::Precision;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Stage, StageWork};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;

const FILE_NAME: &str = "order.json";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// A unit's number for the coordinator, and the name by which a task finds it even if the inputs have since grown.
pub(super) type NamedUnit = (usize, String);

#[derive(Serialize, Deserialize)]
pub(super) struct Manifest<Job> {
    version: String,
    job: Job,
    stage: Stage,
    /// What `auto` chooses among on the coordinator's machine.
    precisions: Vec<Precision>,
    /// The units of each task.
    tasks: Vec<Vec<NamedUnit>>,
}

impl<Job: Serialize> Manifest<Job> {
    pub fn new(job: Job, stage: Stage, tasks: Vec<Vec<NamedUnit>>, context: &Context) -> Self {
        Self { version: VERSION.into(), job, stage, precisions: context.device.precisions(), tasks }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let refuse = |cause| Error::Request(format!("this job cannot be handed to Slurm: {cause}. Rename the path"));
        files::write(&folder.join(FILE_NAME), serde_json::to_vec(self).map_err(refuse)?)
    }
}

/// One task's part of a manifest.
pub(crate) struct Task {
    pub(super) stage: Stage,
    /// What `auto` chooses among on the coordinator's machine.
    pub precisions: Vec<Precision>,
    folder: PathBuf,
    units: Vec<NamedUnit>,
}

impl Task {
    /// Reads task `index` of the manifest in `folder`, and the job that it is part of. Fails if another version wrote it.
    pub fn read<Job: DeserializeOwned>(folder: &Path, index: usize) -> Result<(Self, Job)> {
        let path = folder.join(FILE_NAME);
        let Manifest { version, job, stage, precisions, mut tasks } =
            serde_json::from_slice(&fs::read(&path).reading(&path)?).reading(&path)?;
        if version != VERSION || index >= tasks.len() {
            return Err(Error::file(&path, format!("has no task {index} for {VERSION}. Submit again")));
        }
        Ok((Self { stage, precisions, folder: folder.into(), units: tasks.swap_remove(index) }, job))
    }

    /// Does this task's units and records their outcomes. `names` are all of the stage's, as this machine finds them.
    pub(super) fn work(&self, work: &impl StageWork, names: &[String]) -> Result<()> {
        let local_indices: HashMap<_, _> = names.iter().zip(0..).collect();
        let mut assigned = Vec::new();
        let mut numbers = HashMap::new();
        for (number, name) in &self.units {
            if let Some(&index) = local_indices.get(name) {
                assigned.push(index);
                numbers.insert(index, *number);
            } else {
                let cause = format!("{name}: is not among the inputs that the node can read. Check that it is there");
                self.record::<()>(*number, Err(Error::Request(cause)))?;
            }
        }
        let mut recorded = Ok(());
        work.work(&assigned, &mut |index, outcome| {
            if recorded.is_ok() {
                recorded = self.record(numbers[&index], outcome);
            }
        });
        recorded
    }

    fn record<T: Serialize>(&self, number: usize, outcome: Result<T>) -> Result<()> {
        let path = self.folder.join(format!("{number}.done"));
        files::write(&path, serde_json::to_vec(&outcome.map_err(|error| error.to_string())).writing(&path)?)
    }
}

/// The outcomes that tasks have recorded in `folder`, of the units that are `wanted`.
pub(super) fn outcomes<T: DeserializeOwned>(
    folder: &Path,
    wanted: impl Fn(usize) -> bool,
) -> Result<Vec<(usize, Result<T, String>)>> {
    let recorded = fs::read_dir(folder).reading(folder)?.flatten().filter_map(|entry| {
        let number = entry.file_name().to_str()?.strip_suffix(".done")?.parse().ok().filter(|&unit| wanted(unit))?;
        Some((number, serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()?))
    });
    Ok(recorded.collect())
}
