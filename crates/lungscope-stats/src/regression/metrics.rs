//! The metrics of numeric predictions and of risk scores, with patient-level bootstrap intervals.

use serde::{Deserialize, Serialize};

use super::concordance::Concordance;
use super::{KaplanMeier, Response};
use crate::bootstrap::Patients;
use crate::{Estimate, quantile};

/// The time-dependent AUC is given at these quantiles of the event times.
const HORIZONS: [f64; 3] = [0.25, 0.5, 0.75];

/// Predictions beside what was observed. All lists have an entry for each row.
#[derive(Clone, Debug, Default)]
pub struct Predicted {
    /// Whether the responses are times to an event, and the scores risks.
    pub is_survival: bool,
    /// The predictions.
    pub scores: Vec<f64>,
    /// What was observed.
    pub responses: Vec<Response>,
    /// Rows of one patient have one number.
    pub patients: Vec<usize>,
    /// As [`Outcomes::folds`](crate::Outcomes::folds).
    pub folds: usize,
}

/// Those of a number, or those of survival.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RegressionMetrics {
    /// Harrell's C: the share of comparable pairs that the scores put in the right order.
    pub c_index: Estimate,
    /// For survival.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub time_dependent_auc: Vec<TimeDependentAuc>,
    /// The mean absolute error of a number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mae: Option<Estimate>,
    /// One less the squared error over the variance.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub r2: Option<Estimate>,
    /// The rank correlation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spearman: Option<Estimate>,
}

/// Uno's cumulative/dynamic AUC, with inverse probability of censoring weights.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimeDependentAuc {
    /// Patients with the event by this time are compared with those who are followed beyond it.
    pub time: f64,
    /// With its interval.
    pub auc: Estimate,
}

impl Predicted {
    /// All its metrics.
    pub fn metrics(&self, seed: u64) -> RegressionMetrics {
        if self.scores.is_empty() {
            return RegressionMetrics::default();
        }
        let c_index = self.concordance_within(&[Vec::from_iter(0..self.scores.len())], seed);
        if self.is_survival {
            return RegressionMetrics {
                c_index,
                time_dependent_auc: self.time_dependent_aucs(seed),
                ..Default::default()
            };
        }
        let values = Vec::from_iter(self.responses.iter().map(|response| response.value));
        let errors = Vec::from_iter(self.scores.iter().zip(&values).map(|(score, value)| (score - value).abs()));
        let squared_errors = Vec::from_iter(errors.iter().map(|error| error * error));
        let [score_ranks, value_ranks] = [&self.scores, &values].map(|values| mid_ranks(values));
        let patients = self.resampling();
        let resampled = patients.resample_cases(seed, |weights| {
            let r2 = 1.0 - mean(&squared_errors, weights) / covariance(&values, &values, weights);
            let spread =
                covariance(&score_ranks, &score_ranks, weights) * covariance(&value_ranks, &value_ranks, weights);
            (mean(&errors, weights), r2, covariance(&score_ranks, &value_ranks, weights) / spread.sqrt())
        });
        RegressionMetrics {
            c_index,
            time_dependent_auc: Vec::new(),
            mae: Some(resampled.estimate_within(0.0..=f64::INFINITY, |metrics| metrics.0)),
            r2: Some(resampled.estimate_within(f64::NEG_INFINITY..=1.0, |metrics| metrics.1)),
            spearman: Some(resampled.estimate(-1.0, patients.count as f64, |metrics| metrics.2)),
        }
    }

    /// Harrell's C over only the pairs of rows that lie in one of these `strata`.
    pub fn concordance_within(&self, strata: &[Vec<usize>], seed: u64) -> Estimate {
        // A number should rise with its score, where a survival time should fall.
        let risks = Vec::from_iter(self.scores.iter().map(|&score| if self.is_survival { score } else { -score }));
        let strata = Vec::from_iter(strata.iter().map(|rows| Concordance::new(rows, &risks, &self.responses)));
        self.estimate_concordance(&strata, &self.responses, &vec![1.0; risks.len()], seed)
    }

    fn estimate_concordance(
        &self,
        strata: &[Concordance],
        responses: &[Response],
        weights: &[f64],
        seed: u64,
    ) -> Estimate {
        let patients = self.resampling();
        let resampled = patients.resample_cases(seed, |drawn| {
            let pairs = strata.iter().map(|stratum| stratum.pairs(|row| drawn[row] * weights[row]));
            let [concordant, comparable] = pairs.fold([0.0; 2], |sum, pairs| [sum[0] + pairs[0], sum[1] + pairs[1]]);
            concordant / comparable
        });
        let with_event = patients.of_case.iter().zip(responses).filter(|(_, response)| !response.is_censored);
        resampled.estimate_auc(patients.distinct(with_event.map(|(patient, _)| patient)), |&index| index)
    }

    fn time_dependent_aucs(&self, seed: u64) -> Vec<TimeDependentAuc> {
        let events = self.responses.iter().filter(|response| !response.is_censored);
        let times = Vec::from_iter(events.map(|response| response.value));
        let mut horizons =
            Vec::from_iter(HORIZONS.iter().filter_map(|&share| quantile(&times, share)).map(two_figures));
        horizons.dedup();
        let uncensored = KaplanMeier::of_censoring(&self.responses);
        let at = |time: f64| {
            let is_control = |response: &Response| response.value > time;
            let weight = |response: &Response| match response {
                _ if is_control(response) => 1.0,
                Response { is_censored: true, .. } => 0.0,
                Response { value, .. } => uncensored.at(*value).max(f64::MIN_POSITIVE).recip(),
            };
            // With all cases tied and all controls censored, only pairs of a case and a control are comparable.
            let tied = |response: &Response| Response {
                value: 0.0,
                is_censored: is_control(response) || response.is_censored,
            };
            let responses = Vec::from_iter(self.responses.iter().map(tied));
            let all = Concordance::new(&Vec::from_iter(0..responses.len()), &self.scores, &responses);
            let weights = Vec::from_iter(self.responses.iter().map(weight));
            TimeDependentAuc { time, auc: self.estimate_concordance(&[all], &responses, &weights, seed) }
        };
        horizons.into_iter().map(at).collect()
    }

    fn resampling(&self) -> Patients {
        Patients::new(&self.patients, &vec![0; self.patients.len()], 1).over_folds(self.folds)
    }
}

fn two_figures(number: f64) -> f64 {
    format!("{number:.1e}").parse().unwrap_or(number)
}

fn mid_ranks(values: &[f64]) -> Vec<f64> {
    let mut sorted = values.to_vec();
    sorted.sort_by(f64::total_cmp);
    let rank =
        |value: &f64| sorted.partition_point(|other| other < value) + sorted.partition_point(|other| other <= value);
    values.iter().map(|value| rank(value) as f64 / 2.0).collect()
}

fn mean(values: &[f64], weights: &[f64]) -> f64 {
    values.iter().zip(weights).map(|(value, weight)| value * weight).sum::<f64>() / weights.iter().sum::<f64>()
}

fn covariance(first: &[f64], second: &[f64], weights: &[f64]) -> f64 {
    let means = [mean(first, weights), mean(second, weights)];
    mean(&Vec::from_iter(first.iter().zip(second).map(|(a, b)| (a - means[0]) * (b - means[1]))), weights)
}
