//! Refuses a cohort that cannot be trained on, from its sheet, its files' headers and their thumbnails alone.

use std::path::PathBuf;

use itertools::{Itertools, izip};

use super::plan::{Plan, Planner};
use super::resolve::OpenedCohort;
use crate::base::context::{Context, Progress};
use crate::base::error::{Error, Result, some_of};
use crate::base::table::key;
use crate::base::text::counted;
use crate::cohort::annotations::labels::TileLabels;
use crate::cohort::training::{TrainingCase, TrainingCohort};
use crate::cohort::{checks, near_duplicates};
use crate::heads::{Dataset, Head, Setup};

/// A cohort that allows a plan.
pub(super) struct ValidatedCohort<'a> {
    cohort: TrainingCohort,
    planner: &'a Planner<'a>,
    sheet: PathBuf,
}

/// Fails with all that is wrong with the sheet. A file that does not open fails alone, and is announced at once.
pub(super) fn validate<'a>(
    opened: OpenedCohort,
    head: &dyn Head,
    planner: &'a Planner,
    context: &Context,
) -> Result<ValidatedCohort<'a>> {
    let OpenedCohort { sheet, cases: mut cohort, mut problems } = opened;
    let recipe = planner.recipe;
    let cases = cohort.cases.iter().map(|entry| &entry.case).collect_vec();
    let without_pixels = cases.iter().copied().filter(|case| !case.has_pixels()).collect_vec();
    if !without_pixels.is_empty() && head.needs_pixels(&cases, planner.init_model.is_some()) {
        let rows = checks::rows(without_pixels);
        let name = &recipe.name;
        problems
            .push(format!("{rows}: the file holds features, and {name} learns from pixels. Give the slide or scan"));
    } else if recipe.head.capabilities.labels_tiles {
        problems.extend(label_tiles(&mut cohort.cases, planner, context.progress));
    }
    // A sheet that will be refused anyway is refused without this wait.
    if problems.is_empty() {
        near_duplicates::mark(&mut cohort.cases, context);
    }
    // With most labels unknown, the classes would be short of patients for that reason alone.
    let most_labels_are_known = 3 * cohort.cases.len() > 2 * sheet.cases.len();
    if sheet.has_labels && (problems.is_empty() || most_labels_are_known) {
        problems.extend(planner.plan(&cohort.cases).err().unwrap_or_default());
    }
    if !problems.is_empty() {
        problems.extend(cohort.failures.iter().map(|(_, error)| error.to_string()));
    }
    Error::check_table(&sheet.path, problems)?;

    for (_, error) in &cohort.failures {
        context.progress.note(&format!("leaving out {error}"));
    }
    if let Some(row) = cohort.cases.first().and_then(|entry| entry.case.row()) {
        let count = counted(row.columns.len(), "column");
        let names = some_of(&*row.columns);
        context.progress.note(&format!("The features are {count}: {names}. Left out: {}.", row.describe_left_out()));
    }
    Ok(ValidatedCohort { cohort, planner, sheet: sheet.path })
}

/// Gives each case the labels of its tiles, and lists what stands in the way.
fn label_tiles(entries: &mut [TrainingCase], planner: &Planner, progress: &dyn Progress) -> Vec<String> {
    let Planner { recipe, tree, .. } = planner;
    let cases = entries.iter().map(|entry| &entry.case).collect_vec();
    let mut labels = match TileLabels::of_cohort(&cases, tree, &recipe.outlines) {
        Ok(labels) => labels,
        Err(problems) => return problems,
    };
    let annotators =
        cases.iter().flat_map(|case| &case.annotations).map(|(annotator, _)| key(annotator)).unique().collect_vec();
    if let Some(unknown) = recipe.outlines.annotators.iter().find(|name| !annotators.contains(&key(name))) {
        return vec![format!(
            "has no annotations in a column annotations_{unknown}. Add it, or correct outlines.annotators"
        )];
    }
    if let Some(note) = TileLabels::leave_out_absent_rest(&mut labels, &cases, tree, recipe) {
        progress.note(&note);
    }
    let missing = TileLabels::missing(&cases, &labels);
    izip!(entries, labels).for_each(|(entry, labels)| entry.labels = labels);
    missing.into_iter().collect()
}

impl ValidatedCohort<'_> {
    pub fn cases(&self) -> &[TrainingCase] {
        &self.cohort.cases
    }

    pub fn into_cases(self) -> TrainingCohort {
        self.cohort
    }

    /// Plans with the cases that are left. This can fail anew, since a case that failed may have been its class's last.
    pub fn plan(&self) -> Result<Plan> {
        let TrainingCohort { cases, failures } = &self.cohort;
        Error::check_storage(failures)?;
        self.planner.plan(cases).map_err(|mut problems| {
            problems.extend(failures.iter().map(|(_, error)| error.to_string()));
            Error::Table { path: self.sheet.clone(), problems }
        })
    }

    /// Lets the head read the cases, and plans with those that it could read.
    pub fn read_with(&mut self, head: &dyn Head, setup: &Setup) -> Result<(Plan, Box<dyn Dataset>)> {
        let mut plan = self.plan()?;
        loop {
            let cases = self.cohort.cases.len();
            let dataset = head.read_cases(&mut self.cohort, setup, &plan.classes)?;
            if self.cohort.cases.len() == cases {
                return Ok((plan, dataset));
            }
            // A head may have stored classes by their numbers, which change if a failed case took a class with it.
            let read_for = std::mem::replace(&mut plan, self.plan()?);
            if plan.classes.leaves == read_for.classes.leaves {
                return Ok((plan, dataset));
            }
        }
    }
}
