//! From the options of this machine to threads and a [`Context`], for the command and for Python alike.

use std::ffi::OsString;

use clap::{Args, FromArgMatches};
use lungscope::{Context, Cpu, Error, Placement, Precision, Progress, Result};
use rayon::{ThreadPool, ThreadPoolBuildError, ThreadPoolBuilder};

use crate::Machine;

impl Machine {
    /// Reads options such as `--threads=2`, with the command's defaults. Fails as the command would.
    pub fn from_options(options: Vec<OsString>) -> Result<Self> {
        let parser = Self::augment_args(clap::Command::new("lungscope").no_binary_name(true));
        parser
            .try_get_matches_from(options)
            .and_then(|matches| Self::from_arg_matches(&matches))
            .map_err(|cause| Error::Request(cause.to_string().trim_start_matches("error: ").lines().take(1).collect()))
    }

    /// Threads for one job. Fails if the system refuses them.
    pub fn pool(&self) -> Result<ThreadPool> {
        self.pool_builder().build().map_err(refused)
    }

    /// Threads for the whole process. The calling thread works too, so `--threads 1` is one thread.
    pub(crate) fn start_global_pool(&self) -> Result<()> {
        self.pool_builder().use_current_thread().build_global().map_err(refused)
    }

    fn pool_builder(&self) -> ThreadPoolBuilder {
        ThreadPoolBuilder::new().num_threads(self.threads.map_or(0, usize::from))
    }

    /// Runs `job` on the chosen device. Fails if there is no cache folder.
    pub fn run<T>(&self, progress: &dyn Progress, job: impl FnOnce(&Context) -> Result<T>) -> Result<T> {
        let cpu = Cpu::new().map_err(|cause| Error::Request(cause.to_string()))?;
        let placement = Placement::new(self.device, self.precision, self.program.clone());
        // What stays on the CPU, such as training, has no f16.
        let precision = if self.precision == Precision::F16 { Precision::F32 } else { self.precision };
        let cache = self.cache.clone().or_else(|| Some(dirs::cache_dir()?.join("lungscope")));
        let cache = cache.ok_or_else(|| Error::Request("this user has no cache folder. Give --cache DIR".into()))?;
        job(&Context { cache, device: &cpu, precision, placement, progress })
    }
}

fn refused(cause: ThreadPoolBuildError) -> Error {
    Error::Request(format!("cannot start threads: {cause}. Lower --threads"))
}
