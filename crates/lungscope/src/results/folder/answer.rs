//! As much of a diagnosis as is known: all of it from `<id>.json`, and less from a row of `predictions.csv`.

use std::collections::BTreeMap;

use lungscope_report::{CaseEstimate, Status, TumourArea};
use lungscope_slide::UnreadCause;
use serde::Serialize;

use crate::recipe::tree::Classes;
use crate::results::by_name::ByName;
use crate::results::diagnosis::{Diagnosis, Growth, SeedFindings, Unlikeness};
use crate::results::optional_columns::OptionalValues;

/// A model's answer for one case. Each field is that of a [`Diagnosis`], and is empty where it is not known.
#[derive(Clone, Debug, Default, Serialize)]
#[allow(missing_docs, reason = "the fields are described at Diagnosis")]
pub struct Answer {
    /// A table that was given to `score` may have none.
    pub status: Option<Status>,
    pub call: Option<String>,
    pub prediction: Option<String>,
    pub probabilities: ByName<f64>,
    pub possible: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub not_ruled_out: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimate: Option<CaseEstimate>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tumour: Option<TumourArea>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tiles_read_closely: Option<usize>,
    pub explanation: String,
    pub notes: Vec<String>,
    #[serde(skip_serializing_if = "ByName::is_empty")]
    pub without_markers: ByName<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suspicious_tiles: Option<usize>,
    #[serde(skip_serializing_if = "ByName::is_empty")]
    pub mixture: ByName<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unlike_training: Option<Unlikeness>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screen_positive: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tiles: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub examined: Option<f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unread_mm2: BTreeMap<UnreadCause, f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub synthetic_model: Option<bool>,
    #[serde(skip_serializing_if = "ByName::is_empty")]
    pub shares: ByName<f64>,
    #[serde(flatten)]
    pub growth: Option<Growth>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seed: Option<SeedFindings>,
}

impl From<Diagnosis> for Answer {
    fn from(diagnosis: Diagnosis) -> Self {
        // Every field is named, so that a new one cannot be forgotten here.
        let Diagnosis {
            case: _,
            source: _,
            report_path: _,
            tiles_read_closely,
            estimate,
            tumour,
            status,
            call,
            prediction,
            probabilities,
            possible,
            not_ruled_out,
            without_markers,
            suspicious_tiles,
            mixture,
            unlike_training,
            screen_positive,
            tiles,
            examined,
            unread_mm2,
            explanation,
            notes,
            synthetic_model,
            shares,
            growth,
            seed,
        } = diagnosis;
        Self {
            status: Some(status),
            tiles_read_closely,
            estimate,
            tumour,
            tiles: Some(tiles),
            examined: Some(examined),
            call,
            prediction,
            probabilities,
            possible,
            not_ruled_out,
            explanation,
            notes,
            without_markers,
            suspicious_tiles,
            mixture,
            unlike_training,
            screen_positive,
            unread_mm2,
            synthetic_model,
            shares,
            growth,
            seed,
        }
    }
}

impl Answer {
    /// Whether the model gave no diagnosis.
    pub fn is_declined(&self) -> bool {
        self.status.is_some_and(Status::is_declined)
    }

    /// Whether the model is known to have been trained on synthetic data. This does not need the model.
    pub fn is_from_synthetic_model(&self) -> bool {
        self.synthetic_model == Some(true)
    }

    /// The probability of the class with this name.
    pub fn probability(&self, class: &str) -> Option<f64> {
        self.probabilities.get(class).copied().filter(|probability| probability.is_finite())
    }

    /// Whether a time budget ended before all of the slide was read.
    pub fn ran_out_of_time(&self) -> bool {
        let is_partial = self.examined.is_some_and(|share| share != 1.0);
        // Case files of version 0.1 list no causes: in that format, the time budget is the only one.
        is_partial && (self.unread_mm2.is_empty() || self.unread_mm2.contains_key(&UnreadCause::Time))
    }

    pub(crate) fn optional_values(&self) -> OptionalValues {
        OptionalValues { estimate: self.estimate, tumour: self.tumour }
    }

    /// The probabilities in the order of `classes`, if they are of exactly those classes.
    pub(crate) fn probabilities_of(&self, classes: &Classes) -> Option<Vec<f64>> {
        let names = classes.names();
        if names.len() != self.probabilities.len() {
            return None;
        }
        names.iter().map(|class| self.probability(class)).collect()
    }
}
