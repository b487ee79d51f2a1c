//! `compare`: several runs on one split, side by side, with paired tests of their AUCs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_nn::Cpu;
use lungscope_report::{AucScope, ComparisonLevel, ComparisonReport, Unit};
use lungscope_stats::{Comparison, Outcomes, Stratified};
use rayon::prelude::*;

use crate::base::error::{Error, FileContext, Result, some_of};
use crate::base::files;
use crate::base::text::counted;
use crate::cohort::split::SplitAssignment;
use crate::model::{self, Model};
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;
use crate::results::assessment::{self, INTERVAL_SEED};
use crate::results::confounding::{sites, strata};
use crate::results::folder::sources::{self, SourceRecord};
use crate::results::folder::splits::read_splits;
use crate::results::folder::{COMPARISON_FILE, RECIPE_FILE, REPORT_FILE, SPLITS_FILE, prepare};
use crate::results::metrics::Metrics;
use crate::results::predictions::{self, Prediction};
use crate::results::scored::Scored;
use crate::results::{patients, plots, tiles};

/// Writes `report.html` and `comparison.json` for the results of several `train`, `evaluate` or `score` runs.
#[derive(Clone, Debug, Default)]
pub struct Compare {
    /// The runs' folders.
    pub runs: Vec<PathBuf>,
    /// The folder to write to.
    pub output: PathBuf,
}

/// What `compare` found.
#[derive(Debug)]
pub struct Compared {
    /// All that the report shows.
    pub report: ComparisonReport,
    /// Where the report is.
    pub report_path: PathBuf,
}

struct Run {
    name: String,
    recipe: Option<Recipe>,
    /// Each patient's fold or partition, for a run of `train`.
    splits: Option<HashMap<String, SplitAssignment>>,
    cases: Scored,
    tiles: Option<Scored>,
    /// The predictions with sites held out, for a run of `train` that made them.
    unseen: Option<Scored>,
    /// Its recipe, features and head, unless it is a table that was scored.
    method: Option<String>,
    /// Whether its own metrics found that the site predicts the label.
    is_confounded: bool,
}

impl Run {
    fn read(folder: &Path, name: String) -> Result<Self> {
        let file = |name| Some(folder.join(name)).filter(|path| path.exists());
        let table = file(predictions::FILE_NAME);
        let table = table.ok_or_else(|| {
            Error::file(folder, "holds no predictions. Give a folder that `train` or `evaluate` wrote")
        })?;
        let recipe = file(RECIPE_FILE).map(|path| Recipe::load(&path.to_string_lossy(), &[])).transpose()?;
        if recipe.as_ref().is_some_and(|recipe| recipe.regression_loss().is_some()) {
            return Err(Error::file(
                folder,
                "predicts a number or survival, and only classes can be compared. Read its own report",
            ));
        }
        let scored = |name| file(name).map(|path| Scored::read(&path, recipe.as_ref(), &[])).transpose();
        let of_recipe = |recipe: &Recipe| format!("recipe {}, {} head", recipe.name, recipe.head.kind);
        let sites = Metrics::read(folder).ok().and_then(|metrics| metrics.sites);
        Ok(Self {
            name,
            unseen: scored(predictions::UNSEEN_SITES_FILE)?,
            method: model_of(folder).map(|model| describe_model(&model)).or(recipe.as_ref().map(of_recipe)),
            is_confounded: sites.as_ref().is_some_and(sites::predicts_label),
            splits: file(SPLITS_FILE).map(|path| read_splits(&path)).transpose()?,
            cases: Scored::read(&table, recipe.as_ref(), &[])?,
            tiles: scored(tiles::FILE_NAME)?,
            recipe,
        })
    }

    /// The method and the classes, in a line.
    fn describe(&self) -> String {
        let classes = self.cases.classes.names().join(", ");
        self.method.iter().chain([&format!("classes {classes}")]).join("; ")
    }

    fn patients(&self) -> HashSet<String> {
        self.cases.rows.iter().map(|row| row.case.patient_key()).collect()
    }

    /// Fails unless the patients that both runs have were split alike, and some were tested in both.
    fn check_split_against(&self, other: &Self) -> Result<()> {
        let moved = match (&self.splits, &other.splits) {
            (Some(splits), Some(other_splits)) => {
                let has_moved = |(patient, split): &(&String, &SplitAssignment)| {
                    other_splits.get(*patient).is_some_and(|other| other != *split)
                };
                splits.iter().filter(has_moved).count()
            }
            _ => 0,
        };
        let names = format!("{} and {}", other.name, self.name);
        if moved > 0 {
            let cause = format!("{names} have different splits: {} moved", counted(moved, "patient"));
            return Err(Error::Request(format!("{cause}. Train {} again with --splits {}", self.name, other.name)));
        }
        if self.patients().is_disjoint(&other.patients()) {
            return Err(Error::Request(format!("{names} were tested on different patients. Test both on one sheet")));
        }
        Ok(())
    }
}

impl Compare {
    /// Fails if there are fewer than two runs, if they do not share one split, or if the folder is in use.
    pub fn run(&self) -> Result<Compared> {
        if self.runs.len() < 2 {
            return Err(Error::Request("there is one run, and nothing to compare it with. Give two or more".into()));
        }
        let _lock = files::Lock::folder(&self.output)?;
        let runs = self.runs.par_iter().zip(self.names()).map(|(folder, name)| Run::read(folder, name));
        let runs = runs.collect::<Result<Vec<_>>>()?;
        for (first, second) in runs.iter().tuple_combinations() {
            second.check_split_against(first)?;
        }
        prepare::prepare_unused_folder(&self.output, &self.runs)?;

        let mut report = ComparisonReport {
            title: format!("Comparison of {} runs", runs.len()),
            subtitle: "Held-out cases of one split".into(),
            synthetic: runs.iter().flat_map(|run| &run.recipe).any(|recipe| recipe.synthetic),
            facts: runs.iter().map(|run| (run.name.clone(), run.describe())).collect(),
            cautions: Vec::new(),
            levels: levels(&runs),
            ..ComparisonReport::default()
        };
        add_sites(&mut report, &runs);
        report.cautions.extend(untested_pairs(&report));
        let json_path = self.output.join(COMPARISON_FILE);
        files::write(&json_path, serde_json::to_vec_pretty(&report).writing(&json_path)?)?;
        let report_path = self.output.join(REPORT_FILE);
        plots::write_report(&report_path, &report.render().writing(&report_path)?)?;
        Ok(Compared { report, report_path })
    }

    /// Each folder's name, with a number where several have the same.
    fn names(&self) -> Vec<String> {
        let name = |path: &PathBuf| {
            path.canonicalize().unwrap_or(path.clone()).file_name().unwrap_or_default().to_string_lossy().into_owned()
        };
        let names = self.runs.iter().map(name).collect_vec();
        let uses = names.iter().counts();
        names
            .iter()
            .zip(1..)
            .map(|(name, number)| if uses[name] > 1 { format!("{name} ({number})") } else { name.clone() })
            .collect()
    }
}

/// The model that a run trained, or the one that it evaluated if that is still where it was.
fn model_of(folder: &Path) -> Option<Model> {
    let mut path = folder.join(model::FILE_NAME);
    if !path.exists() {
        let line = BufReader::new(File::open(folder.join(sources::FILE_NAME)).ok()?).lines().next()?.ok()?;
        let source: SourceRecord = serde_json::from_str(&line).ok()?;
        path = folder.join(source.model);
        if !files::content_ids(&path).ok()?.contains(&source.model_content) {
            return None;
        }
    }
    Model::open(&path, &Cpu::new().ok()?).ok()
}

/// A recipe names an encoder even when the features were stored or came from a table, so only the model can tell.
fn describe_model(model: &Model) -> String {
    let facts = model.facts();
    let fact = |name: &str| facts.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str());
    let features = match model.predictor.table_columns() {
        Some(columns) => format!("{} of a table", counted(columns.names.len(), "column")),
        None => fact("Encoder").unwrap_or_default().into(),
    };
    let Recipe { name, head, .. } = &model.recipe;
    let adapted = fact("Adapted").map(|labs| format!("; adapted {labs}")).unwrap_or_default();
    format!("recipe {name}; features: {features}; {} head: {}{adapted}", head.kind, fact("Model").unwrap_or_default())
}

/// One run's predictions at one level: for tiles, for cases or for patients.
struct RunAtLevel<'a> {
    name: &'a str,
    classes: &'a Classes,
    rows: &'a [Prediction],
}

/// The comparison at each level that some run has.
fn levels(runs: &[Run]) -> Vec<ComparisonLevel> {
    let merged = runs.iter().map(|run| patients::by_patient(&run.cases.classes, &run.cases.rows)).collect_vec();
    let mut by_tile = Vec::new();
    let mut by_case = Vec::new();
    let mut by_patient = Vec::new();
    for (Run { name, cases, tiles, .. }, merged) in runs.iter().zip(&merged) {
        if let Some(tiles) = tiles {
            by_tile.push(RunAtLevel { name, classes: &tiles.classes, rows: &tiles.rows });
        }
        by_case.push(RunAtLevel { name, classes: &cases.classes, rows: &cases.rows });
        if let Some(merged) = merged {
            by_patient.push(RunAtLevel { name, classes: &cases.classes, rows: &merged.rows });
        }
    }
    let levels = [(Unit::Tile, by_tile), (Unit::Case, by_case), (Unit::Patient, by_patient)];
    levels.iter().filter(|(_, runs)| !runs.is_empty()).map(|(unit, runs)| level(*unit, runs)).collect()
}

fn level(unit: Unit, runs: &[RunAtLevel]) -> ComparisonLevel {
    let comparison = Comparison::of(&paired_outcomes(runs, |_| true), INTERVAL_SEED);
    ComparisonLevel { unit, runs: runs.iter().map(|run| run.name.into()).collect(), comparison }
}

/// The outcomes of each run's rows that are `included`. The tests are paired, so a patient has the same number in all.
fn paired_outcomes(runs: &[RunAtLevel], included: impl Fn(&Prediction) -> bool) -> Vec<Outcomes> {
    let patients = runs.iter().flat_map(|run| run.rows).map(|row| row.case.patient_key()).unique();
    let numbers: BTreeMap<_, _> = patients.zip(0..).collect();
    let outcomes = |run: &RunAtLevel| {
        let scored = || run.rows.iter().filter(|row| included(row) && row.outcome(run.classes).is_some());
        let patient = scored().map(|row| numbers[&row.case.patient_key()]).collect();
        Outcomes { patient, ..assessment::outcomes(run.classes, scored()) }
    };
    runs.iter().map(outcomes).collect()
}

/// The comparison by case within sites. Nothing unless, in every run, enough patients of different classes share one.
fn level_within_sites(runs: &[RunAtLevel]) -> Option<ComparisonLevel> {
    let outcomes = paired_outcomes(runs, |row| strata::site_of(row).is_some());
    let with_sites =
        |(run, outcomes): (&RunAtLevel, _)| Stratified { outcomes, ..strata::by_site(run.classes, run.rows) };
    let stratified = runs.iter().zip(outcomes).map(with_sites).collect_vec();
    stratified.iter().all(strata::is_matched).then(|| ComparisonLevel {
        unit: Unit::Case,
        runs: runs.iter().map(|run| run.name.into()).collect(),
        comparison: Stratified::compare(&stratified, INTERVAL_SEED),
    })
}

/// The runs that have the `table`, each with its rows.
fn runs_with<'a>(runs: &'a [Run], table: impl Fn(&'a Run) -> Option<&'a Scored>) -> Vec<RunAtLevel<'a>> {
    let at_level =
        |run: &'a Run| table(run).map(|Scored { classes, rows, .. }| RunAtLevel { name: &run.name, classes, rows });
    runs.iter().filter_map(at_level).collect()
}

/// Adds the comparison on unseen sites, and the one within sites if they predict the label.
fn add_sites(report: &mut ComparisonReport, runs: &[Run]) {
    if runs.iter().any(|run| run.is_confounded) {
        report.within_sites = level_within_sites(&runs_with(runs, |run| Some(&run.cases)));
        let remedy = if report.within_sites.is_some() {
            "Rely on the comparison within a site."
        } else {
            "These predictions do not allow a comparison within a site."
        };
        report.cautions.push(format!(
            "The class distribution differs between sites, so the pooled comparison is confounded by site. {remedy}"
        ));
    }
    let unseen = runs_with(runs, |run| run.unseen.as_ref());
    if unseen.is_empty() {
        return;
    }
    let within = level_within_sites(&unseen);
    report.unseen_scope = if within.is_some() { AucScope::WithinSite } else { AucScope::PooledOverSites };
    report.unseen_sites = Some(within.unwrap_or_else(|| level(Unit::Case, &unseen)));
    let lacking = some_of(runs.iter().filter(|run| run.unseen.is_none()).map(|run| &run.name));
    if !lacking.is_empty() {
        report.cautions.push(format!("These runs have no predictions on unseen sites: {lacking}."));
    }
}

fn untested_pairs(report: &ComparisonReport) -> Option<String> {
    let level = report.levels.iter().find(|level| level.unit == Unit::Case)?;
    let tested = |pair: &(usize, usize)| level.comparison.pairs.iter().any(|tested| tested.runs == [pair.0, pair.1]);
    let untested = (0..level.runs.len()).tuple_combinations().filter(|pair| !tested(pair));
    let untested = some_of(untested.map(|(first, second)| format!("{} and {}", level.runs[first], level.runs[second])));
    (!untested.is_empty()).then(|| {
        format!("These runs differ in their classes or patients, or lack probabilities, so they have no paired test: {untested}.")
    })
}
