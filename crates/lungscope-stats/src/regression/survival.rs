//! The Kaplan-Meier estimator and the log-rank test.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, Side};
use serde::{Deserialize, Serialize};
use statrs::distribution::{ChiSquared, ContinuousCDF};

use super::Response;
use super::loss::by_falling_time;
use crate::estimate::training_inflation;

/// A survival curve.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct KaplanMeier {
    /// Each time at which follow-up ended for someone, in rising order, with the estimated survival just after it.
    pub steps: Vec<[f64; 2]>,
}

impl KaplanMeier {
    /// From one response for each patient.
    pub fn of(responses: &[Response]) -> Self {
        Self::estimate(responses, |at_risk, events, _| 1.0 - events / at_risk)
    }

    /// The probability of not yet being censored. Events come before any censoring at the same time.
    pub(super) fn of_censoring(responses: &[Response]) -> Self {
        Self::estimate(responses, |at_risk, events, censored| 1.0 - censored / (at_risk - events).max(1.0))
    }

    /// `factor` takes the numbers at risk, with the event and censored.
    fn estimate(responses: &[Response], factor: impl Fn(f64, f64, f64) -> f64) -> Self {
        let mut at_risk = responses.len() as f64;
        let mut survival = 1.0;
        let mut steps = Vec::new();
        for tied in by_falling_time(responses).into_iter().rev() {
            let censored = tied.iter().filter(|&&case| responses[case].is_censored).count() as f64;
            survival *= factor(at_risk, tied.len() as f64 - censored, censored);
            at_risk -= tied.len() as f64;
            steps.push([responses[tied[0]].value, survival]);
        }
        Self { steps }
    }

    /// The estimate just after `time`.
    pub fn at(&self, time: f64) -> f64 {
        self.steps[..self.steps.partition_point(|step| step[0] <= time)].last().map_or(1.0, |step| step[1])
    }
}

/// The p-value for equal survival in all `groups`, which are numbered from zero and pooled over so many `folds`.
///
/// Nothing unless two groups are at risk at some event.
pub fn log_rank(responses: &[Response], groups: &[usize], folds: usize) -> Option<f64> {
    let count = groups.iter().max()? + 1;
    let mut at_risk = Col::<f64>::zeros(count);
    let mut excess = Col::<f64>::zeros(count);
    let mut covariance = Mat::<f64>::zeros(count, count);
    for tied in by_falling_time(responses) {
        tied.iter().for_each(|&case| at_risk[groups[case]] += 1.0);
        let events = Vec::from_iter(tied.iter().filter(|&&case| !responses[case].is_censored));
        events.iter().for_each(|&&case| excess[groups[case]] += 1.0);
        let total = at_risk.sum();
        let deaths = events.len() as f64;
        let shares = &at_risk / total;
        excess -= &shares * deaths;
        let spread = deaths * (total - deaths) / (total - 1.0).max(1.0);
        covariance += Mat::from_fn(count, count, |a, b| spread * shares[a] * (f64::from(a == b) - shares[b]));
    }
    // The groups' excesses add up to zero, so one is left out.
    let free = Vec::from_iter((0..count).filter(|&group| covariance[(group, group)] > 0.0).skip(1));
    let distribution = ChiSquared::new(free.len() as f64).ok()?;
    let excess = Col::from_fn(free.len(), |group| excess[free[group]]);
    let covariance = Mat::from_fn(free.len(), free.len(), |a, b| covariance[(free[a], free[b])]);
    let statistic = excess.transpose() * covariance.llt(Side::Lower).ok()?.solve(&excess);
    Some(distribution.sf(statistic / training_inflation(folds)))
}
