//! Quantiles with linear interpolation, which is NumPy's default.

use serde::{Deserialize, Serialize};

/// The value below which a `share` (0 to 1) of the finite `values` lies, or `None` if there are none.
pub fn quantile(values: &[f64], share: f64) -> Option<f64> {
    of_sorted(&sorted_finite(values), share)
}

/// The median and quartiles of a variable.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Quartiles {
    /// How many values there were.
    pub count: usize,
    /// The 25th percentile.
    pub lower: f64,
    /// The 50th percentile.
    pub median: f64,
    /// The 75th percentile.
    pub upper: f64,
}

impl Quartiles {
    /// Summarises the finite `values`, or gives `None` if there are none.
    pub fn of(values: &[f64]) -> Option<Self> {
        let sorted = sorted_finite(values);
        let at = |share| of_sorted(&sorted, share);
        Some(Self { count: sorted.len(), lower: at(0.25)?, median: at(0.5)?, upper: at(0.75)? })
    }
}

fn sorted_finite(values: &[f64]) -> Vec<f64> {
    let mut sorted: Vec<f64> = values.iter().copied().filter(|value| value.is_finite()).collect();
    sorted.sort_unstable_by(f64::total_cmp);
    sorted
}

fn of_sorted(sorted: &[f64], share: f64) -> Option<f64> {
    let position = share.clamp(0.0, 1.0) * sorted.len().checked_sub(1)? as f64;
    let below = sorted[position.floor() as usize];
    let above = sorted[position.ceil() as usize];
    Some(below + (above - below) * position.fract())
}
