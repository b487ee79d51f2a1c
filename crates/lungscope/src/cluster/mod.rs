//! One job on several machines that share a file system.
//!
//! Every process runs the same job, each in its own [`Role`]. The job comes to a [`Stage`] whose units (slides, or
//! folds) do not depend on each other, and there a [`Shard`] or a Slurm task does its own units and stops. What it made
//! lies where the job always looks first, in the cache or among the checkpoints, so whoever finishes the job gets the
//! result of a local run. `dispatch` sees units through on [`Slurm`], by way of the files in `order`.

mod dispatch;
mod order;
mod shard;
mod slurm;

use std::fmt;
use std::path::Path;
use std::str::FromStr;

use itertools::Itertools;
pub(crate) use order::Job;
pub use order::run_task;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use shard::Shard;
pub use slurm::Slurm;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files::Lock;

/// A part of a job that machines can share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    /// Reading and encoding each slide.
    Slides,
    /// Training each fold's heads, or each network.
    Folds,
}

impl fmt::Display for Stage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(["slides", "folds"][*self as usize])
    }
}

impl FromStr for Stage {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = [Self::Slides, Self::Folds].into_iter().find(|stage| stage.to_string().eq_ignore_ascii_case(name));
        known.ok_or("choose slides or folds")
    }
}

/// What this process does of a job.
#[derive(Clone, Copy)]
pub(crate) enum Role<'a> {
    /// All of it.
    Alone,
    /// All that Slurm's tasks do not.
    Submitter(&'a Slurm),
    /// A fixed share of one stage.
    Shard(Shard, Stage),
    /// The units that a submitter has named.
    Task(&'a order::Task),
}

/// Why a job ends without its result.
pub(crate) enum Halt {
    /// This process has done all that was its to do.
    ShareDone,
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Halt {
    /// For a role that finishes the job.
    pub fn into_error(self) -> Error {
        match self {
            Self::Failed(error) => error,
            Self::ShareDone => unreachable!("only shards and tasks have a share"),
        }
    }

    /// For a role that does not.
    pub fn of_share<T>(outcome: Result<T, Self>) -> Result<()> {
        match outcome {
            Err(Self::Failed(error)) => Err(error),
            _ => Ok(()),
        }
    }
}

/// A stage's work.
pub(crate) trait Units {
    type Outcome: Serialize + DeserializeOwned;
    const STAGE: Stage;

    /// What each unit is called, in the same order on every machine.
    fn names(&self) -> Vec<String>;

    /// Whether a unit is so nearly done that it is not worth a place in a queue.
    fn is_ready(&self, unit: usize) -> bool;

    /// Does these units here, and tells `done` of each in turn.
    fn work(&self, units: &[usize], done: &mut dyn FnMut(usize, Result<Self::Outcome>));
}

impl Role<'_> {
    /// Keeps other jobs out of the output folder. A task needs no lock, as its submitter holds one.
    pub fn lock(self, output: &Path) -> Result<Option<Lock>> {
        match self {
            Self::Alone | Self::Submitter(_) => Lock::folder(output).map(Some),
            Self::Shard(..) => Lock::shared_folder(output).map(Some),
            Self::Task(_) => Ok(None),
        }
    }

    /// Whether this process does anything for others in a stage, or others for it.
    pub fn shares(self, stage: Stage) -> bool {
        match self {
            Self::Alone => false,
            Self::Submitter(_) => true,
            Self::Shard(_, own) => own == stage,
            Self::Task(task) => task.stage == stage,
        }
    }

    /// Tells `done`, in order, of each unit that this process does or has done. A shard or a task then halts.
    pub fn share<U: Units>(
        self,
        job: Job,
        units: &U,
        context: &Context,
        mut done: impl FnMut(Result<U::Outcome>),
    ) -> Result<(), Halt> {
        let names = units.names();
        match self {
            Self::Alone => units.work(&(0..names.len()).collect_vec(), &mut |_, outcome| done(outcome)),
            Self::Submitter(slurm) => {
                let (ready, pending): (Vec<_>, Vec<_>) = (0..names.len()).partition(|&unit| units.is_ready(unit));
                let pending = pending.into_iter().map(|unit| (unit, names[unit].clone())).collect();
                let mut outcomes = dispatch::run(slurm, job, U::STAGE, pending, context)?;
                units.work(&ready, &mut |unit, outcome| drop(outcomes.insert(unit, outcome)));
                outcomes.into_values().for_each(done);
            }
            Self::Shard(shard, _) => {
                units.work(&shard.of(names.len()), &mut |_, outcome| done(outcome));
                return Err(Halt::ShareDone);
            }
            Self::Task(task) => {
                task.work(units, &names)?;
                return Err(Halt::ShareDone);
            }
        }
        Ok(())
    }
}
