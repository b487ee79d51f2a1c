//! Completes a recipe with what only the cohort and the `--init` model can say. Nothing changes it afterwards.

use itertools::Itertools;
use rayon::prelude::*;

use super::Train;
use super::origin::FeatureOrigin;
use crate::base::context::{Context, Progress};
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::text::counted;
use crate::cohort::annotations::labels::{TileLabels, label_from_annotations};

use crate::cohort::training::{TrainingCase, TrainingCohort};
use crate::cohort::{Case, Sheet, checks, leakage, scans, targets};
use crate::features::bag::Bag;
use crate::heads::recipes::head_of;
use crate::input::Source;
use crate::model::Model;
use crate::recipe::Recipe;
use crate::recipe::tree::LabelTree;
use crate::results::publication::flow::SheetCounts;

pub(super) struct Resolved {
    pub recipe: Recipe,
    pub cohort: OpenedCohort,
    pub features: FeatureOrigin,
    /// Without the failures, which are not all known yet.
    pub sheet_counts: SheetCounts,
}

/// A cohort whose files' headers have been read.
pub(super) struct OpenedCohort {
    pub sheet: Sheet,
    /// A file that does not open is among its failures.
    pub cases: TrainingCohort,
    /// What is wrong with the sheet so far. The user is told all at once.
    pub problems: Vec<String>,
}

impl Resolved {
    /// The job's recipe gains what its head takes over from `init_model`, the clinical columns as markers, the sheet's
    /// labels if it has none, and the tiling and the encoder of stored features.
    pub fn new(job: &Train, init_model: Option<&Model>, context: &Context) -> Result<Self> {
        let mut recipe = job.recipe.clone().fitted_to_target()?;
        super::regression::check_job(job, &recipe)?;
        check_unused_keys(&recipe, context.progress)?;
        if let Some((model, path)) = init_model.zip(job.init.as_deref()) {
            let adapted = head_of(&recipe)?.warm_start(recipe, &model.as_init_model(path), context.progress);
            recipe = adapted.map_err(|cause| Error::file(path, cause))?;
        }
        let recipe = job.supplements.with_clinical_columns(recipe, &job.sheet)?;
        let (mut sheet, unlabelled) = job.supplements.read_labelled(&job.sheet, &recipe, context.progress)?;
        let problem = checks::of_patients(&sheet, job.one_patient_per_row);
        sheet.problems.splice(0..0, problem);
        let labelled = sheet.cases.len();
        if recipe.regression_loss().is_some() {
            targets::stratify(&mut sheet)?;
        }
        let recipe = with_labels(recipe, &sheet)?;
        let tree = recipe.tree()?;
        label_from_annotations(&mut sheet, &recipe, &tree);
        drop_classes(&mut sheet, &recipe, &tree, context.progress);
        let sheet_counts =
            SheetCounts { listed: labelled + unlabelled, unlabelled, dropped: labelled - sheet.cases.len(), failed: 0 };

        let (mut cohort, stored) = open_files(sheet, &recipe, &tree, context);
        let stored = stored.into_iter().map(|(case, bag)| (&cohort.sheet.cases[case], bag)).collect_vec();
        let has_slides = cohort.cases.cases.iter().any(|entry| entry.case.has_pixels() && entry.case.path.exists());
        let features = FeatureOrigin::agree(&stored, has_slides, &recipe, init_model, context, &mut cohort.problems)?;
        Ok(Self { recipe: features.applied_to(recipe), cohort, features, sheet_counts })
    }
}

/// An override without effect is an error. A key of the recipe's file is only noted, so that any saved recipe runs.
fn check_unused_keys(recipe: &Recipe, progress: &dyn Progress) -> Result<()> {
    let head = &recipe.head;
    if let Some(refusal) = &head.training_refusal {
        return Err(Error::Request(refusal.clone()));
    }
    if !head.ignored.is_empty() {
        progress.note(&format!(
            "The {} head does not use these keys of the recipe: {}.",
            head.kind,
            head.ignored.join(", ")
        ));
    }
    Ok(())
}

/// A recipe without a label tree takes the sheet's labels as its classes.
fn with_labels(recipe: Recipe, sheet: &Sheet) -> Result<Recipe> {
    if !sheet.cases.iter().all(|case| recipe.labels.iter().any(|label| label.name == case.label)) {
        targets::check_labels_are_classes(sheet)?;
    }
    if !recipe.labels.is_empty() {
        return Ok(recipe);
    }
    let labels = sheet.cases.iter().map(|case| case.label.as_str()).filter(|label| !label.is_empty());
    Ok(Recipe { labels: LabelTree::flat_labels(labels.sorted()), ..recipe })
}

fn drop_classes(sheet: &mut Sheet, recipe: &Recipe, tree: &LabelTree, progress: &dyn Progress) {
    let listed = sheet.cases.len();
    sheet.cases.retain(|case| !tree.find(&case.label).is_some_and(|label| tree.is_dropped(label)));
    if sheet.cases.len() < listed {
        let cases = counted(listed - sheet.cases.len(), "case");
        let classes = recipe.classes.drop.join(", ");
        progress.note(&format!("The recipe drops {classes}, and with that {cases}."));
    }
}

/// Also gives the bag of each feature file, with its case's index in the sheet.
fn open_files(
    mut sheet: Sheet,
    recipe: &Recipe,
    tree: &LabelTree,
    context: &Context,
) -> (OpenedCohort, Vec<(usize, Bag)>) {
    let mut problems = checks::of_labelled(&sheet, Some(tree));
    leakage::leave_out_named_columns(&mut sheet.cases);
    problems.extend(leakage::problems(&sheet.cases, tree));
    let (ambiguous_scans, mut failures) = scans::open_all(&mut sheet.cases, &recipe.tiles, true, context);
    problems.extend(ambiguous_scans);

    let opened: Vec<_> = sheet.cases.par_iter().map(|case| open_file(case, recipe)).collect();
    let mut cases = Vec::new();
    let mut stored = Vec::new();
    for (index, (case, opened)) in sheet.cases.iter().zip(opened).enumerate() {
        let (fingerprint, bag) = match opened {
            Ok(opened) => opened,
            // This is among the problems already. It still counts towards its class, since the user will supply it.
            Err(_) if !case.path.exists() => (case.id.clone(), None),
            Err(error) => {
                failures.push((case.clone(), error));
                continue;
            }
        };
        stored.extend(bag.map(|bag| (index, bag)));
        if tree.find(&case.label).is_some() {
            cases.push(TrainingCase {
                case: case.clone(),
                fingerprint,
                near_duplicates: None,
                labels: TileLabels::Unknown,
            });
        }
    }
    cases.sort_by_cached_key(|entry| (entry.case.patient_key(), entry.fingerprint.clone()));
    (OpenedCohort { sheet, cases: TrainingCohort { cases, failures }, problems }, stored)
}

/// The case's fingerprint, and its bag if it is a feature file.
fn open_file(case: &Case, recipe: &Recipe) -> Result<(String, Option<Bag>)> {
    match &case.source {
        Source::Row(_) | Source::Scan(Some(_)) => Ok((case.fingerprint()?, None)),
        // Its seed point or its series is among the problems already.
        Source::Scan(None) => Ok((case.id.clone(), None)),
        Source::FeatureFile => {
            let bag = Bag::open(&case.path)?;
            Ok((bag.fingerprint()?, Some(bag)))
        }
        Source::Slide => {
            case.open_slide()?.scale_for(&recipe.tiling())?;
            Ok((files::fingerprint(&case.path)?, None))
        }
    }
}
