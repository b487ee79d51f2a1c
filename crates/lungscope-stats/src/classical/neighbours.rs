//! k-nearest neighbours.

use serde::{Deserialize, Serialize};

use super::classifier::TrainingData;
use super::{has_finite_values, squared_distance};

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

    /// Of rows at the same distance, the earlier is the nearer.
    pub fn votes(&self, row: &[f64]) -> Vec<f64> {
        let mut near = vec![(f64::INFINITY, 0); self.count];
        for (at, other) in self.rows.iter().enumerate() {
            let distance = squared_distance(row, other);
            if distance < near[self.count - 1].0 {
                near.pop();
                near.insert(near.partition_point(|neighbour| neighbour.0 <= distance), (distance, at));
            }
        }
        let mut votes = vec![0.0; self.class_weights.len()];
        near.iter().for_each(|&(_, at)| votes[self.labels[at]] += 1.0);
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
