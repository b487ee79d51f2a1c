//! A case's file, with what a job needs to know to read it.

use std::path::{Path, PathBuf};

use lungscope_ct::{Point, Scan};
use lungscope_nn::Precision;
use lungscope_slide::{Annotations, Slide, slide_files};

use super::OpenModel;
use crate::base::context::{Context, Silent};
use crate::base::devices::{DeviceChoice, Placement};
use crate::base::error::Result;
use crate::cohort::annotations::regions::find_annotations;
use crate::cohort::{self, Case, Supplements};
use crate::input::Source;
use crate::input::paths::name_of;
use crate::input::scans::seed::Seeding;
use crate::jobs::diagnose::Diagnose;
use crate::recipe::Recipe;
use crate::results::diagnosis::Diagnosis;
use crate::results::folder::cases::{Job, StoredCase};
use crate::results::folder::sources::resolved;

/// A slide, scan or feature file, with its id, patient, label, scale, markers and seed point.
#[derive(Clone, Debug)]
pub struct CaseFile(pub(super) Case);

impl CaseFile {
    /// A slide of which nothing is known but its path.
    pub fn slide_at(path: &Path) -> Self {
        Self(Case::at(path, false))
    }

    /// The cases in files, folders and sheets, less anything within the folder `results`.
    ///
    /// The `model` says what a sheet's markers are, and whether a folder holds slides or scans.
    pub fn find(inputs: &[PathBuf], model: Option<&OpenModel>, results: &Path) -> Result<Vec<Self>> {
        let default_recipe = Recipe::default();
        let recipe = model.map_or(&default_recipe, |model| &model.0.recipe);
        Ok(cohort::gather(inputs, recipe, Some(results))?.into_iter().map(Self).collect())
    }

    /// The slides and the scans in a folder that no job has written to, less anything within `results`.
    pub fn slides_and_scans_in(folder: &Path, results: &Path) -> Vec<Self> {
        let scans = lungscope_ct::find_scans(folder);
        let mut cases = Vec::from_iter(Self::slides_in(folder, results).into_iter().map(|slide| slide.0));
        cases.retain(|slide| !scans.contains(&slide.path));
        cases.extend(scans.iter().map(|scan| Case::at(scan, true)));
        cohort::assign_ids(&mut cases);
        cases.into_iter().map(Self).collect()
    }

    /// The slides in a folder that a scanner is filling, named as `diagnose` would name them. It may be empty.
    pub fn slides_in(folder: &Path, results: &Path) -> Vec<Self> {
        let mut cases = cohort::gather(&[folder.into()], &Recipe::default(), Some(results)).unwrap_or_default();
        cases.retain(Case::has_pixels);
        for case in &mut cases {
            // A folder stands for a DICOM series that is alone in it, but this one will get more.
            if case.path == folder {
                case.path = slide_files(&case.path).swap_remove(0);
            }
        }
        cohort::assign_ids(&mut cases);
        cases.into_iter().map(Self).collect()
    }

    /// The id that its results are named after.
    pub fn id(&self) -> &str {
        &self.0.id
    }

    /// Where the file is.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// That path in a form that can be compared with another's.
    pub fn resolved_path(&self) -> PathBuf {
        resolved(&self.0.path)
    }

    /// The file's name less its extension.
    pub fn file_name(&self) -> String {
        name_of(&self.0.path)
    }

    /// That name after its folder's, as in `Jones_ct`.
    pub fn file_name_with_folder(&self) -> String {
        cohort::with_folder(&self.0.path)
    }

    /// Empty if unknown.
    pub fn patient(&self) -> &str {
        &self.0.patient
    }

    /// The scale in µm/px that replaces the one that a slide states.
    pub fn mpp(&self) -> Option<f64> {
        self.0.mpp
    }

    /// The series of a scan. Empty if none was named.
    pub fn series(&self) -> &str {
        &self.0.seeding.series
    }

    /// The seed point of a scan. Fails if it has none, or its markups file cannot be read.
    pub fn seed(&self) -> Result<Point> {
        self.0.seeding.point(&self.0.path)
    }

    /// Whether it is to be read as a scan.
    pub fn is_scan(&self) -> bool {
        matches!(self.0.source, Source::Scan(_))
    }

    /// The mask or the markups file that its sheet names.
    pub fn seed_file(&self) -> Option<&Path> {
        self.0.seeding.file.as_deref()
    }

    /// Whether it is a slide or a scan, and not features.
    pub fn has_pixels(&self) -> bool {
        self.0.has_pixels()
    }

    /// Every hash of its content that a result may have recorded, the current kind first.
    pub fn content_ids(&self) -> Result<Vec<String>> {
        self.0.content_ids()
    }

    /// Whether `recorded` is a hash of its content, of any of those kinds.
    pub fn has_content(&self, recorded: &str) -> Result<bool> {
        self.0.has_content(recorded)
    }

    /// Fails if it is not a slide.
    pub fn open_slide(&self) -> Result<Slide> {
        self.0.open_slide()
    }

    /// Fails if it is not a scan.
    pub fn open_scan(&self) -> Result<Scan> {
        self.0.open_scan()
    }

    /// Each annotator's name and regions: those that its sheet names, or else the file beside the slide.
    pub fn annotations(&self) -> Result<Vec<(String, Annotations)>> {
        let files = find_annotations(&self.0)?;
        Ok(files.into_iter().map(|(annotator, _, annotations)| (annotator, annotations)).collect())
    }

    /// The same case under another id.
    pub fn with_id(self, id: String) -> Self {
        Self(Case { id, ..self.0 })
    }

    /// The same file, to be read as a scan whichever model it was found for.
    pub fn into_scan(self) -> Self {
        Self(Case { source: Source::Scan(None), ..self.0 })
    }

    /// The same scan, with this series.
    pub fn with_series(mut self, series: &str) -> Self {
        self.0.seeding.series = series.into();
        self
    }

    /// The same series of the same scan, at this seed point.
    pub fn with_seed(mut self, point: Point) -> Self {
        self.0.seeding = Seeding { point: Some(point), series: self.0.seeding.series, ..Seeding::default() };
        self
    }

    /// The case with the scale in `supplements`, and the markers that their clinical table has for the file's name.
    ///
    /// Fails if there is such a table and it has no row for the case, or cannot be read.
    pub fn supplemented(&self, supplements: &Supplements, model: &OpenModel) -> Result<Self> {
        let markers = &model.0.recipe.markers;
        // The id may have gained a folder's name or a number, which the table knows nothing of.
        let mut case = Case { id: self.file_name(), markers: vec![None; markers.len()], ..self.0.clone() };
        supplements.apply(std::slice::from_mut(&mut case), markers, &Silent)?;
        Ok(Self(case).with_id(self.0.id.clone()))
    }

    /// Runs `job` on this case, in place of the job's inputs and supplements.
    pub fn diagnose(self, job: &Diagnose, context: &Context) -> Result<Diagnosis> {
        let mut result = None;
        job.run_case(self.0, context, |diagnosis| result = Some(diagnosis))?;
        result.expect("one case gives one result")
    }
}

impl StoredCase {
    /// A slide or a scan that has no diagnosis in `folder` yet.
    pub fn unread(folder: &Path, CaseFile(case): &CaseFile) -> Self {
        Self {
            folder: folder.into(),
            job: Job::Unread,
            is_unread_scan: matches!(case.source, Source::Scan(_)),
            name: case.id.clone(),
            id: case.id.clone(),
            patient: case.patient.clone(),
            label: case.label.clone(),
            ..Self::default()
        }
    }

    /// The case as the job had it, if the folder says. Its file may have moved or changed since.
    pub fn recorded_file(&self) -> Option<CaseFile> {
        self.source.as_ref().map(|source| CaseFile(source.to_case(&self.folder)))
    }

    /// The case as the job had it, supposing that its file is now the one `found`.
    pub fn moved_to(&self, CaseFile(found): &CaseFile) -> CaseFile {
        CaseFile(match self.recorded_file() {
            Some(CaseFile(recorded)) => Case { path: found.path.clone(), ..recorded },
            None => Case { patient: self.patient.clone(), label: self.label.clone(), ..found.clone() },
        })
    }

    /// `context` with the job's cache, device and precision, under which its features are found again. It reports no progress.
    pub fn job_context<'a>(&self, context: &Context<'a>) -> Context<'a> {
        let present = Context { progress: &Silent, ..context.clone() };
        let Some(source) = &self.source else { return present };
        let precision = match source.precision.parse() {
            Ok(precision) if context.device.precisions().contains(&precision) => precision,
            _ => context.precision,
        };
        let (device, asked) =
            match source.device.as_ref().map(|(device, asked)| (device.parse::<DeviceChoice>(), *asked)) {
                // This machine may have no GPU.
                Some((Ok(device), asked)) if device.is_gpu() || device == DeviceChoice::PreferGpu => {
                    (DeviceChoice::PreferGpu, asked)
                }
                Some((Ok(device), asked)) if device.is_installed() => (device, asked),
                _ => (DeviceChoice::Cpu, Precision::Auto),
            };
        let placement = Placement::new(device, asked, context.placement.program.clone());
        let recorded = Context { cache: self.folder.join(&source.cache), precision, placement, ..present.clone() };
        if recorded.features_folder().is_dir() { recorded } else { present }
    }
}
