//! Gathers tiles from any number of threads into batches, and shares those out among workers.
//!
//! A thread hands over its tile and goes back to decoding. A worker that falls idle takes whatever waits, so batches
//! fill only when the workers are the slower side, and no tile waits for company for more than a moment.

use std::sync::mpsc::{self, Receiver, SyncSender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::{Error, Result};

/// How long a worker that was idle lets tiles gather. Waking it for each one would take time from decoding.
const GATHERING: Duration = Duration::from_millis(2);
/// Room for the tiles that come meanwhile, however small a batch is.
const LEAST_ROOM: usize = 64;

type Answer = Result<Vec<f32>>;
type Job = (Vec<u8>, SyncSender<Answer>);

/// The features of a tile that an encoder has been handed.
pub struct PendingFeatures(State);

enum State {
    Ready(Answer),
    Waiting(Receiver<Answer>),
}

impl PendingFeatures {
    /// Features that are here already. If they are not finite, they become an error.
    pub fn ready(features: Vec<f32>) -> Self {
        Self(State::Ready(finite(features)))
    }

    pub(crate) fn failed(error: Error) -> Self {
        Self(State::Ready(Err(error)))
    }

    /// Whether [`Self::wait`] would return at once.
    pub fn is_ready(&mut self) -> bool {
        if let State::Waiting(answer) = &self.0 {
            match answer.try_recv() {
                Ok(answer) => self.0 = State::Ready(answer),
                Err(cause) => return cause == TryRecvError::Disconnected,
            }
        }
        true
    }

    /// Fails if the device did, or if the features are not finite.
    pub fn wait(self) -> Result<Vec<f32>> {
        match self.0 {
            State::Ready(answer) => answer,
            State::Waiting(answer) => {
                answer.recv().unwrap_or_else(|_| Err(Error::Runtime("its thread stopped".into())))
            }
        }
    }
}

fn finite(features: Vec<f32>) -> Answer {
    if features.iter().all(|feature| feature.is_finite()) { Ok(features) } else { Err(Error::NotFinite) }
}

pub(crate) struct Queue {
    /// Taken away to stop the workers.
    jobs: Option<SyncSender<Job>>,
    threads: Vec<JoinHandle<()>>,
}

impl Queue {
    /// Each of the `workers` gives the features of up to a `batch` of tiles. Fails if it cannot have a thread.
    pub fn start<W>(workers: Vec<W>, batch: usize) -> Result<Self>
    where
        W: FnMut(&[&[u8]]) -> Result<Vec<Vec<f32>>> + Send + 'static,
    {
        // A batch for each worker can wait, so none is idle when it comes back for more.
        let (jobs, waiting) = mpsc::sync_channel(LEAST_ROOM.max(workers.len() * batch));
        let waiting = Arc::new(Mutex::new(waiting));
        let mut queue = Self { jobs: Some(jobs), threads: Vec::new() };
        for worker in workers {
            let waiting = waiting.clone();
            let thread = thread::Builder::new().spawn(move || serve(worker, batch, &waiting));
            queue.threads.push(thread.map_err(|cause| Error::Runtime(format!("cannot start a thread: {cause}")))?);
        }
        Ok(queue)
    }

    /// Waits only if the queue is full.
    pub fn submit(&self, tile: Vec<u8>) -> PendingFeatures {
        let (reply, answer) = mpsc::sync_channel(1);
        // If no worker is left, the reply is dropped and the wait for it fails.
        drop(self.jobs.as_ref().map(|jobs| jobs.send((tile, reply))));
        PendingFeatures(State::Waiting(answer))
    }
}

/// Runs batches until the queue is dropped.
fn serve(mut run: impl FnMut(&[&[u8]]) -> Result<Vec<Vec<f32>>>, batch: usize, waiting: &Mutex<Receiver<Job>>) {
    loop {
        let jobs: Vec<_> = {
            let waiting = waiting.lock().expect("no thread panics with the jobs");
            let when_idle = |_| waiting.recv().inspect(|_| thread::sleep(GATHERING));
            let Ok(first) = waiting.try_recv().or_else(when_idle) else { return };
            [first].into_iter().chain(waiting.try_iter().take(batch - 1)).collect()
        };
        let answers = match run(&jobs.iter().map(|(tile, _)| &tile[..]).collect::<Vec<_>>()) {
            Ok(rows) => rows.into_iter().map(finite).collect(),
            Err(error) => vec![Err(error); jobs.len()],
        };
        for ((_, reply), answer) in jobs.into_iter().zip(answers) {
            // Whoever asked may have given up.
            drop(reply.send(answer));
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.jobs = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use rayon::prelude::*;

    use super::*;

    #[test]
    fn every_worker_takes_a_share_and_each_tile_gets_its_own_features() {
        // No worker finishes its first batch until all three have one.
        let all_busy = Arc::new(Barrier::new(3));
        let worker = |number: u8| {
            let mut first_batch = Some(all_busy.clone());
            move |tiles: &[&[u8]]| {
                first_batch.take().map(|barrier| barrier.wait());
                assert!(tiles.len() <= 4);
                Ok(tiles.iter().map(|tile| vec![tile[0].into(), number.into()]).collect())
            }
        };
        let queue = Queue::start((0..3).map(worker).collect(), 4).unwrap();
        let pending: Vec<_> = (0..200_u8).into_par_iter().map(|tile| queue.submit(vec![tile])).collect();
        let rows: Vec<_> = pending.into_iter().map(|row| row.wait().unwrap()).collect();
        assert!(rows.iter().zip(0_u8..).all(|(row, tile)| row[0] == f32::from(tile)));
        assert!([0.0, 1.0, 2.0].iter().all(|worker| rows.iter().any(|row| row[1] == *worker)));
    }

    #[test]
    fn a_failed_batch_or_a_tile_that_is_not_finite_fails_alone() {
        let worker = |tiles: &[&[u8]]| match tiles[0][0] {
            9 => Err(Error::Runtime("lost".into())),
            byte => Ok(vec![vec![1.0 / f32::from(byte)]]),
        };
        let queue = Queue::start(vec![worker], 1).unwrap();
        let answers = [0, 9, 2].map(|byte| queue.submit(vec![byte]).wait());
        assert!(matches!(&answers, [Err(Error::NotFinite), Err(Error::Runtime(_)), Ok(row)] if row == &[0.5]));
    }
}
