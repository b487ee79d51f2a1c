//! What a back end must do. Graphs, gradients, fusion and calibration are shared; a device only runs them.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::graph::{Graph, Network, Objective, Subgraph, Value};
use crate::optimiser::Update;
use crate::{Error, Weights};

/// The number format of an encoder's weights and activations. Sums are always 32 bits wide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    /// The fastest whose error is less than that of moving the tile by one pixel.
    #[default]
    Auto,
    /// 32-bit floats.
    F32,
    /// 16-bit brain floats.
    Bf16,
    /// 8-bit integers.
    Int8,
    /// 16-bit floats, on a GPU only.
    F16,
}

impl Precision {
    pub(crate) const ALL: [Self; 5] = [Self::Auto, Self::F32, Self::Bf16, Self::Int8, Self::F16];

    /// The precision to ask for when tiles may be mostly bare glass, as a smear's are. `Auto` becomes the fastest
    /// floating-point format wherever it could have chosen int8. An explicit precision is kept.
    ///
    /// Smooth glass hardly changes when a tile is shifted, and the rounding errors of its nearly equal pixels do not
    /// average out, so int8 fails the one-pixel test there.
    pub fn for_sparse_tiles(self, device: &dyn Device) -> Self {
        let supported = device.precisions();
        if self != Self::Auto || !supported.contains(&Self::Int8) {
            return self;
        }
        if supported.contains(&Self::Bf16) { Self::Bf16 } else { Self::F32 }
    }
}

impl fmt::Display for Precision {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(["auto", "f32", "bf16", "int8", "f16"][*self as usize])
    }
}

impl FromStr for Precision {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let known = Self::ALL.into_iter().find(|precision| precision.to_string().eq_ignore_ascii_case(name));
        known.ok_or_else(|| Error::Setting(format!("`{name}` is not a precision; choose auto, f32, bf16, f16 or int8")))
    }
}

/// The kernels that run a graph.
pub trait Device: Sync {
    /// Names the device and its kernels. Devices of one name can share prepared encoders.
    fn name(&self) -> String;

    /// The precisions that it has instructions for, fastest first.
    fn precisions(&self) -> Vec<Precision>;

    /// Prepares a network for inference. Fails if the precision is not supported or stored constants do not fit.
    fn freeze(
        &self,
        network: &Network,
        precision: Precision,
        constants: Constants,
    ) -> Result<Box<dyn CompiledEncoder>, Error>;

    /// Compiles a graph to give `outputs` in f32. Fails if the weights do not fit the graph.
    fn program(&self, graph: Graph, outputs: &[Value], weights: &Weights) -> Result<Box<dyn Program>, Error>;

    /// Compiles a graph to lower its loss, starting from `weights`. Fails if they do not fit the graph.
    fn training(&self, objective: Objective, weights: &Weights) -> Result<Box<dyn Training>, Error>;

    /// The same for a graph over images, normalised as for the `network`.
    ///
    /// Fails if the precision is not supported or the initial state does not fit.
    fn image_training(
        &self,
        graphs: TrainingGraphs,
        network: &Network,
        precision: Precision,
        initial: InitialState,
    ) -> Result<Box<dyn ImageTraining>, Error>;

    /// Compiles subgraphs of one graph over images in f32, normalised as for the `network`.
    ///
    /// Fails if the weights do not fit.
    fn views(
        &self,
        subgraphs: Vec<Subgraph>,
        network: &Network,
        weights: &Weights,
    ) -> Result<Box<dyn CompiledSubgraphs>, Error>;
}

/// All that the training of an image network runs.
pub struct TrainingGraphs {
    pub objective: Objective,
    /// The objective's graph with the outputs of its frozen layers given, for batches that have no pixels.
    pub from_frozen: Graph,
    /// What can be run between steps, with the weights as they then are.
    pub subgraphs: Vec<Subgraph>,
}

/// Compiled subgraphs of one graph over images.
pub trait CompiledSubgraphs: Send + Sync {
    /// Each output of the subgraph at an `index`, for one image after another, in row-major order.
    fn run(&self, index: usize, batch: &ImageBatch) -> Vec<Vec<f32>>;
}

/// Where a compiled encoder's numbers come from.
#[derive(Clone, Copy)]
pub enum Constants<'a> {
    /// Weights that fit the network, and for int8 the statistics of each layer's output.
    Weights(&'a Weights, &'a [ActivationStats]),
    /// What [`CompiledEncoder::constants`] gave for the same network, device and precision.
    Stored(&'a [u8]),
}

/// The mean and the range of each channel of one layer's output, over a set of tiles.
#[derive(Clone, Debug, Default)]
pub struct ActivationStats {
    /// For each tile, the mean of each channel.
    pub means: Vec<Vec<f32>>,
    /// The highest value of each channel.
    pub maxima: Vec<f32>,
}

impl ActivationStats {
    /// Of one tile's pixels, each a slice of `channels`, none negative.
    pub fn of<'a>(pixels: impl Iterator<Item = &'a [f32]>, channels: usize) -> Self {
        let mut sums = vec![0.0; channels];
        let mut maxima = vec![0.0_f32; channels];
        let mut count = 0.0;
        for pixel in pixels {
            for ((sum, maximum), &value) in sums.iter_mut().zip(&mut maxima).zip(pixel) {
                *sum += value;
                *maximum = maximum.max(value);
            }
            count += 1.0;
        }
        Self { means: vec![sums.iter().map(|sum| sum / count).collect()], maxima }
    }
}

/// An image network whose weights no longer change.
pub trait CompiledEncoder: Send + Sync {
    /// Turns one tile's pixels into features.
    fn encode(&self, rgb: &[u8], features: &mut [f32]);

    /// The statistics of every fused layer but the last on one tile, for calibration. Only for encoders in f32.
    fn observe(&self, _rgb: &[u8]) -> Vec<ActivationStats> {
        Vec::new()
    }

    /// The weights in the form that the device runs them in.
    fn constants(&self) -> &[u8];
}

/// The data for one run of a graph.
pub struct Feed<'a> {
    /// One array for each of the graph's inputs, in the order they were declared.
    pub inputs: &'a [&'a [f32]],
    /// How many consecutive items make up each segment.
    pub segments: &'a [usize],
    /// Decides what dropout drops.
    pub seed: u32,
}

/// A compiled graph.
pub trait Program: Send + Sync {
    /// The value of each output, in row-major order.
    fn run(&self, feed: &Feed) -> Vec<Vec<f32>>;
}

/// A compiled graph with its optimiser's state.
pub trait Training: Send {
    /// Updates the weights once, and returns the loss before the update.
    fn step(&mut self, feed: &Feed, update: Update) -> f32;

    /// The weights as they are now.
    fn weights(&self) -> Weights;
}

/// Where the training of an image network begins.
#[derive(Clone, Copy)]
pub enum InitialState<'a> {
    /// Weights that fit the graph, and the value that the optimiser's `v` starts at.
    Weights(&'a Weights, f32),
    /// The parts of [`ImageTraining::state`], joined.
    Stored(&'a [u8]),
}

/// The data for one run of a graph over images.
#[derive(Clone, Copy, Default)]
pub struct ImageBatch<'a> {
    pub images: usize,
    pub rgb: &'a [u8],
    /// For each image, the numbers that [`Op::Given`](crate::graph::Op::Given) reads.
    pub given: &'a [f32],
    pub targets: &'a [f32],
    /// Decides what dropout drops.
    pub seed: u32,
}

impl<'a> ImageBatch<'a> {
    /// Panics unless `rgb` holds one or more tiles of this `side`.
    pub fn tiles(rgb: &'a [u8], side: usize) -> Self {
        let images = rgb.len() / (side * side * 3);
        assert!(images > 0 && rgb.len() == images * side * side * 3, "tiles must have the encoder's side");
        Self { images, rgb, ..Self::default() }
    }

    /// One of the images by itself.
    pub fn image(&self, index: usize) -> Self {
        fn part<T>(all: &[T], index: usize, count: usize) -> &[T] {
            &all[index * all.len() / count..][..all.len() / count]
        }
        let [given, targets] = [self.given, self.targets].map(|all| part(all, index, self.images));
        let rgb = part(self.rgb, index, self.images);
        let seed = self.seed.wrapping_add(index as u32);
        Self { images: 1, rgb, given, targets, seed }
    }
}

/// A compiled graph over images with its optimiser's state.
pub trait ImageTraining: CompiledSubgraphs {
    /// Updates the weights and the running statistics once, and returns the loss before the update.
    fn step(&mut self, batch: &ImageBatch, update: Update) -> f32;

    /// The weights as they are now.
    fn weights(&self) -> Weights;

    /// The bytes of the weights, and of the optimiser's `m` and `v`.
    fn state(&self) -> [&[u8]; 3];

    /// About how many bytes a step on some number of images needs.
    fn memory(&self, images: usize) -> u64;
}
