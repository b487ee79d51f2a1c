//! An encoder on a target, which has agreed with the CPU before it gives any features.

use std::sync::{Arc, Mutex};

use lungscope_nn::Precision;
use serde::{Deserialize, Serialize};

use crate::queue::Queue;
use crate::sample::{distance, require};
use crate::session::Session;
use crate::{Error, NetworkFile, PendingFeatures, Provider, Result, Sample, Target};

/// A batch should be about this many multiply-adds: enough to fill a large GPU, for some milliseconds.
const BATCH_MULTIPLY_ADDS: u64 = 400_000_000_000;
const FEWEST_TILES: u64 = 32;
const MOST_TILES: u64 = 256;
/// On a processor, a larger batch gains nothing.
const PROCESSOR_BATCH: usize = 4;
/// Each has a stream, so that one copies while the other computes.
const SESSIONS_PER_GPU: usize = 2;
/// How many of the user's own tiles are also encoded in f32, before 16 bits are trusted with the rest.
const CHECKED_TILES: usize = 8;

/// What to run, and where.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// Where.
    pub target: Target,
    /// `Auto` takes the provider's 16 bits if they agree with f32.
    pub precision: Precision,
    /// The network in f32, or as its owner saved it.
    pub exact: NetworkFile,
    /// The network for the provider's 16 bits, if they are to be tried.
    pub reduced: Option<NetworkFile>,
    /// What the target must agree with.
    pub sample: Sample,
    /// Of one tile, if they are known.
    pub multiply_adds: Option<u64>,
}

/// Takes tiles from any number of threads.
pub struct OnnxEncoder {
    plan: Plan,
    state: Mutex<State>,
}

struct State {
    /// An error if 16 bits were asked for and have failed on the user's tiles.
    running: Result<Arc<Running>>,
    /// How many more tiles to check against f32.
    unchecked: usize,
    /// Gives f32 on the CPU for as long as tiles are checked.
    reference: Option<Session>,
    /// Why 16 bits were given up, until someone has been told.
    setback: Option<Error>,
}

/// Sessions that have agreed with the sample.
struct Running {
    queue: Queue,
    precision: Precision,
    batch: usize,
    tiles_at_once: usize,
    distance: f32,
}

impl Plan {
    /// It depends on the network alone, so that features do not change from run to run.
    fn largest_batch(&self) -> usize {
        if !self.target.is_hardware_gpu() {
            return PROCESSOR_BATCH;
        }
        let tiles = self.multiply_adds.map_or(FEWEST_TILES, |work| BATCH_MULTIPLY_ADDS / work.max(1));
        tiles.clamp(FEWEST_TILES, MOST_TILES).next_power_of_two() as usize
    }

    /// While memory is short, it halves the batch and keeps to one session on each device.
    fn start(&self, file: &NetworkFile, precision: Precision) -> Result<Arc<Running>> {
        let has_streams = matches!(self.target.provider, Provider::Cuda | Provider::TensorRt);
        let mut sessions = if has_streams { SESSIONS_PER_GPU } else { 1 };
        let mut batch = self.largest_batch();
        loop {
            match self.start_with(file, precision, batch, sessions) {
                Err(Error::Runtime(cause)) if batch > 1 && is_about_memory(&cause) => {
                    (batch, sessions) = (batch / 2, 1)
                }
                started => return started.map(Arc::new),
            }
        }
    }

    fn start_with(&self, file: &NetworkFile, precision: Precision, batch: usize, each: usize) -> Result<Running> {
        let limit = self.sample.limit(precision, self.precision);
        let mut sessions = Vec::new();
        let mut distance = 0.0_f32;
        for &number in self.target.numbers.iter().flat_map(|number| std::iter::repeat_n(number, each)) {
            let mut session = Session::open(file, &self.target, number, precision, batch)?;
            distance = distance.max(require(self.sample.distance_on(&mut session)?, limit)?);
            sessions.push(session);
        }
        let batch = file.signature.batch.unwrap_or(batch);
        let tiles_at_once = sessions.iter().map(|session| if session.pads { batch } else { 1 }).sum();
        let workers = sessions.into_iter().map(|mut session| move |tiles: &[&[u8]]| session.run(tiles));
        Ok(Running { queue: Queue::start(workers.collect(), batch)?, precision, batch, tiles_at_once, distance })
    }
}

/// Providers have no error code for it.
fn is_about_memory(cause: &str) -> bool {
    ["memory", "alloc"].iter().any(|word| cause.to_lowercase().contains(word))
}

impl OnnxEncoder {
    /// Fails if the target cannot run the network, or disagrees with the sample, in every precision that is allowed.
    pub fn open(plan: Plan) -> Result<Self> {
        let precision = plan.target.provider.reduced_precision();
        let (running, unchecked, setback) = match plan.reduced.as_ref().map(|file| plan.start(file, precision)) {
            Some(Ok(running)) => (running, CHECKED_TILES, None),
            Some(Err(error)) if plan.precision != Precision::Auto => return Err(error),
            failed => (plan.start(&plan.exact, Precision::F32)?, 0, failed.and_then(Result::err)),
        };
        Ok(Self { plan, state: Mutex::new(State { running: Ok(running), unchecked, reference: None, setback }) })
    }

    /// Hands over a tile, and returns before its features are ready.
    ///
    /// Panics unless it holds side × side × 3 bytes.
    pub fn submit(&self, tile: Vec<u8>) -> PendingFeatures {
        assert_eq!(tile.len(), 3 * self.plan.exact.side.pow(2), "the tile must have the encoder's side");
        // The lock keeps every other tile waiting while one is checked.
        let mut state = self.state();
        if state.unchecked > 0 {
            match self.check(&tile, &mut state) {
                Ok(features) => return PendingFeatures::ready(features),
                Err(error) => self.give_up_16_bits(error, &mut state),
            }
        }
        let running = state.running.clone();
        drop(state);
        running.map_or_else(PendingFeatures::failed, |running| running.queue.submit(tile))
    }

    /// The tile's features in 16 bits, if they agree with f32.
    fn check(&self, tile: &[u8], state: &mut State) -> Result<Vec<f32>> {
        let running = state.running.clone()?;
        let pending = running.queue.submit(tile.into());
        let mut reference = match state.reference.take() {
            Some(reference) => reference,
            None => Session::open(&self.plan.exact, &Target::cpu(), 0, Precision::F32, 1)?,
        };
        let right = reference.run(&[tile])?.remove(0);
        let features = pending.wait()?;
        // The one-pixel test needs a shifted tile, so only the fixed limit applies.
        require(distance(&features, &right), self.plan.sample.limit(running.precision, running.precision))?;
        state.unchecked -= 1;
        state.reference = (state.unchecked > 0).then_some(reference);
        Ok(features)
    }

    fn give_up_16_bits(&self, error: Error, state: &mut State) {
        state.unchecked = 0;
        // This also frees the device's memory for f32.
        state.running = Err(error.clone());
        if self.plan.precision == Precision::Auto {
            state.running = self.plan.start(&self.plan.exact, Precision::F32);
            state.setback = Some(error);
        }
    }

    fn state(&self) -> std::sync::MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics with the state")
    }

    /// What it was opened with.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The precision in use. Under `Auto`, the first tiles may yet change it to f32.
    pub fn precision(&self) -> Precision {
        self.state().running.as_ref().map_or(self.plan.precision, |running| running.precision)
    }

    /// The tiles in a batch, and the relative L2 distance from the CPU on the worst tile of the sample.
    pub fn batch_and_distance(&self) -> Option<(usize, f32)> {
        self.state().running.as_ref().ok().map(|running| (running.batch, running.distance))
    }

    /// How many tiles take no longer than one: a batch for each session, if batches are padded.
    pub fn tiles_at_once(&self) -> usize {
        self.state().running.as_ref().map_or(1, |running| running.tiles_at_once)
    }

    /// Why `Auto` gave up 16 bits, once.
    pub fn take_setback(&self) -> Option<Error> {
        self.state().setback.take()
    }
}
