//! Multinomial logistic regression with an L2 penalty, by Newton's method with conjugate gradients.

use faer::{Mat, zip};
use serde::{Deserialize, Serialize};

use super::classifier::TrainingData;
use super::{dot, has_finite_values};

const MAX_STEPS: usize = 100;
/// Fitting ends when a step is predicted to lower the loss by less than this share of it.
const TOLERANCE: f64 = 1e-14;

/// For each class, a weight for each input and then its intercept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Logistic(Vec<Vec<f64>>);

impl Logistic {
    pub fn fit(training: &TrainingData) -> Self {
        let rows = training.rows;
        let classes = training.class_weights.len();
        let inputs = rows[0].len();
        // Centring moves only the intercept, and makes the problem well conditioned.
        let mean = |at| rows.iter().map(|row| row[at]).sum::<f64>() / rows.len() as f64;
        let means: Vec<_> = (0..inputs).map(mean).collect();
        let centred = |row: usize, at| means.get(at).map_or(1.0, |mean| rows[row][at] - mean);
        let cost = |&label: &usize| training.settings.cost * training.class_weights[label];
        // scikit-learn gives two classes one set of weights. Here each has half of it, and so a quarter of its penalty.
        let penalty = if classes == 2 { 2.0 } else { 1.0 };
        let objective = PenalisedLoss {
            table: Mat::from_fn(rows.len(), inputs + 1, centred),
            labels: &training.labels,
            costs: training.labels.iter().map(cost).collect(),
            penalties: Mat::from_fn(inputs + 1, classes, |at, _| if at < inputs { penalty } else { 0.0 }),
        };
        let weights = objective.solve();
        let uncentred = |class| {
            let mut coefficients = weights.col_as_slice(class).to_vec();
            coefficients[inputs] -= dot(&coefficients[..inputs], &means);
            coefficients
        };
        Self((0..classes).map(uncentred).collect())
    }

    pub fn probabilities(&self, row: &[f64]) -> Vec<f64> {
        let mut logits: Vec<_> =
            self.0.iter().map(|coefficients| dot(&coefficients[..row.len()], row) + coefficients[row.len()]).collect();
        softmax(&mut logits);
        logits
    }

    pub fn is_valid(&self, inputs: usize, classes: usize) -> bool {
        self.0.len() == classes && self.0.iter().all(|coefficients| has_finite_values(coefficients, inputs + 1))
    }
}

/// Weights are inputs × classes, and probabilities are classes × rows.
struct PenalisedLoss<'a> {
    table: Mat<f64>,
    labels: &'a [usize],
    costs: Vec<f64>,
    penalties: Mat<f64>,
}

impl PenalisedLoss<'_> {
    fn solve(&self) -> Mat<f64> {
        let mut weights = Mat::zeros(self.penalties.nrows(), self.penalties.ncols());
        let (mut loss, mut probabilities) = self.loss(&weights);
        let squares = zip!(&self.table).map(|faer::unzip!(value)| value * value);
        for _ in 0..MAX_STEPS {
            let errors = self.by_row(|class, row| probabilities[(class, row)] - f64::from(self.labels[row] == class));
            let gradient = self.table.transpose() * errors + hadamard(&self.penalties, &weights);
            let variances = self.by_row(|class, row| probabilities[(class, row)] * (1.0 - probabilities[(class, row)]));
            let diagonal = squares.transpose() * variances + &self.penalties;
            let step = self.newton_step(&probabilities, &gradient, &diagonal);
            let predicted_decrease = inner(&gradient, &step);
            let is_worthwhile = predicted_decrease > TOLERANCE * loss;
            if !is_worthwhile {
                break;
            }
            let attempt = |halvings| {
                let length = 0.5_f64.powi(halvings);
                let moved = &weights - &step * length;
                let (lower, probabilities) = self.loss(&moved);
                (lower < loss - 1e-4 * length * predicted_decrease).then_some((moved, lower, probabilities))
            };
            // Backtracking line search with Armijo's condition.
            let Some(better) = (0..30).find_map(attempt) else { break };
            (weights, loss, probabilities) = better;
        }
        weights
    }

    /// The loss and the probabilities.
    fn loss(&self, weights: &Mat<f64>) -> (f64, Mat<f64>) {
        let mut probabilities = weights.transpose() * self.table.transpose();
        let mut loss = inner(weights, &hadamard(&self.penalties, weights)) / 2.0;
        for (row, (&label, cost)) in self.labels.iter().zip(&self.costs).enumerate() {
            let logit = probabilities[(label, row)];
            loss += cost * (softmax(probabilities.col_as_slice_mut(row)) - logit);
        }
        (loss, probabilities)
    }

    /// Solves Hessian × step = gradient approximately, by conjugate gradients with the Hessian's `diagonal` as
    /// preconditioner.
    fn newton_step(&self, probabilities: &Mat<f64>, gradient: &Mat<f64>, diagonal: &Mat<f64>) -> Mat<f64> {
        let preconditioner = zip!(diagonal).map(|faer::unzip!(value)| 1.0 / value.max(f64::EPSILON));
        let mut step = Mat::zeros(gradient.nrows(), gradient.ncols());
        let mut residual = gradient.clone();
        let mut direction = hadamard(&preconditioner, &residual);
        let mut size = inner(&residual, &direction);
        let enough = size * 1e-3;
        for _ in 0..2 * gradient.nrows() * gradient.ncols() {
            let moves = direction.transpose() * self.table.transpose();
            let mean = |row| dot(probabilities.col_as_slice(row), moves.col_as_slice(row));
            let means: Vec<_> = (0..self.labels.len()).map(mean).collect();
            let changes = self.by_row(|class, row| probabilities[(class, row)] * (moves[(class, row)] - means[row]));
            let hessian_times_direction = self.table.transpose() * changes + hadamard(&self.penalties, &direction);
            let length = size / inner(&direction, &hessian_times_direction);
            if size <= enough || !(0.0..f64::INFINITY).contains(&length) {
                break;
            }
            step += &direction * length;
            residual -= hessian_times_direction * length;
            let preconditioned = hadamard(&preconditioner, &residual);
            let before = std::mem::replace(&mut size, inner(&residual, &preconditioned));
            direction = preconditioned + direction * (size / before);
        }
        step
    }

    /// Rows × classes of a term times its row's cost.
    fn by_row(&self, term: impl Fn(usize, usize) -> f64) -> Mat<f64> {
        Mat::from_fn(self.labels.len(), self.penalties.ncols(), |row, class| self.costs[row] * term(class, row))
    }
}

fn hadamard(first: &Mat<f64>, second: &Mat<f64>) -> Mat<f64> {
    zip!(first, second).map(|faer::unzip!(a, b)| a * b)
}

fn inner(first: &Mat<f64>, second: &Mat<f64>) -> f64 {
    hadamard(first, second).sum()
}

/// Turns logits into probabilities, and gives the logarithm of the sum of their exponentials.
fn softmax(logits: &mut [f64]) -> f64 {
    let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    logits.iter_mut().for_each(|logit| *logit = (*logit - top).exp());
    let sum: f64 = logits.iter().sum();
    logits.iter_mut().for_each(|probability| *probability /= sum);
    top + sum.ln()
}
