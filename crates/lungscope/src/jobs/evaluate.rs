//! `evaluate`: an external test of a model.

use std::path::PathBuf;

use itertools::Itertools;
use lungscope_report::CohortReport;
use rayon::prelude::*;

use super::for_each_case;
use crate::cohort::split::{Place, Side};
use crate::cohort::{Case, Sheet, Supplements, checks};
use crate::context::Context;
use crate::counted;
use crate::error::{Error, Result, some_of};
use crate::features::bag::Bag;
use crate::model::Model;
use crate::results::assessment::{self, Assessment};
use crate::results::census;
use crate::results::predictions::Prediction;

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
        let model = Model::open(&self.model, context.device)?;
        let mut sheet = Sheet::read(&self.sheet, &model.recipe.markers)?;
        self.supplements.apply(&mut sheet.cases, &model.recipe.markers, context.progress)?;
        let mut problems = checks::of_labelled(&sheet, (!model.labels_from_sheet).then_some(&model.classes.tree));
        problems.splice(0..0, overlap(&model, &sheet.cases));
        Error::check_table(&sheet.path, problems)?;
        assessment::prepare_results_folder(&self.output, std::slice::from_ref(&self.sheet))?;

        let extractor = model.extractor(&sheet.cases, self.encoder.as_deref(), context)?;
        extractor.as_ref().map_or(Ok(()), |extractor| extractor.announce_cost(&sheet.cases))?;
        let judge = |case: &Case| -> Result<_> {
            let bag = model.bag(case, extractor.as_ref(), context)?;
            Ok((Prediction::new(case, model.judge().judge(&bag, &case.markers)?.0, &model.classes), bag.tiles))
        };
        let (mut judged, mut failures) = (Vec::new(), Vec::new());
        for_each_case("Evaluating", &sheet.cases, context, judge, |case, result| match result {
            Ok(row) => judged.push(row),
            Err(error) => failures.push((case.id.clone(), error)),
        });
        let (rows, tiles): (Vec<_>, Vec<_>) = judged.into_iter().unzip();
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
            ..assessment::assess(&model.classes, &rows)
        };
        if !sheet.has_patients {
            let caution = "The sheet has no patient column. Each case counts as a patient, and only the very files \
                           that the model was trained on could be ruled out.";
            report.cautions.push(caution.into());
        }
        let entries = rows.iter().zip(tiles).filter_map(|(row, tiles)| {
            Some(census::Entry { case: &row.case, place: Place::Side(Side::Test), label: row.label?, tiles })
        });
        census::add_to(&mut report, &entries.collect_vec(), &model.classes.tree, &model.recipe.markers);
        assessment::publish(&self.output, &model.classes, &rows, report, failures)
    }
}

/// The training patients among `cases`, and the training files that stand under another patient.
fn overlap(model: &Model, cases: &[Case]) -> Vec<String> {
    let fingerprint = |case: &Case| match case.is_stored_features() {
        true => Bag::open(&case.path)?.fingerprint(),
        false => crate::files::fingerprint(&case.path),
    };
    let (patients, others): (Vec<_>, Vec<_>) =
        cases.par_iter().partition(|case| model.register.has_patient(&case.patient_key()));
    let is_known = |case: &&Case| fingerprint(case).is_ok_and(|fingerprint| model.register.has_file(&fingerprint));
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
