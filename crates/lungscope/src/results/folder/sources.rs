//! `sources.jsonl`: where a folder's cases and their model are. Reports hold no paths, as they get passed on.

use std::path::{Component, Path, PathBuf};

use itertools::Itertools;
use lungscope_ct::Point;
use lungscope_nn::Precision;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::journal;
use crate::base::context::Context;
use crate::base::devices::{DeviceChoice, Placement};
use crate::base::error::Result;
use crate::base::files;
use crate::cohort::Case;
use crate::model;

pub(crate) const FILE_NAME: &str = "sources.jsonl";

/// All that is needed to look at a case again as the job did. Paths are relative to the folder.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct SourceRecord {
    pub case: String,
    pub path: String,
    /// A hash of what was read: the file, a scan round its seed, or a row.
    pub content: String,
    pub patient: String,
    pub label: String,
    pub specimen: Option<String>,
    pub mpp: Option<f64>,
    pub markers: Vec<Option<f64>>,
    pub annotations: Vec<(String, String)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scan: Option<ScanRecord>,
    /// Whether the case is one row of a table of features.
    pub is_row: bool,
    pub model: String,
    pub model_content: String,
    pub cache: String,
    pub precision: String,
    /// Where its encoders were asked to run and in which precision, unless that was the CPU.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub device: Option<(String, Precision)>,
}

/// Which part of which scan a model read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanRecord {
    /// A hash of the scan, whatever the seed.
    pub identity: String,
    /// The series that was named, if one was.
    pub series: String,
    /// The seed point.
    pub seed: Point,
    /// The mask or the markups file that it came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seed_file: Option<String>,
}

impl SourceRecord {
    /// What all of a job's cases share. The model will be at `final_model`, and is now at `staged_model`.
    fn of_job(folder: &Path, [final_model, staged_model]: [&Path; 2], context: &Context) -> Result<Self> {
        let Placement { device, precision, .. } = &context.placement;
        Ok(Self {
            model: relative(&model_file(final_model), folder),
            model_content: files::content_id(&model_file(staged_model))?,
            cache: relative(&context.cache, folder),
            precision: context.precision.to_string(),
            device: (*device == DeviceChoice::PreferGpu || device.is_installed())
                .then(|| (device.to_string(), *precision)),
            ..Self::default()
        })
    }

    fn with_case(&self, case: &Case, content: &str, folder: &Path) -> Self {
        Self {
            case: case.id.clone(),
            path: relative(&case.path, folder),
            content: content.into(),
            patient: case.patient.clone(),
            label: case.label.clone(),
            specimen: case.remarks.specimen().map(String::from),
            mpp: case.mpp,
            markers: case.markers.clone(),
            annotations: case.annotations.iter().map(|(name, path)| (name.clone(), relative(path, folder))).collect(),
            scan: case.lesion().map(|lesion| ScanRecord {
                identity: lesion.fingerprint.clone(),
                series: case.seeding.series.clone(),
                seed: lesion.seed,
                seed_file: case.seeding.file.as_ref().map(|file| relative(file, folder)),
            }),
            is_row: case.row().is_some(),
            ..self.clone()
        }
    }

    pub fn to_case(&self, folder: &Path) -> Case {
        let mut case = Case {
            id: self.case.clone(),
            label: self.label.clone(),
            patient: self.patient.clone(),
            mpp: self.mpp,
            annotations: self.annotations.iter().map(|(name, path)| (name.clone(), folder.join(path))).collect(),
            markers: self.markers.clone(),
            ..Case::at(&folder.join(&self.path), self.scan.is_some())
        };
        if let Some(scan) = &self.scan {
            case.seeding.point = Some(scan.seed);
            case.seeding.series.clone_from(&scan.series);
        }
        if let Some(specimen) = &self.specimen {
            case.remarks.set_specimen(specimen);
        }
        case
    }
}

/// The file of a folder that `diagnose` is filling.
pub(crate) struct Sources<'a> {
    folder: &'a Path,
    job: SourceRecord,
}

impl<'a> Sources<'a> {
    pub fn new(folder: &'a Path, model: &Path, context: &Context) -> Result<Self> {
        Ok(Self { folder, job: SourceRecord::of_job(folder, [model; 2], context)? })
    }

    /// Notes where one more case is, with the hash of its `content` that its diagnosis has.
    pub fn add(&self, case: &Case, content: &str, context: &Context) {
        // Some object stores cannot append, which is no reason to withhold a diagnosis.
        if let Err(error) =
            journal::append(&self.folder.join(FILE_NAME), &self.job.with_case(case, content, self.folder))
        {
            context.progress.note(&format!("{error}. The viewer will need --slides and --model."));
        }
    }
}

/// Notes where a cohort's cases are, in place of any earlier cohort's.
///
/// `model` has the model's final path and its present one, which differ while `train` is publishing it.
pub(crate) fn replace<'a>(
    folder: &Path,
    model: [&Path; 2],
    cases: impl Iterator<Item = &'a Case>,
    context: &Context,
) -> Result<()> {
    let job = SourceRecord::of_job(folder, model, context)?;
    let line = |case: &Case| {
        // If a file has gone since it was read, the viewer cannot show that case, but the job need not fail.
        let [_, content] = case.identity_hashes().ok()?;
        Some(journal::line(&job.with_case(case, &content, folder)))
    };
    let lines: String = cases.collect_vec().into_par_iter().filter_map(line).collect();
    files::write(&folder.join(FILE_NAME), lines)
}

pub(crate) fn model_file(model: &Path) -> PathBuf {
    if model.is_dir() { model.join(model::FILE_NAME) } else { model.into() }
}

/// The canonical form of a path. A link to a file keeps its own name, since annotations and companion files are found by it.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    match path.parent().zip(path.file_name()) {
        Some((parent, name)) => canonical(parent).join(name),
        None => canonical(path),
    }
}

fn canonical(path: &Path) -> PathBuf {
    Path::new(".").join(path).canonicalize().unwrap_or_else(|_| path.into())
}

/// `path` relative to `folder`, with the separator that every system reads.
pub(crate) fn relative(path: &Path, folder: &Path) -> String {
    let path = resolved(path);
    let folder = canonical(folder);
    let shared = path.components().zip(folder.components()).take_while(|(a, b)| a == b).count();
    if shared == 0 {
        // On another drive.
        return path.to_string_lossy().into();
    }
    let up = folder.components().skip(shared).map(|_| Component::ParentDir);
    up.chain(path.components().skip(shared)).map(|part| part.as_os_str().to_string_lossy()).join("/")
}
