//! Decision curve analysis, after Vickers and Elkin.

use serde::{Deserialize, Serialize};

use crate::forecasts::Forecast;

/// The thresholds are the multiples of one over this, between 0 and 1.
const STEPS: usize = 100;

/// The net benefit of treating for one class, in true positives per case. Treating nobody has a net benefit of 0.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NetBenefit {
    /// The probability at which treating is worth while. Its odds are the cost of a false positive.
    pub threshold: f64,
    /// Of treating the cases whose probability is at least the threshold.
    pub model: f64,
    /// Of treating every case.
    pub treat_all: f64,
}

/// The net benefit at each threshold from 0.01 to 0.99.
pub(crate) fn of(forecasts: &[Forecast]) -> Vec<NetBenefit> {
    let thresholds: Vec<f64> = (1..STEPS).map(|step| step as f64 / STEPS as f64).collect();
    // The negative and the positive cases, by how many thresholds they reach.
    let mut reaching = vec![[0.0; 2]; STEPS];
    for forecast in forecasts {
        let reached = thresholds.partition_point(|&threshold| threshold <= forecast.probability);
        reaching[reached][usize::from(forecast.is_positive)] += 1.0;
    }
    let net_benefit = |treated: &[[f64; 2]], threshold: f64| {
        let [false_positives, true_positives] = [0, 1].map(|side| treated.iter().map(|bin| bin[side]).sum::<f64>());
        (true_positives - false_positives * threshold / (1.0 - threshold)) / forecasts.len() as f64
    };
    let point = |(index, &threshold): (usize, &f64)| NetBenefit {
        threshold,
        model: net_benefit(&reaching[index + 1..], threshold),
        treat_all: net_benefit(&reaching, threshold),
    };
    thresholds.iter().enumerate().map(point).collect()
}
