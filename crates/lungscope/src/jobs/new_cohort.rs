//! Reads a sheet of labelled cases that a model has never seen, for `evaluate` and `adapt`.

use std::path::Path;

use itertools::Itertools;
use rayon::prelude::*;

use crate::base::context::Context;
use crate::base::error::{Error, Result, some_of};
use crate::base::text::counted;
use crate::cohort::annotations::labels::label_from_annotations;
use crate::cohort::{Case, Sheet, Supplements, checks, scans};
use crate::model::Model;
use crate::results::publication::flow::SheetCounts;

pub(super) struct NewCohort {
    pub sheet: Sheet,
    /// With its error, each case that could not be read.
    pub failures: Vec<(Case, Error)>,
    /// Without the failures, which are not all known yet.
    pub sheet_counts: SheetCounts,
}

impl NewCohort {
    /// Also gives all of the sheet's problems, so that the caller can add its own. `test` names what an overlap with the
    /// training data would spoil.
    pub fn read(
        path: &Path,
        supplements: &Supplements,
        model: &Model,
        test: &str,
        context: &Context,
    ) -> Result<(Self, Vec<String>)> {
        let tree = &model.classes.tree;
        let (mut sheet, unlabelled) = supplements.read_labelled(path, &model.recipe, context.progress)?;
        let sheet_counts = SheetCounts { listed: sheet.cases.len() + unlabelled, unlabelled, ..SheetCounts::default() };
        model.narrow_rows(&mut sheet.cases);
        label_from_annotations(&mut sheet, &model.recipe, tree);

        // If the model took its labels from its training sheet, any other label is a class that it lacks, not a fault.
        let mut sheet_problems = checks::of_labelled(&sheet, if model.labels_from_sheet { None } else { Some(tree) });
        if model.labels_from_sheet {
            sheet_problems.extend(checks::of_ratings(&sheet, tree));
        }
        let (scan_problems, failures) = scans::open_all(&mut sheet.cases, &model.recipe.tiles, false, context);
        // A scan has its fingerprint only once it has been opened.
        let problems = [overlap_with_training(model, &sheet.cases, test), sheet_problems, scan_problems].concat();
        Ok((Self { sheet, failures, sheet_counts }, problems))
    }
}

/// Reasons why the test may be less independent or less complete than it seems.
pub(super) fn doubts(model: &Model, sheet: &Sheet) -> Vec<String> {
    let mut doubts = Vec::new();
    if sheet.has_patients {
        doubts.extend(model.training_set.caution());
    } else {
        let doubt = "The sheet has no patient column. Each case counts as a patient, and overlap with the training \
                     data could be checked only by file.";
        doubts.push(doubt.into());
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
fn overlap_with_training(model: &Model, cases: &[Case], test: &str) -> Vec<String> {
    let is_training_patient =
        |key: &str| model.training_set.has_patient(key) || model.training_set.may_have_patient(key);
    let (patients, others): (Vec<_>, Vec<_>) =
        cases.par_iter().partition(|case| is_training_patient(&case.patient_key()));
    let is_known = |case: &&Case| case.fingerprint().is_ok_and(|fingerprint| model.training_set.has_file(&fingerprint));
    let files: Vec<_> = others.into_par_iter().filter(is_known).map(|case| case.id.as_str()).collect();
    let patients = patients.into_iter().map(Case::patient_name).unique().collect_vec();
    let problem = |names: &[&str], kind: &str, remedy: &str| {
        let count = counted(names.len(), kind);
        let listed = some_of(names);
        format!("overlaps the model's training data in {count}, so it is no {test}: {listed}. {remedy}")
    };
    let mut problems = Vec::new();
    if !patients.is_empty() {
        let remedy = "Remove their rows; if two hospitals use the same ids, with or without leading zeros, add a prefix to these";
        problems.push(problem(&patients, "patient", remedy));
    }
    if !files.is_empty() {
        problems.push(problem(&files, "file", "Remove their rows"));
    }
    problems
}
