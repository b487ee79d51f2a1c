//! What a front end hands to every job: where to cache, how to compute, and whom to tell.

use std::path::PathBuf;

use lungscope_nn::{Device, Precision};

/// Hears how a job is going. It is called from worker threads.
pub trait Progress: Sync {
    /// A stage of `total` units of work begins.
    fn begin(&self, stage: &str, total: u64);
    /// That many more units are done.
    fn advance(&self, units: u64);
    /// The stage is over.
    fn end(&self);
    /// Something that the user should know.
    fn note(&self, message: &str);
}

/// Reports nothing.
pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _stage: &str, _total: u64) {}
    fn advance(&self, _units: u64) {}
    fn end(&self) {}
    fn note(&self, _message: &str) {}
}

/// The settings that belong to this machine and this run, not to the method. Jobs use rayon's current pool.
#[derive(Clone)]
pub struct Context<'a> {
    /// The folder for features and encoder weights.
    pub cache: PathBuf,
    /// What runs the networks.
    pub device: &'a dyn Device,
    /// The arithmetic of the encoder.
    pub precision: Precision,
    /// Where progress and notes go.
    pub progress: &'a dyn Progress,
}

impl Context<'_> {
    pub(crate) fn features_folder(&self) -> PathBuf {
        self.cache.join("features")
    }

    /// Runs `work` as one stage of progress.
    pub(crate) fn stage<T>(&self, name: &str, total: u64, work: impl FnOnce() -> T) -> T {
        self.progress.begin(name, total);
        let result = work();
        self.progress.end();
        result
    }
}
