//! Serum markers and other clinical columns.

use serde::{Deserialize, Serialize};

use crate::base::table::key;

/// Columns of the sheet or the clinical table to join as markers are. `train` turns each into a [`Marker`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Clinical {
    /// Their headers.
    pub columns: Vec<String>,
    /// As [`Marker::decisions`].
    pub decisions: Vec<String>,
    /// Columns that the model never sees, but is compared with. Other spellings follow a `|`, as in `sex|gender`.
    pub baselines: Vec<String>,
}

/// What a marker's values are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MarkerKind {
    /// Concentrations, which are logged.
    #[default]
    Serum,
    /// Any other numbers.
    Number,
    /// One of [`Marker::values`].
    Category,
}

/// A serum marker, or another clinical value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Marker {
    /// Its name in sheets and reports.
    pub name: String,
    /// Other names that a column may have.
    #[serde(default)]
    pub aliases: Vec<String>,
    /// The unit of values that state none, such as `ng/mL`.
    #[serde(default)]
    pub unit: String,
    /// What its values are.
    #[serde(default)]
    pub kind: MarkerKind,
    /// A category's values.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<String>,
    /// The labels beneath which it is used; `all` is the first decision. Empty means every decision.
    #[serde(default)]
    pub decisions: Vec<String>,
    /// Keeps it out of the model, which is compared with what it can do alone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub baseline: bool,
}

impl Marker {
    /// Its name, with any unit.
    pub(crate) fn heading(&self) -> String {
        if self.unit.is_empty() { self.name.clone() } else { format!("{} ({})", self.name, self.unit) }
    }

    /// The category that a value stands for, if it is one.
    pub(crate) fn category(&self, value: f64) -> Option<&str> {
        if self.kind != MarkerKind::Category {
            return None;
        }
        self.values.get(value as usize).map(String::as_str)
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = String> {
        std::iter::once(&self.name).chain(&self.aliases).map(|name| key(name))
    }
}
