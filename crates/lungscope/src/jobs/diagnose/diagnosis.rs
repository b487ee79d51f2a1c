//! One case's answer, and the files that hold it.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use lungscope_report::{Status, write_classified_geojson, write_geojson};
use serde::Serialize;

use crate::base::error::{FileContext, Result};
use crate::base::files;
use crate::input::positions::Positions;
use crate::model::grad_cam::GradCam;
use crate::results::as_object;
use crate::results::case_result::CaseResult;
use crate::results::lesion::SeedFindings;
use crate::results::patterns::Growth;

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
    /// How many tiles look too malignant for a benign slide of this size.
    pub suspicious_tiles: usize,
    /// For a tumour that seems to have two subtypes, each with its share of the tumour tiles.
    #[serde(serialize_with = "as_object", skip_serializing_if = "Vec::is_empty")]
    pub mixture: Vec<(String, f64)>,
    /// How many tiles were encoded.
    pub tiles: usize,
    /// The share of the tissue that was read, from 0 to 1.
    pub examined: f64,
    /// The area of the rest, for each cause.
    #[serde(skip_serializing_if = "std::collections::BTreeMap::is_empty")]
    pub unread_mm2: std::collections::BTreeMap<lungscope_slide::UnreadCause, f64>,
    /// The result in words.
    pub explanation: String,
    /// What the reader should know about this case.
    pub notes: Vec<String>,
    /// Whether the model, or the one that followed it, was trained on synthetic data.
    pub synthetic_model: bool,
    /// For a tile model, each class and its share of the tissue.
    #[serde(serialize_with = "as_object", skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<(String, f64)>,
    /// Growth patterns, if a model of them read the case.
    #[serde(flatten)]
    pub growth: Option<Growth>,
    /// Where a scan was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<SeedFindings>,
    /// Hashes of the file's place and of its content, by which a later run tells it from a namesake.
    pub source: [String; 2],
    /// Where its report is, if one was written.
    #[serde(skip)]
    pub report_path: Option<PathBuf>,
}

/// Writes a case's files, and gives the report's path. `followed` is what a model of growth patterns then found.
pub(super) fn write(
    folder: &Path,
    diagnosis: &Diagnosis,
    result: &CaseResult,
    grad_cam: Option<&GradCam>,
    followed: Option<&CaseResult>,
) -> Result<PathBuf> {
    let [html, json] = ["html", "json"].map(|kind| folder.join(format!("{}.{kind}", diagnosis.case)));
    let write_tiles = |result: &CaseResult, kind: &str| -> Result<Option<Positions>> {
        let Some(positions) = result.bag.positions()? else { return Ok(None) };
        let measurements = result.measurements();
        let Positions { corners, side } = &positions;
        let measurements = measurements.iter().map(|(name, values)| (name.as_str(), &values[..])).collect_vec();
        files::write_with(&folder.join(format!("{}.{kind}", diagnosis.case)), |out| match result.class_map() {
            Some(map) => write_classified_geojson(out, corners, *side, &measurements, &map),
            None => write_geojson(out, corners, *side, &measurements),
        })?;
        Ok(Some(positions))
    };
    let mut report = result.report(&diagnosis.notes, write_tiles(result, "geojson")?.as_ref())?;
    match (&diagnosis.seed, grad_cam) {
        (Some(seed), _) => (report.chest, report.closeups) = (result.chest(seed), result.crops(seed, grad_cam)),
        (None, Some(grad_cam)) => report.closeups = result.telling_closeups(&report.evidence, grad_cam)?,
        (None, None) => {}
    }
    if let Some(followed) = followed {
        report.patterns = followed.patterns(&followed.layout(write_tiles(followed, "patterns.geojson")?.as_ref()));
        report.facts.extend(
            followed
                .model
                .facts()
                .into_iter()
                .map(|(name, value)| (format!("Patterns: {}", name.to_lowercase()), value)),
        );
    }
    report.synthetic = diagnosis.synthetic_model;
    files::write(&html, report.html().writing(&html)?)?;
    files::write(&json, serde_json::to_vec_pretty(diagnosis).writing(&json)?)?;
    Ok(html)
}
