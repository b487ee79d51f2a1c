//! One case of a review: its line in the list, and its full description.

use std::sync::Arc;

use lungscope::replay::{Job, OpenModel, PatientRow, StoredCase, Verdicts};
use lungscope::{CaseEstimate, Context, Diagnose, Error, Result, Status};
use lungscope_ct::SeriesChoice;
use serde::Serialize;

use super::markers::MarkerField;
use super::readers::ReaderVerdict;
use super::scan::ScanGeometry;
use super::{AnswerWithTree, ListedCase, Review};

/// One case of a [`Review`]. The other files of this folder each add some methods.
pub(crate) struct ReviewedCase<'a> {
    pub(super) review: &'a Review,
    pub(super) listed: Arc<ListedCase>,
    /// The blind reader for whom `listed` has been emptied.
    pub(super) hidden_from: Option<String>,
}

/// What every list says of a case.
#[derive(Serialize)]
pub(crate) struct CaseSummary {
    key: String,
    case: String,
    content: Option<String>,
    folder: String,
    job: Job,
    time: Option<u64>,
    patient: String,
    label: String,
    status: Option<Status>,
    call: Option<String>,
    prediction: Option<String>,
    confidence: Option<f64>,
    wrong: Option<bool>,
    /// The probability that the model gave to the label. A low one puts the label in doubt.
    label_probability: Option<f64>,
    estimate: Option<CaseEstimate>,
    patient_answer: Option<PatientRow>,
    is_scan: bool,
    hidden: bool,
}

impl CaseSummary {
    pub fn key(&self) -> &str {
        &self.key
    }
}

/// The reply to `GET api/cases/KEY`.
#[derive(Serialize)]
pub(crate) struct CaseDescription {
    #[serde(flatten)]
    summary: CaseSummary,
    answer: AnswerWithTree,
    slide: Option<SlideGeometry>,
    scan: Option<ScanGeometry>,
    markers: Vec<MarkerField>,
    labels: Vec<String>,
    readers: Vec<ReaderVerdict>,
    synthetic: bool,
    has_report: bool,
    /// Whether its model measures growth patterns, whose shares a cohort's table does not hold.
    finds_patterns: bool,
    /// Whether a model for this kind of case is at hand.
    has_model: bool,
    /// For a scan that waits for its seed point, the series to choose among, if there are several.
    series: Vec<SeriesChoice>,
    chosen_series: Option<String>,
    /// Why the model or the picture is not at hand.
    lacking: Vec<String>,
}

#[derive(Serialize)]
struct SlideGeometry {
    width: u32,
    height: u32,
    mpp: Option<f64>,
}

impl ReviewedCase<'_> {
    pub fn stored(&self) -> &StoredCase {
        &self.listed.stored
    }

    pub fn summary(&self, context: &Context) -> CaseSummary {
        let stored = self.stored();
        let answer = &stored.answer;
        let unless_hidden = |name: &String| if self.is_hidden() { String::new() } else { name.clone() };
        CaseSummary {
            key: if self.review.is_blind { self.listed.alias() } else { self.listed.key() },
            case: if self.is_hidden() { self.listed.alias() } else { stored.name.clone() },
            content: stored.content.clone(),
            folder: unless_hidden(&self.listed.subfolder),
            job: stored.job,
            time: stored.time,
            patient: unless_hidden(&stored.patient),
            label: stored.label.clone(),
            status: answer.status,
            call: answer.call.clone(),
            prediction: answer.prediction.clone(),
            confidence: answer.prediction.as_ref().and_then(|class| answer.probability(class)),
            wrong: self.is_wrong(context),
            label_probability: answer.probability(&stored.label),
            estimate: answer.estimate.filter(|_| !answer.is_declined()),
            patient_answer: stored.patient_answer.clone(),
            is_scan: stored.is_scan(),
            hidden: self.is_hidden(),
        }
    }

    /// The recorded answer, and what else there is to see of the case.
    ///
    /// Fails if its readers' verdicts cannot be read. A slide or a model that is gone is only mentioned.
    pub fn describe(&self, context: &Context) -> Result<CaseDescription> {
        let stored = self.stored();
        // The file is opened again, so that one that was replaced meanwhile is noticed.
        self.review.slides.forget(&self.cache_key());
        self.review.scans.forget(&self.cache_key());

        let mut lacking = Vec::new();
        let is_bare = matches!(stored.job, Job::Unread | Job::Failed) && self.review.paths.model.is_none();
        let model = if is_bare { None } else { ok_or_note(self.model(context), &mut lacking) };
        let model = model.as_deref();
        let mut slide = None;
        let mut scan = None;
        if stored.is_scan() {
            scan = ok_or_note(self.scan_geometry(), &mut lacking);
        } else {
            slide = ok_or_note(self.slide_geometry(), &mut lacking);
        }

        if self.is_hidden() && !lacking.is_empty() {
            // The causes name the files.
            lacking = vec!["Its picture or its model is not at hand. A server without --blind says why".into()];
        }

        Ok(CaseDescription {
            summary: self.summary(context),
            answer: self.recorded_answer(model),
            slide,
            scan,
            markers: model.map_or(Vec::new(), |model| self.markers(model)),
            labels: self.labels(context),
            readers: self.verdicts(&Verdicts::read(&stored.folder)?),
            synthetic: stored.answer.is_from_synthetic_model() || model.is_some_and(|model| model.is_synthetic()),
            has_report: self.shows_report() && stored.report_path().is_some(),
            finds_patterns: model.is_some_and(OpenModel::finds_growth_patterns),
            has_model: model.is_some_and(|model| model.reads_scans() == stored.is_scan()),
            series: self.series_choices(),
            chosen_series: self.chosen_series(),
            lacking,
        })
    }

    /// With the cautions of its `model`.
    pub(super) fn recorded_answer(&self, model: Option<&OpenModel>) -> AnswerWithTree {
        let stored = self.stored();
        let mut answer = stored.answer.clone();
        if let Some(model) = model.filter(|_| answer.status.is_some()) {
            answer.notes.extend_from_slice(model.cautions());
        }
        AnswerWithTree::new(answer, model)
    }

    /// Diagnoses a slide that has no diagnosis yet, and gives its key.
    pub fn diagnose_slide(&self, context: &Context) -> Result<String> {
        if self.stored().job != Job::Unread || self.stored().is_scan() {
            return Err(Error::Request(
                "only a slide without a diagnosis can be diagnosed so. Give a scan its `seed`".into(),
            ));
        }
        let job = Diagnose { model: self.locate_model(None, context)?.0, ..Diagnose::default() };
        let diagnosis = self.review.diagnose(job, self.locate()?, &self.listed.subfolder, context)?;
        Ok(self.listed.key_of(&diagnosis.case))
    }

    fn slide_geometry(&self) -> Result<SlideGeometry> {
        let zoom = self.slide()?;
        let info = zoom.slide().info();
        let mpp = self.locate()?.mpp().or(info.stated_mpp.map(|mpp| mpp.0));
        Ok(SlideGeometry { width: info.width, height: info.height, mpp })
    }

    /// Unknown without a label and a prediction.
    fn is_wrong(&self, context: &Context) -> Option<bool> {
        let StoredCase { label, answer, .. } = self.stored();
        if label.is_empty() || answer.is_declined() {
            return None;
        }
        let prediction = answer.prediction.as_ref()?;
        if label == prediction || answer.probabilities.is_empty() || answer.probabilities.get(label).is_some() {
            return Some(label != prediction);
        }
        // Only the model knows aliases, and that LUAD is right for a case labelled NSCLC.
        Some(!self.model(context).ok()?.labels_agree(label, prediction))
    }
}

/// The value, or else nothing, with the error's message added to `notes`.
pub(super) fn ok_or_note<T>(result: Result<T>, notes: &mut Vec<String>) -> Option<T> {
    result.map_err(|error| notes.push(error.without_folder())).ok()
}
