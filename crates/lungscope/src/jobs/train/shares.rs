//! The two stages of training that machines can share. Each only leaves what the job then finds ready.

use std::borrow::Cow;

use itertools::Itertools;

use super::Train;
use super::intake::{Admitted, Intake};
use super::plan::Plan;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::cluster::{Coordinator, Runner, Shard, Slurm, Stage, StageWork, Worker};
use crate::cohort::split::Fold;
use crate::encoder;
use crate::features::extract::Extractor;
use crate::heads::tilewise::store::Order;
use crate::jobs::task::ClusterJob;
use crate::learn::Teacher;
use crate::model::network;
use crate::recipe::tree::Classes;
use crate::recipe::{HeadKind, Recipe};
use crate::results::assessment::Assessment;

impl Train {
    /// As [`Train::run`], with the slides and then the folds as job arrays.
    ///
    /// Also fails if Slurm refuses an array, or if a task dies three times.
    pub fn run_on(&self, slurm: &Slurm, context: &Context) -> Result<Assessment> {
        let note = |error| context.progress.note(&format!("failed on the cluster, and will be tried here: {error}"));
        self.run_with(Coordinator::Slurm(slurm), context, &note)
    }

    /// Does one share of a stage, and tells `failed` of each slide that fails. Once all shares of both stages
    /// are done, [`Train::run`] has little left to do. Fails as that does.
    pub fn run_shard(&self, shard: Shard, stage: Stage, context: &Context, failed: impl Fn(Error)) -> Result<()> {
        Worker::Shard(shard, stage).run(|worker| self.run_with(worker, context, &failed))
    }
}

/// This process's part in one training.
pub(super) struct Part<'a, R> {
    pub job: &'a Train,
    pub runner: R,
    pub context: &'a Context<'a>,
    pub failed: &'a dyn Fn(Error),
}

impl<R: Runner> Part<'_, R> {
    pub fn slides(
        &self,
        intake: &Intake,
        recipe: &Recipe,
        classes: impl FnOnce() -> Result<Classes>,
    ) -> Result<(), R::Exit> {
        if !self.runner.distributes(Stage::Slides) {
            return Ok(());
        }
        let context = self.context;
        let cases = intake.cases.iter().filter(|own| own.case.has_pixels());
        let cases = cases.collect_vec();
        let classes = &classes()?;
        let mut slides = Slides { cases: Vec::new(), recipe, classes, sentinel: None, frozen: None, context };
        if let Some(method) =
            intake.method.as_ref().filter(|_| !cases.is_empty() && recipe.head.kind != HeadKind::Classical)
        {
            let reads_pixels = recipe.head.kind == HeadKind::Tile;
            let is_frozen = !reads_pixels || (recipe.encoder.frozen >= 1.0 && self.job.init.is_none());
            if is_frozen {
                slides.frozen =
                    Some(Extractor::new(method.clone(), encoder::load(&method.encoder, context)?, context)?);
            } else if self.job.init.is_none() {
                // Nodes often have no network.
                encoder::fetch(&method.encoder, context)?;
            }
            slides.sentinel = reads_pixels.then(|| network::sentinel(method, context)).transpose()?;
            if reads_pixels {
                files::prepare_folder(&context.tiles_folder())?;
            }
            slides.cases = cases;
        }
        self.runner.run_stage(&self.cluster_job(), &slides, context, |outcome| outcome.unwrap_or_else(self.failed))
    }

    pub fn folds(&self, teacher: &dyn Teacher, plan: &Plan, recipe: &Recipe) -> Result<(), R::Exit> {
        if !self.runner.distributes(Stage::Folds) {
            return Ok(());
        }
        let by_site = if recipe.split.by_site { &plan.site_rounds[..] } else { &[] };
        let folds = [&plan.rounds[..], by_site].into_iter();
        let folds = folds.flat_map(|rounds| (0..teacher.parts(rounds)).map(move |part| (rounds, part)));
        let folds = Folds { teacher, folds: folds.collect() };
        let mut failure = None;
        let shared = self
            .runner
            .run_stage(&self.cluster_job(), &folds, self.context, |outcome| failure = failure.take().or(outcome.err()));
        failure.map_or(shared, |error| Err(error.into()))
    }

    fn cluster_job(&self) -> ClusterJob<'_> {
        ClusterJob::Train(Cow::Borrowed(self.job))
    }
}

struct Slides<'a> {
    cases: Vec<&'a Admitted>,
    recipe: &'a Recipe,
    classes: &'a Classes,
    /// That of a tile model, which stores its training tiles too.
    sentinel: Option<Extractor<'a>>,
    /// The encoder, unless training changes it.
    frozen: Option<Extractor<'a>>,
    context: &'a Context<'a>,
}

impl Slides<'_> {
    fn extractors(&self) -> impl Iterator<Item = &Extractor<'_>> {
        self.sentinel.iter().chain(&self.frozen)
    }

    fn tiles<'s>(&'s self, Admitted { case, labels, .. }: &'s Admitted) -> Option<Order<'s>> {
        let Self { recipe, classes, .. } = *self;
        self.sentinel.as_ref().map(|_| Order {
            case,
            labels,
            shifts: None,
            classes,
            recipe,
            frozen: self.frozen.as_ref(),
        })
    }
}

impl StageWork for Slides<'_> {
    type Outcome = ();
    const STAGE: Stage = Stage::Slides;

    fn names(&self) -> Vec<String> {
        self.cases.iter().map(|own| own.case.id.clone()).collect()
    }

    fn is_ready(&self, unit: usize) -> bool {
        let own = self.cases[unit];
        self.extractors().all(|extractor| extractor.has_cached(&own.case))
            && self.tiles(own).is_none_or(|tiles| tiles.entry(self.context).is_ok_and(|path| path.exists()))
    }

    fn work(&self, units: &[usize], done: &mut dyn FnMut(usize, Result<()>)) {
        let read = |own: &&Admitted| {
            let stored = self.tiles(own).map(|tiles| tiles.store(self.context)).transpose()?;
            // Progress has one weight for each case.
            let mut weight = if stored.is_some() { 0 } else { own.case.weight() };
            self.extractors().try_for_each(|extractor| extractor.bag(&own.case, std::mem::take(&mut weight)).map(drop))
        };
        self.context.for_some_cases("Reading cases", &self.cases, units, read, done);
    }
}

struct Folds<'a> {
    teacher: &'a dyn Teacher,
    /// Each with the split that it is a part of.
    folds: Vec<(&'a [Fold], usize)>,
}

impl StageWork for Folds<'_> {
    type Outcome = ();
    const STAGE: Stage = Stage::Folds;

    fn names(&self) -> Vec<String> {
        (1..=self.folds.len()).map(|number| format!("fold {number} of {}", self.folds.len())).collect()
    }

    fn is_ready(&self, _unit: usize) -> bool {
        false
    }

    fn work(&self, units: &[usize], done: &mut dyn FnMut(usize, Result<()>)) {
        let names = self.names();
        for &unit in units {
            let (rounds, part) = self.folds[unit];
            done(unit, self.teacher.learn_part(&format!("Training {}", names[unit]), rounds, part));
        }
    }
}
