//! Principal component analysis.

use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::triangular::matmul;
use faer::{Accum, Mat, MatRef, Par, Side};
use rayon::prelude::*;

use super::{FitError, argmax_abs};

/// A component with less of the total variance than this is rounding.
const MIN_SHARE: f64 = 1e-12;
/// The products are summed in this many parts on any number of threads, so that the result does not depend on it.
const PARTS: usize = 4;

/// The leading principal axes of a table.
pub(crate) struct Pca {
    /// One unit axis a column, in falling order of variance.
    pub axes: Mat<f64>,
}

impl Pca {
    /// The fewest axes of a centred `table` that explain more than the given share of its variance.
    pub fn of(table: MatRef<f64>, variance: f64) -> Result<Self, FitError> {
        // XᵀX and XXᵀ have the same eigenvalues, so the smaller serves.
        let wide = table.ncols() > table.nrows();
        let products = gram_matrix(if wide { table.transpose() } else { table });
        let eigen = products.self_adjoint_eigen(Side::Lower).map_err(|_| FitError::NoSpread)?;
        let values = eigen.S().column_vector().reverse_rows();
        let vectors = eigen.U().reverse_cols();
        let total = values.sum();
        let mut explained = 0.0;
        let mut count = 0;
        for &value in values.iter() {
            let is_needed = explained <= variance * total && value > MIN_SHARE * total;
            if !is_needed {
                break;
            }
            explained += value;
            count += 1;
        }
        let leading = vectors.subcols(0, count);
        if !wide {
            return Ok(Self { axes: leading.to_owned() });
        }
        let scaled = Mat::from_fn(leading.nrows(), leading.ncols(), |row, at| leading[(row, at)] / values[at].sqrt());
        Ok(Self { axes: table.transpose() * scaled })
    }

    /// One axis, with its sign chosen as in scikit-learn so that its largest entry is positive.
    pub fn axis(&self, at: usize) -> Vec<f32> {
        let axis = self.axes.col(at);
        let sign = axis[argmax_abs(axis.iter().copied())].signum();
        axis.iter().map(|&weight| (sign * weight) as f32).collect()
    }
}

/// The lower triangle of XᵀX.
fn gram_matrix(table: MatRef<f64>) -> Mat<f64> {
    let edge = |part: usize| part * table.nrows() / PARTS;
    let product = |part: usize| {
        let rows = table.subrows(edge(part), edge(part + 1) - edge(part));
        let mut sum = Mat::zeros(table.ncols(), table.ncols());
        matmul(&mut sum, TriangularLower, Accum::Add, rows.transpose(), Rectangular, rows, Rectangular, 1.0, Par::Seq);
        sum
    };
    let parts: Vec<_> = (0..PARTS).into_par_iter().map(product).collect();
    parts.into_iter().reduce(|sum, part| sum + part).expect("there is more than one part")
}
