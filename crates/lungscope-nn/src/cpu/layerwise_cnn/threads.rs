//! Distributes chunks of work over rayon's pool, or keeps them on the calling thread.

use std::ops::Range;

use rayon::prelude::*;

use crate::cpu::maths::add_scaled;

#[derive(Clone, Copy, PartialEq)]
pub enum Threads {
    Calling,
    Pool,
}

impl Threads {
    /// The fewest items that rayon may give a thread. Work that it may not split runs on the calling thread.
    fn min_len(self) -> usize {
        if self == Self::Pool { 1 } else { usize::MAX }
    }

    pub fn each(self, count: usize, work: &(dyn Fn(usize) + Sync)) {
        (0..count).into_par_iter().with_min_len(self.min_len()).for_each(work);
    }

    /// Hands out chunks of `length`, each with the index of its first element.
    pub fn chunks<T: Send>(self, all: &mut [T], length: usize, work: &(dyn Fn(usize, &mut [T]) + Sync)) {
        let chunks = all.par_chunks_mut(length).with_min_len(self.min_len());
        chunks.enumerate().for_each(|(index, chunk)| work(index * length, chunk));
    }

    /// A reduction whose result does not depend on the threads. It cuts `0..count` into ranges of `range_len`, lets `work`
    /// add each range into `length` zeros, and adds those partial sums in order.
    pub fn sum(
        self,
        count: usize,
        range_len: usize,
        length: usize,
        work: &(dyn Fn(Range<usize>, &mut [f32]) + Sync),
    ) -> Vec<f32> {
        let part = |index: usize| {
            let mut sums = vec![0.0; length];
            work(index * range_len..count.min((index + 1) * range_len), &mut sums);
            sums
        };
        let parts: Vec<_> =
            (0..count.div_ceil(range_len)).into_par_iter().with_min_len(self.min_len()).map(part).collect();
        let add = |mut total: Vec<f32>, part: Vec<f32>| {
            add_scaled(&mut total, &part, 1.0);
            total
        };
        parts.into_iter().reduce(add).unwrap_or_default()
    }
}
