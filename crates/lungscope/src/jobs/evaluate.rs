//! `evaluate`: an external test of a model.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;
use lungscope_report::CohortReport;
use rayon::prelude::*;

use crate::base::context::Context;
use crate::base::error::{Error, Result, some_of};
use crate::base::files::{self, Lock};
use crate::base::text::counted;
use crate::cohort::annotations::labels::{TileLabels, label_from_annotations};
use crate::cohort::split::{Partition, SplitAssignment};
use crate::cohort::{Case, Sheet, Supplements, checks, scans};
use crate::features::precision::with_fitting_precision;
use crate::heads::TileView;
use crate::model::Model;
use crate::model::inference::{Inference, ModelOutput};

use crate::results::assessment::{self, Assessment};
use crate::results::cohort_table::CohortCase;
use crate::results::folder::{prepare, sources};
use crate::results::one_vs_rest::{Candidates, baseline_predictions};
use crate::results::predictions::Prediction;
use crate::results::publication::flow::{self, SheetCounts};
use crate::results::publication::{self, development, methods, profile, table_one};
use crate::results::tiles::{self, TilePredictions};
use crate::results::{analyses, cautions, cohort_table, coverage};

/// Tests a model on labelled cases that it has never seen.
#[derive(Clone, Debug, Default)]
pub struct Evaluate {
    /// A model file, or the folder that `train` wrote.
    pub model: PathBuf,
    /// The cases and their labels.
    pub sheet: PathBuf,
    /// The folder for the predictions, the metrics and the report.
    pub output: PathBuf,
    /// Scales and markers that the sheet lacks.
    pub supplements: Supplements,
    /// A local copy of the encoder's weights.
    pub encoder: Option<String>,
}

/// The labels of each case's tiles, by the case's line in the sheet. Empty unless the model classifies a slide's tiles.
type TileLabelsByLine = HashMap<u64, TileLabels>;

/// A sheet that has passed every check.
struct TestCohort {
    sheet: Sheet,
    tile_labels: TileLabelsByLine,
    /// The id and the error of each case that could not be read.
    failures: Vec<(String, Error)>,
    /// Without the failures, which are not all known yet.
    sheet_counts: SheetCounts,
}

/// The model's predictions for the cases that could be read.
#[derive(Default)]
struct Predictions {
    rows: Vec<Prediction>,
    /// How many tiles each of those cases has.
    tile_counts: Vec<usize>,
    by_tile: Vec<TilePredictions>,
}

impl Evaluate {
    /// Fails, before any long work, if the sheet has faults or any of the model's training patients or files.
    pub fn run(&self, context: &Context) -> Result<Assessment> {
        let _lock = Lock::folder(&self.output)?;
        let model = Model::open(&self.model, context.device)?;
        let context = &with_fitting_precision(context, &model.recipe.tiles);
        let mut cohort = self.read_cohort(&model, context)?;
        prepare::prepare_results_folder(&self.output, [&self.sheet].into_iter().chain(&self.supplements.clinical))?;
        let doubts = doubts(&model, &cohort.sheet);
        for doubt in &doubts {
            context.progress.note(doubt);
        }

        let Predictions { rows, tile_counts, by_tile } = self.predict(&model, &mut cohort, context)?;

        let mut report = report(&model, &rows);
        tiles::publish(&self.output, &mut report, &by_tile, 0, &model.classes, &model.recipe)?;
        report.cautions.extend(doubts);
        add_cohort_description(&mut report, &model, &rows, &tile_counts, &cohort.tile_labels);
        let sheet_counts = SheetCounts { failed: cohort.failures.len(), ..cohort.sheet_counts };
        self.add_publication(&mut report, &model, &rows, sheet_counts, context)?;
        publication::write_methods(&self.output, &report.publication.methods)?;
        sources::replace(&self.output, [self.model.as_path(); 2], rows.iter().map(|row| &row.case), context)?;
        assessment::publish(&self.output, &model.classes, &rows, report, cohort.failures)
    }

    /// Fails with all of the sheet's problems at once.
    fn read_cohort(&self, model: &Model, context: &Context) -> Result<TestCohort> {
        let tree = &model.classes.tree;
        let mut sheet = Sheet::read(&self.sheet, &model.recipe, &self.supplements.by)?;
        self.supplements.apply(&mut sheet.cases, &model.recipe.markers, context.progress)?;
        let listed = sheet.cases.len();
        sheet.leave_out_unlabelled_rows(context.progress);
        let sheet_counts = SheetCounts { listed, unlabelled: listed - sheet.cases.len(), ..SheetCounts::default() };
        model.narrow_rows(&mut sheet.cases);
        label_from_annotations(&mut sheet, &model.recipe, tree);

        // If the model took its labels from its training sheet, any other label is a class that it lacks, not a fault.
        let mut sheet_problems = checks::of_labelled(&sheet, if model.labels_from_sheet { None } else { Some(tree) });
        if model.labels_from_sheet {
            sheet_problems.extend(checks::of_ratings(&sheet, tree));
        }
        let (scan_problems, failures) = scans::open_all(&mut sheet.cases, &model.recipe.tiles, false, context);
        // A scan has its fingerprint only once it has been opened.
        let mut problems = [overlap_with_training(model, &sheet.cases), sheet_problems, scan_problems].concat();
        let tile_labels = tile_labels(model, &sheet.cases).unwrap_or_else(|faults| {
            problems.extend(faults);
            TileLabelsByLine::new()
        });
        Error::check_table(&sheet.path, problems)?;
        Ok(TestCohort { sheet, tile_labels, failures, sheet_counts })
    }

    /// Adds the cases that cannot be read to the cohort's failures. Fails if none can be read.
    fn predict(&self, model: &Model, cohort: &mut TestCohort, context: &Context) -> Result<Predictions> {
        let TestCohort { sheet, tile_labels, failures, .. } = cohort;
        let inference = Inference::new(model, &sheet.cases, self.encoder.as_deref(), context)?;
        inference.announce_cost(&sheet.cases)?;
        let predict = |case: &Case| -> Result<_> {
            let ModelOutput { bag, decision, view, .. } = inference.run(case, None)?;
            let by_tile = match (view, tile_labels.get(&case.line)) {
                (TileView::Classes(reading), Some(labels)) => {
                    Some(TilePredictions::new(case, &bag, labels, &reading, &model.classes, &model.recipe)?)
                }
                _ => None,
            };
            Ok((Prediction::new(case, decision, &model.classes), bag.tiles, by_tile))
        };
        let mut predictions = Predictions::default();
        context.for_each_case("Evaluating", &sheet.cases, predict, |case, result| match result {
            Ok((row, tile_count, by_tile)) => {
                predictions.rows.push(row);
                predictions.tile_counts.push(tile_count);
                predictions.by_tile.extend(by_tile);
            }
            Err(error) => failures.push((case.id.clone(), error)),
        });
        Error::check_storage(failures)?;
        if predictions.rows.is_empty() {
            let problems = failures.iter().map(|(_, error)| error.to_string()).collect();
            return Err(Error::Table { path: sheet.path.clone(), problems });
        }
        Ok(predictions)
    }

    /// Adds the parts for a paper to a `report` that is otherwise complete.
    fn add_publication(
        &self,
        report: &mut CohortReport,
        model: &Model,
        rows: &[Prediction],
        sheet_counts: SheetCounts,
        context: &Context,
    ) -> Result<()> {
        let Model { recipe, classes, .. } = model;
        let model_file = sources::model_file(&self.model);
        let publication = &mut report.publication;
        publication.model_content = files::content_id(&model_file)?;
        publication.flow = flow::of_external_test(sheet_counts, rows, classes);
        publication.cohort =
            profile::of(&rows.iter().map(|row| &row.case).collect_vec(), &classes.tree, &recipe.markers);
        publication.networks = methods::layer_tables(model)?;
        publication.probability_by_label = analyses::probability_by_label(classes, rows);
        let external = ("External", &publication.cohort);
        let development_methods = match development::read(&model_file, &publication.model_content) {
            Ok(metrics) => {
                publication.internal = Some(development::internal_validation(&metrics));
                let development = metrics.publication;
                publication.table_one = table_one::of(&[("Development", &development.cohort), external]);
                Some(development.methods)
            }
            Err(cause) => {
                let note = format!("The development cohort and its validation are not in this report. {cause}");
                context.progress.note(&note);
                publication.table_one = table_one::of(&[external]);
                publication.development_note = Some(note);
                None
            }
        };
        report.publication.methods = methods::of_external_test(model, development_methods, report)?;
        Ok(())
    }
}

/// Fails with the faults of all the cases' annotations.
fn tile_labels(model: &Model, cases: &[Case]) -> Result<TileLabelsByLine, Vec<String>> {
    if !model.recipe.head.capabilities.labels_tiles || model.recipe.is_for_ct() {
        return Ok(TileLabelsByLine::new());
    }
    let labels = TileLabels::of_cohort(&cases.iter().collect_vec(), &model.classes.tree, &model.recipe.outlines)?;
    Ok(cases.iter().map(|case| case.line).zip(labels).collect())
}

/// The metrics by case, with the model beside its clinical baselines.
fn report(model: &Model, rows: &[Prediction]) -> CohortReport {
    let Model { recipe, classes, .. } = model;
    let mut report = CohortReport {
        title: format!("External test of a {} model", recipe.name),
        subtitle: format!("{} that the model has never seen", counted(rows.len(), "case")),
        synthetic: recipe.synthetic,
        facts: model.facts(),
        coverage: Some(coverage::coverage(classes, rows, &model.safeguards.conformal)),
        ..assessment::assess(classes, rows)
    };
    let cases = rows.iter().map(|row| &row.case).collect_vec();
    let baselines = baseline_predictions(&model.baselines, &cases, &cases, classes).into_iter().into_group_map();
    Candidates { recipe, classes, rows, variants: &[], baselines }.add_to(&mut report);
    report
}

/// Adds who was tested, and a caution if tiles were labelled without annotations.
fn add_cohort_description(
    report: &mut CohortReport,
    model: &Model,
    rows: &[Prediction],
    tile_counts: &[usize],
    tile_labels: &TileLabelsByLine,
) {
    let rows = || rows.iter().zip(tile_counts.iter().copied());
    let labelled = rows().filter_map(|(row, tiles)| Some((tile_labels.get(&row.case.line)?, tiles)));
    report.cautions.extend(cautions::of_inherited_labels(labelled, &model.classes));
    let split = SplitAssignment::Partition(Partition::Test);
    let cases = rows().filter_map(|(row, tiles)| Some(CohortCase { case: &row.case, split, label: row.label?, tiles }));
    cohort_table::add_to(report, &cases.collect_vec(), &model.classes.tree, &model.recipe.markers);
}

/// Reasons why the test may be less independent or less complete than it seems.
fn doubts(model: &Model, sheet: &Sheet) -> Vec<String> {
    let mut doubts = Vec::from_iter(coverage::unguaranteed(&model.classes, &model.safeguards.conformal));
    if sheet.has_patients {
        doubts.extend(model.training_set.caution());
    } else {
        let doubt = "The sheet has no patient column. Each case counts as a patient, and only the very files that the \
                     model was trained on could be ruled out.";
        doubts.push(doubt.into());
    }
    let alike: Vec<_> =
        sheet.cases.par_iter().filter(|case| model.training_set.may_have_patient(&case.patient_key())).collect();
    if !alike.is_empty() {
        let ids = some_of(alike.into_iter().map(Case::patient_name).unique());
        doubts.push(format!(
            "These ids are training patients' but for leading zeros: {ids}. Check that they are other people."
        ));
    }
    for (index, marker) in
        model.recipe.markers.iter().enumerate().filter(|(index, _)| model.predictor.uses_marker(*index))
    {
        let missing = sheet.cases.iter().filter(|case| case.markers[index].is_none()).count();
        if 2 * missing > sheet.cases.len() {
            let name = &marker.name;
            let cases = counted(sheet.cases.len(), "case");
            doubts.push(format!(
                "The model uses {name}, which is missing for {missing} of {cases}. Its column must be called {name}."
            ));
        }
    }
    doubts
}

/// Lists the training patients among `cases`, and the training files that are listed under another patient.
fn overlap_with_training(model: &Model, cases: &[Case]) -> Vec<String> {
    let (patients, others): (Vec<_>, Vec<_>) =
        cases.par_iter().partition(|case| model.training_set.has_patient(&case.patient_key()));
    let is_known = |case: &&Case| case.fingerprint().is_ok_and(|fingerprint| model.training_set.has_file(&fingerprint));
    let files: Vec<_> = others.into_par_iter().filter(is_known).map(|case| case.id.as_str()).collect();
    let patients = patients.into_iter().map(Case::patient_name).unique().collect_vec();
    let problem = |names: &[&str], kind: &str, remedy: &str| {
        let count = counted(names.len(), kind);
        let listed = some_of(names);
        format!("overlaps the model's training data in {count}, so it is no external test: {listed}. {remedy}")
    };
    let mut problems = Vec::new();
    if !patients.is_empty() {
        let remedy = "Remove their rows; if two hospitals use the same ids, add a prefix to these";
        problems.push(problem(&patients, "patient", remedy));
    }
    if !files.is_empty() {
        problems.push(problem(&files, "file", "Remove their rows"));
    }
    problems
}
