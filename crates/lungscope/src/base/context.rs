//! What a front end hands to every job: where to cache, how to compute, and whom to tell.

use std::path::PathBuf;

use lungscope_nn::{Device, Precision};
use rayon::prelude::*;

use crate::cohort::Case;

/// A slide keeps every thread busy by itself, so only small files are worked on side by side.
const BATCH_BYTES_PER_THREAD: u64 = 8 << 20;
const BATCH_CASES_PER_THREAD: usize = 64;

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
    fn answer_so_far(&self, _examined: &lungscope_report::ReadProgress) {}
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

    pub(crate) fn tiles_folder(&self) -> PathBuf {
        self.cache.join("tiles")
    }

    /// Works through `cases` as one stage of progress, handing on each result in order and as soon as it can.
    pub(crate) fn for_each_case<'c, C: AsRef<Case> + Sync, T: Send>(
        &self,
        stage: &str,
        cases: &'c [C],
        work: impl Fn(&C) -> T + Sync,
        mut done: impl FnMut(&'c C, T),
    ) {
        let weights: Vec<_> = cases.iter().map(|case| case.as_ref().weight()).collect();
        let threads = rayon::current_num_threads();
        self.stage(stage, weights.iter().sum(), || {
            let mut start = 0;
            while start < cases.len() {
                let mut bytes = 0;
                let fits = weights[start..].iter().take(BATCH_CASES_PER_THREAD * threads).take_while(|weight| {
                    bytes += **weight;
                    bytes <= BATCH_BYTES_PER_THREAD * threads as u64
                });
                let batch = &cases[start..start + fits.count().max(1)];
                let results: Vec<_> = batch.par_iter().with_max_len(1).map(&work).collect();
                batch.iter().zip(results).for_each(|(case, result)| done(case, result));
                start += batch.len();
            }
        });
    }

    /// The same for the cases at some `places`, which `done` is told in place of the case.
    pub(crate) fn for_some_cases<C: AsRef<Case> + Sync, T: Send>(
        &self,
        stage: &str,
        cases: &[C],
        places: &[usize],
        work: impl Fn(&C) -> T + Sync,
        mut done: impl FnMut(usize, T),
    ) {
        let cases: Vec<_> = places.iter().map(|&place| &cases[place]).collect();
        let mut places = places.iter();
        let done = |_, result| done(*places.next().expect("there is a place for each case"), result);
        self.for_each_case(stage, &cases, |case| work(case), done);
    }

    /// Runs `work` as one stage of progress.
    pub(crate) fn stage<T>(&self, name: &str, total: u64, work: impl FnOnce() -> T) -> T {
        self.progress.begin(name, total);
        let result = work();
        self.progress.end();
        result
    }
}
