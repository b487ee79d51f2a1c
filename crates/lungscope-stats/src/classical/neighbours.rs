//! k-nearest neighbours.

use faer::linalg::matmul::matmul;
use faer::{Accum, Mat, Par};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::classifier::TrainingData;
use super::{dot, has_finite_values, squared_distance};

/// So many queries meet so many training rows in one matrix product, which then fits in the cache.
const BLOCK_QUERIES: usize = 192;
const BLOCK_ROWS: usize = 512;
/// Training rows are passed over in groups of this size, by one vector comparison.
const GROUP_ROWS: usize = 32;

/// The training rows themselves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Neighbours {
    count: usize,
    rows: Vec<Vec<f64>>,
    labels: Vec<usize>,
    class_weights: Vec<f64>,
}

impl Neighbours {
    pub fn fit(TrainingData { rows, labels, class_weights, settings }: TrainingData) -> Self {
        Self { count: settings.neighbours.min(rows.len()), rows: rows.to_vec(), labels, class_weights }
    }

    pub fn votes(&self, row: &[f64]) -> Vec<f64> {
        let mut nearest = Nearest::new(self.count);
        self.rows.iter().enumerate().for_each(|(at, other)| nearest.offer(at, squared_distance(row, other)));
        self.count_votes(&nearest)
    }

    /// Exactly what [`Self::votes`] gives for each query. Matrix products in f32 give a lower bound for each distance, so
    /// that few distances need be computed.
    pub fn votes_of_all(&self, queries: &[Vec<f64>]) -> Vec<Vec<f64>> {
        let width = self.rows[0].len();
        let training = Mat::from_fn(self.rows.len(), width, |row, column| self.rows[row][column] as f32);
        // Rounding changes 2 x·y by less than this share of |x|² + |y|².
        let rounding = (width + 8) as f64 * f64::from(f32::EPSILON);
        let shrunk_norm = |row: &Vec<f64>| (1.0 - rounding) * dot(row, row);
        let norms: Vec<_> = self.rows.iter().map(|row| shrunk_norm(row) as f32).collect();

        let of_block = |queries: &[Vec<f64>]| {
            let columns = Mat::from_fn(width, queries.len(), |column, query| queries[query][column] as f32);
            let query_norms: Vec<_> = queries.iter().map(shrunk_norm).collect();
            let mut nearest = vec![Nearest::new(self.count); queries.len()];
            let mut products = Mat::zeros(BLOCK_ROWS, queries.len());
            for (first, norms) in (0..).step_by(BLOCK_ROWS).zip(norms.chunks(BLOCK_ROWS)) {
                let rows = training.subrows(first, norms.len());
                matmul(products.subrows_mut(0, norms.len()), Accum::Replace, rows, &columns, -2.0, Par::Seq);
                for (query, nearest) in nearest.iter_mut().enumerate() {
                    let bounds =
                        Bounds { first, norms, products: products.col_as_slice(query), query_norm: query_norms[query] };
                    bounds.offer_to(nearest, |at| squared_distance(&queries[query], &self.rows[at]));
                }
            }
            nearest.into_iter().map(|nearest| self.count_votes(&nearest))
        };
        queries.par_chunks(BLOCK_QUERIES).flat_map_iter(of_block).collect()
    }

    fn count_votes(&self, nearest: &Nearest) -> Vec<f64> {
        let mut votes = vec![0.0; self.class_weights.len()];
        nearest.0.iter().for_each(|&(_, at)| votes[self.labels[at]] += 1.0);
        votes.iter().zip(&self.class_weights).map(|(votes, weight)| votes * weight).collect()
    }

    pub fn is_valid(&self, inputs: usize, classes: usize) -> bool {
        (1..=self.rows.len()).contains(&self.count)
            && self.rows.iter().all(|row| has_finite_values(row, inputs))
            && self.labels.len() == self.rows.len()
            && self.labels.iter().all(|&label| label < classes)
            && has_finite_values(&self.class_weights, classes)
            && self.class_weights.iter().all(|&weight| weight > 0.0)
    }
}

/// The nearest rows so far, each as its squared distance and its index. Of two at one distance, the earlier is nearer.
#[derive(Clone)]
struct Nearest(Vec<(f64, usize)>);

impl Nearest {
    fn new(count: usize) -> Self {
        Self(vec![(f64::INFINITY, 0); count])
    }

    fn farthest(&self) -> f64 {
        self.0[self.0.len() - 1].0
    }

    fn offer(&mut self, at: usize, distance: f64) {
        if distance < self.farthest() {
            self.0.pop();
            self.0.insert(self.0.partition_point(|neighbour| neighbour.0 <= distance), (distance, at));
        }
    }
}

/// For one query and the training rows from `first` on, `query_norm + norm + product` is at most the squared distance.
struct Bounds<'a> {
    first: usize,
    norms: &'a [f32],
    products: &'a [f32],
    query_norm: f64,
}

impl Bounds<'_> {
    /// Offers each row that may be among the `nearest`, with its exact `distance`.
    fn offer_to(&self, nearest: &mut Nearest, distance: impl Fn(usize) -> f64) {
        let groups = self.norms.chunks(GROUP_ROWS).zip(self.products.chunks(GROUP_ROWS));
        for (first, (norms, products)) in (self.first..).step_by(GROUP_ROWS).zip(groups) {
            let limit = ((nearest.farthest() - self.query_norm) as f32).next_up();
            let may_be_near = norms.iter().zip(products).map(|(norm, product)| norm + product <= limit);
            // Unlike `any`, a fold has no branch, and is vectorised.
            if may_be_near.clone().fold(false, |any, is_near| any | is_near) {
                for (at, _) in (first..).zip(may_be_near).filter(|&(_, is_near)| is_near) {
                    nearest.offer(at, distance(at));
                }
            }
        }
    }
}
