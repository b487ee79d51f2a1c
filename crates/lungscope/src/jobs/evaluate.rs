//! `evaluate`: an external test of a model.

use std::collections::HashMap;
use std::path::PathBuf;

use super::new_cohort::{self, NewCohort};
use itertools::Itertools;
use lungscope_report::{CohortReport, RegressionReport};
use lungscope_stats::Loss;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files::{self, Lock};
use crate::base::text::counted;
use crate::cohort::annotations::labels::TileLabels;
use crate::cohort::split::{Partition, SplitAssignment};
use crate::cohort::{Case, Supplements};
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
use crate::results::regression::{self, Tested};
use crate::results::tiles::{self, TilePredictions};
use crate::results::{added_value, analyses, cautions, cohort_table, coverage, model_card, patients};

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
        let (mut cohort, tile_labels) = self.read_cohort(&model, context)?;
        prepare::prepare_results_folder(&self.output, [&self.sheet].into_iter().chain(&self.supplements.clinical))?;
        let doubts = new_cohort::doubts(&model, &cohort.sheet);
        for doubt in &doubts {
            context.progress.note(doubt);
        }

        let Predictions { rows, tile_counts, by_tile } = self.predict(&model, &mut cohort, &tile_labels, context)?;

        sources::replace(&self.output, [self.model.as_path(); 2], rows.iter().map(|row| &row.case), context)?;
        let blank = cohort.sheet_counts.unlabelled;
        if let Some(loss) = model.recipe.regression_loss() {
            let mut report = regression_report(&model, loss, &rows, blank);
            report.cautions.extend(doubts);
            return regression::publish(&self.output, &rows, report, cohort.failures);
        }
        let mut report = report(&model, &rows);
        added_value::add_to(&mut report, &model.recipe, &model.classes, &rows, blank);
        tiles::publish(&self.output, &mut report, &by_tile, 0, &model.classes, &model.recipe)?;
        report.cautions.extend(doubts);
        add_cohort_description(&mut report, &model, &rows, &tile_counts, &tile_labels);
        let sheet_counts = SheetCounts { failed: cohort.failures.len(), ..cohort.sheet_counts };
        self.add_publication(&mut report, &model, &rows, sheet_counts, context)?;
        publication::write_methods(&self.output, &report.publication.methods)?;
        patients::table::write_of_cohort(&self.output, &model, &rows, &cohort.failures)?;
        assessment::publish(&self.output, &model.classes, &rows, report, cohort.failures)
    }

    /// Fails with all of the sheet's problems at once.
    fn read_cohort(&self, model: &Model, context: &Context) -> Result<(NewCohort, TileLabelsByLine)> {
        let (cohort, mut problems) = NewCohort::read(&self.sheet, &self.supplements, model, "external test", context)?;
        let tile_labels = tile_labels(model, &cohort.sheet.cases).unwrap_or_else(|faults| {
            problems.extend(faults);
            TileLabelsByLine::new()
        });
        Error::check_table(&cohort.sheet.path, problems)?;
        Ok((cohort, tile_labels))
    }

    /// Adds the cases that cannot be read to the cohort's failures. Fails if none can be read.
    fn predict(
        &self,
        model: &Model,
        cohort: &mut NewCohort,
        tile_labels: &TileLabelsByLine,
        context: &Context,
    ) -> Result<Predictions> {
        let NewCohort { sheet, failures, .. } = cohort;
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
            Err(error) => failures.push((case.clone(), error)),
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
                let name = if model.adaptations.is_empty() { "Development" } else { "Adaptation" };
                publication.table_one = table_one::of(&[(name, &development.cohort), external]);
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
    // An adapted model has thresholds for each lab.
    let labs = rows.iter().map(|row| row.decision.adaptation).counts();
    let main_lab = labs.into_iter().max_by_key(|&(lab, cases)| (cases, lab)).and_then(|(lab, _)| lab);
    let conformal = model.safeguards_of(main_lab).conformal();
    let mut report = CohortReport {
        title: format!("External test of a {} model", recipe.name),
        subtitle: format!("{} that the model has never seen", counted(rows.len(), "case")),
        synthetic: recipe.synthetic,
        facts: model.facts(),
        coverage: Some(coverage::coverage(classes, rows, conformal)),
        ..assessment::assess(classes, rows)
    };
    report.cautions.extend(coverage::cautions(classes, conformal));
    report.facts.extend(model_card::screens(model).into_iter().map(|screen| ("Screen".into(), screen)));
    let cases = rows.iter().map(|row| &row.case).collect_vec();
    let baselines = baseline_predictions(&model.baselines, &cases, &cases, classes).into_iter().into_group_map();
    Candidates { recipe, classes, rows, variants: &[], baselines }.add_to(&mut report);
    report
}

fn regression_report(model: &Model, loss: Loss, rows: &[Prediction], blank: usize) -> RegressionReport {
    let cases = rows.iter().map(|row| &row.case).collect_vec();
    let baselines = regression::baseline_scores(&model.regression_baselines, &cases, &cases, loss);
    let report = Tested { recipe: &model.recipe, loss, rows, unseen_site_rows: &[], baselines, blank }.assess();
    RegressionReport {
        title: format!("External test of a model of {}", report.target),
        subtitle: format!("{} that the model has never seen", counted(rows.len(), "case")),
        facts: model.facts(),
        methods: regression::describe_methods(model, &report, None),
        ..report
    }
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
