//! LIBSVM's solver, over one kernel cache.

use std::borrow::Cow;
use std::sync::OnceLock;

use faer::{Mat, MatRef};
use libsvm_rs::qmatrix::QMatrix;
use libsvm_rs::solver::{Solver, SolverVariant};

use super::SignedRow;

/// The solver's tolerance in scikit-learn.
const TOLERANCE: f64 = 1e-3;
/// The kernel cache holds at most 512 MB. Rows past that are computed whenever the solver asks.
const STORED_VALUES: usize = 1 << 27;
/// Stored kernel rows are computed this many at a time, as one matrix product.
const BLOCK: usize = 64;

/// A weight for every row of the kernel, and the bias.
pub(super) fn solve(kernel: &KernelCache, members: Vec<SignedRow>, [first, second]: [f64; 2]) -> (Vec<f64>, f64) {
    let count = members.len();
    let signs = Vec::from_iter(members.iter().map(|member| member.1));
    let mut alphas = vec![0.0; count];
    let mut weights = vec![0.0; kernel.table.nrows()];
    libsvm_rs::set_quiet(true);
    let self_similarity = |&(row, _): &SignedRow| kernel.gamma.map_or(kernel.squares[row], |_| 1.0);
    let diagonal = members.iter().map(self_similarity).collect();
    let matrix = Box::new(Signed { kernel, members: members.clone(), diagonal, column: Vec::new() });
    let variant = SolverVariant::Standard;
    let linear = vec![-1.0; count];
    let solution = Solver::solve(variant, count, matrix, &linear, &signs, &mut alphas, first, second, TOLERANCE, true);
    members.iter().zip(alphas).for_each(|(&(row, sign), alpha)| weights[row] = alpha * f64::from(sign));
    (weights, -solution.rho)
}

/// The kernel between training rows, shared by all pairs and folds.
pub(super) struct KernelCache<'a> {
    table: MatRef<'a, f64>,
    gamma: Option<f64>,
    squares: Vec<f64>,
    blocks: Vec<OnceLock<Vec<f32>>>,
}

impl<'a> KernelCache<'a> {
    pub fn new(table: MatRef<'a, f64>, gamma: Option<f64>) -> Self {
        let blocks = table.nrows().div_ceil(BLOCK).min(STORED_VALUES / BLOCK / table.nrows());
        let squares = table.row_iter().map(|row| row.squared_norm_l2()).collect();
        Self { table, gamma, squares, blocks: vec![OnceLock::new(); blocks] }
    }

    pub fn row(&self, row: usize) -> Cow<'_, [f32]> {
        let count = self.table.nrows();
        let start = row / BLOCK * BLOCK;
        let Some(block) = self.blocks.get(row / BLOCK) else { return self.compute(row, 1).into() };
        block.get_or_init(|| self.compute(start, BLOCK.min(count - start)))[(row - start) * count..][..count].into()
    }

    fn compute(&self, start: usize, rows: usize) -> Vec<f32> {
        let products: Mat<f64> = self.table * self.table.subrows(start, rows).transpose();
        let mut values = Vec::with_capacity(rows * self.squares.len());
        for (at, square) in self.squares[start..][..rows].iter().enumerate() {
            values.extend(products.col_as_slice(at).iter().zip(&self.squares).map(|(&product, other)| {
                self.gamma.map_or(product, |gamma| (-gamma * (square + other - 2.0 * product)).exp()) as f32
            }));
        }
        values
    }
}

/// The kernel between some members, times both their signs: LIBSVM's Q.
struct Signed<'a> {
    kernel: &'a KernelCache<'a>,
    members: Vec<SignedRow>,
    diagonal: Vec<f64>,
    column: Vec<f32>,
}

impl QMatrix for Signed<'_> {
    fn get_q(&mut self, at: usize, length: usize) -> &[f32] {
        let (row, sign) = self.members[at];
        let values = &*self.kernel.row(row);
        self.column.clear();
        self.column.extend(self.members[..length].iter().map(|&(row, other)| f32::from(sign * other) * values[row]));
        &self.column
    }

    fn get_qd(&self) -> &[f64] {
        &self.diagonal
    }

    fn swap_index(&mut self, first: usize, second: usize) {
        self.members.swap(first, second);
        self.diagonal.swap(first, second);
    }
}
