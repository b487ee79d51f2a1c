//! One table of several targets that were trained or tested together.

use lungscope_stats::Estimate;
use minijinja::context;
use minijinja::value::Serde;
use serde::{Deserialize, Serialize};

use crate::{Page, RenderError, page};

/// One target's result.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TargetSummary {
    /// Its name.
    pub target: String,
    /// The subfolder with its results.
    pub folder: String,
    /// How many patients were tested.
    pub patients: usize,
    /// How many cases were left out because it is blank.
    pub blank_targets: usize,
    /// The name of its main metric.
    pub metric: String,
    /// That metric.
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Against chance.
    pub p_value: Option<f64>,
    /// The same, corrected for the number of targets by Holm's method.
    pub holm_p_value: Option<f64>,
    /// Whether the images add to the clinical variables, in a sentence.
    pub added_value: String,
}

impl TargetSummary {
    /// The page for all `targets`.
    ///
    /// # Errors
    /// Only if a built-in template is at fault.
    pub fn render(targets: &[Self], synthetic: bool) -> Result<Page, RenderError> {
        page::render("targets.html", context! { title => "Targets", targets => Serde(targets), synthetic })
    }
}
