//! The loss of a score for each case, and its first two derivatives.

use faer::{Mat, MatRef, Row};

/// What was observed of one case: a measurement, a time to an event, or 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Response {
    /// The number, or the time.
    pub value: f64,
    /// Whether follow-up ended at that time without the event.
    pub is_censored: bool,
}

impl Response {
    /// One that is not censored.
    pub fn observed(value: f64) -> Self {
        Self { value, is_censored: false }
    }
}

/// How scores are judged against responses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Half the squared error.
    Squared,
    /// The negative log-likelihood of responses of 0 or 1, where a score is a log-odds.
    Logistic,
    /// Cox's negative log partial likelihood, with Breslow's method for ties. A score is a log relative hazard.
    Cox,
}

impl Loss {
    /// The sum over the cases, and its derivative by each score.
    pub fn with_gradient(self, scores: &[f64], responses: &[Response]) -> (f64, Vec<f64>) {
        let pairs = scores.iter().zip(responses).map(|(&score, response)| (score, response.value));
        let (losses, gradient): (Vec<f64>, _) = match self {
            Self::Squared => pairs.map(|(score, value)| ((score - value).powi(2) / 2.0, score - value)).unzip(),
            Self::Logistic => {
                let softplus = |score: f64| score.max(0.0) + (-score.abs()).exp().ln_1p();
                pairs.map(|(score, value)| (softplus(score) - value * score, sigmoid(score) - value)).unzip()
            }
            Self::Cox => {
                let sets = RiskSets::new(scores, responses);
                let residual = |(expected, response): (&f64, &Response)| expected - f64::from(!response.is_censored);
                return (sets.loss, sets.expected.iter().zip(responses).map(residual).collect());
            }
        };
        (losses.iter().sum(), gradient)
    }

    /// The second derivatives by the weights of a linear model of `table` that gave these `scores`.
    pub(super) fn hessian(self, table: MatRef<f64>, scores: &[f64], responses: &[Response]) -> Mat<f64> {
        let weighted_products = |weights: &[f64]| {
            table.transpose()
                * Mat::from_fn(table.nrows(), table.ncols(), |row, column| weights[row] * table[(row, column)])
        };
        match self {
            Self::Squared => table.transpose() * table,
            Self::Logistic => {
                weighted_products(&Vec::from_iter(scores.iter().map(|&score| sigmoid(score) * sigmoid(-score))))
            }
            Self::Cox => {
                let sets = RiskSets::new(scores, responses);
                let mut hessian = weighted_products(&sets.expected);
                let mut sum = Row::<f64>::zeros(table.ncols());
                for time in &sets.times {
                    time.cases.iter().for_each(|&case| sum += table.row(case) * sets.hazards[case]);
                    if time.events > 0.0 {
                        hessian -= sum.transpose() * &sum * (time.events / time.hazard_at_risk.powi(2));
                    }
                }
                hessian
            }
        }
    }
}

fn sigmoid(score: f64) -> f64 {
    1.0 / (1.0 + (-score).exp())
}

/// The cases grouped by their time, the latest first.
pub(super) fn by_falling_time(responses: &[Response]) -> Vec<Vec<usize>> {
    let mut order = Vec::from_iter(0..responses.len());
    order.sort_by(|&a, &b| responses[b].value.total_cmp(&responses[a].value));
    order.chunk_by(|&a, &b| responses[a].value == responses[b].value).map(<[usize]>::to_vec).collect()
}

struct RiskSets {
    /// The latest first.
    times: Vec<TiedTime>,
    /// Each case's hazard, relative to the highest so that none overflows.
    hazards: Vec<f64>,
    /// Each case's expected number of events, by Breslow's estimator.
    expected: Vec<f64>,
    loss: f64,
}

struct TiedTime {
    cases: Vec<usize>,
    events: f64,
    hazard_at_risk: f64,
}

impl RiskSets {
    fn new(scores: &[f64], responses: &[Response]) -> Self {
        let highest = scores.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let hazards = Vec::from_iter(scores.iter().map(|score| (score - highest).exp().max(1e-100)));
        let mut times = Vec::new();
        let mut hazard_at_risk = 0.0;
        let mut loss = 0.0;
        for cases in by_falling_time(responses) {
            hazard_at_risk += cases.iter().map(|&case| hazards[case]).sum::<f64>();
            let events = cases.iter().filter(|&&case| !responses[case].is_censored);
            loss += events.clone().map(|&case| hazard_at_risk.ln() - (scores[case] - highest)).sum::<f64>();
            times.push(TiedTime { events: events.count() as f64, cases, hazard_at_risk });
        }
        let mut expected = vec![0.0; scores.len()];
        let mut baseline = 0.0;
        for time in times.iter().rev() {
            baseline += time.events / time.hazard_at_risk;
            time.cases.iter().for_each(|&case| expected[case] = hazards[case] * baseline);
        }
        Self { times, hazards, expected, loss }
    }
}
