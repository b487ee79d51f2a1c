//! What a model gives for one case beside classes: a number or a risk, and the tumour's area.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::numbers::measured;

/// A case's predicted number, or its risk.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseEstimate {
    /// The number. For survival, the log hazard relative to the median training patient.
    pub value: f64,
    /// A number's conformal interval, unless there were too few patients to calibrate one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub interval: Option<[f64; 2]>,
    /// For survival.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub risk_group: Option<RiskGroup>,
}

/// The side of the training patients' median risk that a case lies on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RiskGroup {
    /// At or below it.
    Low,
    /// Above it.
    High,
}

impl RiskGroup {
    /// That of a log hazard relative to the median.
    pub fn of(risk: f64) -> Self {
        if risk > 0.0 { Self::High } else { Self::Low }
    }

    /// As it is serialised.
    pub fn name(self) -> &'static str {
        match self {
            Self::Low => "low",
            Self::High => "high",
        }
    }
}

impl CaseEstimate {
    /// A number whose interval reaches `half_width` to each side.
    pub fn of_number(value: f64, half_width: Option<f64>) -> Self {
        Self { value, interval: half_width.map(|width| [value - width, value + width]), risk_group: None }
    }

    /// A log hazard relative to the median.
    pub fn of_risk(value: f64) -> Self {
        Self { value, interval: None, risk_group: Some(RiskGroup::of(value)) }
    }
}

impl fmt::Display for CaseEstimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let number = |value: f64| measured(format!("{value:.2e}").parse().ok());
        match (self.risk_group, self.interval) {
            (Some(group), _) => write!(out, "{} risk (relative hazard {:.2})", group.name(), self.value.exp()),
            (None, Some([low, high])) => write!(out, "{} ({} to {})", number(self.value), number(low), number(high)),
            (None, None) => out.write_str(&number(self.value)),
        }
    }
}

/// How much of the tissue that was read looks malignant.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct TumourArea {
    /// The share of the area, from 0 to 1. It is not a share of cells.
    pub tumour_share: f64,
    /// Nothing if the scale is unknown.
    pub tissue_mm2: Option<f64>,
    /// The same.
    pub tumour_mm2: Option<f64>,
}
