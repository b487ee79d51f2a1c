//! The Mahalanobis distance of a feature vector from the training features, with Ledoit-Wolf shrinkage.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::triangular::matmul;
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::{Accum, Mat, MatRef, Par};

/// Rows in one matrix product, which bounds the working memory.
const BLOCK_ROWS: usize = 512;
/// Ledoit and Wolf's estimate is zero for two rows, which would leave no inverse.
const MIN_SHRINKAGE: f64 = 1e-6;

/// Why a [`ShrunkGaussian`] could not be made.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum GaussianError {
    /// The numbers do not form a matrix of the stated width.
    #[error("{values} values do not form the expected matrix of {width} columns")]
    Shape {
        /// How many numbers there were.
        values: usize,
        /// The stated width.
        width: usize,
    },
    /// A number is NaN or infinite.
    #[error("a value is not a finite number")]
    NotFinite,
    /// There are fewer than two different rows.
    #[error("at least two different rows are needed")]
    NoSpread,
}

/// A Gaussian whose covariance is shrunk towards a sphere by Ledoit and Wolf's rule, as in scikit-learn, so that it
/// can be fitted to fewer rows than columns. All its work is done on the calling thread.
#[derive(Clone, Debug, PartialEq)]
pub struct ShrunkGaussian {
    mean: Vec<f32>,
    whitening: Vec<f32>,
}

impl ShrunkGaussian {
    /// Fits row-major `rows` of `width` columns.
    ///
    /// # Errors
    /// If they are not whole rows, hold a value that is not finite, or are all the same.
    pub fn fit(rows: &[f32], width: usize) -> Result<Self, GaussianError> {
        if width == 0 || !rows.len().is_multiple_of(width) {
            return Err(GaussianError::Shape { values: rows.len(), width });
        }
        check_finite(rows)?;
        if rows.chunks_exact(width).all(|row| row == &rows[..width]) {
            return Err(GaussianError::NoSpread);
        }
        let mut mean = vec![0.0; width];
        for row in rows.chunks_exact(width) {
            mean.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        mean.iter_mut().for_each(|sum| *sum /= (rows.len() / width) as f64);

        let mut factor = shrunk_covariance(rows, &mean);
        let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f64>(width, Par::Seq, Default::default()));
        let stack = MemStack::new(&mut scratch);
        cholesky_in_place(factor.as_mut(), Default::default(), Par::Seq, stack, Default::default())
            .map_err(|_| GaussianError::NoSpread)?;
        let mut inverse = Mat::zeros(width, width);
        invert_lower_triangular(inverse.as_mut(), factor.as_ref(), Par::Seq);

        let whitening = inverse.row_iter().flat_map(|row| row.iter().map(|&value| value as f32)).collect();
        Self::from_parts(mean.iter().map(|&value| value as f32).collect(), whitening)
    }

    /// Restores a Gaussian from its [`mean`](Self::mean) and [`whitening`](Self::whitening).
    ///
    /// # Errors
    /// If their sizes disagree or a value is not finite.
    pub fn from_parts(mean: Vec<f32>, whitening: Vec<f32>) -> Result<Self, GaussianError> {
        if mean.is_empty() || mean.len().checked_pow(2) != Some(whitening.len()) {
            return Err(GaussianError::Shape { values: whitening.len(), width: mean.len() });
        }
        check_finite(&mean)?;
        check_finite(&whitening)?;
        Ok(Self { mean, whitening })
    }

    /// The mean row.
    pub fn mean(&self) -> &[f32] {
        &self.mean
    }

    /// The lower triangular W, width × width and row-major, for which W (x − mean) has unit covariance.
    pub fn whitening(&self) -> &[f32] {
        &self.whitening
    }

    /// The Mahalanobis distance, not squared, of each of the row-major `rows`.
    ///
    /// # Panics
    /// If they are not whole rows of the fitted width.
    pub fn distances(&self, rows: &[f32]) -> Vec<f32> {
        let width = self.mean.len();
        assert!(rows.len().is_multiple_of(width), "rows of the fitted width");
        let whitening = MatRef::from_row_major_slice(&self.whitening, width, width);
        let mut distances = Vec::with_capacity(rows.len() / width);
        for block in rows.chunks(BLOCK_ROWS * width) {
            let centred = Mat::from_fn(width, block.len() / width, |at, row| block[row * width + at] - self.mean[at]);
            let mut white = Mat::zeros(width, centred.ncols());
            matmul(
                &mut white,
                Rectangular,
                Accum::Replace,
                whitening,
                TriangularLower,
                &centred,
                Rectangular,
                1.0,
                Par::Seq,
            );
            distances.extend(white.col_iter().map(|column| column.norm_l2()));
        }
        distances
    }
}

fn check_finite(values: &[f32]) -> Result<(), GaussianError> {
    values.iter().all(|value| value.is_finite()).then_some(()).ok_or(GaussianError::NotFinite)
}

/// The lower triangle of the Ledoit-Wolf covariance.
fn shrunk_covariance(rows: &[f32], mean: &[f64]) -> Mat<f64> {
    let width = mean.len();
    let count = (rows.len() / width) as f64;
    let mut covariance = Mat::<f64>::zeros(width, width);
    let mut fourth_moment = 0.0;
    for block in rows.chunks(BLOCK_ROWS * width) {
        let centred = Mat::from_fn(width, block.len() / width, |at, row| f64::from(block[row * width + at]) - mean[at]);
        fourth_moment += centred.col_iter().map(|row| row.squared_norm_l2().powi(2)).sum::<f64>() / count;
        let left = centred.as_ref();
        let right = centred.transpose();
        matmul(
            &mut covariance,
            TriangularLower,
            Accum::Add,
            left,
            Rectangular,
            right,
            Rectangular,
            1.0 / count,
            Par::Seq,
        );
    }
    let diagonal = covariance.diagonal().column_vector();
    let variance = diagonal.sum() / width as f64;
    let squared_norm = 2.0 * covariance.squared_norm_l2() - diagonal.squared_norm_l2();

    let sampling_error = (fourth_moment - squared_norm) / count;
    let from_sphere = squared_norm - width as f64 * variance * variance;
    let shrinkage = if sampling_error < from_sphere { (sampling_error / from_sphere).max(MIN_SHRINKAGE) } else { 1.0 };
    covariance *= faer::Scale(1.0 - shrinkage);
    (0..width).for_each(|at| covariance[(at, at)] += shrinkage * variance);
    covariance
}
