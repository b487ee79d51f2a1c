//! What a model says about itself.

use lungscope_stats::Estimate;
use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use crate::{Page, RenderError, page};

/// The content of a model card.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ModelCard {
    /// The page's heading.
    pub title: String,
    /// What the model is for.
    pub description: String,
    /// Whether it was trained on synthetic data; the page then opens with a banner.
    pub synthetic: bool,
    /// Names and values: its target, encoder, scale and operating point.
    pub properties: Vec<(String, String)>,
    /// What to bear in mind about every result.
    pub cautions: Vec<String>,
    /// How it was trained, if its file records that.
    pub training: Option<TrainingRecord>,
    /// Each lab that it was then adapted to, the earliest first.
    pub adaptations: Vec<TrainingRecord>,
}

/// One training or adaptation. Model files keep it, so it holds nothing about any one patient.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TrainingRecord {
    /// The day in UTC, as YYYY-MM-DD.
    pub date: String,
    /// The program and its version.
    pub software: String,
    /// The size of the cohort, by label.
    pub class_counts: Vec<ClassCount>,
    /// How the metrics were measured.
    pub validated_by: String,
    /// The main metrics, the one to quote first.
    pub validation: Vec<NamedMetric>,
}

/// The patients and the cases that have one label.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ClassCount {
    /// The label.
    pub name: String,
    /// How many patients.
    pub patients: usize,
    /// How many cases.
    pub cases: usize,
}

/// A metric with its 95% interval.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NamedMetric {
    /// As it is shown.
    pub name: String,
    /// Its value and interval.
    #[serde(flatten)]
    pub estimate: Estimate,
}

impl ModelCard {
    /// The card as one self-contained page.
    ///
    /// # Errors
    /// Only if the built-in template is at fault.
    pub fn render(&self) -> Result<Page, RenderError> {
        page::render("model_card.html", context! { ..Serde(self) })
    }
}
