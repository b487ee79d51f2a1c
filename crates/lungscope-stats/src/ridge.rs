//! Linear systems in a covariance matrix with a ridge on its diagonal.

use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::BlockStructure::{Rectangular, TriangularLower};
use faer::linalg::matmul::triangular::matmul;
use faer::linalg::triangular_solve::{solve_lower_triangular_in_place, solve_upper_triangular_in_place};
use faer::{Accum, Mat, MatRef, Par};

/// For each of the `targets` t, the x for which (DᵀD + `ridge` I) x = t, where D has the row-major `deviations`.
///
/// Nothing if the matrix is not positive definite. All the work is done on the calling thread.
///
/// # Panics
/// If `deviations` and `targets` are not whole rows of `width` columns.
pub fn solve_ridge(deviations: &[f32], width: usize, ridge: f32, targets: &[f32]) -> Option<Vec<f32>> {
    assert!(deviations.len().is_multiple_of(width) && targets.len().is_multiple_of(width), "whole rows");
    let rows = MatRef::from_row_major_slice(deviations, deviations.len() / width, width);
    let mut factor = Mat::<f32>::zeros(width, width);
    matmul(
        &mut factor,
        TriangularLower,
        Accum::Replace,
        rows.transpose(),
        Rectangular,
        rows,
        Rectangular,
        1.0,
        Par::Seq,
    );
    (0..width).for_each(|at| factor[(at, at)] += ridge);
    let mut scratch = MemBuffer::new(cholesky_in_place_scratch::<f32>(width, Par::Seq, Default::default()));
    cholesky_in_place(factor.as_mut(), Default::default(), Par::Seq, MemStack::new(&mut scratch), Default::default())
        .ok()?;

    let mut solutions = MatRef::from_column_major_slice(targets, width, targets.len() / width).to_owned();
    solve_lower_triangular_in_place(factor.as_ref(), solutions.as_mut(), Par::Seq);
    solve_upper_triangular_in_place(factor.transpose(), solutions.as_mut(), Par::Seq);
    Some(solutions.col_iter().flat_map(|solution| solution.iter().copied()).collect())
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn the_solutions_give_back_their_targets_with_fewer_rows_than_columns_or_more() {
        let mut random = rand_pcg::Pcg64Mcg::seed_from_u64(0);
        let dot = |a: &[f32], b: &[f32]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        for (rows, width) in [(0, 3), (5, 40), (200, 17)] {
            let mut draw = |count| Vec::from_iter((0..count * width).map(|_| random.random_range(-1.0..1.0)));
            let deviations = draw(rows);
            let targets = draw(2);
            let solutions = solve_ridge(&deviations, width, 0.5, &targets).unwrap();
            for (solution, target) in solutions.chunks(width).zip(targets.chunks(width)) {
                for at in 0..width {
                    let product: f32 = deviations.chunks(width).map(|row| row[at] * dot(row, solution)).sum();
                    assert!((product + 0.5 * solution[at] - target[at]).abs() < 1e-4);
                }
            }
        }
        assert_eq!(solve_ridge(&[0.0; 4], 2, 0.0, &[1.0, 1.0]), None);
    }
}
