//! `diagnose`: a model's answer for new cases, with the evidence.

mod diagnosis;
mod earlier;
mod output;

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use diagnosis::Diagnosis;
use diagnosis::write;
use lungscope_report::Status;
use output::Output;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files::Lock;
use crate::cohort::{Case, Supplements, markers};
use crate::input::scans;
use crate::model::Model;
use crate::model::grad_cam::GradCam;
use crate::model::inference::Inference;
use crate::recipe::tree::Node;
use crate::results::case_result::CaseResult;
use crate::results::predictions::Prediction;

/// Applies a model to slides, images, scans or stored features.
#[derive(Clone, Debug, Default)]
pub struct Diagnose {
    /// A model file, or the folder that `train` wrote.
    pub model: PathBuf,
    /// Files, folders or sheets.
    pub inputs: Vec<PathBuf>,
    /// A model of growth patterns, to run on each case that the first finds to be adenocarcinoma.
    pub then: Option<PathBuf>,
    /// The kind of specimen of every case. Only a `resection` is graded.
    pub specimen: Option<String>,
    /// The folder for reports. Without one, nothing is written.
    pub output: Option<PathBuf>,
    /// `NAME=VALUE` for each marker of a single case.
    pub markers: Vec<String>,
    /// The time for each case, from the start of the job or the end of the last case to its finished report.
    pub budget: Option<Duration>,
    /// The layer for a tile model's Grad-CAM, if not its last with more than one pixel.
    pub layer: Option<String>,
    /// Scales, markers and seeds that the inputs lack.
    pub supplements: Supplements,
    /// A local copy of the encoder's weights.
    pub encoder: Option<String>,
}

impl Diagnose {
    /// Tells `done` of each case in turn, once any other job has finished with the folder.
    ///
    /// Fails if nothing can start, or if the folder's tables cannot be written.
    pub fn run(&self, context: &Context, done: impl FnMut(Result<Diagnosis>)) -> Result<()> {
        self.run_on(|model| self.gather(model, context), context, done)
    }

    /// The same for a case that has been found already, in place of the inputs and their supplements.
    pub(crate) fn run_case(
        &self,
        mut case: Case,
        context: &Context,
        done: impl FnMut(Result<Diagnosis>),
    ) -> Result<()> {
        let cases = |model: &Model| {
            case.markers.resize(model.recipe.markers.len(), None);
            Ok(vec![case])
        };
        self.run_on(cases, context, done)
    }

    fn gather(&self, model: &Model, context: &Context) -> Result<Vec<Case>> {
        let mut cases = self.supplements.gather(&self.inputs, &model.recipe, self.output.as_deref())?;
        model.narrow_rows(&mut cases);
        self.supplements.apply(&mut cases, &model.recipe.markers, context.progress)?;
        match &mut cases[..] {
            [case] => markers::set_typed(&mut case.markers, &self.markers, &model.recipe.markers)?,
            _ if self.markers.is_empty() => {}
            several => {
                let cause = format!("--marker is for one case, and there are {}", several.len());
                return Err(Error::Request(format!("{cause}. Put the markers in a sheet, or give --clinical TABLE")));
            }
        }
        for (case, specimen) in cases.iter_mut().zip(self.specimen.iter().cycle()) {
            case.remarks.set_specimen(specimen);
        }
        Ok(cases)
    }

    fn run_on(
        &self,
        cases: impl FnOnce(&Model) -> Result<Vec<Case>>,
        context: &Context,
        mut done: impl FnMut(Result<Diagnosis>),
    ) -> Result<()> {
        let mut start = Instant::now();
        let model = Model::open(&self.model, context.device)?;
        let context = &scans::with_fitting_precision(context, &model.recipe.tiles);
        let mut cases = cases(&model)?;
        let sequel = self.then.as_deref().map(|path| self.sequel(path, &model, context)).transpose()?;
        let asked = Instant::now();
        let _lock = self.output.as_deref().map(|folder| Lock::folder_when_free(folder, context)).transpose()?;
        // Another job's time is not taken from the first case's budget.
        start += asked.elapsed();
        let output = self.output.as_deref().map(|folder| Output::open(folder, self, &model, &mut cases, context));
        let output = output.transpose()?;
        let inference = Inference::new(&model, &cases, self.encoder.as_deref(), context)?;
        let sequel = sequel
            .as_ref()
            .map(|(model, after)| Inference::new(model, &cases, None, context).map(|own| (own, *after)))
            .transpose()?;
        // It takes a while, which a slide read against the clock does not have.
        let is_shown =
            self.layer.is_some() || model.recipe.tiles.ct.is_some() || (self.output.is_some() && self.budget.is_none());
        let reads_pixels = cases.iter().any(Case::has_pixels);
        let grad_cam = (is_shown && reads_pixels)
            .then(|| GradCam::new(&model, self.layer.as_deref(), context))
            .transpose()?
            .flatten();
        let diagnose_all = || {
            // Against the clock, a case has all the threads to itself.
            for cases in cases.chunks(if self.budget.is_some() { 1 } else { cases.len().max(1) }) {
                let deadline = self.budget.map(|budget| start + budget);
                let diagnose = |case: &Case| {
                    Self::diagnose(case, &inference, grad_cam.as_ref(), output.as_ref(), sequel.as_ref(), deadline)
                };
                context.for_each_case("Diagnosing", cases, diagnose, |_, result| done(result));
                start = Instant::now();
            }
        };
        // A job that is stopped unwinds, and the tables must still have what it had finished.
        let ending = catch_unwind(AssertUnwindSafe(diagnose_all));
        let tables = output.map_or(Ok(()), |output| output.write_tables(&model.classes));
        ending.map_or_else(|cause| resume_unwind(cause), |()| tables)
    }

    /// The model that follows `first`, with the label of `first` that it follows on.
    fn sequel(&self, path: &Path, first: &Model, context: &Context) -> Result<(Model, Node)> {
        if self.budget.is_some() {
            return Err(Error::Request("growth patterns need the whole slide. Leave out --budget or --then".into()));
        }
        let model = Model::open(path, context.device)?;
        let patterns = model.recipe.patterns.as_ref().filter(|_| first.recipe.patterns.is_none());
        let patterns = patterns.ok_or_else(|| {
            Error::file(path, "cannot follow. Give a subtype model first, and one of growth patterns to --then")
        })?;
        let after = first.classes.tree.find(&patterns.follows).filter(|label| first.classes.leaves.contains(label));
        let lacking = || {
            Error::file(
                &self.model,
                format!("has no class {}, so nothing can follow it. Leave out --then", patterns.follows),
            )
        };
        after.ok_or_else(lacking).map(|after| (model, after))
    }

    fn diagnose(
        case: &Case,
        inference: &Inference,
        grad_cam: Option<&GradCam>,
        output: Option<&Output>,
        sequel: Option<&(Inference, Node)>,
        deadline: Option<Instant>,
    ) -> Result<Diagnosis> {
        let case = &*case.opened(&inference.model.recipe.tiles)?;
        let model = inference.model;
        let examined = inference.examine(case, deadline)?;
        let result = CaseResult::new(model, case, &examined, deadline);
        let row = Prediction::new(case, examined.decision.clone(), &model.classes);
        let bag = result.bag;
        let without_markers = result.without_markers;
        let predicted =
            row.decision.prediction.filter(|_| !row.decision.is_declined()).map(|class| model.classes.leaves[class]);
        let follower = sequel.filter(|(_, after)| predicted == Some(*after)).map(|(follower, _)| follower);
        let followed = follower
            .map(|follower| follower.examine(case, None).map(|examined| (follower.model, examined)))
            .transpose()?;
        let followed = followed.as_ref().map(|(model, examined)| CaseResult::new(model, case, examined, None));
        let mut notes = result.notes(&case.row().map_or_else(|| bag.fingerprint(), |row| Ok(row.fingerprint()))?);
        notes.extend(result.grade_note());
        if let Some(followed) = &followed {
            let refusal = followed.decision.is_declined().then(|| format!("Not assessed. {}", followed.explanation()));
            let own = [refusal, followed.training_note(&bag.fingerprint()?), followed.grade_note()];
            let own = own.into_iter().flatten().chain(followed.model.cautions.iter().cloned());
            notes.extend(own.map(|note| format!("Growth patterns: {note}")));
        }
        if let Some((_, after)) = sequel {
            let name = model.classes.tree.name(*after);
            notes.extend(match (&followed, row.decision.status) {
                (None, _) => {
                    Some(format!("Growth patterns were not assessed, as the case was not found to be {name}."))
                }
                (Some(_), Status::Confident) => None,
                (Some(_), _) => Some(format!("The growth patterns hold only if this is {name}, which is not certain.")),
            });
        }
        let mut diagnosis = Diagnosis {
            case: case.id.clone(),
            status: row.decision.status,
            call: row.decision.call.map(|call| model.classes.tree.name(call).into()),
            prediction: row.predicted_name(&model.classes).map(String::from),
            probabilities: model.classes.names().into_iter().zip(row.decision.probabilities.clone()).collect(),
            possible: model
                .classes
                .names()
                .into_iter()
                .zip(&row.decision.possible)
                .filter_map(|(name, possible)| possible.then_some(name))
                .collect(),
            without_markers: model
                .classes
                .names()
                .into_iter()
                .zip(without_markers.iter().flat_map(|without| without.probabilities.clone()))
                .collect(),
            suspicious_tiles: row.decision.suspicious,
            mixture: result.mixture(),
            tiles: bag.tiles,
            examined: result.share_examined(),
            unread_mm2: bag.coverage().unwrap_or_default().unread_mm2.clone(),
            explanation: result.explanation(),
            notes,
            synthetic_model: model.recipe.synthetic || follower.is_some_and(|own| own.model.recipe.synthetic),
            growth: followed.as_ref().unwrap_or(&result).growth(),
            shares: result.class_map().map_or(Vec::new(), |map| map.classes.into_iter().zip(map.shares).collect()),
            seed: result.seed(grad_cam),
            source: output.map_or_else(|| case.identity_hashes(), |output| output.source(case))?,
            report_path: None,
        };
        if let Some(output) = output {
            let write = |folder: &Path| write(folder, &diagnosis, &result, grad_cam, followed.as_ref());
            diagnosis.report_path = Some(output.add(case, &diagnosis.source[1], inference.context, write)?);
        }
        Ok(diagnosis)
    }
}
