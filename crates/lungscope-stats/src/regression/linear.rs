//! Linear, logistic and Cox regression on a few columns, by Newton's method.

use faer::linalg::solvers::{DenseSolveCore, Solve};
use faer::{Col, Mat, MatRef, Side};
use serde::{Deserialize, Serialize};
use statrs::distribution::ContinuousCDF;

use super::{Loss, Response};
use crate::Estimate;
use crate::estimate::{TAIL, student, training_inflation};

const ITERATIONS: usize = 100;
/// A step is halved at most this often.
const HALVINGS: i32 = 20;
/// Fitting ends when the loss falls by less than this share.
const TOLERANCE: f64 = 1e-10;
/// It keeps collinear covariates, such as the indicators of a category, from making a test's Hessian singular.
const SLIGHT_RIDGE: f64 = 1e-4;

/// A score that is a weighted sum of a row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinearModel {
    /// One for each column.
    pub weights: Vec<f64>,
    /// The score of a row of zeros.
    pub intercept: f64,
}

impl LinearModel {
    /// Minimises the summed loss plus `ridge` / 2 times the squared weights. Nothing without rows, or if that fails.
    pub fn fit(loss: Loss, rows: &[Vec<f64>], responses: &[Response], ridge: f64) -> Option<Self> {
        let mut weights = Vec::from_iter(NewtonFit::of(loss, rows, responses, ridge)?.weights.iter().copied());
        let intercept = if loss == Loss::Cox { 0.0 } else { weights.pop()? };
        Some(Self { weights, intercept })
    }

    /// The score of one row.
    pub fn score(&self, row: impl IntoIterator<Item = f64>) -> f64 {
        self.intercept + self.weights.iter().zip(row).map(|(weight, value)| weight * value).sum::<f64>()
    }
}

/// One column's coefficient, adjusted for the others, with Wald's interval and test.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Coefficient {
    /// For [`Loss::Squared`] the slope, and otherwise the odds ratio or the hazard ratio.
    #[serde(flatten)]
    pub effect: Estimate,
    /// Two-sided.
    pub p_value: f64,
    /// Whether the response rises with the column. For survival, whether the hazard does.
    pub is_positive: bool,
}

impl Coefficient {
    /// That of the first column, whose values are pooled over so many `folds` of a cross-validation.
    ///
    /// Nothing if the column is constant, or if there are not two informative rows for each column.
    pub fn of_first_column(loss: Loss, rows: &[Vec<f64>], responses: &[Response], folds: usize) -> Option<Self> {
        let informative = match loss {
            Loss::Logistic => {
                let positives = responses.iter().filter(|response| response.value > 0.0).count();
                positives.min(responses.len() - positives)
            }
            Loss::Squared | Loss::Cox => responses.iter().filter(|response| !response.is_censored).count(),
        };
        if informative < 2 * (rows.first()?.len() + 1) || rows.iter().all(|row| row[0] == rows[0][0]) {
            return None;
        }
        let fit = NewtonFit::of(loss, rows, responses, SLIGHT_RIDGE)?;
        let freedom = (rows.len() - fit.weights.nrows()) as f64;
        let (dispersion, distribution) = match loss {
            Loss::Squared => (2.0 * fit.loss / freedom, student(freedom)),
            Loss::Logistic | Loss::Cox => (1.0, student(f64::INFINITY)),
        };
        let weight = fit.weights[0];
        let error = (fit.covariance[(0, 0)] * dispersion * training_inflation(folds)).sqrt();
        let margin = distribution.inverse_cdf(1.0 - TAIL) * error;
        let effect = |weight: f64| {
            Some(if loss == Loss::Squared { weight } else { weight.exp() }).filter(|effect| effect.is_finite())
        };
        (error > 0.0).then(|| Self {
            effect: Estimate { value: effect(weight), low: effect(weight - margin), high: effect(weight + margin) },
            p_value: 2.0 * distribution.sf((weight / error).abs()),
            is_positive: weight > 0.0,
        })
    }
}

struct NewtonFit {
    /// The intercept is last. Cox's model has none.
    weights: Col<f64>,
    covariance: Mat<f64>,
    loss: f64,
}

impl NewtonFit {
    fn of(loss: Loss, rows: &[Vec<f64>], responses: &[Response], ridge: f64) -> Option<Self> {
        let width = rows.first()?.len();
        let columns = width + usize::from(loss != Loss::Cox);
        let table = Mat::from_fn(rows.len(), columns, |row, column| rows[row].get(column).copied().unwrap_or(1.0));
        let penalties = Col::from_fn(columns, |column| if column < width { ridge } else { 0.0 });
        let objective = Objective { loss, table: table.as_ref(), responses, penalties };
        let factor = |point: &Point| {
            let mut hessian = loss.hessian(table.as_ref(), &point.scores, responses);
            (0..columns).for_each(|column| hessian[(column, column)] += objective.penalties[column]);
            hessian.llt(Side::Lower).ok()
        };
        let step = |point: &Point| Some(factor(point)?.solve(&point.gradient));
        let best = objective.minimise(Col::zeros(columns), TOLERANCE, step)?;
        let covariance = factor(&best)?.inverse();
        Some(Self { loss: loss.with_gradient(&best.scores, responses).0, weights: best.weights, covariance })
    }
}

/// The penalised loss of a linear model.
pub(super) struct Objective<'a> {
    pub loss: Loss,
    pub table: MatRef<'a, f64>,
    pub responses: &'a [Response],
    /// The ridge on each weight.
    pub penalties: Col<f64>,
}

/// The objective at some weights.
pub(super) struct Point {
    pub weights: Col<f64>,
    pub gradient: Col<f64>,
    scores: Vec<f64>,
    value: f64,
}

impl Objective<'_> {
    fn at(&self, weights: Col<f64>) -> Point {
        let scores = Vec::from_iter((self.table * &weights).iter().copied());
        let (loss, by_score) = self.loss.with_gradient(&scores, self.responses);
        let shrinkage = Col::from_fn(weights.nrows(), |column| self.penalties[column] * weights[column]);
        Point {
            value: loss + weights.transpose() * &shrinkage / 2.0,
            gradient: self.table.transpose() * faer::ColRef::from_slice(&by_score) + shrinkage,
            weights,
            scores,
        }
    }

    /// Subtracts each `step` from the weights, halving it until the objective falls. Nothing if a step is not given.
    pub fn minimise(
        &self,
        start: Col<f64>,
        tolerance: f64,
        step: impl Fn(&Point) -> Option<Col<f64>>,
    ) -> Option<Point> {
        let mut point = self.at(start);
        for _ in 0..ITERATIONS {
            let step = step(&point)?;
            let mut trials = (0..HALVINGS).map(|halvings| self.at(&point.weights - &step * 0.5_f64.powi(halvings)));
            let Some(next) = trials.find(|next| next.value < point.value) else { break };
            let has_converged = point.value - next.value < tolerance * point.value.abs();
            point = next;
            if has_converged {
                break;
            }
        }
        Some(point)
    }
}
