//! What else, beside the tissue, could explain a cohort's labels.

use lungscope_stats::{SiteTest, Summary};
use serde::{Deserialize, Serialize};

/// The sites of a cohort.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Sites {
    /// The sites' names.
    pub names: Vec<String>,
    /// The classes' names.
    pub classes: Vec<String>,
    /// Patients by site (rows) and class (columns).
    pub patients: Vec<Vec<usize>>,
    /// Whether site predicts the label.
    pub test: Option<SiteTest>,
    /// The metrics when each case was judged by a model that had seen nothing from its site.
    pub unseen: Option<Summary>,
}

/// One column of the sheet, or one property of the files, tested against the label.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Confounder {}
