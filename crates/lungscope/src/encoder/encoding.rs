//! What turns a tile's pixels into features: our engine, a network as far as one of its layers, or ONNX Runtime.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use lungscope_nn::{Encoder, Precision, Probe, Resizer, Weights, test_tiles};
use lungscope_onnx::{OnnxEncoder, PendingFeatures, Provider};
use rayon::prelude::*;

use super::{EncoderIdentity, spec};
use crate::base::context::Context;
use crate::base::error::{Error, Result};

/// A rate is taken from the first round of tiles that lasts this long.
const TIMED_ROUND: Duration = Duration::from_millis(500);

/// A tile that takes this long is timed only once.
const RELIABLY_TIMED: Duration = Duration::from_millis(100);

pub(crate) struct Encoding {
    runner: Runner,
    /// Says, with the encoder and the tiling, under which key its features are cached.
    cache_key: String,
}

enum Runner {
    Engine(Encoder),
    Layer(Probe),
    Onnx(Box<OnnxEncoder>, Option<Resizer>),
}

impl Encoding {
    pub fn of_engine(encoder: Encoder) -> Self {
        Self { cache_key: encoder.precision().to_string(), runner: Runner::Engine(encoder) }
    }

    pub fn at_layer(identity: &EncoderIdentity, weights: &Weights, layer: &str, context: &Context) -> Result<Self> {
        let spec = spec(identity.architecture, identity.input, Precision::F32);
        let probe = Probe::new(context.device, &spec, weights, layer);
        let probe = probe.map_err(|cause| Error::Request(format!("head.layer: {cause}")))?;
        Ok(Self { runner: Runner::Layer(probe), cache_key: Precision::F32.to_string() })
    }

    pub fn of_onnx(encoder: OnnxEncoder, resizer: Option<Resizer>) -> Self {
        Self { cache_key: encoder.plan().target.provider.to_string(), runner: Runner::Onnx(Box::new(encoder), resizer) }
    }

    /// Has its features cached as those of a `provider` in the precision that was `asked` for. All GPUs share one key,
    /// as each has agreed with f32. So a cluster may mix them, and a machine without one can find their features.
    pub(super) fn cached_as(self, provider: Provider, asked: Precision) -> Self {
        let device = if provider.is_gpu() { "a GPU".into() } else { provider.to_string() };
        Self { cache_key: format!("{asked} on {device}"), ..self }
    }

    pub fn cache_key(&self) -> &str {
        &self.cache_key
    }

    /// How many numbers each tile gives.
    pub fn features(&self) -> usize {
        match &self.runner {
            Runner::Engine(encoder) => encoder.features(),
            Runner::Layer(probe) => probe.width(),
            Runner::Onnx(encoder, _) => encoder.plan().sample.width(),
        }
    }

    /// The precision, and the device unless it is our engine.
    pub fn arithmetic(&self) -> String {
        match &self.runner {
            Runner::Engine(encoder) => encoder.precision().to_string(),
            Runner::Layer(_) => Precision::F32.to_string(),
            Runner::Onnx(encoder, _) => format!("{} on {}", encoder.precision(), encoder.plan().target),
        }
    }

    /// Whether it takes tiles in batches, on threads of its own.
    pub fn is_batched(&self) -> bool {
        matches!(self.runner, Runner::Onnx(..))
    }

    /// How many tiles take no longer than one.
    pub fn tiles_at_once(&self) -> usize {
        if let Runner::Onnx(encoder, _) = &self.runner { encoder.tiles_at_once() } else { 1 }
    }

    /// Says so, once, if 16 bits have been given up.
    pub fn mention_setback(&self, context: &Context) {
        if let Runner::Onnx(encoder, _) = &self.runner
            && let Some(cause) = encoder.take_setback()
        {
            let provider = encoder.plan().target.provider;
            context
                .progress
                .note(&format!("{provider} encodes in f32, as {} failed: {cause}.", provider.reduced_precision()));
        }
    }

    /// Our engine encodes the tile on this thread. ONNX Runtime does so while the caller goes on.
    pub fn submit(&self, rgb: &[u8]) -> PendingFeatures {
        match &self.runner {
            Runner::Engine(encoder) => {
                let mut features = vec![0.0; encoder.features()];
                encoder.encode(rgb, &mut features);
                PendingFeatures::ready(features)
            }
            Runner::Layer(probe) => PendingFeatures::ready(probe.features(rgb)),
            Runner::Onnx(encoder, None) => encoder.submit(rgb.into()),
            Runner::Onnx(encoder, Some(resizer)) => encoder.submit(resizer.resize(rgb)),
        }
    }

    /// The features of some number of tiles, one after another. All are submitted before any is waited for.
    pub fn encode_all<P: AsRef<[u8]>>(
        &self,
        count: usize,
        tile: impl Fn(usize) -> Result<P> + Sync,
    ) -> Result<Vec<f32>> {
        let submit = |index| Ok(self.submit(tile(index)?.as_ref()));
        let pending = (0..count).into_par_iter().map(submit).collect::<Result<Vec<_>>>()?;
        let mut rows = Vec::with_capacity(count * self.features());
        for row in pending {
            rows.extend(row.wait().map_err(|cause| Error::Request(why_unencoded(cause)))?);
        }
        Ok(rows)
    }

    /// How long our engine takes over one tile of this `side`, on one thread.
    pub fn time_of_tile(&self, side: u32) -> Duration {
        let pixels = vec![128; 3 * side.pow(2) as usize];
        let time = || {
            let start = Instant::now();
            self.submit(&pixels);
            start.elapsed()
        };
        let first = time();
        if first > RELIABLY_TIMED { first } else { time().min(time()) }
    }

    /// Measures tiles of this `side` a second, from memory and on all threads.
    pub fn rate(&self, side: usize) -> Result<f64> {
        let [tile, _] = &test_tiles(side)[0];
        let time = |count: usize| {
            let start = Instant::now();
            self.encode_all(count, |_| Ok(tile)).map(|_| start.elapsed())
        };
        // The first tiles warm it up, and in 16 bits they are checked.
        time(8)?;
        // The first batch of a round is seldom full, so a round has several.
        let mut count = rayon::current_num_threads().max(4 * self.tiles_at_once());
        loop {
            match time(count)? {
                took if took >= TIMED_ROUND => return Ok(count as f64 / took.as_secs_f64()),
                _ => count *= 2,
            }
        }
    }
}

/// What to say of a case whose tile failed.
pub(crate) fn why_unencoded(cause: lungscope_onnx::Error) -> String {
    format!("the encoder failed: {cause}. Give --precision f32, or --device cpu")
}

/// Tiles that have been submitted, oldest first, each with what its caller knows it by.
pub(crate) struct InFlight<Tile>(Mutex<VecDeque<(Tile, PendingFeatures)>>);

impl<Tile> InFlight<Tile> {
    pub fn new() -> Self {
        Self(Mutex::default())
    }

    /// Adds a tile, and takes out those that are ready. So a thread never waits for a GPU, and can decode the next.
    pub fn exchange(&self, tile: Tile, features: PendingFeatures) -> Vec<(Tile, PendingFeatures)> {
        let mut pending = self.0.lock().expect("no thread panics with the tiles");
        pending.push_back((tile, features));
        let ready = pending.iter_mut().map(|(_, row)| row.is_ready()).take_while(|&is_ready| is_ready).count();
        pending.drain(..ready).collect()
    }

    /// Takes out all, ready or not.
    pub fn drain(&self) -> Vec<(Tile, PendingFeatures)> {
        self.0.lock().expect("no thread panics with the tiles").drain(..).collect()
    }
}
