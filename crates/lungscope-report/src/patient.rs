//! One answer for a patient with several cases.

use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use crate::{Page, RenderError, Status, page};

/// A patient's answer, as `patient-reports/<patient>.json` holds it and their report shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PatientAnswer {
    /// The patient's id.
    pub patient: String,
    /// The label of their tumour, or else of their benign cases. Nothing if it is unknown, or the labels conflict.
    pub label: Option<String>,
    /// How far the answer can be relied on.
    pub status: Status,
    /// What their cases together support: a class, a group of classes, or nothing.
    pub call: Option<String>,
    /// The likeliest class. Nothing if every case was declined.
    pub prediction: Option<String>,
    /// Classes that the call passes over, since they had too few patients to calibrate on.
    pub not_ruled_out: Vec<String>,
    /// The model's classes.
    pub classes: Vec<String>,
    /// Of each class. Empty if every case was declined.
    pub probabilities: Vec<f64>,
    /// Whether all the cases that were answered have the same prediction.
    pub cases_agree: bool,
    /// The answer in words.
    pub explanation: String,
    /// Each of their cases.
    pub cases: Vec<PatientCase>,
    /// Whether the model was trained on synthetic data.
    pub synthetic_model: bool,
}

/// One of a patient's cases.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PatientCase {
    /// Its id, which also names its report.
    pub case: String,
    /// Nothing if it could not be read.
    pub status: Option<Status>,
    /// Its own call.
    pub call: Option<String>,
    /// Its own prediction. Nothing if it was declined.
    pub prediction: Option<String>,
    /// Of each class. Empty if it was declined, or if its model had other classes.
    pub probabilities: Vec<f64>,
}

impl PatientAnswer {
    /// The report as one page. It links to the cases' reports, in the folder above it.
    ///
    /// # Errors
    /// Only if the built-in template is at fault.
    pub fn render(&self) -> Result<Page, RenderError> {
        let links: Vec<_> = self.cases.iter().map(|case| format!("../{}.html", percent_encoded(&case.case))).collect();
        let title = &self.patient;
        page::render("patient.html", context! { title, links, synthetic => self.synthetic_model, ..Serde(self) })
    }
}

fn percent_encoded(name: &str) -> impl std::fmt::Display {
    percent_encoding::utf8_percent_encode(name, percent_encoding::NON_ALPHANUMERIC)
}
