//! Calibration slope and intercept: logistic regressions of the outcome on the logit of its probability.
//!
//! Their intervals are Wald's. A bootstrap would fit each regression again thousands of times, and would have no answer
//! in the replicates that happen to be separable.

use serde::{Deserialize, Serialize};
use statrs::distribution::ContinuousCDF;

use crate::Estimate;
use crate::bootstrap::{PatientIndex, Patients};
use crate::estimate::{TAIL, student};
use crate::forecasts::Forecast;

/// A probability is kept this far from 0 and 1, whose logits are infinite. Dropping such cases instead would hide the
/// worst errors that a model can make.
const CLIP: f64 = 1e-6;
/// A fit ends when the next step, in standard errors and squared, is below this.
const TOLERANCE: f64 = 1e-12;
const MOST_STEPS: usize = 100;
const MOST_HALVINGS: i32 = 60;

/// How one class's probabilities would have to change to match the outcomes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Calibration {
    /// Ideally 1, and below it where probabilities are too extreme. It is undefined where they separate the class from
    /// the rest, as the fit then has no limit.
    pub slope: Estimate,
    /// With the slope held at 1, which is calibration in the large. Ideally 0, and below it where probabilities are too
    /// high.
    pub intercept: Estimate,
    /// How many probabilities were within a millionth of 0 or 1, and were moved to that distance.
    pub clipped: usize,
}

impl Calibration {
    /// `smaller_side` is the number of patients with the class or without it, whichever is less.
    pub(crate) fn of(forecasts: &[Forecast], patients: &Patients, smaller_side: f64) -> Self {
        let clipped = forecasts.iter().filter(|case| !(CLIP..=1.0 - CLIP).contains(&case.probability)).count();
        // With nothing but 0 and 1, a fit would measure the clipping and not the model.
        if smaller_side < 2.0 || clipped == forecasts.len() {
            return Self { clipped, ..Self::default() };
        }
        let cases: Vec<Case> = forecasts.iter().map(Case::new).collect();
        let t = student(smaller_side.min(patients.effective()) - 1.0).inverse_cdf(1.0 - TAIL);
        let estimate = |fit: Option<Fit>, term: Term| {
            let Some(fit) = fit else { return Estimate::default() };
            let value = fit.coefficients[term as usize];
            let margin = t * (patients.training_inflation() * fit.variance(term, &cases, patients.count)).sqrt();
            Estimate { value: Some(value), low: Some(value - margin), high: Some(value + margin) }
        };
        let in_the_large = Fit::at([0.0, 1.0], &cases).maximise(Term::Intercept, &cases);
        let with_slope = match in_the_large {
            Some(start) if overlap(&cases) => start.maximise(Term::Slope, &cases),
            _ => None,
        };
        Self { slope: estimate(with_slope, Term::Slope), intercept: estimate(in_the_large, Term::Intercept), clipped }
    }
}

struct Case {
    logit: f64,
    /// 1 for the class, and 0 for any other.
    outcome: f64,
    patient: PatientIndex,
}

impl Case {
    fn new(forecast: &Forecast) -> Self {
        let probability = forecast.probability.clamp(CLIP, 1.0 - CLIP);
        let logit = (probability / (1.0 - probability)).ln();
        Self { logit, outcome: f64::from(forecast.is_positive), patient: forecast.patient }
    }
}

/// Whether no threshold has all positives on one side and all negatives on the other. Only then is the slope finite.
fn overlap(cases: &[Case]) -> bool {
    let mut lowest = [f64::INFINITY; 2];
    let mut highest = [f64::NEG_INFINITY; 2];
    for case in cases {
        let side = usize::from(case.outcome > 0.0);
        lowest[side] = lowest[side].min(case.logit);
        highest[side] = highest[side].max(case.logit);
    }
    lowest[0] < highest[1] && lowest[1] < highest[0]
}

/// What a regression estimates. For the intercept the slope is held; for the slope both are free.
#[derive(Clone, Copy)]
enum Term {
    Intercept,
    Slope,
}

/// The log-likelihood and its derivatives at one intercept and slope.
#[derive(Clone, Copy, Default)]
struct Fit {
    coefficients: [f64; 2],
    log_likelihood: f64,
    gradient: [f64; 2],
    /// Fisher's information: of the intercept, of both together, and of the slope.
    information: [f64; 3],
}

impl Fit {
    fn at(coefficients: [f64; 2], cases: &[Case]) -> Self {
        let mut fit = Self { coefficients, ..Self::default() };
        // Each factor is at most 2, so one logarithm serves a whole chunk.
        for chunk in cases.chunks(512) {
            let mut product = 1.0;
            for &Case { logit, outcome, .. } in chunk {
                let linear = coefficients[0] + coefficients[1] * logit;
                // The odds of the less likely outcome, which cannot overflow.
                let odds = (-linear.abs()).exp();
                let likelier = 1.0 / (1.0 + odds);
                let residual = outcome - if linear < 0.0 { odds * likelier } else { likelier };
                let weight = odds * likelier * likelier;
                product *= 1.0 + odds;
                fit.log_likelihood += outcome * linear - linear.max(0.0);
                fit.gradient[0] += residual;
                fit.gradient[1] += residual * logit;
                fit.information[0] += weight;
                fit.information[1] += weight * logit;
                fit.information[2] += weight * logit * logit;
            }
            fit.log_likelihood -= f64::ln(product);
        }
        fit
    }

    /// The inverse of the information, which is zero for a slope that is held. `None` if it has no inverse.
    fn covariance(&self, term: Term) -> Option<[[f64; 2]; 2]> {
        let [intercept, both, slope] = self.information;
        let (determinant, adjugate) = match term {
            Term::Intercept => (intercept, [[1.0, 0.0], [0.0, 0.0]]),
            Term::Slope => (intercept * slope - both * both, [[slope, -both], [-both, intercept]]),
        };
        (determinant > 0.0).then(|| adjugate.map(|row| row.map(|entry| entry / determinant)))
    }

    /// Newton's method. A full step overshoots from a badly calibrated start, so it is halved until it gains.
    fn maximise(mut self, term: Term, cases: &[Case]) -> Option<Self> {
        for _ in 0..MOST_STEPS {
            let step = self.covariance(term)?.map(|row| dot(row, self.gradient));
            let expected_gain = dot(step, self.gradient);
            if expected_gain < TOLERANCE {
                return Some(self);
            }
            let rounding = 1e-10 * (1.0 + self.log_likelihood.abs());
            self = (0..MOST_HALVINGS).find_map(|halvings| {
                let length = 0.5_f64.powi(halvings);
                let next = Self::at([0, 1].map(|index| self.coefficients[index] + length * step[index]), cases);
                (next.log_likelihood - self.log_likelihood > 0.1 * length * expected_gain - rounding).then_some(next)
            })?;
        }
        None
    }

    /// The sandwich variance with each patient as a cluster, or the model's own if that is larger. The sandwich alone
    /// collapses when a confident model happens to make no mistake.
    fn variance(&self, term: Term, cases: &[Case], patients: usize) -> f64 {
        let covariance = self.covariance(term).expect("a fit ends only where it has one")[term as usize];
        let mut influence = vec![0.0; patients];
        for case in cases {
            let fitted = 1.0 / (1.0 + (-dot(self.coefficients, [1.0, case.logit])).exp());
            influence[case.patient as usize] += (case.outcome - fitted) * dot(covariance, [1.0, case.logit]);
        }
        let clusters = patients as f64;
        let sandwich = influence.iter().map(|part| part * part).sum::<f64>() * clusters / (clusters - 1.0);
        sandwich.max(covariance[term as usize])
    }
}

fn dot(a: [f64; 2], b: [f64; 2]) -> f64 {
    a[0] * b[0] + a[1] * b[1]
}
