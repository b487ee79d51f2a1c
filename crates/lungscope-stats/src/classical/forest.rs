//! A random forest: unpruned Gini trees on bootstrap samples, trying √inputs columns at each split.

use rand::Rng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand_pcg::Pcg64Mcg;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::classifier::TrainingData;
use super::has_finite_values;
use crate::bootstrap::generators;

/// Each tree's nodes, the root first.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Forest(Vec<Vec<ForestNode>>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ForestNode {
    /// A column, a threshold, and the index of the node for values above it. Other values go to the next node.
    Split(usize, f64, usize),
    /// How many of the drawn rows of each class ended here.
    Leaf(Vec<u32>),
}

impl Forest {
    pub fn fit(training: &TrainingData) -> Self {
        let TrainingData { rows, labels, class_weights, settings } = training;
        // Ranks sort faster than values, and are found once for all trees.
        let ranks: Vec<_> = (0..rows[0].len()).into_par_iter().map(|column| dense_ranks(rows, column)).collect();
        let draw = WeightedIndex::new(labels.iter().map(|&label| class_weights[label])).expect("weights are positive");
        let tree = |mut random: Pcg64Mcg| {
            let mut drawn = vec![0; rows.len()];
            (0..rows.len()).for_each(|_| drawn[draw.sample(&mut random)] += 1);
            TreeBuilder { training, ranks: &ranks, drawn, columns: (0..ranks.len()).collect(), random }.grow()
        };
        Self(generators(settings.seed, settings.trees).map(tree).collect())
    }

    /// The sum over the trees of each class's share of the row's leaf.
    pub fn votes(&self, row: &[f64], classes: usize) -> Vec<f64> {
        let mut votes = vec![0.0; classes];
        for tree in &self.0 {
            let mut at = 0;
            let counts = loop {
                match &tree[at] {
                    &ForestNode::Split(column, threshold, above) => {
                        at = if row[column] > threshold { above } else { at + 1 }
                    }
                    ForestNode::Leaf(counts) => break counts.iter().map(|&count| f64::from(count)),
                }
            };
            let total: f64 = counts.clone().sum();
            votes.iter_mut().zip(counts).for_each(|(vote, count)| *vote += count / total);
        }
        votes
    }

    /// Every split must lead forwards, so that a walk ends.
    pub fn is_valid(&self, inputs: usize, classes: usize) -> bool {
        let is_valid = |tree: &Vec<ForestNode>| {
            let node = |(at, node): (usize, &ForestNode)| match node {
                ForestNode::Split(column, _, above) => *column < inputs && (at + 1..tree.len()).contains(above),
                ForestNode::Leaf(counts) => has_finite_values(counts, classes) && counts.iter().any(|&count| count > 0),
            };
            !tree.is_empty() && tree.iter().enumerate().all(node)
        };
        !self.0.is_empty() && self.0.iter().all(is_valid)
    }
}

/// Each row's rank among the distinct values of a column.
fn dense_ranks(rows: &[Vec<f64>], column: usize) -> Vec<u32> {
    let mut order: Vec<_> = rows.iter().map(|row| row[column]).zip(0..).collect();
    order.sort_unstable_by(|a: &(f64, usize), b| a.0.total_cmp(&b.0));
    let mut ranks = vec![0; rows.len()];
    for (tied, rank) in order.chunk_by(|a, b| a.0 == b.0).zip(0..) {
        tied.iter().for_each(|&(_, row)| ranks[row] = rank);
    }
    ranks
}

struct TreeBuilder<'a> {
    training: &'a TrainingData<'a>,
    /// For each column, each row's rank among its distinct values.
    ranks: &'a [Vec<u32>],
    /// How often each row was drawn.
    drawn: Vec<u32>,
    columns: Vec<usize>,
    random: Pcg64Mcg,
}

impl TreeBuilder<'_> {
    fn grow(mut self) -> Vec<ForestNode> {
        let mut nodes = Vec::new();
        let mut waiting = vec![(Vec::from_iter((0..self.drawn.len()).filter(|&row| self.drawn[row] > 0)), None)];
        while let Some((members, parent)) = waiting.pop() {
            let at = nodes.len();
            if let Some(ForestNode::Split(_, _, above)) = parent.and_then(|parent: usize| nodes.get_mut(parent)) {
                *above = at;
            }
            let mut counts = vec![0; self.training.class_weights.len()];
            members.iter().for_each(|&row| counts[self.training.labels[row]] += self.drawn[row]);
            let mixed = counts.iter().filter(|&&count| count > 0).count() > 1;
            let split = if mixed { self.best_split(&members, &counts) } else { None };
            let Some((column, last, next)) = split else {
                nodes.push(ForestNode::Leaf(counts));
                continue;
            };
            let [low, high] = [last, next].map(|row| self.training.rows[row][column]);
            nodes.push(ForestNode::Split(column, low.midpoint(high).min(high.next_down()), 0));
            let ranks = &self.ranks[column];
            let (below, above) = members.into_iter().partition(|&row| ranks[row] <= ranks[last]);
            waiting.extend([(above, Some(at)), (below, None)]);
        }
        nodes
    }

    /// A column and the two rows to cut between. Columns are tried beyond the usual number until one varies.
    fn best_split(&mut self, members: &[usize], counts: &[u32]) -> Option<(usize, usize, usize)> {
        let total: i64 = counts.iter().map(|&count| i64::from(count)).sum();
        let squares: i64 = counts.iter().map(|&count| i64::from(count).pow(2)).sum();
        let mut best = None;
        let mut best_purity = 0.0;
        let mut order = Vec::with_capacity(members.len());
        let mut below = vec![0; counts.len()];
        for tried in 0..self.columns.len() {
            if best.is_some() && tried >= self.columns.len().isqrt() {
                break;
            }
            let pick = self.random.random_range(tried..self.columns.len());
            self.columns.swap(tried, pick);
            let column = self.columns[tried];
            order.clear();
            order.extend(members.iter().map(|&row| u64::from(self.ranks[column][row]) << 32 | row as u64));
            order.sort_unstable();
            below.fill(0);
            let mut size = 0;
            let mut squares_below = 0;
            let mut squares_above = squares;
            for pair in order.windows(2) {
                let [row, next] = [pair[0], pair[1]].map(|key| key as u32 as usize);
                let class = self.training.labels[row];
                let times = i64::from(self.drawn[row]);
                squares_below += times * (2 * below[class] + times);
                squares_above -= times * (2 * (i64::from(counts[class]) - below[class]) - times);
                below[class] += times;
                size += times;
                // The lower the Gini impurity of the two sides, the higher this is.
                let purity = squares_below as f64 / size as f64 + squares_above as f64 / (total - size) as f64;
                if purity > best_purity && pair[0] >> 32 != pair[1] >> 32 {
                    best = Some((column, row, next));
                    best_purity = purity;
                }
            }
        }
        best
    }
}
