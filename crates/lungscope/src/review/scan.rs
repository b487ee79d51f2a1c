//! A CT case: sections to scroll through, and the answer at any seed point.

use std::collections::HashSet;
use std::sync::Arc;

use lungscope_ct::{Plane, Point, Scan, View};
use serde::Serialize;
use serde_json::{Value, json};

use super::Reviewed;
use crate::Diagnose;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::cohort::{Case, numbered};
use crate::input::Source;
use crate::input::scans::seed::Seeding;
use crate::input::scans::with_fitting_precision;
use crate::model::grad_cam::GradCam;
use crate::model::inference::Inference;
use crate::results::case_result::CaseResult;
use crate::results::folder::answer::Answer;
use crate::results::folder::cases::Job;

const SECTION_SIDE: usize = 512;

/// One plane of a scan, in whole Hounsfield units.
#[derive(Serialize)]
pub struct Picture {
    width: usize,
    height: usize,
    #[serde(flatten)]
    view: View,
    hu: Vec<i16>,
}

impl Reviewed<'_> {
    /// The scan in the plane that lies `position` millimetres along its own axis.
    ///
    /// Fails if the case is not a scan that is at hand, if the plane misses it, or if a slice is damaged.
    pub fn section(&self, plane: Plane, position: f64) -> Result<Picture> {
        let scan = self.scan()?;
        let (section, view) = scan.overview(plane, Point { x: position, y: position, z: position }, SECTION_SIDE)?;
        if section.outside == 1.0 {
            return Err(Error::Request(format!("the {plane} plane at {position} mm misses the scan")));
        }
        let hu = section.hu.iter().map(|hu| hu.round() as i16).collect();
        Ok(Picture { width: section.width, height: section.height, view, hu })
    }

    /// The answer with its Grad-CAM, if the seed were at this x, y and z in LPS millimetres. Nothing is saved.
    ///
    /// Fails without the scan and its model, or if the point is outside the scan.
    pub fn answer_at(&self, [x, y, z]: [f64; 3], context: &Context) -> Result<Value> {
        Ok(json!(self.read_scan(Some(Point { x, y, z }), context)?))
    }

    /// Diagnoses the scan at this seed point into its folder, as a further case, and gives that case's key.
    ///
    /// Fails as [`Reviewed::answer_at`] does, or if the folder is a cohort's or cannot be written.
    pub fn diagnose_at(&self, [x, y, z]: [f64; 3], context: &Context) -> Result<String> {
        let Self { review, entry } = self;
        let mut case = self.locate_scan()?;
        let (model, _) = self.model_in(None, context)?;
        case.seeding = Seeding { point: Some(Point { x, y, z }), series: case.seeding.series, ..Seeding::default() };
        if entry.job != Job::Unread {
            // The folder does not know the names of the scans that still wait for a seed.
            let listed = review.entries()?;
            let taken: HashSet<_> =
                listed.iter().filter(|other| other.set == entry.set).map(|other| other.name.to_lowercase()).collect();
            case.id =
                numbered(&entry.id).find(|id| !taken.contains(&id.to_lowercase())).expect("the numbers never end");
        }
        let job = Diagnose { model, ..Diagnose::default() };
        let name = review.diagnose(job, case, &entry.set, &self.as_then(context))?.case;
        Ok(entry.key_of(&name))
    }

    pub(super) fn is_scan(&self) -> bool {
        let entry = &self.entry;
        let is_recorded = entry.source.as_ref().is_some_and(|source| source.scan.is_some());
        is_recorded || entry.job == Job::Unread || entry.answer.rest.contains_key("seed")
    }

    pub(super) fn describe_scan(&self) -> Result<Value> {
        let scan = self.scan()?;
        let coordinates = |Point { x, y, z }| [x, y, z];
        let case = self.locate()?;
        Ok(json!({
            "bounds": scan.bounds().map(coordinates),
            "slices": scan.slice_positions(),
            "seed": case.seeding.point(&case.path).ok().map(coordinates),
        }))
    }

    /// The answer at `point`, or else at the case's own seed.
    pub(super) fn read_scan(&self, point: Option<Point>, context: &Context) -> Result<Answer> {
        let mut case = self.locate_scan()?;
        let model = self.judge(&case, context)?;
        if model.recipe.tiles.ct.is_none() {
            return Err(Error::Request("This model reads slides. Give a CT model as --model".into()));
        }
        let context = &with_fitting_precision(&self.as_then(context), &model.recipe.tiles);
        case.seeding.point = point.or(case.seeding.point);
        case.markers.resize(model.recipe.markers.len(), None);
        let case = &*case.opened(&model.recipe.tiles)?;
        let examined = Inference::new(&model, std::slice::from_ref(case), None, context)?.examine(case, None)?;
        let result = CaseResult::new(&model, case, &examined, None);
        let mut answer = self.afresh(&result)?;
        answer.rest.insert("seed".into(), json!(result.seed(GradCam::new(&model, None, context)?.as_ref())));
        Ok(answer)
    }

    fn scan(&self) -> Result<Arc<Scan>> {
        self.open_scan(&self.locate_scan()?)
    }

    pub(super) fn open_scan(&self, case: &Case) -> Result<Arc<Scan>> {
        self.review.scans.get_or_make(&format!("{}{}", self.identity(), case.path.display()), || case.open_scan())
    }

    fn locate_scan(&self) -> Result<Case> {
        if !self.is_scan() {
            return Err(Error::Request(format!("{} is not a scan", self.entry.name)));
        }
        // A folder with several jobs' results may have listed the file under a slide model's recipe.
        Ok(Case { source: Source::Scan(None), ..self.locate()? })
    }
}
