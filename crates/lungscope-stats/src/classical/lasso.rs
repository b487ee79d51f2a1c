//! LASSO by coordinate descent over a growing set of columns.

use faer::{Col, ColRef, Mat, MatRef};

/// Descent ends when no weight moves further than this share of the penalty.
const TOLERANCE: f64 = 1e-6;
/// Nearly equal columns trade weight for ever, so one set of columns gets only so many passes.
const MOST_PASSES: usize = 20_000;
/// How many columns join the set at a time.
const NEWCOMERS: usize = 128;

/// Minimises |y − Xw|² / 2n + α|w|₁ for a centred `table`, given each column's covariance with y.
pub(super) fn weights(table: MatRef<f64>, covariances: ColRef<f64>, alpha: f64) -> Col<f64> {
    let rows = table.nrows() as f64;
    let mut weights = Col::<f64>::zeros(table.ncols());
    let mut set = Vec::new();
    // Each round lowers the loss, and only rounding could bring a set back.
    for _ in 0..table.ncols() {
        let pull = covariances - table.transpose() * (table * &weights) / rows;
        let wanting = |column: &usize| pull[*column].abs() > alpha * (1.0 + TOLERANCE) && !set.contains(column);
        let mut newcomers: Vec<_> = (0..table.ncols()).filter(wanting).collect();
        if newcomers.is_empty() {
            break;
        }
        newcomers.sort_by(|&a, &b| pull[b].abs().total_cmp(&pull[a].abs()));
        set.retain(|&column| weights[column] != 0.0);
        set.extend(newcomers.into_iter().take(NEWCOMERS));

        let chosen = Mat::from_fn(table.nrows(), set.len(), |row, at| table[(row, set[at])]);
        let products = chosen.transpose() * &chosen / rows;
        let mut pull: Vec<f64> = set.iter().map(|&column| pull[column]).collect();
        for _ in 0..MOST_PASSES {
            let mut longest: f64 = 0.0;
            for (at, &column) in set.iter().enumerate() {
                let free = pull[at] + products[(at, at)] * weights[column];
                let weight = (free.abs() - alpha).max(0.0).copysign(free) / products[(at, at)];
                let step = weight - std::mem::replace(&mut weights[column], weight);
                if step != 0.0 {
                    pull.iter_mut().zip(products.col_as_slice(at)).for_each(|(pull, product)| *pull -= step * product);
                    longest = longest.max(step.abs());
                }
            }
            if longest <= TOLERANCE * alpha {
                break;
            }
        }
    }
    weights
}
