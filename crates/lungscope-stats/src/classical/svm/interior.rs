//! The linear SVM by Mehrotra's interior-point method. It takes a few dozen steps however the inputs are scaled, where
//! LIBSVM's solver takes millions on principal components.

use faer::linalg::solvers::Solve;
use faer::{Col, Mat, MatRef, Side};

use super::SignedRow;

const MAX_STEPS: usize = 100;
/// Fitting ends when the duality gap is this share of the loss.
const TOLERANCE: f64 = 1e-8;

/// A row's dual weight, its slack below the cost, its margin beyond 1 and its hinge loss. All stay above zero, while
/// weight × margin and slack × hinge fall towards it.
type RowVariables = [f64; 4];

/// A weight for each column of `table`, and the bias.
pub(super) fn solve(table: MatRef<f64>, members: &[SignedRow], costs: [f64; 2]) -> (Vec<f64>, f64) {
    let rows = members.len();
    let inputs = table.ncols();
    let signed =
        |row: usize, at| f64::from(members[row].1) * if at < inputs { table[(members[row].0, at)] } else { 1.0 };
    let signed = Mat::from_fn(rows, inputs + 1, signed);
    let half = |member: &SignedRow| costs[usize::from(member.1 < 0)] / 2.0;
    let mut points: Vec<RowVariables> = members.iter().map(|member| [half(member), half(member), 1.0, 2.0]).collect();
    let mut weights = Col::<f64>::zeros(inputs + 1);
    let mut infeasibility = 1.0;
    for _ in 0..MAX_STEPS {
        let gap = points.iter().map(gap).sum::<f64>();
        let duals = Col::from_fn(rows, |row| points[row][0]);
        if gap < TOLERANCE * duals.sum() && infeasibility < TOLERANCE {
            break;
        }
        let scaling = |[dual, slack, margin, hinge]: RowVariables| 1.0 / (hinge / slack + margin / dual);
        let scaling = Col::from_fn(rows, |row| scaling(points[row]));
        let mut system = signed.transpose() * (scaling.as_diagonal() * &signed);
        (0..inputs).for_each(|at| system[(at, at)] += 1.0);
        // The factorisation fails only through rounding error, which happens close to the optimum.
        let Ok(factor) = system.llt(Side::Lower) else { break };
        let mut dual_residual = signed.transpose() * duals;
        (0..inputs).for_each(|at| dual_residual[at] -= weights[at]);
        let decisions = &signed * &weights;

        // Newton's step towards the `targets` for each row's two complementarity products.
        let newton = |targets: &dyn Fn(usize) -> [f64; 2]| {
            let scaled = Col::from_fn(rows, |row| {
                let [dual, slack, ..] = points[row];
                let [first, second] = targets(row);
                scaling[row] * (1.0 - decisions[row] + first / dual - second / slack)
            });
            let step = factor.solve(&dual_residual + signed.transpose() * &scaled);
            let changes = &signed * &step;
            let of_row = |row: usize| {
                let [dual, slack, margin, hinge] = points[row];
                let [first, second] = targets(row);
                let rise = scaled[row] - scaling[row] * changes[row];
                [rise, -rise, (first - margin * rise) / dual - margin, (second + hinge * rise) / slack - hinge]
            };
            (step, Vec::from_iter((0..rows).map(of_row)))
        };
        let (_, predictor) = newton(&|_| [0.0; 2]);
        let predicted_gap = advanced(&points, &predictor).1.iter().map(self::gap).sum::<f64>();
        let target = (predicted_gap / gap).powi(3) * gap / (2 * rows) as f64;
        let (step, moves) = newton(&|row| {
            [target - predictor[row][0] * predictor[row][2], target - predictor[row][1] * predictor[row][3]]
        });
        if !step.is_all_finite() {
            break;
        }
        let (length, moved) = advanced(&points, &moves);
        points = moved;
        weights += step * length;
        infeasibility *= 1.0 - length;
    }
    (weights.iter().take(inputs).copied().collect(), weights[inputs])
}

fn gap([dual, slack, margin, hinge]: &RowVariables) -> f64 {
    dual * margin + slack * hinge
}

/// The longest step, up to 1, that keeps every variable just above zero, and the points after that step.
fn advanced(points: &[RowVariables], moves: &[RowVariables]) -> (f64, Vec<RowVariables>) {
    let falls = points.as_flattened().iter().zip(moves.as_flattened()).map(|(value, change)| -change / value);
    let length = 1.0 / (falls.fold(0.0, f64::max) / 0.995).max(1.0);
    let moved =
        |(point, change): (&RowVariables, &RowVariables)| std::array::from_fn(|at| point[at] + length * change[at]);
    (length, points.iter().zip(moves).map(moved).collect())
}
