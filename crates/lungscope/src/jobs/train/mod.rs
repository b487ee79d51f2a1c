//! `train`: from a sheet to a validated model.
//!
//! `intake` checks the cases, `material` reads them, `plan` splits them, `teach` has a model learn from them,
//! and `report` describes the result.

mod finish;
mod heritage;
mod intake;
mod material;
mod plan;
mod report;
mod shares;
mod teach;
mod vectors;

use std::path::PathBuf;

use intake::Intake;
use itertools::{Itertools, izip};
use plan::Planner;
pub(crate) use plan::read_splits;
use report::Size;
use shares::Part;
use teach::Ready;
use vectors::Vectors;

use crate::base::context::Context;
use crate::base::error::{Error, Result, some_of};
use crate::base::files;
use crate::base::text::counted;
use crate::cluster::{Coordinator, Runner};
use crate::cohort::annotations::labels::label_from_annotations;
use crate::cohort::tcga::Barcode;
use crate::cohort::{Sheet, Supplements};
use crate::input::scans;
use crate::learn::{attention, classical, network};
use crate::recipe::tree::LabelTree;
use crate::recipe::{HeadKind, Recipe};
use crate::results::assessment::{
    Assessment, {self},
};
use crate::results::folder::{METRICS_FILE, RECIPE_FILE, SPLITS_FILE, prepare};

/// Holds a network's checkpoints until its run is finished.
const WORKSHOP: &str = "lungscope-checkpoints";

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
        self.check_no_model_is_lost()?;
        self.check_no_other_results_are_lost()?;
        let mut recipe = self.recipe.clone();
        let earlier = self.init.as_deref().map(|path| heritage::open(path, &mut recipe, context)).transpose()?;
        let earlier = earlier.as_ref();
        let context = &scans::with_fitting_precision(context, &recipe.tiles);
        let mut sheet = self.read_sheet(&mut recipe, context)?;
        let planner = Planner::new(&recipe, self.splits.as_deref(), earlier)?;
        let mut intake = Intake::survey(&mut sheet, &mut recipe, &planner, context)?;
        prepare::check_inputs_survive(&self.output, [&self.sheet].into_iter().chain(&self.supplements.clinical))?;
        files::prepare_folder(&self.output)?;

        let recipe = &recipe;
        let workshop = self.output.join(WORKSHOP);
        let part = &Part { job: self, runner, context, failed };
        part.slides(&intake, recipe, || Ok(intake.plan(&planner, &sheet)?.classes))?;
        let (model, report, rows) = match recipe.head.kind {
            HeadKind::Attention => {
                let bags = material::bags(&mut intake, recipe, context)?;
                let plan = &intake.plan(&planner, &sheet)?;
                let sizes = bags.iter().map(|(bag, _)| Size::of(bag)).collect();
                let examples = izip!(&intake.cases, &plan.subjects, bags);
                let examples = examples.map(|(own, &subject, (bag, moments))| attention::Example {
                    case: &own.case,
                    subject,
                    bag,
                    moments,
                });
                let course = attention::Course {
                    recipe,
                    classes: &plan.classes,
                    examples: &examples.collect_vec(),
                    whole: &plan.whole,
                    earlier,
                    is_blind: false,
                    workshop: &workshop,
                    context,
                };
                self.teach(&course, Ready { recipe, intake: &intake, plan, sizes, earlier }, part)?
            }
            HeadKind::Classical => {
                let (layers, vectors) = vectors::read(&mut intake, recipe, earlier, context)?;
                let plan = &intake.plan(&planner, &sheet)?;
                let sizes = vectors.iter().map(|case| case.bag.as_ref().map_or(Size::ROW, Size::of)).collect();
                let examples = izip!(&intake.cases, &plan.subjects, vectors);
                let examples = examples.map(|(own, &subject, Vectors { features, bag, layer_bags })| {
                    classical::Example { case: &own.case, subject, features, bag, layer_bags }
                });
                let course = classical::Course {
                    recipe,
                    classes: &plan.classes,
                    examples: examples.collect(),
                    features_are_fitted: plan.is_inherited && layers.iter().any(|own| !own.weights.tensors.is_empty()),
                    layers,
                    whole: &plan.whole,
                    context,
                };
                self.teach(&course, Ready { recipe, intake: &intake, plan, sizes, earlier }, part)?
            }
            HeadKind::Tile => {
                let (plan, stores) = loop {
                    let classes = intake.plan(&planner, &sheet)?.classes;
                    let stores = material::stores(&mut intake, &classes, recipe, earlier.is_some(), context)?;
                    let plan = intake.plan(&planner, &sheet)?;
                    // Tiles are stored with their class's number, which changes if a failed case took a class with it.
                    if plan.classes.leaves == classes.leaves {
                        break (plan, stores);
                    }
                };
                let sizes = stores
                    .iter()
                    .map(|own| Size { tiles: own[0].classes().len(), scale_assumed: own[0].scale_assumed() })
                    .collect();
                let examples = izip!(&intake.cases, &plan.subjects, stores);
                let examples = examples.map(|(own, &subject, stores)| network::Example {
                    case: &own.case,
                    subject,
                    labels: &own.labels,
                    stores,
                });
                let method = intake.method.as_ref().expect("slides give a method");
                let course = network::Course {
                    recipe,
                    classes: &plan.classes,
                    examples: examples.collect(),
                    method,
                    earlier,
                    workshop: &workshop,
                    context,
                };
                self.teach(&course, Ready { recipe, intake: &intake, plan: &plan, sizes, earlier }, part)?
            }
        };
        let cases = rows.iter().map(|row| &row.case);
        crate::results::folder::sources::replace(
            &self.output,
            [&self.model_path(), &self.staged_path()],
            cases,
            context,
        )?;
        let assessment = assessment::publish(&self.output, &model.classes, &rows, report, intake.failures)?;
        self.finish()?;
        Ok(assessment)
    }

    fn check_no_other_results_are_lost(&self) -> Result<()> {
        // A run that was cut short has its split before its metrics.
        let is_a_test = self.output.join(METRICS_FILE).exists() && !self.output.join(SPLITS_FILE).exists();
        if is_a_test && !self.overwrite {
            let cause = "holds a cohort's results, which this would replace. Give another folder, or --overwrite";
            return Err(Error::file(&self.output, cause));
        }
        prepare::check_holds_no_other_kind(&self.output)
    }

    /// The sheet less any dropped classes. The recipe gains its labels and clinical columns.
    fn read_sheet(&self, recipe: &mut Recipe, context: &Context) -> Result<Sheet> {
        self.supplements.adopt_clinical_columns(&self.sheet, recipe)?;
        let mut sheet = Sheet::read(&self.sheet, recipe, &self.supplements.by)?;
        self.supplements.apply(&mut sheet.cases, &recipe.markers, context.progress)?;
        if !sheet.has_patients && !self.one_patient_per_row {
            let remedy = "Add one, or give --one-patient-per-row if no patient has two cases";
            sheet
                .problems
                .insert(0, format!("has no `patient` column, so a patient could be trained and tested on. {remedy}"));
        }
        let barcodes = sheet.cases.iter().filter(|_| !sheet.has_patients).filter_map(|case| Barcode::within(&case.id));
        let shared = some_of(barcodes.map(|barcode| barcode.patient).duplicates());
        if self.one_patient_per_row && !shared.is_empty() {
            let remedy = "Leave out --one-patient-per-row, and make the sheet with `lungscope sheet`";
            sheet.problems.push(format!("has several rows of these TCGA patients: {shared}. {remedy}"));
        }
        sheet.leave_out_unlabelled_rows(context.progress);
        if recipe.labels.is_empty() {
            let labels = sheet.cases.iter().map(|case| case.label.as_str()).filter(|label| !label.is_empty());
            recipe.labels = LabelTree::flat_labels(labels.sorted());
        }
        let tree = recipe.tree()?;
        let listed = sheet.cases.len();
        label_from_annotations(&mut sheet, recipe, &tree);
        sheet.cases.retain(|case| !tree.find(&case.label).is_some_and(|label| tree.is_dropped(label)));
        if sheet.cases.len() < listed {
            let cases = counted(listed - sheet.cases.len(), "case");
            let classes = recipe.classes.drop.join(", ");
            context.progress.note(&format!("The recipe drops {classes}, and with that {cases}."));
        }
        Ok(sheet)
    }
}
