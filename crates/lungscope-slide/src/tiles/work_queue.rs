//! A work-stealing queue. Each thread gets long runs of neighbouring tiles, which share stored tiles in its cache.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

/// The part of the list that each worker has yet to do.
pub(super) struct WorkQueue(Mutex<Vec<Range<usize>>>);

impl WorkQueue {
    pub fn new(items: usize, workers: usize) -> Self {
        Self(Mutex::new((0..workers).map(|worker| items * worker / workers..items * (worker + 1) / workers).collect()))
    }

    /// A worker's next item. One that has run out steals the second half of the longest remaining range, so none waits
    /// for a worker that is slow or has not started.
    pub fn next(&self, worker: usize) -> Option<usize> {
        let mut ranges = self.lock();
        if ranges[worker].is_empty() {
            let longest = ranges.iter_mut().max_by_key(|range| range.len())?;
            let middle = longest.start.midpoint(longest.end);
            ranges[worker] = middle..std::mem::replace(&mut longest.end, middle);
        }
        ranges[worker].next()
    }

    /// Empties the queue, so that all workers stop after an error.
    pub fn abandon(&self) {
        self.lock().fill(0..0);
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Range<usize>>> {
        self.0.lock().expect("nothing panics while holding the queue")
    }
}
