//! `demo`: the whole job on a generated cohort, offline.

use std::path::PathBuf;

use itertools::Itertools;
use rand::Rng;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files;
use crate::base::seeds::Seed;
use crate::encoder::SEEDED;
use crate::phantom::chest::{
    Nodule, {self},
};
use crate::phantom::resection;
use crate::phantom::section::{Pattern, Section};
use crate::phantom::smear::{
    Cells, {self},
};
use crate::recipe::Recipe;
use crate::{Assessment, Diagnose, Diagnosis, Evaluate, Point, Train};

const SECTIONS: [(&str, Pattern); 4] =
    [("benign", Pattern::Alveoli), ("ADC", Pattern::Glands), ("SCC", Pattern::Sheets), ("SCLC", Pattern::SmallCells)];
/// Cells tell three groups apart, and the raised marker tells the classes within a group. Neither is enough alone.
const SMEARS: [(&str, Option<Cells>, Option<&str>); 6] = [
    ("benign", None, None),
    ("LUAD", Some(Cells::LARGE), Some("CEA")),
    ("LUSC", Some(Cells::LARGE), Some("SCC")),
    ("NSCLC-NOS", Some(Cells::LARGE), None),
    ("SCLC", Some(Cells::SMALL), Some("NSE")),
    ("other malignancy", Some(Cells::SMALL), Some("CEA")),
];
/// With each one's usual level.
const MARKERS: [(&str, f64); 5] = [("CEA", 2.5), ("CYFRA21-1", 2.0), ("SCC", 0.9), ("NSE", 12.0), ("CA125", 15.0)];
const NODULES: [(&str, Nodule); 2] = [("ADC", Nodule::Hazy), ("SCC", Nodule::Solid)];
const SITES: usize = 3;
/// For each class. Training needs this many for every fold to have its guarantee of coverage.
const TRAINING_PATIENTS: usize = 25;
const TEST_PATIENTS: usize = 3;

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
        let (classes, header) = match name.as_str() {
            "biopsy" => (SECTIONS.len(), String::new()),
            "rose" => (SMEARS.len(), format!(",specimen,{}", MARKERS.map(|(name, _)| name).join(","))),
            "patterns" => (resection::CLASSES, ",specimen".into()),
            "ct" => (NODULES.len(), ",seed_x,seed_y,seed_z,age,sex,smoking".into()),
            _ => {
                return Err(Error::Request(format!(
                    "there is no demo of \"{name}\". Give biopsy, rose, patterns or ct"
                )));
            }
        };
        let _lock = files::Lock::folder(&self.output)?;
        let context = &Context { cache: self.output.join("cache"), ..context.clone() };
        let [model, train, test, new] = ["model", "synthetic-train.csv", "synthetic-test.csv", "synthetic-new.csv"]
            .map(|name| self.output.join(name));
        if crate::model::Model::open(&model, context.device).is_ok_and(|model| !model.recipe.synthetic) {
            return Err(Error::file(&model, "holds a real model, which the demo would replace. Give another folder"));
        }
        let kind = if name == "ct" { "scans" } else { "slides" };
        files::prepare_folder(&self.output.join(kind))?;
        let trained = TRAINING_PATIENTS * classes;
        let tested = (TRAINING_PATIENTS + TEST_PATIENTS) * classes;
        // The new case is of the second class: on slides an adenocarcinoma, whose report has every decision in it.
        let patients = (0..tested).chain([tested + 1]).collect_vec();
        let rows = context.stage(&format!("Generating synthetic {kind}"), patients.len() as u64, || {
            let generate = |&patient| self.generate(&name, patient).inspect(|_| context.progress.advance(1));
            patients.par_iter().map(generate).collect::<Result<Vec<_>>>()
        })?;
        for (path, rows) in [(&train, &rows[..trained]), (&test, &rows[trained..tested]), (&new, &rows[tested..])] {
            files::write(path, format!("path,label,patient,site{header}\n{}\n", rows.join("\n")))?;
        }

        let quick = [&format!("encoder.name={SEEDED}"), "synthetic=true", "train.epochs=40", "head.projection=32"];
        let mut recipe = Recipe::load(&name, &quick.map(String::from))?;
        if name == "ct" {
            // The tiny encoder has a sixteenth of the features.
            recipe.train.rate *= 16.0;
        }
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

    /// Writes one patient's slide, and gives its row of the sheet.
    fn generate(&self, recipe: &str, patient: usize) -> Result<String> {
        let name = match recipe {
            "ct" => format!("scans/synthetic-{patient:03}.nii.gz"),
            _ => format!("slides/synthetic-{patient:03}.svs"),
        };
        let path = self.output.join(&name);
        let mut random = Seed(patient as u64).and("serum").generator();
        let row = |label, site| format!("{name},{label},synthetic-{patient:03},synthetic-site-{}", site + 1);
        if recipe == "biopsy" {
            let (label, pattern) = SECTIONS[patient % SECTIONS.len()];
            let site = patient % SITES;
            return Section::new(pattern, site, patient as u64).write(&path).map(|()| row(label, site));
        }
        if recipe == "ct" {
            let (label, nodule) = NODULES[patient % NODULES.len()];
            let is_squamous = patient % NODULES.len() == 1;
            let Point { x, y, z } = chest::write(&path, nodule, patient as u64)?;
            let age = random.random_range(48..82);
            let sex = if random.random_bool(if is_squamous { 0.7 } else { 0.45 }) { "male" } else { "female" };
            let smoking = if random.random_bool(if is_squamous { 0.9 } else { 0.65 }) { "ever" } else { "never" };
            return Ok(format!("{},{x:.1},{y:.1},{z:.1},{age},{sex},{smoking}", row(label, patient % SITES)));
        }
        if recipe == "patterns" {
            let site = patient / resection::CLASSES % SITES;
            let label = if resection::has_tumour(patient) { "" } else { "normal" };
            return resection::write(&path, site, patient).map(|()| row(label, site) + ",resection");
        }
        let (label, cells, raised) = SMEARS[patient % SMEARS.len()];
        let site = patient / SMEARS.len() % SITES;
        smear::write(&path, cells, site, patient as u64)?;
        let specimen = if random.random() { "TBNA" } else { "TBB" };
        let levels = MARKERS.map(|(marker, usual)| {
            let level = usual
                * (0.35 * random.sample::<f64, _>(StandardNormal)).exp()
                * if raised == Some(marker) { 8.0 } else { 1.0 };
            if random.random_bool(0.04) { String::new() } else { format!("{level:.1}") }
        });
        Ok(format!("{},{specimen},{}", row(label, site), levels.join(",")))
    }
}
