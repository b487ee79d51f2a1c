//! A CT case: sections to scroll through, and the answer at any seed point.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use lungscope::replay::{Answer, CaseFile, Job, OpenModel, first_usable_id};
use lungscope::{Context, Diagnose, Error, Result, SeedFindings};
use lungscope_ct::{Cause, CtError, Mask, Plane, Point, Scan, SeriesChoice, View};
use serde::Serialize;

use super::{AnswerWithTree, ReviewedCase};
use crate::lock;

const SECTION_SIDE: usize = 512;

/// One plane of a scan, in whole Hounsfield units.
#[derive(Serialize)]
pub(crate) struct Section {
    width: usize,
    height: usize,
    #[serde(flatten)]
    view: View,
    hu: Vec<i16>,
    /// The indices of the pixels within the mask that gave the seed point.
    mask: Vec<usize>,
}

/// Where a scan lies, in LPS millimetres.
#[derive(Serialize)]
pub(super) struct ScanGeometry {
    bounds: [[f64; 3]; 2],
    slices: Vec<f64>,
    seed: Option<[f64; 3]>,
}

impl ReviewedCase<'_> {
    /// The scan in the plane that lies `position` millimetres along the axis normal to it.
    ///
    /// Fails if the case is not a scan that is at hand, if the plane misses it, or if a slice is damaged.
    pub fn section(&self, plane: Plane, position: f64) -> Result<Section> {
        let scan = self.open_scan(&self.locate_scan()?)?;
        let (section, view) = scan.overview(plane, Point { x: position, y: position, z: position }, SECTION_SIDE)?;
        if section.outside == 1.0 {
            return Err(Error::Request(format!("the {plane} plane at {position} mm misses the scan")));
        }
        let hu = section.hu.iter().map(|hu| hu.round() as i16).collect();
        // The mask is only drawn, so one that has gone is no reason to withhold the scan.
        let mask = self.mask().and_then(|mask| mask.pixels_in(&section, &view).ok()).unwrap_or_default();
        Ok(Section { width: section.width, height: section.height, view, hu, mask })
    }

    fn mask(&self) -> Option<Arc<Mask>> {
        let of_sheet = self.listed.unread.as_ref().and_then(|file| file.seed_file().map(PathBuf::from));
        let path = of_sheet.or_else(|| self.stored().seed_file())?;
        let open = || Mask::open(&path)?.ok_or_else(|| Error::file(&path, "is no mask"));
        self.review.masks.get_or_make(&self.cache_key(), open).ok()
    }

    /// The series of a scan that waits for its seed point, if its folder has several and its sheet names none.
    pub(super) fn series_choices(&self) -> Vec<SeriesChoice> {
        let undecided = self
            .listed
            .unread
            .as_ref()
            .filter(|file| file.is_scan() && file.series().is_empty() && file.path().is_dir());
        match undecided.map(|file| Scan::open(file.path(), None)) {
            Some(Err(CtError { cause: Cause::Series(_, choices), .. })) => choices,
            _ => Vec::new(),
        }
    }

    pub(super) fn chosen_series(&self) -> Option<String> {
        self.listed.unread.as_ref()?;
        lock(&self.review.chosen_series).get(&self.listed.key()).cloned()
    }

    /// Fails unless `series` is among the choices.
    pub fn choose_series(&self, series: String) -> Result<()> {
        if !self.series_choices().iter().any(|choice| choice.id == series) {
            return Err(Error::Request(format!(
                "“{series}” is not a series to choose. Give an `id` from the case's `series`"
            )));
        }
        lock(&self.review.chosen_series).insert(self.listed.key(), series);
        Ok(())
    }

    /// The answer with its Grad-CAM, if the seed were at this x, y and z in LPS millimetres. Nothing is saved.
    ///
    /// Fails without the scan and its model, or if the point is outside the scan.
    pub fn answer_at(&self, [x, y, z]: [f64; 3], context: &Context) -> Result<AnswerWithTree> {
        let file = self.locate_scan()?.with_seed(Point { x, y, z });
        let (answer, model) = self.read_scan(file, context)?;
        Ok(AnswerWithTree::new(answer, Some(&model)))
    }

    /// Diagnoses the scan at this seed point into its folder, as a further case, and gives that case's key.
    ///
    /// Fails as [`Self::answer_at`] does, or if the folder is a cohort's or cannot be written.
    pub fn diagnose_at(&self, [x, y, z]: [f64; 3], context: &Context) -> Result<String> {
        let stored = self.stored();
        let subfolder = &self.listed.subfolder;
        let mut file = self.locate_scan()?.with_seed(Point { x, y, z });
        let (model, _) = self.locate_model(None, context)?;
        if stored.job != Job::Unread {
            // `diagnose` would avoid the names in the folder, but not those of the scans that still wait for a seed.
            let all = self.review.listed_cases()?;
            let in_folder = all.iter().filter(|listed| listed.subfolder == *subfolder);
            let taken: HashSet<_> = in_folder.map(|listed| listed.stored.name.to_lowercase()).collect();
            file = file.with_id(first_usable_id(&stored.id, |id| !taken.contains(&id.to_lowercase())));
        }
        let job = Diagnose { model, ..Diagnose::default() };
        let diagnosis = self.review.diagnose(job, file, subfolder, &stored.job_context(context))?;
        Ok(self.listed.key_of(&diagnosis.case))
    }

    pub(super) fn scan_geometry(&self) -> Result<ScanGeometry> {
        let file = self.locate_scan()?;
        let scan = self.open_scan(&file)?;
        let coordinates = |Point { x, y, z }| [x, y, z];
        Ok(ScanGeometry {
            bounds: scan.bounds().map(coordinates),
            slices: scan.slice_positions(),
            seed: file.seed().ok().map(coordinates),
        })
    }

    /// Where the scan was read for the recorded answer, with Grad-CAM.
    pub(super) fn seed_findings(&self, context: &Context) -> Result<Option<SeedFindings>> {
        let stored = self.stored();
        match stored.job {
            Job::Diagnosis | Job::Unread | Job::Failed => Ok(stored.answer.seed.clone()),
            // A cohort's table does not hold them.
            Job::HeldOut | Job::Test => {
                let (answer, model) = self.read_scan(self.locate_scan()?, context)?;
                model.check_reproduces(&stored.answer, &answer)?;
                Ok(answer.seed)
            }
        }
    }

    pub(super) fn open_scan(&self, file: &CaseFile) -> Result<Arc<Scan>> {
        let key = format!("{}{}", self.cache_key(), file.path().display());
        self.review.scans.get_or_make(&key, || file.open_scan())
    }

    /// The answer at the file's seed point, and the model that gave it.
    fn read_scan(&self, file: CaseFile, context: &Context) -> Result<(Answer, Arc<OpenModel>)> {
        let stored = self.stored();
        let model = self.answering_model(&file, context)?;
        let answer = model.answer_for_scan(file, stored.job, &stored.job_context(context))?;
        Ok((answer, model))
    }

    fn locate_scan(&self) -> Result<CaseFile> {
        if !self.stored().is_scan() {
            return Err(Error::Request(format!("{} is not a scan", self.stored().name)));
        }
        // A folder with several jobs' results may have listed the file under a slide model's recipe.
        Ok(self.locate()?.into_scan())
    }
}
