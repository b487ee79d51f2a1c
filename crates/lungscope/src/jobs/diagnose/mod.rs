//! `diagnose`: a model's answer for new cases, with the evidence.

mod diagnosis;
mod earlier;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use lungscope_report::Status;

use crate::cohort::{Case, Supplements, markers};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::model::Model;
use crate::model::examine::Examiner;
use crate::model::grad_cam::GradCam;
use crate::recipe::tree::Node;
use crate::results::assessment::prepare_unused_folder;
use crate::results::case_report::Findings;
use crate::results::patterns;
use crate::results::predictions::{self, Prediction};
use crate::review::sources::Sources;
use crate::scans;
pub use diagnosis::Diagnosis;
use diagnosis::write;
use earlier::keep_earlier_reports;
pub(crate) use earlier::source_of;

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
    /// Tells `done` of each case in turn. Fails if nothing can start, or if the table of all cases cannot be written.
    pub fn run(&self, context: &Context, mut done: impl FnMut(Result<Diagnosis>)) -> Result<()> {
        let mut start = Instant::now();
        let model = Model::open(&self.model, context.device)?;
        let context = &scans::with_fitting_precision(context, &model.recipe.tiles);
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
        let sequel = self.then.as_deref().map(|path| self.sequel(path, &model, context)).transpose()?;
        self.output.as_deref().map_or(Ok(()), |folder| prepare_unused_folder(folder, &self.inputs))?;
        if let Some(folder) = &self.output {
            keep_earlier_reports(folder, &mut cases, &model.recipe.tiles, context);
        }
        let examiner = Examiner::new(&model, &cases, self.encoder.as_deref(), context)?;
        let sequel = sequel
            .as_ref()
            .map(|(model, after)| Examiner::new(model, &cases, None, context).map(|own| (own, *after)))
            .transpose()?;
        // It takes a while, which a slide read against the clock does not have.
        let is_shown =
            self.layer.is_some() || model.recipe.tiles.ct.is_some() || (self.output.is_some() && self.budget.is_none());
        let reads_pixels = !cases.iter().all(Case::is_stored_features);
        let grad_cam = (is_shown && reads_pixels)
            .then(|| GradCam::new(&model, self.layer.as_deref(), context))
            .transpose()?
            .flatten();
        let sources = self.output.as_deref().map(|folder| Sources::new(folder, &self.model, context)).transpose()?;
        let (mut rows, mut growths) = (Vec::new(), Vec::new());
        // Against the clock, a case has all the threads to itself.
        for cases in cases.chunks(if self.budget.is_some() { 1 } else { cases.len().max(1) }) {
            let diagnose = |case: &Case| {
                self.diagnose(
                    case,
                    &examiner,
                    grad_cam.as_ref(),
                    sources.as_ref(),
                    sequel.as_ref(),
                    self.budget.map(|budget| start + budget),
                )
            };
            context.for_each_case("Diagnosing", cases, diagnose, |_, result| {
                done(result.map(|(diagnosis, row)| {
                    rows.push(row);
                    growths.extend(diagnosis.growth.clone().map(|growth| (diagnosis.case.clone(), growth)));
                    diagnosis
                }));
            });
            start = Instant::now();
        }
        match &self.output {
            Some(folder) if !rows.is_empty() => {
                predictions::write(folder, &model.classes, &rows)?;
                patterns::write_table(folder, &growths)
            }
            _ => Ok(()),
        }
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
        &self,
        case: &Case,
        examiner: &Examiner,
        grad_cam: Option<&GradCam>,
        sources: Option<&Sources>,
        sequel: Option<&(Examiner, Node)>,
        deadline: Option<Instant>,
    ) -> Result<(Diagnosis, Prediction)> {
        let (listed, case) = (case, &*case.opened(&examiner.model.recipe.tiles)?);
        let (model, examined) = (examiner.model, examiner.examine(case, deadline)?);
        let (findings, row) = (
            Findings::new(model, case, &examined, deadline),
            Prediction::new(listed, examined.verdict.clone(), &model.classes),
        );
        let (bag, without_markers) = (findings.bag, findings.without_markers);
        let predicted =
            row.verdict.prediction.filter(|_| !row.verdict.is_declined()).map(|class| model.classes.leaves[class]);
        let follower = sequel.filter(|(_, after)| predicted == Some(*after)).map(|(follower, _)| follower);
        let followed = follower
            .map(|follower| follower.examine(case, None).map(|examined| (follower.model, examined)))
            .transpose()?;
        let followed = followed.as_ref().map(|(model, examined)| Findings::new(model, case, examined, None));
        let mut notes =
            findings.notes(&case.row.as_ref().map_or_else(|| bag.fingerprint(), |row| Ok(row.fingerprint()))?);
        notes.extend(findings.grade_note());
        if let Some(followed) = &followed {
            let refusal = followed.verdict.is_declined().then(|| format!("Not assessed. {}", followed.explanation()));
            let own = [refusal, followed.training_note(&bag.fingerprint()?), followed.grade_note()];
            let own = own.into_iter().flatten().chain(followed.model.cautions.iter().cloned());
            notes.extend(own.map(|note| format!("Growth patterns: {note}")));
        }
        if let Some((_, after)) = sequel {
            let name = model.classes.tree.name(*after);
            notes.extend(match (&followed, row.verdict.status) {
                (None, _) => {
                    Some(format!("Growth patterns were not assessed, as the case was not found to be {name}."))
                }
                (Some(_), Status::Confident) => None,
                (Some(_), _) => Some(format!("The growth patterns hold only if this is {name}, which is not certain.")),
            });
        }
        let mut diagnosis = Diagnosis {
            case: case.id.clone(),
            status: row.verdict.status,
            call: row.verdict.call.map(|call| model.classes.tree.name(call).into()),
            prediction: row.predicted_name(&model.classes).map(String::from),
            probabilities: model.classes.names().into_iter().zip(row.verdict.probabilities.clone()).collect(),
            possible: model
                .classes
                .names()
                .into_iter()
                .zip(&row.verdict.possible)
                .filter_map(|(name, possible)| possible.then_some(name))
                .collect(),
            without_markers: model
                .classes
                .names()
                .into_iter()
                .zip(without_markers.iter().flat_map(|without| without.probabilities.clone()))
                .collect(),
            tiles: bag.tiles,
            examined: findings.share_examined(),
            unread_mm2: bag.coverage().unwrap_or_default().unread_mm2.clone(),
            explanation: findings.explanation(),
            notes,
            growth: followed.as_ref().unwrap_or(&findings).growth(),
            shares: findings.class_map().map_or(Vec::new(), |map| map.classes.into_iter().zip(map.shares).collect()),
            seed: findings.seed(grad_cam),
            source: source_of(case)?,
            report_path: None,
        };
        sources.map_or(Ok(()), |sources| sources.add(case, examiner.context))?;
        diagnosis.report_path = self
            .output
            .as_ref()
            .map(|folder| write(folder, &diagnosis, &findings, grad_cam, followed.as_ref()))
            .transpose()?;
        Ok((diagnosis, row))
    }
}
