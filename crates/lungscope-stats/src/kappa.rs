//! Agreement beyond chance: its test against zero, and its name in words.

use serde::{Deserialize, Serialize};
use statrs::function::erf::erfc;

use crate::Estimate;
use crate::bootstrap::Resampled;

/// Landis and Koch's names for the strength of agreement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KappaBand {
    /// Below 0.
    Poor,
    /// Up to 0.2.
    Slight,
    /// Up to 0.4.
    Fair,
    /// Up to 0.6.
    Moderate,
    /// Up to 0.8.
    Substantial,
    /// Above 0.8.
    AlmostPerfect,
}

impl KappaBand {
    fn of(kappa: f64) -> Self {
        // Rounded, so that an exact 0.6 is not lifted into the next band by its last bit.
        match (kappa * 1e9).round() / 1e9 {
            ..0.0 => Self::Poor,
            ..=0.2 => Self::Slight,
            ..=0.4 => Self::Fair,
            ..=0.6 => Self::Moderate,
            ..=0.8 => Self::Substantial,
            _ => Self::AlmostPerfect,
        }
    }
}

/// A kappa. It is serialised as an [`Estimate`] with two more keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Kappa {
    /// The value and its interval.
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Two-sided, against agreement by chance alone.
    pub p_value: Option<f64>,
    /// The value in words.
    pub band: Option<KappaBand>,
}

impl Kappa {
    /// `informative` is from [`informative_patients`]; `null_variance` is kappa's variance under chance agreement.
    pub(crate) fn new<T>(
        resampled: &Resampled<T>,
        kappa: impl Fn(&T) -> f64,
        informative: f64,
        null_variance: f64,
    ) -> Self {
        let estimate = resampled.estimate(-1.0, informative, kappa);
        // A rater who always gives one answer leaves no variance but rounding error, and nothing to test.
        let testable = if null_variance > 1e-14 { estimate.value } else { None };
        let p_value = testable.map(|value| erfc(value.abs() / (2.0 * null_variance).sqrt()));
        Self { estimate, p_value, band: estimate.value.map(KappaBand::of) }
    }
}

/// Kappa, from the observed and the chance share of agreement.
pub(crate) fn beyond_chance(observed: f64, chance: f64) -> f64 {
    (observed - chance) / (1.0 - chance)
}

/// The sample size for a kappa's interval. Where one class dominates, the few outside it decide the metric.
pub(crate) fn informative_patients(patients: usize, class_shares: &[f64]) -> f64 {
    let commonest = class_shares.iter().copied().fold(0.0, f64::max);
    patients as f64 * (2.0 * (1.0 - commonest)).min(1.0)
}

/// The variance of Cohen's kappa under chance agreement, for one case, from the two raters' shares of each class.
pub(crate) fn cohen_null_variance(shares: &[(f64, f64)]) -> f64 {
    let chance: f64 = shares.iter().map(|(a, b)| a * b).sum();
    let cubic: f64 = shares.iter().map(|(a, b)| a * b * (a + b)).sum();
    (chance + chance * chance - cubic) / (1.0 - chance).powi(2)
}

/// The variance of Fleiss's kappa under chance agreement, for one pair of ratings, from the pooled class shares.
pub(crate) fn fleiss_null_variance(shares: &[f64]) -> f64 {
    cohen_null_variance(&shares.iter().map(|&share| (share, share)).collect::<Vec<_>>())
}
