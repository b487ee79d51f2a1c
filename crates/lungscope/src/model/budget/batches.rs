//! Cuts a slide's tiles into batches that end before a deadline.

use std::time::{Duration, Instant};

use crate::base::context::Progress;

/// How often the answer is brought up to date.
const BATCH_TIME: Duration = Duration::from_secs(2);
/// Time reserved for the report, whatever its size.
const REPORT_TIME: Duration = Duration::from_millis(400);
/// Time reserved for each tile read, which is then saved, drawn and exported.
const TIME_PER_TILE: Duration = Duration::from_micros(40);

/// The time for one case.
#[derive(Clone, Copy)]
pub(super) struct Budget<'a> {
    pub start: Instant,
    pub deadline: Instant,
    /// Advances by `weight` as the time passes.
    pub progress: &'a dyn Progress,
    pub weight: u64,
}

impl Budget<'_> {
    pub fn allowed(&self) -> Duration {
        self.deadline.saturating_duration_since(self.start)
    }
}

/// Gives the next tiles to read, as many as the time that the last ones took allows.
pub(super) struct Batches<'a> {
    budget: Budget<'a>,
    order: &'a [usize],
    /// How many tiles have been given.
    pub read: usize,
    /// Time to keep for what follows the reading.
    pub reserve: Duration,
    /// How many tiles take no longer than one.
    at_once: usize,
    /// The size of the last batch, and when it was given.
    last: Option<(usize, Instant)>,
    reported_weight: u64,
}

impl<'a> Batches<'a> {
    pub fn new(order: &'a [usize], at_once: usize, budget: Budget<'a>) -> Self {
        let reserve = REPORT_TIME + budget.allowed() / 100;
        Self { budget, order, read: 0, reserve, at_once, last: None, reported_weight: 0 }
    }

    pub fn next(&mut self) -> Option<&'a [usize]> {
        let Budget { start, deadline, progress, weight } = self.budget;
        let size = match self.last {
            None => self.at_once.max(2 * rayon::current_num_threads()),
            Some((size, began)) => {
                let weight = (start.elapsed().div_duration_f64(self.budget.allowed()).min(1.0) * weight as f64) as u64;
                progress.advance(weight.saturating_sub(self.reported_weight));
                self.reported_weight = weight;
                let left = deadline.saturating_duration_since(Instant::now() + self.reserve);
                self.at_once * next_batch(size.div_ceil(self.at_once), began.elapsed(), left)
            }
        };
        let tiles = &self.order[self.read..self.order.len().min(self.read + size)];
        self.read += tiles.len();
        self.reserve += TIME_PER_TILE * tiles.len() as u32;
        self.last = Some((tiles.len(), Instant::now()));
        (!tiles.is_empty()).then_some(tiles)
    }
}

/// How many steps to read next, if the last batch of so many `steps` `took` this long. A step is a tile, or as many as
/// a device encodes at once.
///
/// It plans for half of the time `left`, so that a slower batch still ends in time. It grows at most fourfold, since
/// a batch whose tiles were dropped unread says little about the next.
fn next_batch(steps: usize, took: Duration, left: Duration) -> usize {
    // However slow a step is, it goes on while there is time for one.
    let time = (left / 2).min(BATCH_TIME.max(4 * took / steps as u32));
    ((time.div_duration_f64(took) * steps as f64) as usize).min(4 * steps)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_that_are_slower_than_an_update_go_on_until_the_time_is_up() {
        let next = |steps, took, left| next_batch(steps, Duration::from_secs(took), Duration::from_secs(left));
        assert_eq!([next(1, 5, 100), next(4, 20, 25), next(1, 5, 9), next(100, 1, 100)], [4, 2, 0, 200]);
    }
}
