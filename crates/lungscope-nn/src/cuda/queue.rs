//! Gathers tiles from any number of threads into batches, and shares those out among the GPUs.
//!
//! A thread copies its tile into a slot of pinned memory and goes back to decoding. Each GPU has two workers, so that
//! one copies while the other computes. A worker that falls idle takes whatever waits, so batches fill only when the
//! GPUs are the slower side, and no tile waits for company.
#![allow(unsafe_code)]

use std::sync::mpsc::{self, Receiver, Sender, SyncSender, TryRecvError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use super::gpu::{Gpu, Holdings};
use super::libraries::Fault;
use super::plan::Plan;
use super::sample::{Agreement, Sample};
use super::worker::{Resident, Worker};
use crate::Error;
use crate::device::CompiledEncoder;

const WORKERS_PER_GPU: usize = 2;
/// A batch should be about this many multiply-adds: enough to fill a large GPU, in a few milliseconds.
const BATCH_MULTIPLY_ADDS: u64 = 400_000_000_000;
const BATCH_TILES: [u64; 2] = [32, 256];
/// Keeps every count of numbers within the 31 bits that cuDNN and the kernels have for it.
const MOST_ARENA_BYTES: usize = i32::MAX as usize;
/// Of one batch's tiles, as pinned memory cannot be swapped out.
const MOST_PINNED_BYTES: usize = 64 << 20;

type Answer = Result<Vec<f32>, Error>;

/// The features of a tile that an encoder has been handed.
pub struct PendingFeatures(State);

enum State {
    Ready(Answer),
    Waiting(Receiver<Answer>),
}

impl PendingFeatures {
    /// Features that are here already.
    pub fn ready(features: Vec<f32>) -> Self {
        Self(State::Ready(Ok(features)))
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

    /// Fails if the GPU did, or if the tile overflowed its precision. The CPU never fails.
    pub fn wait(self) -> Result<Vec<f32>, Error> {
        match self.0 {
            State::Ready(answer) => answer,
            State::Waiting(answer) => answer.recv().expect("a worker answers every tile"),
        }
    }
}

/// Pinned memory for one tile. It lasts as long as the queue's holdings, and no slot leaves the queue.
type Slot = &'static mut [u8];
type Job = (Slot, SyncSender<Answer>);

pub struct Queue {
    model: String,
    constants: Vec<u8>,
    pub batch: usize,
    pub agreement: Agreement,
    /// Taken away to stop the workers.
    jobs: Option<Sender<Job>>,
    free: Mutex<Receiver<Slot>>,
    workers: Vec<JoinHandle<()>>,
    /// The slots' memory, which is dropped after them.
    _held: Holdings,
}

impl Queue {
    /// `constants` starts with the plan's. Batches halve until they fit on every GPU.
    ///
    /// Fails if even one tile does not, or a worker disagrees with the `sample`.
    pub fn start(gpus: &[Arc<Gpu>], plan: Plan, constants: Vec<u8>, sample: &Sample) -> Result<Self, Error> {
        let reside = |gpu| Resident::new(Holdings::new(gpu)?, &plan, &constants).map(Arc::new);
        let residents = gpus.iter().map(reside).collect::<Result<Vec<_>, _>>()?;
        let mut batch = largest_batch(&plan)?;
        let (workers, agreement) = loop {
            match open_workers(&residents, &plan, batch, sample) {
                Err(fault) if fault.lacks_memory && batch > 1 => batch /= 2,
                opened => break opened?,
            }
        };
        agreement.require(plan.precision)?;

        // One batch more than the workers hold, for the threads to fill meanwhile.
        let mut held = Holdings::new(&gpus[0])?;
        let bytes = (workers.len() + 1) * batch * plan.tile_bytes();
        // SAFETY: the memory is zeroed and nothing else refers to it. `drop` ends the workers before `held` frees it.
        let slots = unsafe { std::slice::from_raw_parts_mut(held.pinned(bytes)?, bytes) };
        let (give_back, free) = mpsc::channel();
        let (jobs, waiting) = mpsc::channel();
        slots.chunks_mut(plan.tile_bytes()).for_each(|slot| drop(give_back.send(slot)));
        let model = gpus[0].model.clone();
        let jobs = Some(jobs);
        let free = Mutex::new(free);
        let waiting = Arc::new(Mutex::new(waiting));
        let mut queue = Self { model, constants, batch, agreement, jobs, free, workers: Vec::new(), _held: held };
        for worker in workers {
            let waiting = waiting.clone();
            let give_back = give_back.clone();
            let thread = thread::Builder::new().spawn(move || serve(worker, &waiting, &give_back));
            queue
                .workers
                .push(thread.map_err(|cause| Error::Gpu(format!("cannot start a thread for the GPU: {cause}")))?);
        }
        Ok(queue)
    }

    /// Waits only if every slot is taken. Panics unless the tile has the encoder's side.
    pub fn hand_over(&self, rgb: &[u8]) -> PendingFeatures {
        let slot = self.free.lock().expect("no thread panics with the slots").recv().expect("the workers are running");
        slot.copy_from_slice(rgb);
        let (reply, answer) = mpsc::sync_channel(1);
        self.jobs.as_ref().and_then(|jobs| jobs.send((slot, reply)).ok()).expect("the workers are running");
        PendingFeatures(State::Waiting(answer))
    }
}

/// A power of two that depends on the network alone, so that features do not change from run to run.
fn largest_batch(plan: &Plan) -> Result<usize, Error> {
    let wanted = (BATCH_MULTIPLY_ADDS / plan.multiply_adds).clamp(BATCH_TILES[0], BATCH_TILES[1]) as usize;
    let room = (MOST_ARENA_BYTES / plan.arena_bytes).min(MOST_PINNED_BYTES / plan.tile_bytes());
    let too_large = || Error::Gpu("one tile is too large for a GPU; use smaller tiles, or the device `cpu`".into());
    Ok(wanted.next_power_of_two().min(1 << room.checked_ilog2().ok_or_else(too_large)?))
}

/// The libraries take memory of their own at a layer's first run, so a batch fits only once it has run.
fn open_workers(
    residents: &[Arc<Resident>],
    plan: &Plan,
    batch: usize,
    sample: &Sample,
) -> Result<(Vec<Worker>, Agreement), Fault> {
    let each = residents.iter().flat_map(|resident| [resident; WORKERS_PER_GPU]);
    let mut workers = each.map(|resident| Worker::new(resident, plan, batch)).collect::<Result<Vec<_>, _>>()?;
    let agreement =
        workers.iter_mut().try_fold(Agreement::default(), |so_far, worker| sample.try_on(worker, so_far))?;
    Ok((workers, agreement))
}

/// Runs batches until the queue is dropped.
fn serve(mut worker: Worker, waiting: &Mutex<Receiver<Job>>, free: &Sender<Slot>) {
    loop {
        let jobs: Vec<_> = {
            let waiting = waiting.lock().expect("no thread panics with the jobs");
            let Ok(first) = waiting.recv() else { return };
            [first].into_iter().chain(waiting.try_iter().take(worker.batch - 1)).collect()
        };
        let mut rows = worker.run(&jobs.iter().map(|(slot, _)| &**slot).collect::<Vec<_>>());
        for (slot, reply) in jobs {
            let answer = match rows.as_mut().map(|rows| rows.next().expect("each tile has a row")) {
                Ok(row) if row.iter().all(|feature| feature.is_finite()) => Ok(row.to_vec()),
                Ok(_) => Err(Error::Gpu("a tile overflowed on the GPU; use the precision `f32`".into())),
                Err(fault) => Err(fault.clone().into()),
            };
            // Whoever asked may have given up, and the queue may be closing.
            drop((reply.send(answer), free.send(slot)));
        }
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        self.jobs = None;
        self.workers.drain(..).for_each(|worker| drop(worker.join()));
    }
}

impl CompiledEncoder for Queue {
    fn encode(&self, rgb: &[u8], features: &mut [f32]) {
        match self.hand_over(rgb).wait() {
            Ok(row) => features.copy_from_slice(&row),
            Err(_) => features.fill(f32::NAN),
        }
    }

    fn submit(&self, rgb: &[u8]) -> Option<PendingFeatures> {
        Some(self.hand_over(rgb))
    }

    fn gpu(&self) -> Option<&str> {
        Some(&self.model)
    }

    fn constants(&self) -> &[u8] {
        &self.constants
    }
}
