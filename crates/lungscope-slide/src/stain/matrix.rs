//! Arithmetic on three-channel colours.

use std::array::from_fn;

pub(super) type Vector = [f64; 3];
/// Row by row.
pub(super) type Matrix = [Vector; 3];

pub(super) fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

pub(super) fn cross(a: Vector, b: Vector) -> Vector {
    from_fn(|i| a[(i + 1) % 3] * b[(i + 2) % 3] - a[(i + 2) % 3] * b[(i + 1) % 3])
}

pub(super) fn unit(a: Vector) -> Vector {
    a.map(|value| value / dot(a, a).sqrt())
}

pub(super) fn times(matrix: Matrix, vector: Vector) -> Vector {
    matrix.map(|row| dot(row, vector))
}

pub(super) fn transpose(matrix: Matrix) -> Matrix {
    from_fn(|i| matrix.map(|row| row[i]))
}

/// `left` × the diagonal matrix of `gains` × `right`.
pub(super) fn product(left: Matrix, gains: Vector, right: Matrix) -> Matrix {
    left.map(|row| times(transpose(right), from_fn(|i| row[i] * gains[i])))
}

pub(super) fn inverse([a, b, c]: Matrix) -> Matrix {
    let determinant = dot(a, cross(b, c));
    transpose([cross(b, c), cross(c, a), cross(a, b)]).map(|row| row.map(|value| value / determinant))
}

/// The matrix whose columns are two stains and the direction that neither explains.
pub(super) fn stain_basis([first, second]: [Vector; 2]) -> Matrix {
    transpose([first, second, unit(cross(first, second))])
}

/// The mean and the covariance.
pub(super) fn moments(samples: &[Vector]) -> (Vector, Matrix) {
    let count = samples.len() as f64;
    let mean: Vector = from_fn(|i| samples.iter().map(|sample| sample[i]).sum::<f64>() / count);
    let spread = |i: usize, j: usize| samples.iter().map(|x| (x[i] - mean[i]) * (x[j] - mean[j])).sum::<f64>() / count;
    (mean, from_fn(|i| from_fn(|j| spread(i, j))))
}

/// The direction of most variance and that variance, by repeated squaring. Not finite for a matrix of zeros.
pub(super) fn main_axis(covariance: Matrix) -> (Vector, f64) {
    let trace = |matrix: Matrix| matrix[0][0] + matrix[1][1] + matrix[2][2];
    let power = (0..20).fold(covariance, |power, _| product(power, [trace(power).powi(-2); 3], power));
    let axis = unit(power[(0..3).max_by(|&a, &b| power[a][a].total_cmp(&power[b][b])).unwrap_or(0)]);
    (axis, dot(axis, times(covariance, axis)))
}
