//! `train`: from a sheet to a validated model. `intake` checks and encodes the cases; `plan` splits them.

mod intake;
mod plan;

use std::path::PathBuf;

use itertools::Itertools;
use lungscope_report::{Cell, CohortReport, CsvWriter};
use rayon::prelude::*;

use crate::cohort::split::{Lesson, Place, Round};
use crate::cohort::{Case, Sheet, Supplements};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::learn::{Course, Example};
use crate::model::member::Member;
use crate::model::register::Register;
use crate::model::scope::Scope;
use crate::model::verdict::Judge;
use crate::model::{self, Model};
use crate::recipe::tree::LabelTree;
use crate::results::assessment::{self, Assessment};
use crate::results::predictions::Prediction;
use crate::results::{census, sites};
use crate::{Recipe, counted, files};
use plan::{Plan, Planner};

pub(crate) const SPLITS_FILE: &str = "splits.csv";

/// Trains an ensemble, and reports how its members did on patients that they never saw.
#[derive(Clone, Debug, Default)]
pub struct Train {
    /// The cases, their labels and their patients.
    pub sheet: PathBuf,
    /// The method.
    pub recipe: Recipe,
    /// The folder for the model and its results.
    pub output: PathBuf,
    /// An earlier run whose split to use.
    pub splits: Option<PathBuf>,
    /// Scales and markers that the sheet lacks.
    pub supplements: Supplements,
    /// Declares that a sheet without a patient column has one patient a row.
    pub one_patient_per_row: bool,
    /// Whether a model already in `output` may be replaced.
    pub overwrite: bool,
}

impl Train {
    /// Fails, before any long work and with all the faults at once, if the sheet cannot be trained on.
    pub fn run(&self, context: &Context) -> Result<Assessment> {
        let model_path = self.output.join(model::FILE_NAME);
        if model_path.exists() && !self.overwrite {
            return Err(Error::file(&model_path, "exists already. Give another folder, or --overwrite"));
        }
        let mut recipe = self.recipe.clone();
        let mut sheet = Sheet::read(&self.sheet, &recipe.markers)?;
        self.supplements.apply(&mut sheet.cases, &recipe.markers, context.progress)?;
        let labels_from_sheet = recipe.labels.is_empty();
        if labels_from_sheet {
            let labels = sheet.cases.iter().map(|case| case.label.as_str()).filter(|label| !label.is_empty());
            recipe.labels = LabelTree::flat_labels(labels.sorted());
        }
        let planner = Planner::new(&recipe, self.splits.as_deref())?;
        let mut surveyed = intake::survey(&sheet, &mut recipe, &planner, self.one_patient_per_row, context)?;
        assessment::check_inputs_survive(&self.output, std::slice::from_ref(&self.sheet))?;
        files::prepare_folder(&self.output)?;
        let intake::Cohort { cases, fingerprints, bags, method, failures } = surveyed.encode(&recipe, context)?;

        // Planned again, since cases that failed while being encoded may have been a class's last.
        let plan = planner.plan(&cases, &fingerprints).map_err(|problems| {
            let failures = failures.iter().map(|(_, error)| error.to_string());
            Error::Table { path: sheet.path.clone(), problems: problems.into_iter().chain(failures).collect() }
        })?;
        plan.notes.iter().for_each(|note| context.progress.note(note));
        let example = |((bag, moments), case, subject): (_, &&Case, &_)| Example {
            bag,
            moments,
            markers: case.markers.clone(),
            subject: *subject,
        };
        let examples = itertools::izip!(bags, &cases, &plan.subjects).map(example).collect_vec();
        let course = Course { recipe: &recipe, classes: &plan.classes, examples: &examples, context };
        let members = course.fit("Training", &plan.rounds)?;
        let rows = held_out(&course, &cases, &plan.rounds, &members)?;
        let mut report = self.report(&course, &cases, &plan, &rows);
        let site_caution = add_unseen_sites(&mut report, &course, &cases, &plan)?;

        let taught = plan.rounds.iter().flat_map(|round| &round.lessons);
        let taught = taught.flat_map(|lesson| lesson.train.iter().chain(&lesson.validation)).sorted().dedup();
        let register =
            Register::new(&taught.map(|&case| (cases[case].patient_key(), &*fingerprints[case])).collect_vec());
        let scope = fit_scope(&examples, &plan.whole)?;
        let mut model = Model {
            recipe: recipe.clone(),
            labels_from_sheet,
            classes: plan.classes.clone(),
            method,
            members,
            scope,
            register,
            cautions: plan.class_caution.iter().cloned().chain(site_caution).collect(),
        };
        // The recipe may name weights by a path, which is of no use elsewhere and may name a person.
        model.recipe.encoder.name =
            model.method.as_ref().map_or("unknown".into(), |method| method.encoder.name.clone());
        report.facts.splice(0..0, model.facts());
        let unused = recipe.markers.iter().enumerate().filter(|(marker, _)| !model.uses_marker(*marker));
        let unused = unused.map(|(_, marker)| &marker.name).join(", ");
        if !unused.is_empty() {
            let note =
                format!("The model does not use {unused}: too few cases have a value, or no decision here takes it.");
            context.progress.note(&note);
            report.cautions.push(note);
        }

        files::write(&self.output.join("recipe.toml"), recipe.to_toml())?;
        self.write_splits(&cases, &plan.places)?;
        let assessment = assessment::publish(&self.output, &plan.classes, &rows, report, failures)?;
        // Last, so that a folder with a model is a finished run.
        model.save(&model_path)?;
        Ok(assessment)
    }

    fn report(&self, course: &Course, cases: &[&Case], plan: &Plan, rows: &[Prediction]) -> CohortReport {
        let Course { recipe, classes, examples, .. } = course;
        let labelled = cases.iter().zip(&plan.subjects).map(|(case, subject)| (*case, Some(subject.label)));
        let mut report = CohortReport {
            title: format!("Validation of a {} model", recipe.name),
            subtitle: format!(
                "{}, each judged by a model that never saw the patient",
                counted(rows.len(), "held-out case")
            ),
            synthetic: recipe.synthetic,
            facts: vec![("Split".into(), plan.description.clone()), ("Seed".into(), recipe.train.seed.to_string())],
            ..assessment::assess_within(classes, rows, sites::describe(classes, labelled))
        };
        report.cautions.extend(plan.notes.iter().cloned());
        let assumed = examples
            .iter()
            .filter(|example| example.bag.origin.as_ref().is_some_and(|origin| origin.slide.scale_assumed));
        let assumed = assumed.count();
        if assumed > 0 {
            let (images, mpp) = (counted(assumed, "image"), recipe.tiles.mpp);
            report.cautions.push(format!("No scale is stated in {images}; {mpp} µm/px was assumed."));
        }
        if report.sites.is_none() {
            let caution = "The sheet names no sites, so nothing here shows how the model does at another hospital.";
            report.cautions.push(caution.into());
        }
        let entries = itertools::izip!(cases, &plan.places, *examples).map(|(case, &place, example)| census::Entry {
            case,
            place,
            label: example.subject.label,
            tiles: example.bag.tiles,
        });
        census::add_to(&mut report, &entries.collect_vec(), &classes.tree, &recipe.markers);
        report
    }

    fn write_splits(&self, cases: &[&Case], places: &[Place]) -> Result<()> {
        files::write_with(&self.output.join(SPLITS_FILE), |out| {
            let mut table = CsvWriter::new(out);
            table.row(["case", "patient", "site", "fold"].map(Cell::Text))?;
            for (case, place) in cases.iter().zip(places) {
                table.row([&case.id, case.patient_name(), &case.site, &place.to_string()].map(Cell::Text))?;
            }
            table.finish()
        })
    }
}

fn fit_scope(examples: &[Example], lesson: &Lesson) -> Result<Scope> {
    let bags = |cases: &[usize]| cases.iter().map(|&case| &examples[case].bag).collect_vec();
    Scope::fit(&bags(&lesson.train), &bags(&lesson.validation))
}

/// Each held-out case as its own round's member sees it, in the order of the sheet.
fn held_out(course: &Course, cases: &[&Case], rounds: &[Round], members: &[Member]) -> Result<Vec<Prediction>> {
    let Course { classes, examples, context, .. } = course;
    let judge_round = |(round, member): (&Round, &Member)| {
        let scope = fit_scope(examples, &round.lessons[0])?;
        let judge = Judge { classes, members: std::slice::from_ref(member), scope: &scope };
        let judge_case = |&case: &usize| {
            let (verdict, _) = judge.judge(&examples[case].bag, &examples[case].markers)?;
            context.progress.advance(1);
            Ok(Prediction::new(cases[case], verdict, classes))
        };
        round.held_out.par_iter().map(judge_case).collect::<Result<Vec<_>>>()
    };
    let total = rounds.iter().map(|round| round.held_out.len() as u64).sum();
    let rows = context
        .stage("Testing", total, || rounds.par_iter().zip(members).map(judge_round).collect::<Result<Vec<_>>>())?;
    Ok(rows.into_iter().flatten().sorted_by_key(|row| row.case.line).collect())
}

/// Trains again with whole sites held out, for the figures alone. Gives a caution if they are notably worse.
fn add_unseen_sites(
    report: &mut CohortReport,
    course: &Course,
    cases: &[&Case],
    plan: &Plan,
) -> Result<Option<String>> {
    let Some(sites) = report.sites.as_mut().filter(|sites| sites.names.len() > 1 && course.recipe.split.by_site) else {
        return Ok(None);
    };
    if plan.site_rounds.is_empty() {
        report
            .cautions
            .push("No site can be held out without losing a class, so there are no unseen-site figures.".into());
        return Ok(None);
    }
    let members = course.fit("Training with sites held out", &plan.site_rounds)?;
    let rows = held_out(course, cases, &plan.site_rounds, &members)?;
    let unseen = assessment::overall(course.classes, &rows);
    let caution = sites::unseen_site_caution(&report.overall, &unseen, &assessment::statuses(course.classes, &rows));
    sites.unseen = Some(unseen);
    report.cautions.splice(0..0, caution.clone());
    Ok(caution)
}
