//! `demo`: the whole job on a generated cohort, offline.

mod cohort;

use std::path::PathBuf;

use cohort::{CohortKind, Sheets};

use super::diagnose::Diagnose;
use super::evaluate::Evaluate;
use super::train::Train;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::encoder::SEEDED;
use crate::model::Model;
use crate::recipe::Recipe;
use crate::results::assessment::Assessment;
use crate::results::diagnosis::Diagnosis;

/// Generates synthetic slides or scans, then trains, evaluates and diagnoses. It shows that the program runs, and no more.
#[derive(Clone, Debug)]
pub struct Demo {
    /// The folder for the slides, the cache and the results. An earlier demo in it is replaced.
    pub output: PathBuf,
    /// `biopsy`, `rose`, `patterns` or `ct`.
    pub recipe: String,
}

/// What the demo made.
#[derive(Debug)]
pub struct DemoResults {
    /// The cross-validation.
    pub training: Assessment,
    /// The test on other patients.
    pub evaluation: Assessment,
    /// The answer for one more slide.
    pub diagnosis: Diagnosis,
}

impl Demo {
    /// Fails if the recipe has no demo, or the folder is in use, cannot be written, or holds a model that is not a demo's.
    pub fn run(&self, context: &Context) -> Result<DemoResults> {
        let name = self.recipe.to_lowercase();
        let Some(kind) = CohortKind::of_recipe(&name) else {
            return Err(Error::Request(format!("there is no demo of \"{name}\". Give biopsy, rose, patterns or ct")));
        };
        let _lock = files::Lock::folder(&self.output)?;
        let context = &Context { cache: self.output.join("cache"), ..context.clone() };
        let model = self.output.join("model");
        if Model::open(&model, context.device).is_ok_and(|model| !model.recipe.synthetic) {
            return Err(Error::file(&model, "holds a real model, which the demo would replace. Give another folder"));
        }
        let Sheets { train, test, new } = kind.generate(&self.output, context)?;

        let mut settings = vec![format!("encoder.name={SEEDED}"), "synthetic=true".into(), "train.epochs=40".into()];
        settings.extend(kind.head_setting().map(String::from));
        let recipe = Recipe::load(&name, &settings)?;
        let training =
            Train { sheet: train, recipe, output: model.clone(), overwrite: true, ..Train::default() }.run(context)?;
        let output = self.output.join("evaluation");
        let evaluation = Evaluate { model: model.clone(), sheet: test, output, ..Evaluate::default() }.run(context)?;
        let inputs = vec![new];
        let output = Some(self.output.join("diagnosis"));
        let mut diagnosis = None;
        Diagnose { model, inputs, output, ..Diagnose::default() }.run(context, |result| diagnosis = Some(result))?;
        Ok(DemoResults { training, evaluation, diagnosis: diagnosis.expect("one slide gives one result")? })
    }
}
