//! The columns of a table of features that a model learnt from.

use std::collections::HashMap;

use itertools::{Itertools, izip};
use serde::{Deserialize, Serialize};

use super::scaling::mean_and_variance;
use crate::base::error::{Error, Result, some_of};
use crate::base::table::key;
use crate::cohort::Case;
use crate::features::bag::Bag;
use crate::input::row::FeatureRow;

/// The deviation of a column that never varied, which makes it count for nothing.
const CONSTANT: f64 = f64::MAX;

/// The columns' headers, with each one's mean and standard deviation in the training cases.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Columns {
    pub names: Vec<String>,
    means: Vec<f64>,
    deviations: Vec<f64>,
}

impl Columns {
    /// Nothing without a row.
    pub fn fit(rows: &[&FeatureRow]) -> Option<Self> {
        let names = rows.first()?.columns.to_vec();
        let of_column = |column: usize| {
            let values = rows.iter().map(|row| f64::from(row.values[column])).filter(|value| !value.is_nan());
            let (mean, variance) = mean_and_variance(values.collect_vec().into_iter());
            if variance > 0.0 { (mean, variance.sqrt()) } else { (0.0, CONSTANT) }
        };
        let (means, deviations) = (0..names.len()).map(of_column).unzip();
        Some(Self { names, means, deviations })
    }

    pub fn is_sound(&self, width: usize) -> bool {
        [self.names.len(), self.means.len(), self.deviations.len()] == [width; 3]
    }

    /// The case's values, in the order of these columns.
    pub fn values(&self, case: &Case) -> Result<Vec<f32>> {
        let not_a_row =
            || Error::file(&case.path, "is not a row of a feature table. Give a table like the model's own");
        let row = case.row().ok_or_else(not_a_row)?;
        if *row.columns == *self.names {
            return Ok(row.values.clone());
        }
        let values: HashMap<_, _> = row.columns.iter().map(|name| key(name)).zip(&row.values).collect();
        let (found, missing): (Vec<_>, Vec<_>) =
            self.names.iter().map(|name| values.get(&key(name)).map(|value| **value).ok_or(name)).partition_result();
        if !missing.is_empty() {
            return Err(Error::file(&case.path, format!("lacks the model's columns {}. Add them", some_of(missing))));
        }
        Ok(found)
    }

    /// The standardised values as a bag of one row, for the out-of-distribution detector. The bag is empty if most of
    /// them are blank, since the answer would then be that for the average case.
    pub fn scaled(&self, case: &Case, values: &[f32]) -> Bag {
        let varying = izip!(values, &self.deviations).filter(|(_, deviation)| **deviation < CONSTANT).collect_vec();
        if 2 * varying.iter().filter(|(value, _)| value.is_nan()).count() > varying.len() {
            return Bag::in_memory(&case.path, values.len(), Vec::new());
        }
        let scaled = izip!(values, &self.means, &self.deviations).map(|(&value, mean, deviation)| {
            if value.is_nan() { 0.0 } else { ((f64::from(value) - mean) / deviation).clamp(-1e6, 1e6) as f32 }
        });
        Bag::of_row(&case.path, scaled.collect())
    }
}
