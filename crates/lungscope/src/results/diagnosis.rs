//! One case's answer, as `<id>.json` holds it and `diagnose --json` prints it.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lungscope_report::{CaseEstimate, Status, TumourArea};
use lungscope_slide::UnreadCause;
use serde::{Deserialize, Serialize};

use super::by_name::ByName;
use crate::validate::appearance::Difference;

/// The answer for one case. The files of every released version can be read as this.
#[derive(Clone, Debug, Serialize, Deserialize)]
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
    pub probabilities: ByName<f64>,
    /// The classes that are not ruled out. Empty if the case was declined.
    pub possible: Vec<String>,
    /// Those of them that the call passes over, since they had too few patients to calibrate on.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_ruled_out: Vec<String>,
    /// For a numeric or survival target, unless the case was declined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<CaseEstimate>,
    /// How much of a slide looks malignant, if the model tells tumour from benign.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tumour: Option<TumourArea>,
    /// The probabilities without the case's markers, if it has any that the model uses.
    #[serde(default, skip_serializing_if = "ByName::is_empty")]
    pub without_markers: ByName<f64>,
    /// How many tiles look too malignant for a benign slide of this size. Absent from case files of version 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspicious_tiles: Option<usize>,
    /// For a tumour that seems to have two subtypes, each with its share of the tumour tiles.
    #[serde(default, skip_serializing_if = "ByName::is_empty")]
    pub mixture: ByName<f64>,
    /// How the case differs from the training cases, if that is why it has no call.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlike_training: Option<Unlikeness>,
    /// The result of the model's screen, if it has one and can judge the case.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screen_positive: Option<bool>,
    /// How many tiles were read, closely or in screening.
    pub tiles: usize,
    /// Under `tiles.select`, how many of them the model's encoder read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tiles_read_closely: Option<usize>,
    /// The share of the tissue that was read, from 0 to 1.
    pub examined: f64,
    /// The area of the rest, for each cause.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unread_mm2: BTreeMap<UnreadCause, f64>,
    /// The result in words.
    pub explanation: String,
    /// What the reader should know about this case.
    pub notes: Vec<String>,
    /// Whether the model, or that of `--then`, was trained on synthetic data. Absent from case files of version 0.1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synthetic_model: Option<bool>,
    /// For a tile model, each class and its share of the tissue.
    #[serde(default, skip_serializing_if = "ByName::is_empty")]
    pub shares: ByName<f64>,
    /// Growth patterns, if a model of them read the case.
    #[serde(flatten)]
    pub growth: Option<Growth>,
    /// Where a scan was read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<SeedFindings>,
    /// Identifies the file, so that a later run can tell it from another of the same name.
    pub source: SourceHashes,
    /// Where its report is, if one was written.
    #[serde(skip)]
    pub report_path: Option<PathBuf>,
}

impl Diagnosis {
    /// Whether a model that gave it is known to have been trained on synthetic data.
    pub fn is_from_synthetic_model(&self) -> bool {
        self.synthetic_model == Some(true)
    }
}

/// How far a case is from the training cases, and why.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unlikeness {
    /// As a multiple of the limit, so above 1.
    pub distance: f64,
    /// The likely causes. Nothing if they were not measured, as for a scan or for another tool's features.
    pub differences: Option<Vec<Difference>>,
}

/// Hashes that identify a case's file without naming it. In JSON they are a list of two.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[String; 2]", into = "[String; 2]")]
pub struct SourceHashes {
    /// Of where the file was.
    pub location: String,
    /// Of what it held.
    pub content: String,
}

impl From<[String; 2]> for SourceHashes {
    fn from([location, content]: [String; 2]) -> Self {
        Self { location, content }
    }
}

impl From<SourceHashes> for [String; 2] {
    fn from(hashes: SourceHashes) -> Self {
        [hashes.location, hashes.content]
    }
}

/// The tumour's growth patterns. All is empty if no tumour was found, or the case was declined.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Growth {
    /// Each pattern and its share of the tumour, from 0 to 1, the largest first.
    pub patterns: ByName<f64>,
    /// Each pattern and the least and the greatest share that any one ensemble member gives it.
    pub spread: ByName<[f64; 2]>,
    /// The pattern with the largest share.
    pub predominant: Option<String>,
    /// The next, if it has 5% or more.
    pub secondary: Option<String>,
    /// The IASLC grade, for a resection only.
    pub grade: Option<u8>,
    /// Whether the ensemble members fall on both sides of the line for grade 3.
    pub grade_is_borderline: bool,
    /// What the grade rests on, and what limits it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub grade_notes: Vec<String>,
}

/// Where a scan was read.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SeedFindings {
    /// The seed's x, y and z, in LPS millimetres.
    pub point: [f64; 3],
    /// The Hounsfield units there.
    pub hu: f32,
    /// The side of each crop, which is centred on the seed.
    pub side_mm: f64,
    /// For each plane that the model reads. Empty without a network, or if the case was declined.
    pub grad_cam: Vec<CropHeat>,
}

/// Grad-CAM of the predicted class over one crop.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CropHeat {
    /// `axial`, `coronal` or `sagittal`.
    pub plane: String,
    /// The side of the grid, which covers the crop in radiological orientation.
    pub side: usize,
    /// Row by row from the top, from 0 to 1.
    pub values: Vec<f32>,
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Fails unless the JSON is read and written again unchanged.
    fn read(json: &str) -> Diagnosis {
        let json: String = json.split_whitespace().collect();
        let diagnosis = serde_json::from_str(&json).unwrap();
        assert_eq!(serde_json::to_string(&diagnosis).unwrap(), json);
        diagnosis
    }

    #[test]
    fn a_file_of_version_0_1_gains_no_claim_that_it_did_not_make() {
        let diagnosis = read(
            r#"{"case": "a", "status": "uncertain", "call": null, "prediction": "SCC",
                "probabilities": {"SCC": 0.75, "ADC": 0.25}, "possible": ["SCC", "ADC"], "tiles": 3, "examined": 1.0,
                "explanation": "", "notes": [], "source": ["here", "this"]}"#,
        );
        assert_eq!((diagnosis.suspicious_tiles, diagnosis.synthetic_model), (None, None));
        assert!(diagnosis.growth.is_none());
        assert_eq!(diagnosis.source.content, "this");
    }

    #[test]
    fn every_optional_part_is_read_back() {
        let diagnosis = read(
            r#"{"case": "a", "status": "out_of_scope", "call": null, "prediction": "SCC", "probabilities": {"SCC": 1.0},
                "possible": [], "without_markers": {"SCC": 0.5}, "suspicious_tiles": 2,
                "mixture": {"SCC": 0.6, "ADC": 0.4}, "tiles": 3, "examined": 0.5, "unread_mm2": {"time": 1.5},
                "explanation": "", "notes": [], "synthetic_model": true, "shares": {"SCC": 1.0},
                "patterns": {}, "spread": {}, "predominant": null, "secondary": null, "grade": null,
                "grade_is_borderline": false,
                "seed": {"point": [1.0, 2.0, 3.0], "hu": -20.1, "side_mm": 50.0,
                         "grad_cam": [{"plane": "axial", "side": 1, "values": [0.1]}]},
                "source": ["here", "this"]}"#,
        );
        assert!(diagnosis.growth.is_some() && diagnosis.is_from_synthetic_model());
    }
}
