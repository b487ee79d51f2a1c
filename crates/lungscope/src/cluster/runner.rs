//! Which part of a job this process does.

use std::path::Path;

use itertools::Itertools;
use lungscope_nn::Precision;
use serde::Serialize;

use super::{Shard, Slurm, Stage, StageWork, Task, dispatch, resources};
use crate::base::context::Context;
use crate::base::devices::DeviceChoice;
use crate::base::error::{Error, Result};
use crate::base::files::Lock;

/// A job is written once against this trait, and so serves a local run, a Slurm submission, a shard and a task.
pub(crate) trait Runner: Copy {
    /// How the job can end without its result.
    type Exit: From<Error>;

    /// Keeps other jobs out of the output folder.
    fn lock(self, output: &Path) -> Result<Option<Lock>>;

    /// Whether the stage is divided between this process and others.
    fn distributes(self, stage: Stage) -> bool;

    /// Tells `done`, in order, of each unit that this process does or has had done. `job` is what a task needs in order
    /// to run the same job on another machine.
    fn run_stage<W: StageWork>(
        self,
        job: &impl Serialize,
        work: &W,
        context: &Context,
        done: impl FnMut(Result<W::Outcome>),
    ) -> Result<(), Self::Exit>;
}

/// A process that sees a job through to its result.
#[derive(Clone, Copy)]
pub(crate) enum Coordinator<'a> {
    /// It does every unit itself.
    Local,
    /// It submits the units that are not ready, and waits for them. Its tasks encode on this device.
    Slurm(&'a Slurm, DeviceChoice),
}

impl<'a> Coordinator<'a> {
    /// The coordinator, and its context. It and all of its tasks must find the same features, so `auto` is settled here:
    /// it prefers a GPU if the job books one, and is otherwise the CPU. The coordinator itself needs no GPU.
    pub fn on_slurm<'c>(slurm: &'a Slurm, context: &Context<'c>) -> (Self, Context<'c>) {
        let gpu = DeviceChoice::PreferGpu;
        let books_gpu = resources::books_gpu(&slurm.options);
        let suits_gpu = ![Precision::Bf16, Precision::Int8].contains(&context.placement.precision);
        let tasks = match context.placement.device {
            DeviceChoice::Auto if books_gpu && suits_gpu && gpu.is_installed() => gpu,
            DeviceChoice::Auto => DeviceChoice::Cpu,
            named => named,
        };
        if books_gpu && !tasks.is_gpu() && tasks != gpu {
            let remedy =
                if gpu.is_installed() { "Leave out --device and --precision".into() } else { gpu.how_to_install() };
            context.progress.note(&format!("The tasks reserve GPUs, but will not use them. {remedy}."));
        }
        let own = if tasks.is_gpu() { DeviceChoice::PreferGpu } else { tasks };
        (Self::Slurm(slurm, tasks), Context { placement: context.placement.on(own), ..context.clone() })
    }
}

impl Runner for Coordinator<'_> {
    type Exit = Error;

    fn lock(self, output: &Path) -> Result<Option<Lock>> {
        Lock::folder(output).map(Some)
    }

    fn distributes(self, _stage: Stage) -> bool {
        matches!(self, Self::Slurm(..))
    }

    fn run_stage<W: StageWork>(
        self,
        job: &impl Serialize,
        work: &W,
        context: &Context,
        mut done: impl FnMut(Result<W::Outcome>),
    ) -> Result<()> {
        let names = work.names();
        match self {
            Self::Local => work.work(&(0..names.len()).collect_vec(), &mut |_, outcome| done(outcome)),
            Self::Slurm(slurm, device) => {
                let (ready, pending): (Vec<_>, Vec<_>) = (0..names.len()).partition(|&unit| work.is_ready(unit));
                let pending = pending.into_iter().map(|unit| (unit, names[unit].clone())).collect();
                let mut outcomes = dispatch::run(slurm, device, job, W::STAGE, pending, context)?;
                work.work(&ready, &mut |unit, outcome| {
                    outcomes.insert(unit, outcome);
                });
                outcomes.into_values().for_each(done);
            }
        }
        Ok(())
    }
}

/// A process that does some units of one stage, and then stops.
#[derive(Clone, Copy)]
pub(crate) enum Worker<'a> {
    /// A fixed share of the units.
    Shard(Shard, Stage),
    /// The units that a coordinator has named.
    Task(&'a Task),
}

/// Why a worker leaves its job before the end.
pub(crate) enum WorkerExit {
    /// It has done all of its units.
    Finished,
    Failed(Error),
}

impl From<Error> for WorkerExit {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Worker<'_> {
    /// Runs `job` until this worker's units are done.
    pub fn run<T>(self, job: impl FnOnce(Self) -> Result<T, WorkerExit>) -> Result<()> {
        match job(self) {
            Ok(_) | Err(WorkerExit::Finished) => Ok(()),
            Err(WorkerExit::Failed(error)) => Err(error),
        }
    }
}

impl Runner for Worker<'_> {
    type Exit = WorkerExit;

    fn lock(self, output: &Path) -> Result<Option<Lock>> {
        match self {
            Self::Shard(..) => Lock::shared_folder(output).map(Some),
            // Its coordinator holds the lock.
            Self::Task(_) => Ok(None),
        }
    }

    fn distributes(self, stage: Stage) -> bool {
        match self {
            Self::Shard(_, assigned) => assigned == stage,
            Self::Task(task) => task.stage == stage,
        }
    }

    fn run_stage<W: StageWork>(
        self,
        _job: &impl Serialize,
        work: &W,
        _context: &Context,
        mut done: impl FnMut(Result<W::Outcome>),
    ) -> Result<(), WorkerExit> {
        let names = work.names();
        match self {
            Self::Shard(shard, _) => work.work(&shard.of(names.len()), &mut |_, outcome| done(outcome)),
            Self::Task(task) => task.work(work, &names)?,
        }
        Err(WorkerExit::Finished)
    }
}
