//! `diagnose`: a model's answer for new cases, with the evidence.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use itertools::Itertools;
use lungscope_report::{Status, write_classified_geojson, write_geojson};
use serde::{Serialize, Serializer};

use crate::cohort::{self, Case, Supplements, markers};
use crate::context::Context;
use crate::error::{Error, FileContext, Result};
use crate::features::h5::Positions;
use crate::files;
use crate::model::Model;
use crate::model::examine::{Examined, Examiner};
use crate::results::assessment::prepare_unused_folder;
use crate::results::case_report::Findings;
use crate::results::predictions::{self, Prediction};

/// Applies a model to slides, images or stored features.
#[derive(Clone, Debug, Default)]
pub struct Diagnose {
    /// A model file, or the folder that `train` wrote.
    pub model: PathBuf,
    /// Files, folders or sheets.
    pub inputs: Vec<PathBuf>,
    /// The folder for reports. Without one, nothing is written.
    pub output: Option<PathBuf>,
    /// `NAME=VALUE` for each marker of a single case.
    pub markers: Vec<String>,
    /// The time for each case, from the start of the job or the end of the last case to its finished report.
    pub budget: Option<Duration>,
    /// Scales and markers that the inputs lack.
    pub supplements: Supplements,
    /// A local copy of the encoder's weights.
    pub encoder: Option<String>,
}

/// The answer for one case, as `<id>.json` holds it.
#[derive(Clone, Debug, Serialize)]
pub struct Diagnosis {
    /// The case's id.
    pub case: String,
    /// How far the result can be relied on.
    pub status: Status,
    /// What the model stands behind: a class, a group of classes, or nothing.
    pub call: Option<String>,
    /// The class at the end of the likeliest path, however unsure the model is.
    pub prediction: Option<String>,
    /// Each class and its probability. Empty if no tile was read.
    #[serde(serialize_with = "as_object")]
    pub probabilities: Vec<(String, f64)>,
    /// The classes that are not ruled out. Empty if the case was declined.
    pub possible: Vec<String>,
    /// The probabilities without the case's markers, if it has any that the model uses.
    #[serde(serialize_with = "as_object", skip_serializing_if = "Vec::is_empty")]
    pub without_markers: Vec<(String, f64)>,
    /// How many tiles were encoded.
    pub tiles: usize,
    /// The share of the tissue that there was time to look at, from 0 to 1.
    pub examined: f64,
    /// The result in words.
    pub explanation: String,
    /// What the reader should know about this case.
    pub notes: Vec<String>,
    /// For a tile model, each class and its share of the tissue.
    #[serde(serialize_with = "as_object", skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<(String, f64)>,
    /// Hashes of the file's place and of its content, by which a later run tells it from a namesake.
    pub source: [String; 2],
    /// Where its report is, if one was written.
    #[serde(skip)]
    pub report_path: Option<PathBuf>,
}

fn as_object<S: Serializer>(pairs: &[(String, f64)], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}

impl Diagnose {
    /// Tells `done` of each case in turn. Fails if nothing can start, or if the table of all cases cannot be written.
    pub fn run(&self, context: &Context, mut done: impl FnMut(Result<Diagnosis>)) -> Result<()> {
        let mut start = Instant::now();
        let model = Model::open(&self.model, context.device)?;
        let mut cases = cohort::gather(&self.inputs, &model.recipe.markers, self.output.as_deref())?;
        self.supplements.apply(&mut cases, &model.recipe.markers, context.progress)?;
        match &mut cases[..] {
            [case] => markers::set_typed(&mut case.markers, &self.markers, &model.recipe.markers)?,
            _ if self.markers.is_empty() => {}
            several => {
                let cause = format!("--marker is for one case, and there are {}", several.len());
                return Err(Error::Request(format!("{cause}. Put the markers in a sheet, or give --clinical TABLE")));
            }
        }
        self.output.as_deref().map_or(Ok(()), |folder| prepare_unused_folder(folder, &self.inputs))?;
        if let Some(folder) = &self.output {
            keep_earlier_reports(folder, &mut cases, context);
        }
        let examiner = Examiner::new(&model, &cases, self.encoder.as_deref(), context)?;
        let mut rows = Vec::new();
        // Against the clock, a case has all the threads to itself.
        for cases in cases.chunks(if self.budget.is_some() { 1 } else { cases.len().max(1) }) {
            let diagnose = |case: &Case| self.diagnose(case, &examiner, self.budget.map(|budget| start + budget));
            context.for_each_case("Diagnosing", cases, diagnose, |_, result| {
                done(result.map(|(diagnosis, row)| {
                    rows.push(row);
                    diagnosis
                }));
            });
            start = Instant::now();
        }
        match &self.output {
            Some(folder) if !rows.is_empty() => predictions::write(folder, &model.classes, &rows),
            _ => Ok(()),
        }
    }

    fn diagnose(&self, case: &Case, examiner: &Examiner, deadline: Option<Instant>) -> Result<(Diagnosis, Prediction)> {
        let (model, Examined { bag, verdict, view, without_markers, progress }) =
            (examiner.model, examiner.examine(case, deadline)?);
        let (without_markers, progress) = (without_markers.as_ref(), progress.as_ref());
        let row = Prediction::new(case, verdict, &model.classes);
        let findings = Findings {
            model,
            case,
            bag: &bag,
            verdict: &row.verdict,
            view: &view,
            without_markers,
            progress,
            deadline,
        };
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
            explanation: findings.explanation(),
            notes: findings.notes(&bag.fingerprint()?),
            shares: findings.class_map().map_or(Vec::new(), |map| map.classes.into_iter().zip(map.shares).collect()),
            source: source_of(case)?,
            report_path: None,
        };
        diagnosis.report_path = self.output.as_ref().map(|folder| write(folder, &diagnosis, &findings)).transpose()?;
        Ok((diagnosis, row))
    }
}

fn source_of(case: &Case) -> Result<[String; 2]> {
    let place = files::sha256(case.path.canonicalize().reading(&case.path)?.as_os_str().as_encoded_bytes());
    Ok([place, files::fingerprint(&case.path)?].map(|hash| hash[..16].into()))
}

/// Gives a case another id if `folder` has a report under its own for another file in another place.
fn keep_earlier_reports(folder: &Path, cases: &mut [Case], context: &Context) {
    let mut ids: HashSet<_> = cases.iter().map(|case| case.id.to_lowercase()).collect();
    for case in cases {
        let is_anothers = |id: &str| {
            let earlier = std::fs::read(folder.join(format!("{id}.json"))).ok()?;
            let earlier: serde_json::Value = serde_json::from_slice(&earlier).unwrap_or_default();
            source_of(case).ok()?.iter().enumerate().all(|(at, hash)| earlier["source"][at] != *hash).then_some(())
        };
        if is_anothers(&case.id).is_some() {
            let mut numbered = (2..).map(|number| format!("{}-{number}", case.id));
            let id = numbered
                .find(|id| is_anothers(id).is_none() && ids.insert(id.to_lowercase()))
                .expect("the numbers never end");
            context.progress.note(&format!(
                "{} has another {}.json, so {} is {id}",
                folder.display(),
                case.id,
                case.path.display()
            ));
            // It still joins tables and the model's register under its own name.
            case.patient = case.patient_name().into();
            case.id = id;
        }
    }
}

/// Writes a case's files, and gives the report's path.
fn write(folder: &Path, diagnosis: &Diagnosis, findings: &Findings) -> Result<PathBuf> {
    let [html, json, geojson] =
        ["html", "json", "geojson"].map(|kind| folder.join(format!("{}.{kind}", diagnosis.case)));
    let positions = findings.bag.positions()?;
    files::write(&html, findings.report(&diagnosis.notes, positions.as_ref())?.html().writing(&html)?)?;
    if let Some(positions) = positions {
        let (measurements, Positions { corners, side }) = (findings.measurements(), positions);
        let measurements = measurements.iter().map(|(name, values)| (name.as_str(), &values[..])).collect_vec();
        files::write_with(&geojson, |out| match findings.class_map() {
            Some(map) => write_classified_geojson(out, &corners, side, &measurements, &map),
            None => write_geojson(out, &corners, side, &measurements),
        })?;
    }
    files::write(&json, serde_json::to_vec_pretty(diagnosis).writing(&json)?)?;
    Ok(html)
}
