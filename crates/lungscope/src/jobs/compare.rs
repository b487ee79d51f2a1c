//! `compare`: several runs on one split, side by side, with paired tests of their AUCs.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_report::{ComparisonLevel, ComparisonReport, Unit};
use lungscope_stats::Comparison;
use rayon::prelude::*;

use crate::base::error::{Error, FileContext, Result, some_of};
use crate::base::files;
use crate::base::text::counted;
use crate::cohort::split::SplitAssignment;
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;
use crate::results::assessment::{self, INTERVAL_SEED};
use crate::results::folder::splits::read_splits;
use crate::results::folder::{COMPARISON_FILE, RECIPE_FILE, REPORT_FILE, SPLITS_FILE, prepare};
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
}

impl Run {
    fn read(folder: &Path, name: String) -> Result<Self> {
        let file = |name| Some(folder.join(name)).filter(|path| path.exists());
        let table = file(predictions::FILE_NAME);
        let table = table.ok_or_else(|| {
            Error::file(folder, "holds no predictions. Give a folder that `train` or `evaluate` wrote")
        })?;
        let recipe = file(RECIPE_FILE).map(|path| Recipe::load(&path.to_string_lossy(), &[])).transpose()?;
        Ok(Self {
            name,
            splits: file(SPLITS_FILE).map(|path| read_splits(&path)).transpose()?,
            cases: Scored::read(&table, recipe.as_ref(), &[])?,
            tiles: file(tiles::FILE_NAME).map(|path| Scored::read(&path, recipe.as_ref(), &[])).transpose()?,
            recipe,
        })
    }

    /// The method and the classes, in a line.
    fn describe(&self) -> String {
        let classes = self.cases.classes.names().join(", ");
        match &self.recipe {
            Some(recipe) => format!("{}, from {}; {classes}", recipe.name, encoder_name(recipe)),
            None => classes,
        }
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
        };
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

/// The name without its folders, which may name a person.
fn encoder_name(recipe: &Recipe) -> &str {
    recipe.encoder.name.rsplit(['/', '\\']).next().unwrap_or_default()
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
    // The tests are paired, so a patient must have the same number in every run.
    let patients = runs.iter().flat_map(|run| run.rows).map(|row| row.case.patient_key()).unique();
    let numbers: BTreeMap<_, _> = patients.zip(0..).collect();
    let outcomes = runs.iter().map(|run| {
        let mut outcomes = assessment::outcomes(run.classes, run.rows);
        let scored = run.rows.iter().filter(|row| row.outcome(run.classes).is_some());
        outcomes.patient = scored.map(|row| numbers[&row.case.patient_key()]).collect();
        outcomes
    });
    let comparison = Comparison::of(&outcomes.collect_vec(), INTERVAL_SEED);
    ComparisonLevel { unit, runs: runs.iter().map(|run| run.name.into()).collect(), comparison }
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
