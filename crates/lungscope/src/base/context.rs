//! What a front end hands to every job: where to cache, how to compute, and whom to tell.

use std::path::PathBuf;

use lungscope_nn::{Device, Precision};
use rayon::prelude::*;

use super::devices::Placement;

/// A slide keeps every thread busy by itself, so only small files are worked on side by side.
const BATCH_BYTES_PER_THREAD: u64 = 8 << 20;
const BATCH_CASES_PER_THREAD: usize = 64;
/// With a device, the tiles of these keep it busy while another slide's tissue is found or its file is written.
const SLIDES_FOR_A_DEVICE: usize = 4;

/// Hears how a job is going. It is called from worker threads.
pub trait Progress: Sync {
    /// A stage of `total` units of work begins.
    fn begin(&self, stage: &str, total: u64);
    /// That many more units are done.
    fn advance(&self, units: u64);
    /// Where the stage stands, such as the last epoch's scores.
    fn report(&self, status: &str);
    /// The stage is over.
    fn end(&self);
    /// Something that the user should know.
    fn note(&self, message: &str);
    /// A slide that is read against the clock has been read further.
    fn answer_so_far(&self, _so_far: &lungscope_report::ReadProgress) {}
}

/// Reports nothing.
pub struct Silent;

impl Progress for Silent {
    fn begin(&self, _stage: &str, _total: u64) {}
    fn advance(&self, _units: u64) {}
    fn report(&self, _status: &str) {}
    fn end(&self) {}
    fn note(&self, _message: &str) {}
}

/// A case, as far as scheduling and progress need to know it.
pub(crate) trait Weighted {
    /// How much work it is, in bytes to read.
    fn weight(&self) -> u64;
}

/// The settings that belong to this machine and this run, not to the method. Jobs use rayon's current pool.
#[derive(Clone)]
pub struct Context<'a> {
    /// The folder for features and encoder weights.
    pub cache: PathBuf,
    /// What runs the networks on the CPU.
    pub device: &'a dyn Device,
    /// The arithmetic of an encoder there.
    pub precision: Precision,
    /// Whether encoders run elsewhere.
    pub placement: Placement,
    /// Where progress and notes go.
    pub progress: &'a dyn Progress,
}

impl Context<'_> {
    pub(crate) fn features_folder(&self) -> PathBuf {
        self.cache.join("features")
    }

    pub(crate) fn tiles_folder(&self) -> PathBuf {
        self.cache.join("tiles")
    }

    /// Works through `cases` as one stage of progress, handing on each result in order and as soon as it can.
    pub(crate) fn for_each_case<'c, C: Weighted + Sync, T: Send>(
        &self,
        stage: &str,
        cases: &'c [C],
        work: impl Fn(&C) -> T + Sync,
        mut done: impl FnMut(&'c C, T),
    ) {
        let all: Vec<_> = (0..cases.len()).collect();
        self.for_some_cases(stage, cases, &all, work, |index, result| done(&cases[index], result));
    }

    /// The same for the cases at some `indices`. `done` is given the index in place of the case.
    pub(crate) fn for_some_cases<C: Weighted + Sync, T: Send>(
        &self,
        stage: &str,
        cases: &[C],
        indices: &[usize],
        work: impl Fn(&C) -> T + Sync,
        mut done: impl FnMut(usize, T),
    ) {
        let weights: Vec<_> = indices.iter().map(|&index| cases[index].weight()).collect();
        self.stage(stage, weights.iter().sum(), || {
            let fewest = if self.placement.uses_device() { SLIDES_FOR_A_DEVICE } else { 1 };
            let mut start = 0;
            while start < indices.len() {
                let batch = &indices[start..indices.len().min(start + batch_length(&weights[start..]).max(fewest))];
                let results: Vec<_> = batch.par_iter().with_max_len(1).map(|&index| work(&cases[index])).collect();
                for (&index, result) in batch.iter().zip(results) {
                    done(index, result);
                }
                start += batch.len();
            }
        });
    }

    /// Runs `work` as one stage of progress.
    pub(crate) fn stage<T>(&self, name: &str, total: u64, work: impl FnOnce() -> T) -> T {
        self.progress.begin(name, total);
        let result = work();
        self.progress.end();
        result
    }
}

/// How many of the next cases, which have these `weights`, to work on side by side.
fn batch_length(weights: &[u64]) -> usize {
    let threads = rayon::current_num_threads();
    let mut bytes = 0;
    let fitting = weights.iter().take(BATCH_CASES_PER_THREAD * threads).take_while(|&&weight| {
        bytes += weight;
        bytes <= BATCH_BYTES_PER_THREAD * threads as u64
    });
    fitting.count()
}
