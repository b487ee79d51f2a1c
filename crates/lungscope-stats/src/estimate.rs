//! A figure with its 95% interval.

use serde::Serialize;

use crate::quantile::{of_sorted, sorted_finite};

/// The probability left outside each end of an interval.
const TAIL: f64 = 0.025;

/// A figure and its 95% interval. All three are `None` where the figure is undefined.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Estimate {
    /// The figure on the cases as they are.
    pub value: Option<f64>,
    /// The lower end of the interval.
    pub low: Option<f64>,
    /// The upper end of the interval.
    pub high: Option<f64>,
}

impl Estimate {
    /// The percentile interval of a figure that runs from `worst` to 1 and rests on so many `patients`.
    /// NaN marks an undefined value or replicate.
    ///
    /// Resampling cannot show a kind of patient that the cohort happens to lack, so alone it gives a perfect score an
    /// interval of no width. Each end therefore reaches at least as far as the figure would move if such patients were
    /// all wrong, or all right. For a proportion of 0 or 1 that is the exact (Clopper-Pearson) bound; in a large
    /// cohort it lies inside the percentiles and changes nothing.
    pub(crate) fn new(value: f64, replicates: impl Iterator<Item = f64>, worst: f64, patients: f64) -> Self {
        if !value.is_finite() {
            return Self::default();
        }
        let replicates = sorted_finite(replicates);
        let percentile = |share| of_sorted(&replicates, share).unwrap_or(value);
        let unseen = 1.0 - TAIL.powf(1.0 / patients.max(1.0));
        Self {
            value: Some(value),
            low: Some(percentile(TAIL).min(value - unseen * (value - worst).max(0.0))),
            high: Some(percentile(1.0 - TAIL).max(value + unseen * (1.0 - value).max(0.0))),
        }
    }
}
