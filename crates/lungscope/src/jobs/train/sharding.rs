//! The two stages of training that machines can share. Each only fills the cache or the checkpoints, where the job
//! then finds its work done.

use std::borrow::Cow;

use itertools::Itertools;

use super::Train;
use super::checks::ValidatedCohort;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cluster::{Coordinator, Runner, Shard, Slurm, Stage, StageWork, Worker};
use crate::cohort::split::Fold;
use crate::cohort::training::TrainingCase;
use crate::heads::{CaseCache, Head, Setup, Trainer};
use crate::jobs::task::ClusterJob;
use crate::results::assessment::Assessment;

impl Train {
    /// As [`Train::run`], with the slides and then the folds as job arrays.
    ///
    /// Also fails if Slurm refuses an array, or if a task dies three times.
    pub fn run_on(&self, slurm: &Slurm, context: &Context) -> Result<Assessment> {
        let note = |error| context.progress.note(&format!("failed on the cluster, and will be tried here: {error}"));
        let (coordinator, context) = Coordinator::on_slurm(slurm, context);
        self.run_with(coordinator, &context, &note)
    }

    /// Does one share of a stage, and tells `failed` of each slide that fails. Once all shares of both stages
    /// are done, [`Train::run`] has little left to do. Fails as that does.
    pub fn run_shard(&self, shard: Shard, stage: Stage, context: &Context, failed: impl Fn(Error)) -> Result<()> {
        Worker::Shard(shard, stage).run(|worker| self.run_with(worker, context, &failed))
    }
}

/// This process's part in one training.
pub(super) struct Sharding<'a, R> {
    pub job: &'a Train,
    pub runner: R,
    pub context: &'a Context<'a>,
    pub failed: &'a dyn Fn(Error),
}

impl<R: Runner> Sharding<'_, R> {
    pub fn share_cases(&self, head: &dyn Head, setup: &Setup, cohort: &ValidatedCohort) -> Result<(), R::Exit> {
        if !self.runner.distributes(Stage::Slides) {
            return Ok(());
        }
        let classes = cohort.plan()?.classes;
        let cases = cohort.cases().iter().filter(|entry| entry.case.has_pixels()).collect_vec();
        let cache = if cases.is_empty() { None } else { head.case_cache(setup, &classes)? };
        let work = CaseWork { cases: if cache.is_some() { cases } else { Vec::new() }, cache, context: self.context };
        self.runner.run_stage(&self.cluster_job(), &work, self.context, |outcome| outcome.unwrap_or_else(self.failed))
    }

    /// `splits` are the folds by patient and those by site.
    pub fn share_folds(&self, trainer: &dyn Trainer, splits: [&[Fold]; 2]) -> Result<(), R::Exit> {
        if !self.runner.distributes(Stage::Folds) {
            return Ok(());
        }
        let parts = splits.into_iter().flat_map(|folds| (0..trainer.parts(folds)).map(move |part| (folds, part)));
        let work = FoldWork { trainer, parts: parts.collect() };
        let mut failure = None;
        let keep_first = |outcome: Result<()>| failure = failure.take().or(outcome.err());
        let shared = self.runner.run_stage(&self.cluster_job(), &work, self.context, keep_first);
        failure.map_or(shared, |error| Err(error.into()))
    }

    fn cluster_job(&self) -> ClusterJob<'_> {
        ClusterJob::Train(Cow::Borrowed(self.job))
    }
}

struct CaseWork<'a> {
    cases: Vec<&'a TrainingCase>,
    /// Nothing if there is no work to share. The stage still runs, since a worker ends with it.
    cache: Option<Box<dyn CaseCache + 'a>>,
    context: &'a Context<'a>,
}

impl StageWork for CaseWork<'_> {
    type Outcome = ();
    const STAGE: Stage = Stage::Slides;

    fn names(&self) -> Vec<String> {
        self.cases.iter().map(|entry| entry.case.id.clone()).collect()
    }

    fn is_ready(&self, unit: usize) -> bool {
        self.cache.as_ref().is_none_or(|cache| cache.is_filled(self.cases[unit]))
    }

    fn work(&self, units: &[usize], done: &mut dyn FnMut(usize, Result<()>)) {
        if let Some(cache) = &self.cache {
            self.context.for_some_cases("Reading cases", &self.cases, units, |entry| cache.fill(entry), done);
        }
    }
}

struct FoldWork<'a> {
    trainer: &'a dyn Trainer,
    /// Each with the folds that it is a part of.
    parts: Vec<(&'a [Fold], usize)>,
}

impl StageWork for FoldWork<'_> {
    type Outcome = ();
    const STAGE: Stage = Stage::Folds;

    fn names(&self) -> Vec<String> {
        (1..=self.parts.len()).map(|number| format!("fold {number} of {}", self.parts.len())).collect()
    }

    fn is_ready(&self, _unit: usize) -> bool {
        false
    }

    fn work(&self, units: &[usize], done: &mut dyn FnMut(usize, Result<()>)) {
        let names = self.names();
        for &unit in units {
            let (folds, part) = self.parts[unit];
            done(unit, self.trainer.fit_part(&format!("Training {}", names[unit]), folds, part));
        }
    }
}
