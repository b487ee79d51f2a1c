//! One job on several machines that share a file system.
//!
//! Every process runs the same job, each with its own [`Runner`]. The job comes to a [`Stage`] whose units (slides, or
//! folds) do not depend on each other. There a [`Worker`], which is a [`Shard`] or a Slurm task, does its own units and
//! stops. It leaves its work where the job always looks first, in the cache or among the checkpoints, so the
//! [`Coordinator`] that finishes the job gets the result of a local run.
//!
//! `dispatch` sees units through on [`Slurm`], with the `resources` that they need, while `watch` follows them.
//! `manifest` holds the files by which it talks to its tasks.

mod dispatch;
mod manifest;
mod resources;
mod runner;
mod shard;
mod slurm;
mod watch;

use std::fmt;
use std::str::FromStr;

pub(crate) use manifest::Task;
pub(crate) use runner::{Coordinator, Runner, Worker};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use shard::Shard;
pub use slurm::Slurm;

use crate::base::error::Result;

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
        formatter.pad(match self {
            Self::Slides => "slides",
            Self::Folds => "folds",
        })
    }
}

impl FromStr for Stage {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let known = [Self::Slides, Self::Folds].into_iter().find(|stage| stage.to_string().eq_ignore_ascii_case(name));
        known.ok_or("choose slides or folds")
    }
}

/// The units of work in one stage.
pub(crate) trait StageWork {
    type Outcome: Serialize + DeserializeOwned;
    const STAGE: Stage;

    /// What each unit is called, in the same order on every machine.
    fn names(&self) -> Vec<String>;

    /// Whether a unit is so nearly done that it is not worth a place in a queue.
    fn is_ready(&self, unit: usize) -> bool;

    /// Does these units here, and tells `done` of each in turn.
    fn work(&self, units: &[usize], done: &mut dyn FnMut(usize, Result<Self::Outcome>));
}
