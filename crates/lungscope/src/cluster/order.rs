//! What passes between the submitter and its tasks: one file with the order, and one with each unit's outcome.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use lungscope_nn::Precision;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Halt, Role, Stage, Units};
use crate::base::context::Context;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::{Embed, Train};

const ORDER_FILE: &str = "order.json";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Job<'a> {
    Embed(Cow<'a, Embed>),
    Train(Cow<'a, Train>),
}

/// A unit's number for the submitter, and the name by which a task finds it even if the inputs have since grown.
pub(super) type Named = (usize, String);

#[derive(Serialize, Deserialize)]
pub(super) struct Order<'a> {
    version: String,
    job: Job<'a>,
    stage: Stage,
    /// What `auto` chooses among on the submitter's machine.
    precisions: Vec<Precision>,
    tasks: Vec<Vec<Named>>,
}

impl<'a> Order<'a> {
    pub fn new(job: Job<'a>, stage: Stage, tasks: Vec<Vec<Named>>, context: &Context) -> Self {
        Self { version: VERSION.into(), job, stage, precisions: context.device.precisions(), tasks }
    }

    pub fn write(&self, folder: &Path) -> Result<()> {
        let refuse = |cause| Error::Request(format!("this job cannot be handed to Slurm: {cause}. Rename the path"));
        files::write(&folder.join(ORDER_FILE), serde_json::to_vec(self).map_err(refuse)?)
    }
}

/// One task's part of an order.
pub(crate) struct Task {
    pub(super) stage: Stage,
    folder: PathBuf,
    units: Vec<Named>,
}

impl Task {
    /// `names` are all of the stage's units, as this machine finds them.
    pub(super) fn work<U: Units>(&self, units: &U, names: &[String]) -> Result<()> {
        let places: HashMap<_, _> = names.iter().zip(0..).collect();
        let mut own = Vec::new();
        let mut numbers = HashMap::new();
        for (number, name) in &self.units {
            if let Some(&place) = places.get(name) {
                own.push(place);
                numbers.insert(place, *number);
            } else {
                let cause = format!("{name}: is not among the inputs that the node can read. Check that it is there");
                self.record::<()>(*number, Err(Error::Request(cause)))?;
            }
        }
        let mut recorded = Ok(());
        units.work(&own, &mut |place, outcome| {
            if recorded.is_ok() {
                recorded = self.record(numbers[&place], outcome);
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
        let number = entry.file_name().to_str()?.strip_suffix(".done")?.parse().ok().filter(|&own| wanted(own))?;
        Some((number, serde_json::from_slice(&fs::read(entry.path()).ok()?).ok()?))
    });
    Ok(recorded.collect())
}

/// Does task `index` of the order in `folder`, as Slurm is told to. A unit that fails is recorded, and is no error.
///
/// Fails if the order is not this version's, if the job cannot start here, or if nothing can be recorded.
pub fn run_task(folder: &Path, index: usize, context: &Context) -> Result<()> {
    let path = folder.join(ORDER_FILE);
    let order: Order = serde_json::from_slice(&fs::read(&path).reading(&path)?).reading(&path)?;
    let units = order.tasks.into_iter().nth(index).filter(|_| order.version == VERSION);
    let units = units.ok_or_else(|| Error::file(&path, format!("has no task {index} for {VERSION}. Submit again")))?;
    let task = Task { stage: order.stage, folder: folder.into(), units };
    match order.job {
        Job::Embed(job) => Halt::of_share(job.play(Role::Task(&task), context, drop)),
        // The submitter would not find features of another precision, and would make them all again itself.
        Job::Train(_) if context.precision == Precision::Auto && context.device.precisions() != order.precisions => {
            let remedy = "Give --precision f32, or run the command itself on such a node";
            Err(Error::Request(format!("this node's processor is unlike the submitter's. {remedy}")))
        }
        Job::Train(job) => Halt::of_share(job.play(Role::Task(&task), context, &drop)),
    }
}
