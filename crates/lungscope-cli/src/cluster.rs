//! The options that spread `embed` and `train` over machines.

use std::ffi::OsString;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::Args;
use lungscope::{Assessment, Context, Embed, Error, Result, Shard, Slurm, Stage, Tiled, Train};
use signal_hook::consts::TERM_SIGNALS;
use signal_hook::flag;

use crate::terminal::Terminal;

#[derive(Args, Clone)]
#[command(next_help_heading = "Several machines")]
pub struct Cluster {
    /// Submit the work as Slurm job arrays, and wait for it
    #[arg(long)]
    slurm: bool,
    /// An option for sbatch, such as --sbatch=--mem=8G
    #[arg(long, value_name = "OPTION", requires = "slurm", allow_hyphen_values = true)]
    sbatch: Vec<String>,
    /// The most tasks in one array
    #[arg(long, value_name = "N", requires = "slurm", default_value_t = Slurm::DEFAULT_TASKS)]
    tasks: usize,
    /// Run only this shard of the work, such as 3/8, under any other scheduler
    #[arg(long, value_name = "I/N", conflicts_with = "slurm")]
    shard: Option<Shard>,
}

#[derive(Args, Clone)]
#[command(next_help_heading = "Several machines")]
pub struct TrainingCluster {
    #[command(flatten)]
    cluster: Cluster,
    /// The stage that --shard divides: first slides, then folds
    #[arg(long, requires = "shard", default_value = "folds")]
    stage: Stage,
}

impl Cluster {
    /// `program` starts this command again.
    pub fn embed(
        self,
        job: &Embed,
        program: Vec<OsString>,
        context: &Context,
        done: impl FnMut(Result<Tiled>),
    ) -> Result<()> {
        match self.shard {
            Some(shard) => job.run_shard(shard, context, done),
            None if self.slurm => self.submit(program, context, |slurm, context| job.run_on(slurm, context, done)),
            None => job.run(context, done),
        }
    }

    /// Ctrl-C unwinds the job, which cancels its array. A second one ends the process at once.
    fn submit<T>(
        self,
        program: Vec<OsString>,
        context: &Context,
        job: impl FnOnce(&Slurm, &Context) -> Result<T>,
    ) -> Result<T> {
        let stop = Arc::new(AtomicBool::new(false));
        for &signal in TERM_SIGNALS {
            flag::register_conditional_default(signal, stop.clone())
                .and_then(|_| flag::register(signal, stop.clone()))
                .expect("these signals can be caught");
        }
        let slurm = Slurm { program, options: self.sbatch, tasks: self.tasks };
        let stopped = || Err(Error::Request("stopped, with its Slurm tasks. Run it again to go on from here".into()));
        context.until(&stop, |context| job(&slurm, context)).unwrap_or_else(stopped)
    }
}

impl TrainingCluster {
    /// A shard has no assessment.
    pub fn train(
        self,
        job: &Train,
        program: Vec<OsString>,
        context: &Context,
        terminal: &Terminal,
    ) -> Result<Option<Assessment>> {
        let Self { cluster, stage } = self;
        match cluster.shard {
            Some(shard) => {
                job.run_shard(shard, stage, context, |error| terminal.failure(&error))?;
                let next = if stage == Stage::Slides { "with --stage folds" } else { "once without --shard" };
                terminal.result(format_args!("This shard of the {stage} is done. When all are, run it {next}."));
                Ok(None)
            }
            None if cluster.slurm => {
                cluster.submit(program, context, |slurm, context| job.run_on(slurm, context)).map(Some)
            }
            None => job.run(context).map(Some),
        }
    }
}
