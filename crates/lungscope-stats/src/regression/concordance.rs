//! Harrell's concordance index for weighted cases, in n log n time.

use super::Response;
use super::loss::by_falling_time;

/// Cases that are sorted once, for many bootstrap replicates.
pub(super) struct Concordance {
    /// For each time, the latest first: the cases censored at it, and those with the event.
    times: Vec<(Vec<Ranked>, Vec<Ranked>)>,
}

struct Ranked {
    case: usize,
    /// How many cases have a lower risk.
    rank: usize,
}

impl Concordance {
    /// Of these `cases` alone. A higher risk should go with an earlier event.
    pub fn new(cases: &[usize], risks: &[f64], responses: &[Response]) -> Self {
        let mut sorted = Vec::from_iter(cases.iter().map(|&case| risks[case]));
        sorted.sort_by(f64::total_cmp);
        let ranked = |index: usize| Ranked {
            case: cases[index],
            rank: sorted.partition_point(|&other| other < risks[cases[index]]),
        };
        let times = by_falling_time(&Vec::from_iter(cases.iter().map(|&case| responses[case]))).into_iter();
        let by_censoring =
            |tied: Vec<usize>| tied.into_iter().map(ranked).partition(|ranked| responses[ranked.case].is_censored);
        Self { times: times.map(by_censoring).collect() }
    }

    /// The weight of the concordant pairs, with half of those tied in risk, and that of all comparable pairs.
    pub fn pairs(&self, weight_of: impl Fn(usize) -> f64) -> [f64; 2] {
        let count = self.times.iter().map(|(censored, events)| censored.len() + events.len()).sum();
        let mut later = FenwickTree(vec![0.0; count + 1]);
        let mut concordant = 0.0;
        let mut comparable = 0.0;
        for (censored, events) in &self.times {
            // A patient who is censored on the day of another's event has outlived them.
            censored.iter().for_each(|ranked| later.add(ranked.rank, weight_of(ranked.case)));
            for &Ranked { case, rank } in events {
                concordant += weight_of(case) * (later.sum_below(rank) + later.sum_below(rank + 1)) / 2.0;
                comparable += weight_of(case) * later.sum_below(count);
            }
            events.iter().for_each(|ranked| later.add(ranked.rank, weight_of(ranked.case)));
        }
        [concordant, comparable]
    }
}

struct FenwickTree(Vec<f64>);

impl FenwickTree {
    fn add(&mut self, rank: usize, weight: f64) {
        let mut node = rank + 1;
        while node < self.0.len() {
            self.0[node] += weight;
            node += node & node.wrapping_neg();
        }
    }

    fn sum_below(&self, rank: usize) -> f64 {
        let mut node = rank;
        let mut sum = 0.0;
        while node > 0 {
            sum += self.0[node];
            node &= node - 1;
        }
        sum
    }
}
