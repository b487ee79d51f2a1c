//! Checks and times a network on the GPUs, with weights that need no download.

use std::time::{Duration, Instant};

use rand::{Rng, SeedableRng};
use rand_pcg::Pcg32;
use rayon::prelude::*;

use super::Cuda;
use super::plan::Plan;
use super::queue::Queue;
use super::sample::Sample;
use crate::{
    Architecture, Device, EncoderSpec, Error, Interpolation, Pooling, Precision, Preprocessing, Tensor, Transformer,
    Weights,
};

/// How one network did in one precision.
#[derive(Clone, Copy, Debug)]
pub struct GpuBenchmark {
    /// The relative L2 distance from the CPU's f32, on the worst of a few procedural tiles.
    pub distance: f32,
    /// Tiles in a batch.
    pub batch: usize,
    /// From prepared weights in memory until the GPUs have passed their check.
    pub start_up: Duration,
    /// From pixels in memory to features in memory.
    pub tiles_per_second: f64,
}

impl GpuBenchmark {
    /// Every convolutional architecture and two transformers, each with its usual side. If they must be `small`, the
    /// sides are odd and near the least, the transformers are narrow, and networks with no layer of their own are left
    /// out.
    pub fn networks(small: bool) -> Vec<(Architecture, usize)> {
        use Architecture::{ResNet18, ResNet50, ResNet50Layer3, Vgg19};
        let (patch, side) = if small { (8, 37) } else { (16, 224) };
        let interpolation = Interpolation::Bicubic;
        let mean = [0.5; 3];
        let std = [0.25; 3];
        let (width, heads, hidden, depth) = if small { (36, 3, 50, 2) } else { (1024, 16, 4096, 24) };
        let plain = Transformer {
            width,
            depth,
            heads,
            hidden,
            patch,
            registers: 0,
            swiglu: false,
            layer_scale: false,
            epsilon: 1e-6,
            antialiased_positions: false,
            pooling: Pooling::Class,
            preprocessing: Preprocessing { resized: side, interpolation, margin: 0, side, mean, std },
        };
        let patch = patch - 2;
        let pooling = Pooling::ClassAndMean;
        let gated = Transformer { patch, registers: 4, swiglu: true, layer_scale: true, pooling, ..plain };
        let convolutional = Architecture::ALL.into_iter();
        let convolutional = convolutional
            .filter(|architecture| !(small && [ResNet18, ResNet50, ResNet50Layer3, Vgg19].contains(architecture)));
        let with_side = |architecture: Architecture| {
            (architecture, if small { (architecture.sides().start() + 16) | 1 } else { architecture.side() })
        };
        convolutional
            .map(with_side)
            .chain([plain, gated].map(|architecture| (Architecture::Transformer(architecture), side)))
            .collect()
    }

    /// Seeded weights in which, as in trained ones, no gain or bias is neutral and activations stay small.
    pub fn weights(architecture: Architecture) -> Weights {
        let mut weights = architecture.seeded_weights(0);
        let mut random = Pcg32::seed_from_u64(0);
        for (name, tensor) in weights.tensors.iter_mut().filter(|(_, tensor)| tensor.shape().len() == 1) {
            // Without this, each of a ResNet's blocks or of NASNet's cells would double the variance.
            let in_block = name.starts_with("layer") && name.ends_with("bn2.weight");
            let damping = if in_block || name.ends_with("bn_sep_2.weight") { 0.25 } else { 1.0 };
            let values = tensor.values().iter().map(|value| damping * (value + random.random_range(-0.2..0.2)));
            *tensor = Tensor::new(tensor.shape().to_vec(), values.collect());
        }
        weights
    }
}

impl Cuda {
    /// Tries a network on tiles of some `side` in each precision, and times it for about so `long`.
    ///
    /// Fails if the side is beyond the network's limits. A trial fails if a GPU does, or disagrees with the CPU.
    pub fn benchmarks(
        &self,
        architecture: Architecture,
        side: usize,
        long: Duration,
    ) -> Result<impl Iterator<Item = (Precision, Result<GpuBenchmark, Error>)>, Error> {
        let network = EncoderSpec::new(architecture, side, Precision::F32).network()?;
        let weights = GpuBenchmark::weights(architecture);
        let sample = Sample::new(&network, &weights, self.cpu)?;
        let trial = move |precision| {
            let (plan, constants) = Plan::new(&network, precision, Some(&weights))?;
            let began = Instant::now();
            let queue = Queue::start(&self.gpus, plan, constants, &sample)?;
            let start_up = began.elapsed();
            let distance = queue.agreement.distance;
            let batch = queue.batch;
            Ok(GpuBenchmark { distance, batch, start_up, tiles_per_second: rate(&queue, &sample.tiles[0], long)? })
        };
        Ok(self.precisions().into_iter().map(move |precision| (precision, trial(precision))))
    }
}

/// Every thread hands over at least one tile, and more for so `long`.
fn rate(queue: &Queue, tile: &[u8], long: Duration) -> Result<f64, Error> {
    let began = Instant::now();
    let feed = |_| {
        let mut pending = std::collections::VecDeque::from([queue.hand_over(tile)]);
        let mut count = 0;
        while let Some(mut oldest) = pending.pop_front() {
            while !oldest.is_ready() && began.elapsed() < long {
                pending.push_back(queue.hand_over(tile));
            }
            count += oldest.wait().map(|_| 1)?;
            pending.extend((pending.is_empty() && began.elapsed() < long).then(|| queue.hand_over(tile)));
        }
        Ok(count)
    };
    let tiles = (0..rayon::current_num_threads()).into_par_iter().map(feed).sum::<Result<u64, Error>>()?;
    Ok(tiles as f64 / began.elapsed().as_secs_f64())
}
