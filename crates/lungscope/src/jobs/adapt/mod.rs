//! `adapt`: fits a model to a new lab from a few of its labelled cases.

mod cohort;
mod validation;

use std::path::PathBuf;

use cohort::ScoredCohort;
use itertools::Itertools;
use lungscope_report::{CohortReport, Publication};
use validation::Validation;

use super::model_folder::ModelFolder;
use super::new_cohort::{self, NewCohort};
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files::{self, Lock};
use crate::cohort::{Supplements, checks};
use crate::features::precision::with_fitting_precision;
use crate::model::Model;
use crate::model::training_set::{CaseRecord, TrainingSet};
use crate::results::assessment::{self, Assessment};
use crate::results::folder::{RECIPE_FILE, SPLITS_FILE, prepare, sources, splits};
use crate::results::publication::flow::{self, SheetCounts};
use crate::results::publication::{self, methods, profile, table_one};
use crate::results::{doubtful_labels, model_card, patients, predictions, tiles};

/// Fits a model to a new lab, without the data that it was trained on. It answers as before for its own lab's cases.
#[derive(Clone, Debug, Default)]
pub struct Adapt {
    /// A model file, or the folder that `train` wrote.
    pub model: PathBuf,
    /// The new lab's cases, their labels and their patients.
    pub sheet: PathBuf,
    /// The folder for the adapted model and its results.
    pub output: PathBuf,
    /// Scales and markers that the sheet lacks.
    pub supplements: Supplements,
    /// A local copy of the encoder's weights.
    pub encoder: Option<String>,
    /// Declares that a sheet without a patient column has one patient a row.
    pub one_patient_per_row: bool,
    /// Whether a model already in `output` may be replaced.
    pub overwrite: bool,
}

impl Adapt {
    /// The results are cross-validated on the local patients. Fails, before any long work, if the sheet has faults or
    /// any of the model's training patients or files.
    pub fn run(&self, context: &Context) -> Result<Assessment> {
        let _lock = Lock::folder(&self.output)?;
        let folder = ModelFolder { output: &self.output, overwrite: self.overwrite };
        folder.check_is_not_of(&self.model)?;
        folder.check_nothing_is_lost()?;
        let mut model = Model::open_classifier(&self.model, "adapted", context.device)?;
        self.check_can_be_adapted(&model)?;
        let context = &with_fitting_precision(context, &model.recipe.tiles);
        let new = self.read_sheet(&model, context)?;
        prepare::check_inputs_survive(&self.output, [&self.sheet].into_iter().chain(&self.supplements.clinical))?;
        files::prepare_folder(&self.output)?;

        let doubts = new_cohort::doubts(&model, &new.sheet);
        let sheet_counts = new.sheet_counts;
        let cohort = ScoredCohort::read(new, &model, self.encoder.as_deref(), context)?;
        let (validation, mut adaptation) = Validation::run(&cohort, &model, context)?;
        let mut report = validation.report(&cohort, &model, adaptation.safeguards.conformal());
        report.cautions.extend(doubts);

        let Validation { rows, assignments, .. } = &validation;
        let results = (&rows[..], &report);
        adaptation.record =
            model_card::record(cohort.labelled(), results, &validation.split(), &model.classes, &model.recipe);
        model.adaptations.push(adaptation);
        let records = cohort.entries.iter().map(CaseRecord::seen).collect_vec();
        model.training_set = TrainingSet::new(&records, Some(&model.training_set));
        report.facts.splice(0..0, model.facts());

        folder.stage(&model)?;
        doubtful_labels::write(&self.output, &model.classes, rows)?;
        // These remove what a training that is being replaced has left.
        tiles::publish(&self.output, &mut report, &[], 0, &model.classes, &model.recipe)?;
        predictions::replace_unseen_sites(&self.output, &model.classes, &[])?;
        files::write(&self.output.join(RECIPE_FILE), model.recipe.to_toml())?;
        splits::write_splits(&self.output.join(SPLITS_FILE), &cohort.entries, assignments)?;
        let cases = rows.iter().map(|row| &row.case);
        sources::replace(&self.output, [&folder.model_path(), &folder.staged_path()], cases, context)?;
        let sheet_counts = SheetCounts { failed: cohort.failures.len(), ..sheet_counts };
        add_publication(&mut report, &model, &cohort, &validation, sheet_counts)?;
        report.publication.model_content = files::content_id(&folder.staged_path())?;
        publication::write_methods(&self.output, &report.publication.methods)?;
        patients::table::write_of_cohort(&self.output, &model, rows, &cohort.failures)?;
        let assessment = assessment::publish(&self.output, &model.classes, rows, report, cohort.failures)?;
        folder.finish()?;
        Ok(assessment)
    }

    fn check_can_be_adapted(&self, model: &Model) -> Result<()> {
        let refuse = |cause: &str| Err(Error::file(&sources::model_file(&self.model), cause));
        if model.recipe.patterns.is_some() {
            return refuse(
                "maps growth patterns, which a case's label cannot correct. Use `train --init` on annotations",
            );
        }
        if model.safeguards.screen.is_some() {
            return refuse("is a screen. Adapt the model that it was made from, and then calibrate that");
        }
        Ok(())
    }

    /// Fails with all of the sheet's problems at once.
    fn read_sheet(&self, model: &Model, context: &Context) -> Result<NewCohort> {
        let (new, mut problems) = NewCohort::read(&self.sheet, &self.supplements, model, "new lab's cohort", context)?;
        problems.extend(checks::of_patients(&new.sheet, self.one_patient_per_row));
        if problems.is_empty() {
            let tree = &model.classes.tree;
            let labelled = new.sheet.cases.iter().map(|case| (tree.find(&case.label), case.patient_key()));
            problems.extend(cohort::too_few_patients(labelled, &model.classes));
        }
        Error::check_table(&self.sheet, problems)?;
        Ok(new)
    }
}

/// Adds the parts for a paper to a `report` that is otherwise complete.
fn add_publication(
    report: &mut CohortReport,
    model: &Model,
    cohort: &ScoredCohort,
    validation: &Validation,
    sheet_counts: SheetCounts,
) -> Result<()> {
    let cases = cohort.entries.iter().map(|entry| &entry.case).collect_vec();
    let by_split = cases.iter().copied().zip(validation.assignments.iter().copied()).collect_vec();
    let profile = profile::of(&cases, &model.classes.tree, &model.recipe.markers);
    report.publication = Publication {
        flow: flow::of_training(sheet_counts, &by_split, &validation.rows, &model.classes),
        table_one: table_one::of(&[("Local", &profile)]),
        cohort: profile,
        networks: methods::layer_tables(model)?,
        ..Publication::default()
    };
    report.publication.methods = methods::of_adaptation(model, validation.folds, report)?;
    Ok(())
}
