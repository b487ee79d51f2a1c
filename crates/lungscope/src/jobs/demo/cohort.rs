//! The demo's synthetic patients: their slides or scans, and their sheets.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_ct::Point;
use rand::Rng;
use rand_distr::StandardNormal;
use rayon::prelude::*;

use crate::base::context::Context;
use crate::base::error::Result;
use crate::base::files;
use crate::base::seeds::Seed;
use crate::phantom::chest::{self, Nodule};
use crate::phantom::resection;
use crate::phantom::section::{Pattern, Section};
use crate::phantom::smear::{self, Cells};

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

/// What the patients of a demo have.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum CohortKind {
    Biopsies,
    Smears,
    Resections,
    Scans,
}

pub(super) struct Sheets {
    pub train: PathBuf,
    pub test: PathBuf,
    /// One more patient, to diagnose.
    pub new: PathBuf,
}

impl CohortKind {
    /// What suits the recipe's head to the demo's tiny encoder.
    pub fn head_setting(self) -> Option<&'static str> {
        match self {
            Self::Biopsies | Self::Smears => Some("head.projection=32"),
            Self::Resections => None,
            // Sixteen times the recipe's rate, since the encoder has a sixteenth of the features.
            Self::Scans => Some("train.rate=0.008"),
        }
    }

    pub fn of_recipe(name: &str) -> Option<Self> {
        match name {
            "biopsy" => Some(Self::Biopsies),
            "rose" => Some(Self::Smears),
            "patterns" => Some(Self::Resections),
            "ct" => Some(Self::Scans),
            _ => None,
        }
    }

    /// Writes every patient's file, and the three sheets, into `output`.
    pub fn generate(self, output: &Path, context: &Context) -> Result<Sheets> {
        files::prepare_folder(&output.join(self.folder()))?;
        let trained = TRAINING_PATIENTS * self.classes();
        let tested = (TRAINING_PATIENTS + TEST_PATIENTS) * self.classes();
        // The new case is of the second class: on slides an adenocarcinoma, whose report has every decision in it.
        let patients = (0..tested).chain([tested + 1]).collect_vec();
        let rows = context.stage(&format!("Generating synthetic {}", self.folder()), patients.len() as u64, || {
            let write = |&patient| self.write_patient(output, patient).inspect(|_| context.progress.advance(1));
            patients.par_iter().map(write).collect::<Result<Vec<_>>>()
        })?;
        let write_sheet = |name: &str, rows: &[String]| -> Result<PathBuf> {
            let path = output.join(name);
            files::write(&path, format!("path,label,patient,site{}\n{}\n", self.extra_headers(), rows.join("\n")))?;
            Ok(path)
        };
        Ok(Sheets {
            train: write_sheet("synthetic-train.csv", &rows[..trained])?,
            test: write_sheet("synthetic-test.csv", &rows[trained..tested])?,
            new: write_sheet("synthetic-new.csv", &rows[tested..])?,
        })
    }

    fn classes(self) -> usize {
        match self {
            Self::Biopsies => SECTIONS.len(),
            Self::Smears => SMEARS.len(),
            Self::Resections => resection::CLASSES,
            Self::Scans => NODULES.len(),
        }
    }

    fn folder(self) -> &'static str {
        if self == Self::Scans { "scans" } else { "slides" }
    }

    /// The headers of [`Patient::extra_cells`].
    fn extra_headers(self) -> String {
        match self {
            Self::Biopsies => String::new(),
            Self::Smears => format!(",specimen,{}", MARKERS.map(|(name, _)| name).join(",")),
            Self::Resections => ",specimen".into(),
            Self::Scans => ",seed_x,seed_y,seed_z,age,sex,smoking".into(),
        }
    }

    /// Writes one patient's slide or scan, and gives its row of the sheet.
    fn write_patient(self, output: &Path, patient: usize) -> Result<String> {
        let extension = if self == Self::Scans { "nii.gz" } else { "svs" };
        let name = format!("{}/synthetic-{patient:03}.{extension}", self.folder());
        let path = output.join(&name);
        let Patient { label, site, extra_cells } = match self {
            Self::Biopsies => write_biopsy(&path, patient)?,
            Self::Smears => write_smear(&path, patient)?,
            Self::Resections => write_resection(&path, patient)?,
            Self::Scans => write_scan(&path, patient)?,
        };
        Ok(format!("{name},{label},synthetic-{patient:03},synthetic-site-{}{extra_cells}", site + 1))
    }
}

/// What the sheet says of one patient.
struct Patient {
    label: &'static str,
    site: usize,
    /// Each with a comma before it.
    extra_cells: String,
}

/// The generator for a patient's clinical values.
fn clinical_random(patient: usize) -> impl Rng {
    Seed(patient as u64).and("serum").generator()
}

fn write_biopsy(path: &Path, patient: usize) -> Result<Patient> {
    let (label, pattern) = SECTIONS[patient % SECTIONS.len()];
    let site = patient % SITES;
    Section::new(pattern, site, patient as u64).write(path)?;
    Ok(Patient { label, site, extra_cells: String::new() })
}

fn write_smear(path: &Path, patient: usize) -> Result<Patient> {
    let (label, cells, raised) = SMEARS[patient % SMEARS.len()];
    let site = patient / SMEARS.len() % SITES;
    smear::write(path, cells, site, patient as u64)?;
    let mut random = clinical_random(patient);
    let specimen = if random.random() { "TBNA" } else { "TBB" };
    let levels = MARKERS.map(|(marker, usual)| {
        let variation = (0.35 * random.sample::<f64, _>(StandardNormal)).exp();
        let rise = if raised == Some(marker) { 8.0 } else { 1.0 };
        let is_missing = random.random_bool(0.04);
        if is_missing { String::new() } else { format!("{:.1}", usual * variation * rise) }
    });
    Ok(Patient { label, site, extra_cells: format!(",{specimen},{}", levels.join(",")) })
}

fn write_resection(path: &Path, patient: usize) -> Result<Patient> {
    let site = patient / resection::CLASSES % SITES;
    resection::write(path, site, patient)?;
    // A tumour takes its label from its annotations.
    let label = if resection::has_tumour(patient) { "" } else { "normal" };
    Ok(Patient { label, site, extra_cells: ",resection".into() })
}

fn write_scan(path: &Path, patient: usize) -> Result<Patient> {
    let (label, nodule) = NODULES[patient % NODULES.len()];
    let Point { x, y, z } = chest::write(path, nodule, patient as u64)?;
    let is_squamous = label == "SCC";
    let mut random = clinical_random(patient);
    let age = random.random_range(48..82);
    let sex = if random.random_bool(if is_squamous { 0.7 } else { 0.45 }) { "male" } else { "female" };
    let smoking = if random.random_bool(if is_squamous { 0.9 } else { 0.65 }) { "ever" } else { "never" };
    Ok(Patient { label, site: patient % SITES, extra_cells: format!(",{x:.1},{y:.1},{z:.1},{age},{sex},{smoking}") })
}
