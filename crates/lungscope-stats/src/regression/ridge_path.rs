//! Ridge regression on many columns, at a range of penalties.

use faer::{Col, Mat};
use rayon::prelude::*;

use super::linear::{Objective, Point};
use super::{LinearModel, Loss, Response};
use crate::classical::Pca;

/// The first penalty for each case is the table's total variance, and each is this share of the one before.
const PENALTY_RATIO: f64 = 0.4;
const PENALTIES: i32 = 13;
const VARIANCE_KEPT: f64 = 0.9999;
const TOLERANCE: f64 = 1e-5;

/// For each of the `subsets` of the rows, a model at each penalty, the strongest first.
///
/// A model's mean score over all rows is zero, so a numeric response must be centred. Nothing if no column varies.
pub fn ridge_paths(
    loss: Loss,
    rows: &[Vec<f32>],
    responses: &[Response],
    subsets: &[Vec<usize>],
) -> Option<Vec<Vec<LinearModel>>> {
    let width = rows.first()?.len();
    let means =
        Col::from_fn(width, |column| rows.iter().map(|row| f64::from(row[column])).sum::<f64>() / rows.len() as f64);
    let centred = Mat::from_fn(rows.len(), width, |row, column| f64::from(rows[row][column]) - means[column]);
    // In principal components the Hessian is nearly diagonal, so its diagonal serves for Newton's steps.
    let axes = Pca::of(centred.as_ref(), VARIANCE_KEPT).ok().filter(|pca| pca.axes.ncols() > 0)?.axes;
    let components = &centred * &axes;
    let count = axes.ncols();

    let path = |subset: &Vec<usize>| {
        let table = Mat::from_fn(subset.len(), count, |row, column| components[(subset[row], column)]);
        let responses = Vec::from_iter(subset.iter().map(|&row| responses[row]));
        let observed = responses.iter().filter(|response| !response.is_censored).count().max(1) as f64;
        let curvature =
            Col::from_fn(count, |column| table.col(column).squared_norm_l2() * observed / subset.len() as f64);
        let mut weights = Col::zeros(count);
        let mut models = Vec::new();
        for index in 0..PENALTIES {
            let penalty = curvature.sum() * PENALTY_RATIO.powi(index);
            let objective =
                Objective { loss, table: table.as_ref(), responses: &responses, penalties: Col::full(count, penalty) };
            let step = |point: &Point| {
                Some(Col::from_fn(count, |column| point.gradient[column] / (curvature[column] + penalty)))
            };
            weights = objective.minimise(weights, TOLERANCE, step)?.weights;
            let of_columns = &axes * &weights;
            models.push(LinearModel {
                intercept: -(means.transpose() * &of_columns),
                weights: of_columns.iter().copied().collect(),
            });
        }
        Some(models)
    };
    subsets.par_iter().map(path).collect()
}
