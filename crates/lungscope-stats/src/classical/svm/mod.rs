//! Support vector machines, one for each pair of classes, with Platt's probabilities.

mod interior;
mod kernel;

use faer::MatRef;
use libsvm_rs::probability::{multiclass_probability, sigmoid_predict, sigmoid_train};
use rand::SeedableRng;
use rand::seq::SliceRandom;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use statrs::statistics::Statistics;

use super::classifier::TrainingData;
use super::{dot, has_finite_values, squared_distance};
use kernel::KernelCache;

/// Probabilities are fitted to decision values from this many held-out folds.
const FOLDS: usize = 5;
/// Platt's fit can slope the wrong way on a weak signal, which would turn the ranking upside down.
const MIN_SLOPE: f64 = 0.01;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Svm {
    /// `None` for the linear kernel.
    basis: Option<Basis>,
    /// In the order of [`pairs`].
    machines: Vec<BinarySvm>,
}

/// A row becomes exp(−γ × its squared distance) from each support vector.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Basis {
    gamma: f64,
    vectors: Vec<Vec<f64>>,
}

/// The log-odds of a pair's first class are `slope` × (`weights` · x + `bias`) + `offset`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct BinarySvm {
    weights: Vec<f64>,
    bias: f64,
    slope: f64,
    offset: f64,
}

impl Svm {
    pub fn fit(training: &TrainingData, radial: bool) -> Self {
        let rows = training.rows;
        let values = training.rows.concat();
        let table = MatRef::from_row_major_slice(&values, rows.len(), rows[0].len());
        // scikit-learn's `gamma="scale"`.
        let spread = table.ncols() as f64 * values.iter().population_variance();
        let gamma = radial.then_some(if spread > 0.0 { 1.0 / spread } else { 1.0 });
        // The linear problem is solved over the columns or over the rows, whichever are fewer.
        let kernel = (radial || table.ncols() > table.nrows()).then(|| KernelCache::new(table, gamma));
        let solver = SvmSolver { table, kernel };
        let pairs: Vec<_> = pairs(training.class_weights.len()).collect();
        let mut machines: Vec<_> = pairs.into_par_iter().map(|pair| BinarySvm::fit(training, &solver, pair)).collect();
        if solver.kernel.is_none() {
            return Self { basis: None, machines };
        }

        // So far each machine has a weight for every training row.
        let used = |&row: &usize| machines.iter().any(|machine| machine.weights[row] != 0.0);
        let support: Vec<_> = (0..rows.len()).filter(used).collect();
        for BinarySvm { weights, .. } in &mut machines {
            *weights = if radial {
                support.iter().map(|&row| weights[row]).collect()
            } else {
                (faer::RowRef::from_slice(weights) * table).iter().copied().collect()
            };
        }
        let basis = |gamma| Basis { gamma, vectors: support.iter().map(|&row| rows[row].clone()).collect() };
        Self { basis: gamma.map(basis), machines }
    }

    pub fn probabilities(&self, row: &[f64], classes: usize) -> Vec<f64> {
        let expand = |basis: &Basis| {
            basis.vectors.iter().map(|vector| (-basis.gamma * squared_distance(row, vector)).exp()).collect()
        };
        let row = self.basis.as_ref().map_or_else(|| row.to_vec(), expand);
        let first = |machine: &BinarySvm| {
            sigmoid_predict(dot(&machine.weights, &row) + machine.bias, -machine.slope, -machine.offset)
        };
        if let [only] = &self.machines[..] {
            return vec![first(only), 1.0 - first(only)];
        }
        let mut wins = vec![vec![0.0; classes]; classes];
        let mut shares = vec![0.0; classes];
        for ([a, b], machine) in pairs(classes).zip(&self.machines) {
            wins[a][b] = first(machine).clamp(1e-7, 1.0 - 1e-7);
            wins[b][a] = 1.0 - wins[a][b];
        }
        multiclass_probability(classes, &wins, &mut shares);
        shares
    }

    pub fn is_valid(&self, inputs: usize, classes: usize) -> bool {
        let width = self.basis.as_ref().map_or(inputs, |basis| basis.vectors.len());
        self.basis
            .iter()
            .all(|basis| basis.gamma > 0.0 && basis.vectors.iter().all(|vector| has_finite_values(vector, inputs)))
            && self.machines.len() == pairs(classes).count()
            && self.machines.iter().all(|machine| {
                has_finite_values(&machine.weights, width)
                    && has_finite_values(&[machine.bias, machine.slope, machine.offset], 3)
            })
    }
}

fn pairs(classes: usize) -> impl Iterator<Item = [usize; 2]> {
    (0..classes).flat_map(move |first| (first + 1..classes).map(move |second| [first, second]))
}

/// A training row, and +1 if it is of the pair's first class or −1 if of its second.
type SignedRow = (usize, i8);

impl BinarySvm {
    fn fit(training: &TrainingData, solver: &SvmSolver, pair: [usize; 2]) -> Self {
        let of_class = |class, sign| {
            let rows = (0..training.labels.len()).filter(move |&row| training.labels[row] == class);
            rows.map(move |row| (row, sign))
        };
        let members: Vec<SignedRow> = of_class(pair[0], 1).chain(of_class(pair[1], -1)).collect();
        let class_weights = pair.map(|class| training.class_weights[class]);
        let costs = class_weights.map(|weight| weight * training.settings.cost);

        // Sorting by class after shuffling makes the folds stratified.
        let mut shuffled = members.clone();
        shuffled.shuffle(&mut Pcg64Mcg::seed_from_u64(training.settings.seed));
        shuffled.sort_by_key(|member| member.1);
        let held_out = |fold: usize| {
            let rest = shuffled.iter().enumerate().filter(|(at, _)| at % FOLDS != fold).map(|(_, &member)| member);
            let (weights, bias) = solver.solve(rest.collect(), costs);
            let fold_members = shuffled.iter().skip(fold).step_by(FOLDS);
            fold_members
                .map(|&(row, sign)| (solver.decision_value(&weights, row) + bias, f64::from(sign)))
                .collect::<Vec<_>>()
        };
        let first = members.iter().filter(|member| member.1 > 0).count() as f64;
        let prior = ((first + 1.0) / (members.len() as f64 - first + 1.0)).ln();
        let cross_validate = || (0..FOLDS).into_par_iter().flat_map_iter(held_out).unzip();
        let (solution, out_of_fold) = rayon::join(|| solver.solve(members, costs), cross_validate);
        let (weights, bias) = solution;
        let (decisions, signs): (Vec<_>, Vec<_>) = out_of_fold;
        let (slope, offset) = match sigmoid_train(&decisions, &signs) {
            (a, b) if -a >= MIN_SLOPE => (-a, -b),
            _ => (MIN_SLOPE, prior),
        };
        // Platt scaling learns the class prior again, so with balanced class weights its log-odds are subtracted.
        Self { weights, bias, slope, offset: if training.settings.weigh_classes { offset - prior } else { offset } }
    }
}

/// Solves the dual problem if there is a kernel, and otherwise the linear problem over the columns.
struct SvmSolver<'a> {
    table: MatRef<'a, f64>,
    kernel: Option<KernelCache<'a>>,
}

impl SvmSolver<'_> {
    /// The weights and the bias. A fold may lack a class, and then always answers with the other.
    fn solve(&self, members: Vec<SignedRow>, costs: [f64; 2]) -> (Vec<f64>, f64) {
        match &self.kernel {
            _ if members.iter().all(|member| member.1 == members[0].1) => (Vec::new(), f64::from(members[0].1)),
            Some(kernel) => kernel::solve(kernel, members, costs),
            None => interior::solve(self.table, &members, costs),
        }
    }

    fn decision_value(&self, weights: &[f64], row: usize) -> f64 {
        match &self.kernel {
            Some(kernel) => kernel.row(row).iter().zip(weights).map(|(&value, weight)| f64::from(value) * weight).sum(),
            None => self.table.row(row).iter().zip(weights).map(|(value, weight)| value * weight).sum(),
        }
    }
}
