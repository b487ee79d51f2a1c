//! `evaluate`: an external test of a model.

use std::collections::HashMap;
use std::path::PathBuf;

use itertools::Itertools;
use lungscope_report::CohortReport;
use rayon::prelude::*;

use crate::base::context::Context;
use crate::base::error::{Error, Result, some_of};
use crate::base::text::counted;
use crate::cohort::annotations::labels::{TileLabels, label_from_annotations};
use crate::cohort::split::{Partition, SplitAssignment};
use crate::cohort::{Case, Sheet, Supplements, checks, scans};
use crate::input::scans::with_fitting_precision;
use crate::model::Model;
use crate::model::inference::{Examined, Inference, TileView};
use crate::recipe::HeadKind;
use crate::results::assessment::{
    Assessment, {self},
};
use crate::results::one_vs_rest::{Candidates, baseline_predictions};
use crate::results::predictions::Prediction;
use crate::results::tiles::{
    TilePredictions, {self},
};
use crate::results::{analyses, cautions, cohort_table};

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

impl Evaluate {
    /// Fails, before any long work, if the sheet has faults or any of the model's training patients or files.
    pub fn run(&self, context: &Context) -> Result<Assessment> {
        let _lock = crate::base::files::Lock::folder(&self.output)?;
        let model = Model::open(&self.model, context.device)?;
        let context = &with_fitting_precision(context, &model.recipe.tiles);
        let mut sheet = Sheet::read(&self.sheet, &model.recipe, &self.supplements.by)?;
        self.supplements.apply(&mut sheet.cases, &model.recipe.markers, context.progress)?;
        sheet.leave_out_unlabelled_rows(context.progress);
        model.narrow_rows(&mut sheet.cases);
        label_from_annotations(&mut sheet, &model.recipe, &model.classes.tree);
        let mut problems = checks::of_labelled(&sheet, (!model.labels_from_sheet).then_some(&model.classes.tree));
        if model.labels_from_sheet {
            problems.extend(checks::of_ratings(&sheet, &model.classes.tree));
        }
        let (choices, mut failures) = scans::open_all(&mut sheet.cases, &model.recipe.tiles, false, context);
        problems.extend(choices);
        problems.splice(0..0, overlap(&model, &sheet.cases));
        let labels = match model.recipe.head.kind {
            HeadKind::Tile if model.recipe.tiles.ct.is_none() => {
                TileLabels::of_cohort(&sheet.cases.iter().collect_vec(), &model.classes.tree, &model.recipe.outlines)
            }
            _ => Ok(Vec::new()),
        };
        let labels = labels.map_err(|faults| problems.extend(faults)).unwrap_or_default();
        let labels: HashMap<_, _> = sheet.cases.iter().map(|case| case.line).zip(labels).collect();
        Error::check_table(&sheet.path, problems)?;
        assessment::prepare_results_folder(&self.output, [&self.sheet].into_iter().chain(&self.supplements.clinical))?;
        let doubts = doubts(&model, &sheet);
        doubts.iter().for_each(|doubt| context.progress.note(doubt));

        let inference = Inference::new(&model, &sheet.cases, self.encoder.as_deref(), context)?;
        inference.announce_cost(&sheet.cases)?;
        let judge = |case: &Case| -> Result<_> {
            let Examined { bag, decision, view, .. } = inference.examine(case, None)?;
            let of_tiles = match (view, labels.get(&case.line)) {
                (TileView::Classes(own), Some(labels)) => {
                    Some(TilePredictions::new(case, &bag, labels, &own, &model.classes, &model.recipe)?)
                }
                _ => None,
            };
            Ok((Prediction::new(case, decision, &model.classes), bag.tiles, of_tiles))
        };
        let mut judged = Vec::new();
        context.for_each_case("Evaluating", &sheet.cases, judge, |case, result| match result {
            Ok(row) => judged.push(row),
            Err(error) => failures.push((case.id.clone(), error)),
        });
        Error::check_storage(&failures)?;
        let (rows, tiles, of_tiles): (Vec<_>, Vec<_>, Vec<_>) = judged.into_iter().multiunzip();
        if rows.is_empty() {
            return Err(Error::Table {
                path: sheet.path,
                problems: failures.iter().map(|(_, error)| error.to_string()).collect(),
            });
        }

        let mut report = CohortReport {
            title: format!("External test of a {} model", model.recipe.name),
            subtitle: format!("{} that the model has never seen", counted(rows.len(), "case")),
            synthetic: model.recipe.synthetic,
            facts: model.facts(),
            coverage: Some(analyses::coverage(&model.classes, &rows, &model.safeguards.conformal)),
            ..assessment::assess(&model.classes, &rows)
        };
        let recipe = &model.recipe;
        let classes = &model.classes;
        let cases = rows.iter().map(|row| &row.case).collect_vec();
        let baselines = baseline_predictions(&model.baselines, &cases, &cases, classes).into_iter().into_group_map();
        Candidates { recipe, classes, rows: &rows, variants: &[], baselines }.add_to(&mut report);
        tiles::publish(
            &self.output,
            &mut report,
            &of_tiles.into_iter().flatten().collect_vec(),
            &model.classes,
            &model.recipe,
        )?;
        let labelled = rows.iter().zip(&tiles).filter_map(|(row, &tiles)| Some((labels.get(&row.case.line)?, tiles)));
        report.cautions.extend(doubts.into_iter().chain(cautions::of_inherited_labels(labelled, &model.classes)));
        let entries = rows.iter().zip(tiles).filter_map(|(row, tiles)| {
            Some(cohort_table::CohortCase {
                case: &row.case,
                split: SplitAssignment::Partition(Partition::Test),
                label: row.label?,
                tiles,
            })
        });
        cohort_table::add_to(&mut report, &entries.collect_vec(), &model.classes.tree, &model.recipe.markers);
        crate::results::folder::sources::replace(
            &self.output,
            [self.model.as_path(); 2],
            rows.iter().map(|row| &row.case),
            context,
        )?;
        assessment::publish(&self.output, &model.classes, &rows, report, failures)
    }
}

/// What may make the test other than it seems.
fn doubts(model: &Model, sheet: &Sheet) -> Vec<String> {
    let mut doubts = Vec::from_iter(analyses::unguaranteed(&model.classes, &model.safeguards.conformal));
    if !sheet.has_patients {
        let doubt = "The sheet has no patient column. Each case counts as a patient, and only the very files that the \
                     model was trained on could be ruled out.";
        doubts.push(doubt.into());
    } else {
        doubts.extend(model.training_set.caution());
    }
    let alike: Vec<_> =
        sheet.cases.par_iter().filter(|case| model.training_set.may_have_patient(&case.patient_key())).collect();
    if !alike.is_empty() {
        let ids = some_of(alike.into_iter().map(Case::patient_name).unique());
        doubts.push(format!(
            "These ids are training patients' but for leading zeros: {ids}. Check that they are other people."
        ));
    }
    for (at, marker) in model.recipe.markers.iter().enumerate().filter(|(at, _)| model.uses_marker(*at)) {
        let missing = sheet.cases.iter().filter(|case| case.markers[at].is_none()).count();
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

/// The training patients among `cases`, and the training files that stand under another patient.
fn overlap(model: &Model, cases: &[Case]) -> Vec<String> {
    let (patients, others): (Vec<_>, Vec<_>) =
        cases.par_iter().partition(|case| model.training_set.has_patient(&case.patient_key()));
    let is_known = |case: &&Case| case.fingerprint().is_ok_and(|fingerprint| model.training_set.has_file(&fingerprint));
    let files: Vec<_> = others.into_par_iter().filter(is_known).map(|case| case.id.as_str()).collect();
    let patients = patients.into_iter().map(Case::patient_name).unique().collect_vec();
    let remedy = "Remove their rows; if two hospitals use the same ids, add a prefix to these";
    let found = [(patients, "patient", remedy), (files, "file", "Remove their rows")].into_iter();
    let found = found.filter(|(names, ..)| !names.is_empty()).map(|(names, kind, remedy)| {
        let overlap = counted(names.len(), kind);
        format!(
            "overlaps the model's training data in {overlap}, so it is no external test: {}. {remedy}",
            some_of(names)
        )
    });
    found.collect()
}
