//! Shares pieces of work out over rayon's pool, or keeps them on the calling thread.

use std::ops::Range;

use rayon::prelude::*;

use crate::cpu::maths::add_scaled;

#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    Calling,
    Pool,
}

impl Threads {
    /// Rayon runs on the calling thread what it may not split.
    fn least_share(self) -> usize {
        if self == Self::Pool { 1 } else { usize::MAX }
    }

    pub fn each(self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        (0..count).into_par_iter().with_min_len(self.least_share()).for_each(work);
    }

    /// Hands out chunks of `length`, each with the index of its first element.
    pub fn chunks<T: Send>(self, all: &mut [T], length: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
        let chunks = all.par_chunks_mut(length).with_min_len(self.least_share());
        chunks.enumerate().for_each(|(index, chunk)| work(index * length, chunk));
    }

    /// Cuts `0..count` into ranges of `share`, lets each add to its own `length` of zeros, and adds those up in order.
    pub fn sum(
        self,
        count: usize,
        share: usize,
        length: usize,
        work: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
    ) -> Vec<f32> {
        let part = |index: usize| {
            let mut sums = vec![0.0; length];
            work(index * share..count.min((index + 1) * share), &mut sums);
            sums
        };
        let parts: Vec<_> =
            (0..count.div_ceil(share)).into_par_iter().with_min_len(self.least_share()).map(part).collect();
        let add = |mut total: Vec<f32>, part: Vec<f32>| {
            add_scaled(&mut total, &part, 1.0);
            total
        };
        parts.into_iter().reduce(add).unwrap_or_default()
    }
}
