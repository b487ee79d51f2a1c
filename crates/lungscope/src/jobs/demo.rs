//! `demo`: the whole job on a generated cohort, offline.

use std::path::PathBuf;

use itertools::Itertools;
use rayon::prelude::*;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::features::weights::SEEDED;
use crate::phantom::{Pattern, Phantom};
use crate::{Assessment, Diagnose, Diagnosis, Evaluate, Recipe, Train, files};

const PATTERNS: [(&str, Pattern); 4] =
    [("benign", Pattern::Alveoli), ("ADC", Pattern::Glands), ("SCC", Pattern::Sheets), ("SCLC", Pattern::SmallCells)];
const SITES: usize = 3;
const TRAINING_PATIENTS: usize = 60;
const TEST_PATIENTS: usize = 12;
const TRAINING_SHEET: &str = "synthetic-train.csv";

/// Generates synthetic slides, then trains, evaluates and diagnoses. It shows that the program runs, and no more.
#[derive(Clone, Debug)]
pub struct Demo {
    /// The folder for the slides, the cache and the results. An earlier demo in it is replaced.
    pub output: PathBuf,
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
    /// Fails if the folder cannot be written, or holds a model that is not a demo's.
    pub fn run(&self, context: &Context) -> Result<DemoResults> {
        let context = &Context { cache: self.output.join("cache"), ..context.clone() };
        let [model, train, test] = ["model", TRAINING_SHEET, "synthetic-test.csv"].map(|name| self.output.join(name));
        if crate::model::Model::open(&model, context.device).is_ok_and(|model| !model.recipe.synthetic) {
            return Err(Error::file(&model, "holds a real model, which the demo would replace. Give another folder"));
        }
        files::prepare_folder(&self.output.join("slides"))?;
        // The new case is an adenocarcinoma, whose report has every decision in it.
        let patients =
            (0..TRAINING_PATIENTS + TEST_PATIENTS).chain([TRAINING_PATIENTS + TEST_PATIENTS + 1]).collect_vec();
        let rows = context.stage("Generating synthetic slides", patients.len() as u64, || {
            let generate = |&patient| self.generate(patient).inspect(|_| context.progress.advance(1));
            patients.par_iter().map(generate).collect::<Result<Vec<_>>>()
        })?;
        for (path, rows) in [&train, &test].into_iter().zip(rows[..rows.len() - 1].chunks(TRAINING_PATIENTS)) {
            files::write(path, format!("path,label,patient,site\n{}", rows.iter().map(|(_, row)| row).join("")))?;
        }

        let recipe = Recipe::load(
            "biopsy",
            &[format!("encoder.name={SEEDED}"), "synthetic=true".into(), "train.epochs=20".into()],
        )?;
        let training =
            Train { sheet: train, recipe, output: model.clone(), overwrite: true, ..Train::default() }.run(context)?;
        let output = self.output.join("evaluation");
        let evaluation = Evaluate { model: model.clone(), sheet: test, output, ..Evaluate::default() }.run(context)?;
        let (inputs, output) = (vec![rows[rows.len() - 1].0.clone()], Some(self.output.join("diagnosis")));
        let mut diagnosis = None;
        Diagnose { model, inputs, output, ..Diagnose::default() }.run(context, |result| diagnosis = Some(result))?;
        Ok(DemoResults { training, evaluation, diagnosis: diagnosis.expect("one slide gives one result")? })
    }

    /// Writes one patient's slide, and gives its path and its row of the sheet.
    fn generate(&self, patient: usize) -> Result<(PathBuf, String)> {
        let ((label, pattern), site) = (PATTERNS[patient % PATTERNS.len()], patient % SITES);
        let name = format!("slides/synthetic-{patient:03}.svs");
        let path = self.output.join(&name);
        Phantom::new(pattern, site, patient as u64).write(&path)?;
        Ok((path, format!("{name},{label},synthetic-{patient:03},synthetic-site-{}\n", site + 1)))
    }
}
