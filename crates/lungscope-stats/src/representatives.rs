//! Chooses a few rows to represent many, without labels.
//!
//! Half are k-means medoids, which represent the bulk. The rest come from farthest-point sampling, which finds the
//! small groups that k-means merges into their neighbours.

use rand::SeedableRng;
use rand::distr::Distribution;
use rand::distr::weighted::WeightedIndex;
use rand_pcg::Pcg64;
use rayon::prelude::*;

use crate::distance::squared_distance;

const KMEANS_ITERATIONS: usize = 12;

/// Some chosen rows, and which of them stands for each row.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Representatives {
    /// The indices of the chosen rows, in rising order.
    pub chosen: Vec<usize>,
    /// For each row, the place in `chosen` of the nearest chosen row. A chosen row stands for itself.
    pub nearest: Vec<usize>,
}

impl Representatives {
    /// Chooses `count` of the `rows`, which have `width` values each. It chooses fewer only if fewer differ.
    ///
    /// In farthest-point sampling, each row's squared distance is multiplied by its `priority`, from 0 to 1. The same
    /// arguments give the same result on any number of threads.
    pub fn choose(rows: &[f32], width: usize, count: usize, priority: &[f32]) -> Self {
        let rows: Vec<_> = rows.chunks(width).collect();
        if rows.len() <= count {
            return Self { chosen: (0..rows.len()).collect(), nearest: (0..rows.len()).collect() };
        }
        let mut cover = Cover::new(&rows);
        for centre in kmeans(&rows, count.div_ceil(2)) {
            let medoid = nearest(&rows, &centre);
            if cover.distances[medoid] > 0.0 {
                cover.add(medoid);
            }
        }
        while cover.chosen.len() < count {
            let weighted = cover.distances.iter().zip(priority).map(|(distance, priority)| distance * priority);
            match weighted.enumerate().max_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((farthest, distance)) if distance > 0.0 => cover.add(farthest),
                _ => break,
            }
        }
        let Cover { mut chosen, nearest, .. } = cover;
        chosen.sort_unstable();
        let nearest = nearest.iter().map(|row| chosen.partition_point(|other| other < row)).collect();
        Self { chosen, nearest }
    }

    /// For each chosen row, how many rows it stands for.
    pub fn weights(&self) -> Vec<usize> {
        let mut weights = vec![0; self.chosen.len()];
        self.nearest.iter().for_each(|&place| weights[place] += 1);
        weights
    }
}

/// The rows chosen so far, with each row's nearest among them and its squared distance from that.
struct Cover<'a> {
    rows: &'a [&'a [f32]],
    chosen: Vec<usize>,
    nearest: Vec<usize>,
    distances: Vec<f32>,
}

impl<'a> Cover<'a> {
    fn new(rows: &'a [&'a [f32]]) -> Self {
        Self { rows, chosen: Vec::new(), nearest: vec![0; rows.len()], distances: vec![f32::INFINITY; rows.len()] }
    }

    fn add(&mut self, added: usize) {
        self.chosen.push(added);
        for ((row, nearest), least) in self.rows.iter().zip(&mut self.nearest).zip(&mut self.distances) {
            let distance = squared_distance(row, self.rows[added]);
            if distance < *least {
                *least = distance;
                *nearest = added;
            }
        }
    }
}

/// Lloyd's algorithm, started by k-means++.
fn kmeans(rows: &[&[f32]], count: usize) -> Vec<Vec<f32>> {
    let mut random = Pcg64::seed_from_u64(0);
    let mut start = Cover::new(rows);
    start.add(rows.len() / 2);
    while start.chosen.len() < count
        && let Ok(by_distance) = WeightedIndex::new(start.distances.iter().map(|&distance| f64::from(distance)))
    {
        start.add(by_distance.sample(&mut random));
    }

    let mut centres: Vec<_> = start.chosen.iter().map(|&row| rows[row].to_vec()).collect();
    for _ in 0..KMEANS_ITERATIONS {
        let clusters: Vec<_> = rows.par_iter().map(|row| nearest(&centres, row)).collect();
        let mut sizes = vec![0.0; centres.len()];
        for (row, cluster) in rows.iter().zip(clusters) {
            // A running mean, whose first step forgets the old centre. An empty cluster keeps it.
            sizes[cluster] += 1.0;
            let step = 1.0 / sizes[cluster];
            centres[cluster].iter_mut().zip(*row).for_each(|(mean, value)| *mean += step * (value - *mean));
        }
    }
    centres
}

fn nearest(candidates: &[impl AsRef<[f32]>], point: &[f32]) -> usize {
    let distances = candidates.iter().map(|candidate| squared_distance(candidate.as_ref(), point));
    distances.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(index, _)| index)
}

/// Shortens a row to `width` values by a count sketch, which keeps distances between rows on average.
pub fn count_sketch(row: &[f32], width: usize) -> Vec<f32> {
    let mut sketch = vec![0.0; width];
    for (index, value) in row.iter().enumerate() {
        // The Thue–Morse sequence gives each sum as many positive terms as negative ones.
        let is_positive = index.count_ones() % 2 == 0;
        sketch[index % width] += if is_positive { *value } else { -value };
    }
    sketch
}
