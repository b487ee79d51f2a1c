//! LASSO by coordinate descent over an active set of columns.

use faer::{Col, ColRef, Mat, MatRef};

/// Descent ends when no weight moves further than this share of the penalty.
const TOLERANCE: f64 = 1e-6;
/// Nearly equal columns trade weight for ever, so one set of columns gets at most this many passes.
const MAX_PASSES: usize = 20_000;
/// How many columns join the set at a time.
const MAX_ENTERING: usize = 128;

/// Minimises |y − Xw|² / 2n + α|w|₁ for a centred `table`, given each column's covariance with y.
pub(super) fn weights(table: MatRef<f64>, covariances: ColRef<f64>, alpha: f64) -> Col<f64> {
    let rows = table.nrows() as f64;
    let mut weights = Col::<f64>::zeros(table.ncols());
    let mut active = Vec::new();
    // Each round lowers the loss, so an active set can recur only through rounding error.
    for _ in 0..table.ncols() {
        let residual_covariances = covariances - table.transpose() * (table * &weights) / rows;
        let violates_optimality = |column: &usize| {
            residual_covariances[*column].abs() > alpha * (1.0 + TOLERANCE) && !active.contains(column)
        };
        let mut entering: Vec<_> = (0..table.ncols()).filter(violates_optimality).collect();
        if entering.is_empty() {
            break;
        }
        entering.sort_by(|&a, &b| residual_covariances[b].abs().total_cmp(&residual_covariances[a].abs()));
        active.retain(|&column| weights[column] != 0.0);
        active.extend(entering.into_iter().take(MAX_ENTERING));

        let chosen = Mat::from_fn(table.nrows(), active.len(), |row, at| table[(row, active[at])]);
        let gram = chosen.transpose() * &chosen / rows;
        let mut residual_covariances: Vec<f64> = active.iter().map(|&column| residual_covariances[column]).collect();
        for _ in 0..MAX_PASSES {
            let mut largest_step: f64 = 0.0;
            for (at, &column) in active.iter().enumerate() {
                let unpenalised = residual_covariances[at] + gram[(at, at)] * weights[column];
                let weight = (unpenalised.abs() - alpha).max(0.0).copysign(unpenalised) / gram[(at, at)];
                let step = weight - std::mem::replace(&mut weights[column], weight);
                if step != 0.0 {
                    residual_covariances
                        .iter_mut()
                        .zip(gram.col_as_slice(at))
                        .for_each(|(covariance, product)| *covariance -= step * product);
                    largest_step = largest_step.max(step.abs());
                }
            }
            if largest_step <= TOLERANCE * alpha {
                break;
            }
        }
    }
    weights
}
