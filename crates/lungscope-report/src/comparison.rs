//! The report on several runs side by side: what `compare` found.

use lungscope_stats::Comparison;
use minijinja::value::Serde;
use serde::Serialize;

use crate::{AucScope, Page, RenderError, page};

/// The content of a comparison's report. A part that is empty is left off the page.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ComparisonReport {
    /// The page's heading.
    pub title: String,
    /// A line beneath it, such as which cases the runs share.
    pub subtitle: String,
    /// Whether any model was trained on synthetic data; the page then opens with a banner.
    pub synthetic: bool,
    /// Names and values that describe the runs.
    pub facts: Vec<(String, String)>,
    /// Reasons to distrust the comparison, each a sentence or two.
    pub cautions: Vec<String>,
    /// The comparison at each level, in the order to show them.
    pub levels: Vec<ComparisonLevel>,
    /// The comparison by case with AUCs within sites, if the site predicts the label.
    pub within_sites: Option<ComparisonLevel>,
    /// The comparison by case of the runs that held out whole sites.
    pub unseen_sites: Option<ComparisonLevel>,
    /// Whether the AUCs of `unseen_sites` are within-site or pooled.
    pub unseen_scope: AucScope,
}

/// The runs that have metrics at one level.
#[derive(Clone, Debug, Serialize)]
pub struct ComparisonLevel {
    /// What the metrics count.
    pub unit: Unit,
    /// The name of each of [`Comparison::summaries`]. A name has the same line in the plots of every level.
    pub runs: Vec<String>,
    /// Their metrics and tests.
    pub comparison: Comparison,
}

/// What one row of a run's outcomes is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    /// A tile of a slide.
    Tile,
    /// A row of the sheet.
    Case,
    /// All the cases of a patient.
    Patient,
}

impl ComparisonReport {
    /// The report as one self-contained page.
    ///
    /// # Errors
    /// Only if the built-in template is at fault.
    pub fn render(&self) -> Result<Page, RenderError> {
        page::render("comparison.html", Serde(self).into())
    }
}
