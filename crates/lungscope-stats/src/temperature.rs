//! Temperature scaling: calibrates a model's probabilities with one number.

use crate::bootstrap::effective_count;

/// The lowest and the highest temperature.
const BOUNDS: (f64, f64) = (0.25, 20.0);
/// The strength of the prior at a temperature of 1, as a number of cases.
const PRIOR_CASES: f64 = 1.0;

/// The temperature T, from 0.25 to 20, at which softmax(logits / T) best fits held-out cases.
///
/// `logits` is cases × `classes`, row-major; only the ratios of the `weights` matter. Cases with a logit that is not
/// finite or with no weight are passed over, and with no case left the answer is 1.
///
/// Plain likelihood would sharpen without limit on cases that are all right. So, after Platt, the true class of each
/// of n cases is given the probability (n + 1) / (n + 2), and a weak prior favours 1.
///
/// # Panics
/// If the lists disagree in length, or `truth` indexes no class.
pub fn fit_temperature(logits: &[f64], classes: usize, truth: &[usize], weights: &[f64]) -> f64 {
    assert!(logits.len() == truth.len() * classes && weights.len() == truth.len(), "one row and one weight a case");
    let row = |case: usize| &logits[case * classes..][..classes];
    let usable = |&case: &usize| weights[case] > 0.0 && row(case).iter().all(|logit| logit.is_finite());
    let (cases, weights): (Vec<_>, Vec<_>) = (0..truth.len()).filter(usable).map(|case| (case, weights[case])).unzip();
    if cases.is_empty() || classes < 2 {
        return 1.0;
    }
    let count = effective_count(&weights);
    let scale = count / weights.iter().sum::<f64>();
    let label_smoothing = 1.0 / (count + 2.0);

    // The loss is convex in 1 / T, so its slope there changes sign once.
    let slope = |temperature: f64| {
        let of_case = |(&case, weight): (&usize, &f64)| {
            let true_logit = row(case)[truth[case]];
            let others = (row(case).iter().sum::<f64>() - true_logit) / (classes - 1) as f64;
            weight
                * (expected_logit(row(case), temperature)
                    - (1.0 - label_smoothing) * true_logit
                    - label_smoothing * others)
        };
        scale * cases.iter().zip(&weights).map(of_case).sum::<f64>() + PRIOR_CASES * (1.0 - temperature)
    };
    let (mut low, mut high) = BOUNDS;
    while high / low > 1.0 + 1e-7 {
        let middle = (low * high).sqrt();
        if slope(middle) > 0.0 { low = middle } else { high = middle }
    }
    (low * high).sqrt()
}

/// The mean of the logits, weighted by their softmax at this temperature.
fn expected_logit(logits: &[f64], temperature: f64) -> f64 {
    let largest = logits.iter().copied().fold(f64::MIN, f64::max);
    let (sum, total) = logits.iter().fold((0.0, 0.0), |(sum, total), logit| {
        let odds = ((logit - largest) / temperature).exp();
        (sum + odds * logit, total + odds)
    });
    sum / total
}
