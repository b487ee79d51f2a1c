//! `train`: from a sheet to a validated model.
//!
//! | Step | File |
//! |---|---|
//! | Complete the recipe from the sheet, its files and any `--init` model. It never changes afterwards | `resolve`, `origin` |
//! | Refuse a cohort that cannot be trained on, before any long work | `checks` |
//! | Choose the classes, and assign the patients to folds | `plan`, `assign`, `warm_start` |
//! | Let the head read the cases, cross-validate it, and build the model | `fit` |
//! | Try the settings of `--search`, repeat the validation, and permute the labels | `candidates`, `retraining` |
//! | Describe the result | `report`, `unseen_sites`, `publication` |
//!
//! `regression` replaces the last three steps for a number or survival. `shared_split` serves several targets.
//! `sharding` lets a cluster's nodes share the reading and the fitting.

mod assign;
mod candidates;
mod checks;
mod fit;
mod origin;
mod plan;
mod publication;
mod regression;
mod report;
mod resolve;
mod retraining;
mod sharding;
mod shared_split;
mod unseen_sites;
mod warm_start;

use std::path::PathBuf;

use candidates::Datasets;
use fit::{Run, Trained};
use plan::Planner;
use publication::CohortCounts;
use resolve::Resolved;
use sharding::Sharding;

use super::model_folder::{CHECKPOINT_DIR, ModelFolder};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::cluster::{Coordinator, Runner};
use crate::cohort::training::{TrainingCohort, mark_linked_patients};
use crate::cohort::{Case, Supplements};
use crate::features::precision::with_fitting_precision;
use crate::heads::Setup;
use crate::heads::recipes::head_of;
use crate::model::Model;
use crate::recipe::Recipe;
use crate::results::assessment::{self, Assessment};
use crate::results::folder::{RECIPE_FILE, SPLITS_FILE, prepare, sources, splits};
use crate::results::predictions::{self, Prediction};
use crate::results::publication::flow::SheetCounts;
use crate::results::{added_value, doubtful_labels, patients, tiles};

/// As [`Setup::memory_bytes`].
const MEMORY_BYTES: usize = 2 << 30;

/// Trains an ensemble, and reports how its members did on patients that they never saw.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Train {
    /// The cases, their labels and their patients.
    pub sheet: PathBuf,
    /// The method.
    pub recipe: Recipe,
    /// The folder for the model and its results.
    pub output: PathBuf,
    /// An earlier run whose split to use.
    pub splits: Option<PathBuf>,
    /// A model to start from, less its last layer. Its training patients count as this one's.
    pub init: Option<PathBuf>,
    /// Settings to choose among inside each fold, each as `KEY=A,B`.
    pub search: Vec<String>,
    /// Scales and markers that the sheet lacks.
    pub supplements: Supplements,
    /// Declares that a sheet without a patient column has one patient a row.
    pub one_patient_per_row: bool,
    /// Whether a model already in `output` may be replaced.
    pub overwrite: bool,
}

impl Train {
    /// Fails, before any long work and with all the faults at once, if the sheet cannot be trained on.
    /// Also fails if another job is writing to the folder.
    /// A run that was stopped goes on from its cached features and its last epoch.
    pub fn run(&self, context: &Context) -> Result<Assessment> {
        // Without a cluster no case is read twice, so there is no earlier failure to hear of.
        self.run_with(Coordinator::Local, context, &drop)
    }

    /// The job, or `runner`'s share of it, of which `failed` hears each unit that fails.
    pub(super) fn run_with<R: Runner>(
        &self,
        runner: R,
        context: &Context,
        failed: &dyn Fn(Error),
    ) -> Result<Assessment, R::Exit> {
        let _lock = runner.lock(&self.output)?;
        self.folder().check_nothing_is_lost()?;
        let init_model = self
            .init
            .as_deref()
            .map(|path| Model::open_classifier(path, "trained further", context.device))
            .transpose()?;
        let init_model = init_model.as_ref();
        if let Some(caution) = init_model.and_then(report::unrecognised_patients) {
            context.progress.note(&caution);
        }
        let Resolved { recipe, cohort, features, sheet_counts } = Resolved::new(self, init_model, context)?;
        let recipe = &recipe;
        let head = &*head_of(recipe)?;
        let context = &with_fitting_precision(context, &recipe.tiles);
        let init = init_model.zip(self.init.as_deref()).map(|(model, path)| model.as_init_model(path));
        let candidates = candidates::grid(recipe, &self.search, init)?;
        let planner = Planner::new(recipe, head.ensemble_size(), self.splits.as_deref(), init_model)?;
        let mut cohort = checks::validate(cohort, head, &planner, context)?;
        retraining::check_permutations(recipe, cohort.cases())?;
        prepare::check_inputs_survive(&self.output, [&self.sheet].into_iter().chain(&self.supplements.clinical))?;
        files::prepare_folder(&self.output)?;

        let setup = Setup {
            recipe,
            feature_spec: features.spec.as_ref(),
            init_model: init,
            checkpoint_dir: &self.output.join(CHECKPOINT_DIR),
            memory_bytes: MEMORY_BYTES,
            context,
        };
        let sharding = Sharding { job: self, runner, context, failed };
        sharding.share_cases(head, &setup, &cohort)?;
        let (plan, datasets) = Datasets::read(candidates, &mut cohort, &setup)?;
        let TrainingCohort { mut cases, failures } = cohort.into_cases();
        mark_linked_patients(&mut cases, &plan.subjects);
        let run = Run {
            setup,
            cases: &cases,
            plan: &plan,
            foreign: &features.foreign,
            init_model,
            labels_from_sheet: self.recipe.labels.is_empty() || recipe.target.is_some(),
        };
        if let Some(loss) = recipe.regression_loss() {
            datasets.with_trainer(&run.task(&[]), |trainer| sharding.share_folds(trainer, [&plan.folds, &[]]))?;
            return Ok(self.train_regression(&run, &datasets, loss, sheet_counts.unlabelled, failures)?);
        }
        let trained = run.fit(&datasets, &sharding)?;
        let counts =
            CohortCounts { sheet: SheetCounts { failed: failures.len(), ..sheet_counts }, sizes: datasets.sizes() };
        Ok(self.publish(&run, trained, failures, &counts)?)
    }

    /// Writes the model and every result. The model takes its name last, so that a folder with a model is complete.
    fn publish(
        &self,
        run: &Run,
        trained: Trained,
        failures: Vec<(Case, Error)>,
        counts: &CohortCounts,
    ) -> Result<Assessment> {
        let Trained { model, recipe, mut report, rows, unseen_site_rows, tile_predictions } = trained;
        self.stage(run, &model, &recipe, &rows)?;
        tiles::publish(&self.output, &mut report, &tile_predictions, run.plan.folds.len(), &model.classes, &recipe)?;
        predictions::replace_unseen_sites(&self.output, &model.classes, &unseen_site_rows)?;
        doubtful_labels::write(&self.output, &model.classes, &rows)?;
        added_value::add_to(&mut report, &recipe, &model.classes, &rows, counts.sheet.unlabelled);
        self.add_publication(run, &mut report, &model, &rows, counts)?;
        patients::table::write_of_cohort(&self.output, &model, &rows, &failures)?;
        let assessment = assessment::publish(&self.output, &model.classes, &rows, report, failures)?;
        self.folder().finish()?;
        Ok(assessment)
    }

    /// Saves the model under its staged name, with the files that every kind of model has beside it.
    fn stage(&self, run: &Run, model: &Model, recipe: &Recipe, rows: &[Prediction]) -> Result<()> {
        let folder = self.folder();
        folder.stage(model)?;
        files::write(&self.output.join(RECIPE_FILE), recipe.to_toml())?;
        splits::write_splits(&self.output.join(SPLITS_FILE), run.cases, &run.plan.assignments)?;
        let cases = rows.iter().map(|row| &row.case);
        sources::replace(&self.output, [&folder.model_path(), &folder.staged_path()], cases, run.setup.context)
    }

    fn folder(&self) -> ModelFolder<'_> {
        ModelFolder { output: &self.output, overwrite: self.overwrite }
    }
}
