//! Each job of the `lungscope` crate, from a dictionary of its arguments.

use std::ffi::OsString;
use std::path::PathBuf;

use lungscope::{
    Adapt, Assessment, Calibrate, Compare, Context, Diagnose, Diagnosis, Embed, Evaluate, Export, Features, MakeSheet,
    Results, Score, ScreenGoal, Seeding, Slurm, Supplements, Target, Tile, Tiled, TissueTiles, Train,
};
use lungscope_cli::Machine;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;
use serde_json::json;

use crate::arrays::{Bytes, Tiles, rows};
use crate::{raise, relay};

#[pyclass(frozen, subclass, module = "lungscope._native")]
pub struct Recipe(lungscope::Recipe);

#[pymethods]
impl Recipe {
    #[new]
    fn new(name: &str, overrides: Vec<String>, encoder: Option<String>) -> PyResult<Self> {
        let mut recipe = lungscope::Recipe::load(name, &overrides).map_err(raise)?;
        recipe.encoder.name = encoder.unwrap_or(recipe.encoder.name);
        Ok(Self(recipe))
    }

    /// The whole recipe as TOML, with every key written out.
    fn to_toml(&self) -> String {
        self.0.to_toml()
    }
}

/// A job's arguments by name. One that the job's function lacks has its default.
#[derive(FromPyObject)]
struct Arguments<'py>(Bound<'py, PyDict>);

impl<'py> Arguments<'py> {
    fn get<T: FromPyObjectOwned<'py> + Default>(&self, name: &str) -> PyResult<T> {
        let Some(value) = self.0.get_item(name)? else { return Ok(T::default()) };
        value
            .extract::<T>()
            .map_err(|cause| PyTypeError::new_err(format!("{name}: {}", cause.into().value(value.py()))))
    }

    fn recipe(&self) -> PyResult<lungscope::Recipe> {
        Ok(self.optional_recipe()?.unwrap_or_default())
    }

    fn optional_recipe(&self) -> PyResult<Option<lungscope::Recipe>> {
        Ok(self.get::<Option<Py<Recipe>>>("recipe")?.map(|recipe| recipe.get().0.clone()))
    }

    fn slurm(&self) -> PyResult<Option<Slurm>> {
        let given: Option<(_, _, Option<usize>)> = self.get("slurm")?;
        Ok(given.map(|(program, options, tasks)| Slurm {
            program,
            options,
            tasks: tasks.unwrap_or(Slurm::DEFAULT_TASKS),
        }))
    }

    fn supplements(&self) -> PyResult<Supplements> {
        let text = |name| self.get::<Option<String>>(name);
        let point = text("seed_point")?.map(|point| point.parse()).transpose();
        let seeding = Seeding {
            point: point.map_err(|cause| PyValueError::new_err(format!("seed_point: {cause}")))?,
            file: self.get("seed")?,
            name: text("seed_name")?.unwrap_or_default(),
            series: text("series")?.unwrap_or_default(),
        };
        Ok(Supplements {
            slide_mpp: self.get("slide_mpp")?,
            clinical: self.get("clinical")?,
            by: self.get("by")?,
            seeding,
        })
    }
}

/// A result as JSON, and the file that goes with it.
type Described = (String, Option<PathBuf>);

/// What was made of the cases, and the messages of those that failed.
type Batch = (Vec<Described>, Vec<String>);

/// A cohort's metrics as JSON, its report, and the messages of the cases that failed.
type Assessed = (String, PathBuf, Vec<String>);

type LabelCounts = Vec<(String, usize)>;

fn tiled(Tiled { case, path, kept, dropped, mpp, .. }: Tiled) -> Described {
    (json!({"case": case, "kept": kept, "dropped": dropped, "mpp": mpp}).to_string(), Some(path))
}

fn diagnosed(diagnosis: Diagnosis) -> Described {
    (serde_json::to_string(&diagnosis).expect("a diagnosis is plain data"), diagnosis.report_path)
}

fn assessed(Assessment { metrics, regression, report_path, failures, .. }: Assessment) -> Assessed {
    let metrics = regression.map_or_else(|| json!(metrics), |report| json!(report));
    (metrics.to_string(), report_path, messages(&failures))
}

fn messages(failures: &[lungscope::Error]) -> Vec<String> {
    failures.iter().map(ToString::to_string).collect()
}

/// The whole job, and each of several targets by name.
type AssessedTargets = (Assessed, Vec<(String, Assessed)>);

fn assessed_targets(results: Results) -> AssessedTargets {
    match results {
        Results::One(assessment) => (assessed(*assessment), Vec::new()),
        Results::Several(results) => {
            let summaries = Vec::from_iter(results.targets.iter().map(|(summary, _)| summary));
            let metrics = json!({ "targets": summaries }).to_string();
            let each = results.targets.into_iter().map(|(summary, assessment)| (summary.target, assessed(assessment)));
            ((metrics, results.report_path, Vec::new()), each.collect())
        }
    }
}

#[pyclass(frozen, module = "lungscope._native")]
pub struct Session {
    machine: Machine,
    listener: Py<PyAny>,
}

impl Session {
    fn run<T: Send>(&self, python: Python, job: impl FnOnce(&Context) -> lungscope::Result<T> + Send) -> PyResult<T> {
        relay::run(&self.machine, self.listener.bind(python), job)
    }

    fn batch<T>(
        &self,
        python: Python,
        describe: fn(T) -> Described,
        job: impl FnOnce(&Context, &mut dyn FnMut(lungscope::Result<T>)) -> lungscope::Result<()> + Send,
    ) -> PyResult<Batch> {
        let mut results = Vec::new();
        let mut failures = Vec::new();
        self.run(python, |context| {
            job(context, &mut |result| match result {
                Ok(result) => results.push(describe(result)),
                Err(error) => failures.push(error.to_string()),
            })
        })?;
        Ok((results, failures))
    }
}

#[pymethods]
#[allow(clippy::needless_update, reason = "a job may gain a field before Python offers it")]
impl Session {
    #[new]
    fn new(options: Vec<OsString>, program: Vec<OsString>, listener: Py<PyAny>) -> PyResult<Self> {
        Ok(Self { machine: Machine { program, ..Machine::from_options(options).map_err(raise)? }, listener })
    }

    fn inspect(&self, python: Python, path: PathBuf, slide_mpp: Option<f64>) -> PyResult<String> {
        self.run(python, |context| lungscope::inspect(&path, slide_mpp, context).map(|found| json!(found).to_string()))
    }

    fn tiles(&self, python: Python, path: PathBuf, slide_mpp: Option<f64>, recipe: &Recipe) -> PyResult<Tiles> {
        self.run(python, |context| TissueTiles::find(&path, slide_mpp, &recipe.0, context).map(Tiles))
    }

    fn encode<'py>(
        &self,
        python: Python<'py>,
        pixels: &[u8],
        side: usize,
        recipe: &Recipe,
    ) -> PyResult<(Bytes<'py>, usize)> {
        Ok(rows(python, self.run(python, |context| Features::encode(pixels, side, &recipe.0, context))?))
    }

    fn tile(&self, python: Python, given: Arguments) -> PyResult<Batch> {
        let job = Tile {
            inputs: given.get("inputs")?,
            output: given.get("output")?,
            recipe: given.recipe()?,
            supplements: given.supplements()?,
            annotations: given.get("annotations")?,
            images: given.get("images")?,
        };
        self.batch(python, tiled, |context, done| job.run(context, done))
    }

    fn embed(&self, python: Python, given: Arguments) -> PyResult<Batch> {
        let job = Embed {
            inputs: given.get("inputs")?,
            output: given.get("output")?,
            recipe: given.recipe()?,
            supplements: given.supplements()?,
            layout: given.get::<String>("layout")?.parse().map_err(PyValueError::new_err)?,
            coords: given.get("coords")?,
        };
        let slurm = given.slurm()?;
        self.batch(python, tiled, |context, done| match slurm {
            Some(slurm) => job.run_on(&slurm, context, done),
            None => job.run(context, done),
        })
    }

    fn train(&self, python: Python, given: Arguments) -> PyResult<AssessedTargets> {
        let job = Train {
            sheet: given.get("sheet")?,
            recipe: given.recipe()?,
            output: given.get("output")?,
            splits: given.get("splits")?,
            init: given.get("init")?,
            search: given.get("search")?,
            supplements: given.supplements()?,
            one_patient_per_row: given.get("one_patient_per_row")?,
            overwrite: given.get("overwrite")?,
            ..Default::default()
        };
        let slurm = given.slurm()?;
        let targets =
            Target::of_options(given.get("label")?, given.get("value")?, given.get("survival")?).map_err(raise)?;
        self.run(python, |context| {
            let train = |job: &Train| {
                slurm.as_ref().map_or_else(|| job.run(context), |slurm| job.run_on(slurm, context)).map(Some)
            };
            Ok(assessed_targets(job.run_targets(&targets, context, train)?.expect("only a shard has no result")))
        })
    }

    fn evaluate(&self, python: Python, given: Arguments) -> PyResult<AssessedTargets> {
        let job = Evaluate {
            model: given.get("model")?,
            sheet: given.get("sheet")?,
            output: given.get("output")?,
            supplements: given.supplements()?,
            encoder: given.get("encoder")?,
            ..Default::default()
        };
        self.run(python, |context| job.run_targets(context).map(assessed_targets))
    }

    fn score(&self, python: Python, given: Arguments) -> PyResult<Assessed> {
        let job = Score {
            table: given.get("table")?,
            output: given.get("output")?,
            recipe: given.optional_recipe()?,
            by: given.get("by")?,
        };
        self.run(python, |_| job.run().map(assessed))
    }

    /// Gives the report's path.
    fn compare(&self, python: Python, given: Arguments) -> PyResult<PathBuf> {
        let job = Compare { runs: given.get("runs")?, output: given.get("output")? };
        self.run(python, |_| job.run().map(|compared| compared.report_path))
    }

    /// Gives each label's number of cases, and the messages of those that were left out.
    fn sheet(&self, python: Python, given: Arguments) -> PyResult<(LabelCounts, Vec<String>)> {
        let job = MakeSheet {
            folder: given.get("folder")?,
            table: given.get("table")?,
            patient: given.get("patient")?,
            output: given.get("output")?,
            overwrite: given.get("overwrite")?,
        };
        self.run(python, |context| job.run(context).map(|made| (made.labels, messages(&made.failures))))
    }

    fn adapt(&self, python: Python, given: Arguments) -> PyResult<Assessed> {
        let job = Adapt {
            model: given.get("model")?,
            sheet: given.get("sheet")?,
            output: given.get("output")?,
            supplements: given.supplements()?,
            encoder: given.get("encoder")?,
            one_patient_per_row: given.get("one_patient_per_row")?,
            overwrite: given.get("overwrite")?,
        };
        self.run(python, |context| job.run(context).map(assessed))
    }

    fn export(&self, python: Python, given: Arguments) -> PyResult<String> {
        let job = Export {
            source: given.get("source")?,
            output: given.get("output")?,
            recipe: given.optional_recipe()?,
            encoder: given.get("encoder")?,
            portable: given.get("portable")?,
            overwrite: given.get("overwrite")?,
        };
        self.run(python, |context| job.run(context))
    }

    fn calibrate(&self, python: Python, given: Arguments) -> PyResult<String> {
        let sensitivity = given.get::<Option<f64>>("sensitivity")?.map(ScreenGoal::Sensitivity);
        let specificity = given.get::<Option<f64>>("specificity")?.map(ScreenGoal::Specificity);
        if sensitivity.and(specificity).is_some() {
            return Err(PyValueError::new_err("give sensitivity or specificity, not both"));
        }
        let job = Calibrate {
            model: given.get("model")?,
            output: given.get("output")?,
            error_rate: given.get("error_rate")?,
            confidence: given.get("confidence")?,
            screen: sensitivity.or(specificity),
            positive: given.get("positive")?,
            overwrite: given.get("overwrite")?,
        };
        self.run(python, |context| job.run(context).map(|found| json!(found).to_string()))
    }

    fn diagnose(&self, python: Python, given: Arguments) -> PyResult<Batch> {
        let job = Diagnose {
            model: given.get("model")?,
            inputs: given.get("inputs")?,
            then: given.get("then")?,
            specimen: given.get("specimen")?,
            output: given.get("output")?,
            markers: given.get("markers")?,
            layer: given.get("layer")?,
            budget: given.get("budget")?,
            supplements: given.supplements()?,
            encoder: given.get("encoder")?,
            ..Default::default()
        };
        self.batch(python, diagnosed, |context, done| job.run(context, done))
    }
}
