//! `embed`: slides to feature files.

use crate::base::files::Lock;
use crate::features::precision::with_fitting_precision;
use std::borrow::Cow;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::tile::Tiled;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cluster::{Coordinator, Runner, Shard, Slurm, Stage, StageWork, Worker};
use crate::cohort::{self, Case, Supplements};
use crate::features::bag::Bag;
use crate::features::cost::Reading;
use crate::features::extract::Extractor;
use crate::features::given;
use crate::features::layout::FileLayout;
use crate::features::provenance::FeatureSpec;
use crate::input::scans::Lesion;
use crate::jobs::task::ClusterJob;
use crate::recipe::Recipe;

/// Writes `<id>.h5`, with the features and the position of each tissue tile, for every slide or image.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embed {
    /// Files, folders or sheets.
    pub inputs: Vec<PathBuf>,
    /// The folder to write to.
    pub output: PathBuf,
    /// Sets the tiling and the encoder.
    pub recipe: Recipe,
    /// Scales that the files lack.
    pub supplements: Supplements,
    /// Whose files to write.
    pub layout: FileLayout,
    /// Another tool's coordinates to encode at: one slide's file, or a folder of them.
    pub coords: Option<PathBuf>,
}

impl Embed {
    /// Tells `done` of each case in turn. Fails only if nothing can start.
    pub fn run(&self, context: &Context, done: impl FnMut(Result<Tiled>)) -> Result<()> {
        self.run_with(Coordinator::Local, context, done)
    }

    /// The same for one share of the cases.
    pub fn run_shard(&self, shard: Shard, context: &Context, done: impl FnMut(Result<Tiled>)) -> Result<()> {
        Worker::Shard(shard, Stage::Slides).run(|worker| self.run_with(worker, context, done))
    }

    /// The same, with the cases that are not cached as a job array. `done` hears of them all at the end.
    ///
    /// Also fails if Slurm refuses the array, or if a task dies three times.
    pub fn run_on(&self, slurm: &Slurm, context: &Context, done: impl FnMut(Result<Tiled>)) -> Result<()> {
        let (coordinator, context) = Coordinator::on_slurm(slurm, context);
        self.run_with(coordinator, &context, done)
    }

    pub(super) fn run_with<R: Runner>(
        &self,
        runner: R,
        context: &Context,
        done: impl FnMut(Result<Tiled>),
    ) -> Result<(), R::Exit> {
        let cases = cohort::gather_slides(&self.inputs, &self.recipe, &self.output, &self.supplements, context)?;
        self.check_coords(cases.len())?;
        let context = &with_fitting_precision(context, &self.recipe.tiles);
        let extractor = Extractor::load(&FeatureSpec::of_recipe(&self.recipe, context)?, context)?;
        if self.coords.is_none() && !runner.distributes(Stage::Slides) {
            // Scripts call `embed` for one slide after another, and a note for each would bury their log.
            extractor.announce_cost_from(Duration::from_secs(60), &cases, Reading::MaySelect)?;
        }
        let slides = Slides { job: self, cases, extractor, context };
        runner.run_stage(&ClusterJob::Embed(Cow::Borrowed(self)), &slides, context, done)
    }

    fn check_coords(&self, cases: usize) -> Result<()> {
        match &self.coords {
            Some(_) if self.recipe.is_for_ct() => Err(Error::Request("--coords is for slides, not scans".into())),
            Some(_) if self.recipe.tiles.select.is_some() => {
                Err(Error::Request("--coords encodes every tile that it lists. Leave out tiles.select".into()))
            }
            Some(given) if !given.exists() => Err(Error::file(given, "is missing. Check --coords")),
            Some(given) if !given.is_dir() && cases > 1 => {
                Err(Error::file(given, "is for one slide. Give --coords the folder of such files"))
            }
            _ => Ok(()),
        }
    }

    fn embed(&self, case: &Case, extractor: &Extractor, context: &Context) -> Result<Tiled> {
        let paths = self.layout.paths(&self.output, &case.id);
        if let Some(path) = paths.iter().find(|path| self.is_another_tools(path)) {
            return Err(Error::file(
                path,
                "holds another tool's features or tiles, which this would replace. Give another folder",
            ));
        }
        let case = &*case.opened(&self.recipe.tiles)?;
        if let Some(doubt) = case.lesion().and_then(Lesion::refusal) {
            return Err(Error::file(&case.path, doubt));
        }
        let source = case.identity_hashes()?;
        check_name_is_free(&paths[0], case)?;
        let bag = match &self.coords {
            Some(coords) => given::bag(case, coords, extractor, context)?,
            None => extractor.bag(case, case.weight())?.on_regular_grid(),
        };
        let provenance =
            bag.provenance.clone().ok_or_else(|| Error::file(&bag.path, "is not from this program. Delete it"))?;
        // Jobs may share the folder, and another may have taken the name meanwhile.
        let _lock = Lock::file_when_free(&paths[0])?;
        check_name_is_free(&paths[0], case)?;
        let tiles = bag.stored_rows();
        self.layout.write(bag, &provenance, &source, &self.output, &case.id)?;
        Ok(Tiled::new(case, paths[0].clone(), tiles, provenance.slide))
    }

    /// Whether this holds features that we did not make, or may hold the coordinates that were given.
    fn is_another_tools(&self, path: &Path) -> bool {
        Bag::open(path)
            .map_or_else(|_| self.coords.is_some() && path.exists(), |existing| existing.provenance.is_none())
    }
}

/// Fails if the file at `path` holds the features of another case with the same id.
fn check_name_is_free(path: &Path, case: &Case) -> Result<()> {
    if FileLayout::is_anothers(path, case)? {
        let remedy = "Give another folder, or embed both in one command";
        return Err(Error::file(path, format!("holds the features of another case of that name. {remedy}")));
    }
    Ok(())
}

struct Slides<'a> {
    job: &'a Embed,
    cases: Vec<Case>,
    extractor: Extractor<'a>,
    context: &'a Context<'a>,
}

impl StageWork for Slides<'_> {
    type Outcome = Tiled;
    const STAGE: Stage = Stage::Slides;

    fn names(&self) -> Vec<String> {
        self.cases.iter().map(|case| case.id.clone()).collect()
    }

    fn is_ready(&self, unit: usize) -> bool {
        self.job.coords.is_none() && self.extractor.has_cached(&self.cases[unit])
    }

    fn work(&self, units: &[usize], done: &mut dyn FnMut(usize, Result<Tiled>)) {
        let stage = format!("Encoding at {}", self.extractor.encoder.arithmetic());
        self.context.for_some_cases(
            &stage,
            &self.cases,
            units,
            |case| self.job.embed(case, &self.extractor, self.context),
            done,
        );
    }
}
