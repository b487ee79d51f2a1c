//! Table 1: who was in each cohort.

use lungscope_stats::Quartiles;
use serde::{Deserialize, Serialize};

/// A cohort's characteristics, as totals only. An external test reads the development cohort's from `metrics.json`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CohortProfile {
    /// How many cases could be read and have a label.
    pub cases: usize,
    /// How many patients they come from.
    pub patients: usize,
    /// How many sites they name.
    pub sites: usize,
    /// The label, the site, the columns that results are grouped by, and the clinical variables.
    pub variables: Vec<Variable>,
}

/// One characteristic of a cohort.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variable {
    /// With any unit.
    pub name: String,
    /// Whether it counts patients, and not cases.
    pub is_by_patient: bool,
    /// Its known values.
    pub distribution: Distribution,
    /// How many have no value.
    pub missing: usize,
}

/// The values of a [`Variable`].
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Distribution {
    /// Each category and how many have it.
    Categories(Vec<(String, usize)>),
    /// A measurement.
    Numbers {
        /// Of the values as they were given.
        quartiles: Quartiles,
        /// Of a serum marker, that of its logarithm.
        mean: f64,
        /// The sample variance on the same scale. One value has none.
        variance: Option<f64>,
    },
}

/// One or two cohorts side by side.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TableOne {
    /// The heading of each cohort's column.
    pub cohorts: Vec<String>,
    /// A row for each total, measurement and category.
    pub rows: Vec<TableOneRow>,
}

/// One row of a [`TableOne`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TableOneRow {
    /// The variable, with what its cells hold.
    pub variable: String,
    /// One of its categories, or "Missing". Empty for a total or a measurement.
    pub category: String,
    /// For each cohort. `None` if it does not record the variable.
    pub cells: Vec<Option<TableOneCell>>,
    /// The standardised mean difference: the second cohort less the first.
    pub standardised_difference: Option<f64>,
}

/// One cell of a [`TableOne`].
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct TableOneCell {
    /// How many cases, patients or sites.
    pub count: usize,
    /// A category's share of the known values, or the missing values' share of all.
    pub share: Option<f64>,
    /// Of a measurement.
    pub quartiles: Option<Quartiles>,
}
