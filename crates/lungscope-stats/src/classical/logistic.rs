//! Multinomial logistic regression with an L2 penalty, by Newton's method with conjugate gradients.

use faer::{Mat, zip};
use serde::{Deserialize, Serialize};

use super::classifier::Training;
use super::{dot, whole};

const MOST_STEPS: usize = 100;
/// Fitting ends when a step promises to lower the loss by less than this share of it.
const TOLERANCE: f64 = 1e-14;

/// For each class, a weight for each input and then its intercept.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Logistic(Vec<Vec<f64>>);

impl Logistic {
    pub fn fit(training: &Training) -> Self {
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
        let problem = Problem {
            table: Mat::from_fn(rows.len(), inputs + 1, centred),
            labels: &training.labels,
            costs: training.labels.iter().map(cost).collect(),
            penalties: Mat::from_fn(inputs + 1, classes, |at, _| if at < inputs { penalty } else { 0.0 }),
        };
        let weights = problem.solve();
        let uncentred = |class| {
            let mut own = weights.col_as_slice(class).to_vec();
            own[inputs] -= dot(&own[..inputs], &means);
            own
        };
        Self((0..classes).map(uncentred).collect())
    }

    pub fn probabilities(&self, row: &[f64]) -> Vec<f64> {
        let mut logits: Vec<_> = self.0.iter().map(|own| dot(&own[..row.len()], row) + own[row.len()]).collect();
        softmax(&mut logits);
        logits
    }

    pub fn fits(&self, inputs: usize, classes: usize) -> bool {
        self.0.len() == classes && self.0.iter().all(|own| whole(own, inputs + 1))
    }
}

/// Weights are inputs × classes, and probabilities are classes × rows.
struct Problem<'a> {
    table: Mat<f64>,
    labels: &'a [usize],
    costs: Vec<f64>,
    penalties: Mat<f64>,
}

impl Problem<'_> {
    fn solve(&self) -> Mat<f64> {
        let mut weights = Mat::zeros(self.penalties.nrows(), self.penalties.ncols());
        let (mut loss, mut shares) = self.loss(&weights);
        let squares = zip!(&self.table).map(|faer::unzip!(value)| value * value);
        for _ in 0..MOST_STEPS {
            let errors = self.by_row(|class, row| shares[(class, row)] - f64::from(self.labels[row] == class));
            let gradient = self.table.transpose() * errors + times(&self.penalties, &weights);
            let spread = self.by_row(|class, row| shares[(class, row)] * (1.0 - shares[(class, row)]));
            let diagonal = squares.transpose() * spread + &self.penalties;
            let step = self.newton_step(&shares, &gradient, &diagonal);
            let promise = inner(&gradient, &step);
            let attempt = |halvings| {
                let length = 0.5_f64.powi(halvings);
                let moved = &weights - &step * length;
                let (lower, shares) = self.loss(&moved);
                (lower < loss - 1e-4 * length * promise).then_some((moved, lower, shares))
            };
            let Some(better) = (0..30).take_while(|_| promise > TOLERANCE * loss).find_map(attempt) else { break };
            (weights, loss, shares) = better;
        }
        weights
    }

    /// The loss and the probabilities.
    fn loss(&self, weights: &Mat<f64>) -> (f64, Mat<f64>) {
        let mut shares = weights.transpose() * self.table.transpose();
        let mut loss = inner(weights, &times(&self.penalties, weights)) / 2.0;
        for (row, (&label, cost)) in self.labels.iter().zip(&self.costs).enumerate() {
            let logit = shares[(label, row)];
            loss += cost * (softmax(shares.col_as_slice_mut(row)) - logit);
        }
        (loss, shares)
    }

    /// Roughly the gradient over the Hessian, whose `diagonal` evens out the scales of the inputs.
    fn newton_step(&self, shares: &Mat<f64>, gradient: &Mat<f64>, diagonal: &Mat<f64>) -> Mat<f64> {
        let evening = zip!(diagonal).map(|faer::unzip!(value)| 1.0 / value.max(f64::EPSILON));
        let mut step = Mat::zeros(gradient.nrows(), gradient.ncols());
        let mut left = gradient.clone();
        let mut direction = times(&evening, &left);
        let mut size = inner(&left, &direction);
        let enough = size * 1e-3;
        for _ in 0..2 * gradient.nrows() * gradient.ncols() {
            let moves = direction.transpose() * self.table.transpose();
            let mean = |row| dot(shares.col_as_slice(row), moves.col_as_slice(row));
            let means: Vec<_> = (0..self.labels.len()).map(mean).collect();
            let changes = self.by_row(|class, row| shares[(class, row)] * (moves[(class, row)] - means[row]));
            let curved = self.table.transpose() * changes + times(&self.penalties, &direction);
            let length = size / inner(&direction, &curved);
            if size <= enough || !(0.0..f64::INFINITY).contains(&length) {
                break;
            }
            step += &direction * length;
            left -= curved * length;
            let evened = times(&evening, &left);
            let before = std::mem::replace(&mut size, inner(&left, &evened));
            direction = evened + direction * (size / before);
        }
        step
    }

    /// Rows × classes of a term times its row's cost.
    fn by_row(&self, term: impl Fn(usize, usize) -> f64) -> Mat<f64> {
        Mat::from_fn(self.labels.len(), self.penalties.ncols(), |row, class| self.costs[row] * term(class, row))
    }
}

fn times(first: &Mat<f64>, second: &Mat<f64>) -> Mat<f64> {
    zip!(first, second).map(|faer::unzip!(a, b)| a * b)
}

fn inner(first: &Mat<f64>, second: &Mat<f64>) -> f64 {
    times(first, second).sum()
}

/// Turns logits into probabilities, and gives the logarithm of the sum of their exponentials.
fn softmax(logits: &mut [f64]) -> f64 {
    let top = logits.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    logits.iter_mut().for_each(|logit| *logit = (*logit - top).exp());
    let sum: f64 = logits.iter().sum();
    logits.iter_mut().for_each(|share| *share /= sum);
    top + sum.ln()
}
