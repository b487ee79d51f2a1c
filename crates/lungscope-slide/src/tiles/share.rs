//! Shares a list among threads so that each works through long runs of neighbours and all finish together.

use std::ops::Range;
use std::sync::{Mutex, MutexGuard};

/// The part of the list that each worker has yet to do.
pub(super) struct Shares(Mutex<Vec<Range<usize>>>);

impl Shares {
    pub fn new(items: usize, workers: usize) -> Self {
        Self(Mutex::new((0..workers).map(|worker| items * worker / workers..items * (worker + 1) / workers).collect()))
    }

    /// A worker's next item. One that has run out takes the far half of the longest share, so none waits for a worker
    /// that is slow or has not started.
    pub fn next(&self, worker: usize) -> Option<usize> {
        let mut shares = self.lock();
        if shares[worker].is_empty() {
            let longest = shares.iter_mut().max_by_key(|share| share.len())?;
            let middle = longest.start.midpoint(longest.end);
            shares[worker] = middle..std::mem::replace(&mut longest.end, middle);
        }
        shares[worker].next()
    }

    /// Leaves nothing for anyone.
    pub fn abandon(&self) {
        self.lock().fill(0..0);
    }

    fn lock(&self) -> MutexGuard<'_, Vec<Range<usize>>> {
        self.0.lock().expect("nothing panics while holding the shares")
    }
}
