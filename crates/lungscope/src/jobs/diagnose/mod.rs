//! `diagnose`: a model's answer for new cases, with the evidence.

mod case_files;
mod earlier;
mod growth_patterns;
mod output;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use growth_patterns::{PatternInference, PatternModel};
use itertools::Itertools;
use lungscope_report::PatientAnswer;
use output::Output;

use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files::Lock;
use crate::cohort::{Case, Supplements, markers};
use crate::features::precision::with_fitting_precision;
use crate::heads::tilewise::grad_cam::GradCam;
use crate::model::Model;
use crate::model::inference::Inference;
use crate::results::case::CaseResult;
use crate::results::diagnosis::Diagnosis;
use crate::results::patients::answer::{self, Finding};
use crate::results::patients::reports;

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

/// The answer for a patient with several cases.
#[derive(Clone, Debug)]
pub struct PatientDiagnosis {
    /// What the cases show, each and together.
    pub answer: PatientAnswer,
    /// Where the report is, if one was written.
    pub report_path: Option<PathBuf>,
}

impl Diagnose {
    /// Tells `done` of each case in turn, once any other job has finished with the folder.
    ///
    /// Fails if nothing can start, or if the folder's tables cannot be written.
    pub fn run(&self, context: &Context, done: impl FnMut(Result<Diagnosis>)) -> Result<()> {
        self.run_by_patient(context, done).map(drop)
    }

    /// The same, and gives the answer for each of the job's patients who has several cases. Those in the folder count too.
    pub fn run_by_patient(
        &self,
        context: &Context,
        done: impl FnMut(Result<Diagnosis>),
    ) -> Result<Vec<PatientDiagnosis>> {
        let patients = self.run_on(|model| self.gather(model, context), context, done)?;
        let with_report = |answer: PatientAnswer| PatientDiagnosis {
            report_path: self.output.as_ref().map(|folder| reports::report_path(folder, &answer.patient)),
            answer,
        };
        Ok(patients.into_iter().filter(|patient| patient.cases.len() > 1).map(with_report).collect())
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
        self.run_on(cases, context, done).map(drop)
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
        if let Some(specimen) = &self.specimen {
            for case in &mut cases {
                case.remarks.set_specimen(specimen);
            }
        }
        Ok(cases)
    }

    fn run_on(
        &self,
        find_cases: impl FnOnce(&Model) -> Result<Vec<Case>>,
        context: &Context,
        mut done: impl FnMut(Result<Diagnosis>),
    ) -> Result<Vec<PatientAnswer>> {
        let mut start = Instant::now();
        let model = Model::open(&self.model, context.device)?;
        let context = &with_fitting_precision(context, &model.recipe.tiles);
        let mut cases = find_cases(&model)?;
        let pattern_model = PatternModel::open(self, &model, context)?;

        let mut _lock = None;
        let mut output = None;
        if let Some(folder) = &self.output {
            let waiting_since = Instant::now();
            _lock = Some(Lock::folder_when_free(folder, context)?);
            // The wait for another job is not taken from the first case's budget.
            start += waiting_since.elapsed();
            output = Some(Output::open(folder, self, &model, &mut cases, context)?);
        }

        let diagnoser = Diagnoser {
            inference: Inference::new(&model, &cases, self.encoder.as_deref(), context)?,
            patterns: pattern_model.as_ref().map(|patterns| patterns.prepare(&cases, context)).transpose()?,
            grad_cam: self.grad_cam(&model, &cases, context)?,
            output: output.as_ref(),
        };
        // A case that the job never reaches stays unread.
        let mut findings = cases.iter().map(Finding::unread).collect_vec();
        let places: HashMap<_, _> = cases.iter().enumerate().map(|(place, case)| (&case.id, place)).collect();
        let record = |result: Result<Diagnosis>| {
            if let Ok(diagnosis) = &result {
                let finding = &mut findings[places[&diagnosis.case]];
                *finding = std::mem::take(finding).with_answer(&diagnosis.clone().into(), &model.classes);
            }
            done(result);
        };
        // A job that is stopped unwinds, and the tables must still have the cases that it had finished.
        let ending = catch_unwind(AssertUnwindSafe(|| diagnoser.diagnose_all(&cases, self.budget, start, record)));
        let patients = match output {
            Some(output) => output.write_tables(&model, findings),
            None => Ok(answer::of_patients(&findings, &model)),
        };
        if let Err(cause) = ending {
            resume_unwind(cause);
        }
        patients
    }

    /// The model's Grad-CAM, if it has one and the result will show it.
    fn grad_cam(&self, model: &Model, cases: &[Case], context: &Context) -> Result<Option<GradCam>> {
        // It is slow, so under a time budget it is left out of a slide's report unless a layer was named.
        let is_reported = self.output.is_some() && self.budget.is_none();
        let is_wanted = self.layer.is_some() || model.recipe.is_for_ct() || is_reported;
        if is_wanted && cases.iter().any(Case::has_pixels) {
            model.predictor.grad_cam(self.layer.as_deref(), context)
        } else {
            Ok(None)
        }
    }
}

/// What all the cases of one job share.
struct Diagnoser<'a> {
    inference: Inference<'a>,
    patterns: Option<PatternInference<'a>>,
    grad_cam: Option<GradCam>,
    output: Option<&'a Output<'a>>,
}

impl Diagnoser<'_> {
    /// The first case's `budget` runs from `start`, and each other's from the end of the case before it.
    fn diagnose_all(
        &self,
        cases: &[Case],
        budget: Option<Duration>,
        mut start: Instant,
        mut done: impl FnMut(Result<Diagnosis>),
    ) {
        // Under a budget, each case has all the threads to itself.
        let batch_size = if budget.is_some() { 1 } else { cases.len().max(1) };
        for batch in cases.chunks(batch_size) {
            let deadline = budget.map(|budget| start + budget);
            let diagnose = |case: &Case| self.diagnose(case, deadline);
            self.inference.context.for_each_case("Diagnosing", batch, diagnose, |_, result| done(result));
            start = Instant::now();
        }
    }

    fn diagnose(&self, case: &Case, deadline: Option<Instant>) -> Result<Diagnosis> {
        let model = self.inference.model;
        let case = &*case.opened(&model.recipe.tiles)?;
        let output = self.inference.run(case, deadline)?;
        let result = CaseResult::new(model, case, &output, deadline);
        let pattern_output = match &self.patterns {
            Some(patterns) if patterns.applies_to(&result) => {
                Some((patterns.inference.model, patterns.inference.run(case, None)?))
            }
            _ => None,
        };
        let pattern_result = pattern_output.as_ref().map(|(model, output)| CaseResult::new(model, case, output, None));

        let mut diagnosis = self.describe(&result, pattern_result.as_ref())?;
        if let Some(output) = self.output {
            let write_files = |folder: &Path| {
                case_files::write(folder, &diagnosis, &result, self.grad_cam.as_ref(), pattern_result.as_ref())
            };
            let report_path = output.add(case, &diagnosis.source.content, self.inference.context, write_files)?;
            diagnosis.report_path = Some(report_path);
        }
        Ok(diagnosis)
    }

    /// The diagnosis from the first model's `result`, and from that of the model of growth patterns if it ran.
    fn describe(&self, result: &CaseResult, pattern_result: Option<&CaseResult>) -> Result<Diagnosis> {
        let case = result.case;
        let fingerprint = match case.row() {
            Some(row) => row.fingerprint(),
            None => result.bag.fingerprint()?,
        };
        let mut notes = result.notes(&fingerprint);
        notes.extend(result.grade_note());
        if let Some(patterns) = &self.patterns {
            notes.extend(patterns.notes(result, pattern_result, &fingerprint));
        }
        let source = match self.output {
            Some(output) => output.source_hashes(case)?,
            None => case.identity_hashes()?.into(),
        };
        let mut diagnosis = result.diagnosis(notes, source, self.grad_cam.as_ref());
        if let Some(pattern_result) = pattern_result {
            diagnosis.growth = pattern_result.growth();
            if pattern_result.model.recipe.synthetic {
                diagnosis.synthetic_model = Some(true);
            }
        }
        Ok(diagnosis)
    }
}
