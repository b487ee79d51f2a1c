//! Arithmetic on rows of logits and probabilities.

use itertools::Itertools;

pub(crate) fn softmax(logits: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let highest = logits.clone().fold(f64::MIN, f64::max);
    let weights = logits.map(|logit| (logit - highest).exp()).collect_vec();
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

/// The probabilities after temperature scaling.
pub(crate) fn calibrated(logits: &[f64], temperature: f64) -> Vec<f64> {
    softmax(logits.iter().map(|logit| logit / temperature))
}

/// The element-wise mean of rows of one length. Empty if there are none.
pub(crate) fn mean(mut rows: impl Iterator<Item = Vec<f64>>) -> Vec<f64> {
    let mut sums = rows.next().unwrap_or_default();
    let mut count = 1.0;
    for row in rows {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
        count += 1.0;
    }
    sums.into_iter().map(|sum| sum / count).collect()
}
