//! `task`: one Slurm task's part of `embed` or `train`.

use std::borrow::Cow;
use std::path::Path;

use lungscope_nn::Precision;
use serde::{Deserialize, Serialize};

use super::embed::Embed;
use super::train::Train;
use crate::base::context::Context;
use crate::base::devices::DeviceChoice;
use crate::base::error::{Error, Result};
use crate::cluster::{Task, Worker};

/// A job as it is handed to the tasks of a Slurm array.
#[derive(Serialize, Deserialize)]
pub(super) enum ClusterJob<'a> {
    Embed(Cow<'a, Embed>),
    Train(Cow<'a, Train>),
}

/// Does task `index` of the manifest in `folder`, as Slurm is told to. A unit that fails is recorded, and is no error.
///
/// Fails if the manifest is not this version's, if the job cannot start here, or if nothing can be recorded.
pub fn run_task(folder: &Path, index: usize, context: &Context) -> Result<()> {
    let (task, job) = Task::read(folder, index)?;
    let worker = Worker::Task(&task);
    match job {
        ClusterJob::Embed(job) => worker.run(|worker| job.run_with(worker, context, drop)),
        ClusterJob::Train(job) => {
            // The coordinator would not find features of another precision, and would make them all again itself.
            let is_chosen_here = context.placement.device == DeviceChoice::Cpu && context.precision == Precision::Auto;
            if is_chosen_here && context.device.precisions() != task.precisions {
                let remedy = "Give --precision f32, or run the command itself on such a node";
                return Err(Error::Request(format!(
                    "this node's processor differs from that of the submitting machine. {remedy}"
                )));
            }
            worker.run(|worker| job.run_with(worker, context, &drop))
        }
    }
}
