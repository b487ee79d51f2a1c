//! Training an image network, from scratch or from pretrained weights.

use rand::{RngCore, SeedableRng};
use rand_pcg::Pcg32;

use crate::device::{ImageBatch, ImageTraining, InitialState, TrainingGraphs};
use crate::error::check_range;
use crate::graph::{Graph, LeadingAxis, Subgraph, Value};
use crate::optimiser::OptimiserState;
use crate::{Device, EncoderSpec, Error, Optimiser, Precision, Weights, checksum};

/// Rises whenever a change makes stored trainers wrong.
const FORMAT_VERSION: u32 = 1;

/// The name of the last layer.
pub(crate) const CLASSIFIER: &str = "classifier";

const FROZEN_OUTPUTS: usize = 0;
const LOGITS: usize = 1;

/// Pixels that go through the network together outside a step, which bounds the memory that takes.
const PIXELS_AT_ONCE: usize = 1 << 18;

/// An encoder with one last linear layer, `classifier`, and how to train the two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct TrainerSpec {
    /// Its precision is that of activations: `Auto` is bf16 where the device has it, and int8 is refused.
    /// Weights and sums are always f32.
    pub encoder: EncoderSpec,
    /// Logits for each tile.
    pub classes: usize,
    /// The share of the convolutions, from the first, that keep their weights and their batch norms as they are.
    pub frozen_share: f32,
    /// Whether every other batch norm keeps its statistics, gain and bias too.
    pub frozen_norms: bool,
    /// The share of the features zeroed before the last layer.
    pub dropout: f32,
    /// How gradients change weights.
    pub optimiser: Optimiser,
    /// Decides the initial weights and dropout.
    pub seed: u64,
}

impl TrainerSpec {
    fn classify(&self, graph: &mut Graph, features: Value) -> Value {
        let features = graph.dropout(features, self.dropout);
        graph.glorot_linear(CLASSIFIER, features, self.classes)
    }

    fn key(&self) -> String {
        format!("v{FORMAT_VERSION} {self:?}")
    }
}

/// Trains one network on rayon's current pool. Results do not depend on the number of threads.
pub struct NetworkTrainer {
    spec: TrainerSpec,
    precision: Precision,
    training: Box<dyn ImageTraining>,
    optimiser: OptimiserState,
    frozen_size: usize,
}

impl NetworkTrainer {
    /// Starts from the `pretrained` weights, less any classifier, or else from seeded ones.
    ///
    /// Fails if the spec is beyond its limits, the weights do not fit, or the device lacks the precision.
    pub fn new(device: &dyn Device, spec: &TrainerSpec, pretrained: Option<&Weights>) -> Result<Self, Error> {
        check_range("the number of classes", spec.classes, 1..=4096)?;
        let architecture = spec.encoder.architecture;
        let mut last = Graph::default();
        architecture.require_gradients("trained")?;
        let features = last.input(LeadingAxis::Items, &[architecture.features()]);
        spec.classify(&mut last, features);
        let mut weights =
            pretrained.map_or_else(|| Ok(architecture.seeded_weights(spec.seed)), |given| architecture.adapt(given))?;
        weights.tensors.extend(last.seeded_weights(!spec.seed).tensors);
        Self::begin(device, spec, InitialState::Weights(&weights, OptimiserState::new(spec.optimiser)?.initial_v()))
    }

    fn begin(device: &dyn Device, spec: &TrainerSpec, initial: InitialState) -> Result<Self, Error> {
        check_range("the frozen share of the layers", spec.frozen_share, 0.0..=1.0)?;
        check_range("dropout", spec.dropout, 0.0..=0.95)?;
        let precision = match spec.encoder.precision {
            Precision::Int8 => {
                return Err(Error::Setting("networks cannot be trained in int8; use auto, f32 or bf16".into()));
            }
            Precision::Auto if device.precisions().contains(&Precision::Bf16) => Precision::Bf16,
            Precision::Auto => Precision::F32,
            chosen => chosen,
        };
        let network = spec.encoder.network()?;
        let frozen_depth = (spec.frozen_share * network.graph.depth as f32).round() as usize;
        let mut graph = Graph::for_training(frozen_depth, !spec.frozen_norms);
        let features = spec.encoder.architecture.build(&mut graph, spec.encoder.side);
        let logits = spec.classify(&mut graph, features);
        let loss = graph.cross_entropy(logits);
        let boundary = graph.frozen_boundary();
        let frozen_size = graph.row_length(&boundary);
        let classifying = Subgraph { graph: graph.given(&boundary).for_inference(), outputs: vec![logits] };
        let subgraphs = vec![Subgraph { graph: graph.clone(), outputs: boundary.clone() }, classifying];
        let objective = graph.differentiate(loss);
        let graphs = TrainingGraphs { from_frozen: objective.graph.given(&boundary), objective, subgraphs };
        let training = device.image_training(graphs, &network, precision, initial)?;
        Ok(Self { spec: *spec, precision, training, optimiser: OptimiserState::new(spec.optimiser)?, frozen_size })
    }

    /// Updates the weights once, and returns the loss before the update: the mean over tiles of
    /// `-sum(targets * log_softmax(logits))`.
    ///
    /// Panics unless `rgb` holds one or more tiles of side × side × 3 bytes, and `targets` a row of classes for each.
    pub fn step(&mut self, rgb: &[u8], targets: &[f32], learning_rate: f32) -> f32 {
        self.learn(ImageBatch::tiles(rgb, self.spec.encoder.side), targets, learning_rate)
    }

    fn learn(&mut self, batch: ImageBatch, targets: &[f32], learning_rate: f32) -> f32 {
        assert_eq!(targets.len(), batch.images * self.spec.classes, "each tile needs a target for each class");
        let seed = Pcg32::seed_from_u64(self.spec.seed.rotate_left(32) ^ self.optimiser.steps).next_u32();
        self.training.step(&ImageBatch { targets, seed, ..batch }, self.optimiser.advance(learning_rate))
    }

    /// How many numbers [`Self::frozen_outputs`] gives for each tile: 0 if no layer is frozen.
    pub fn frozen_size(&self) -> usize {
        self.frozen_size
    }

    /// For one tile after another, all that the trained layers need from the frozen ones, if any are frozen.
    /// A tile's outputs depend neither on the others nor on the steps taken.
    ///
    /// Panics unless `rgb` holds whole tiles.
    pub fn frozen_outputs(&self, rgb: &[u8]) -> Option<Vec<f32>> {
        if self.frozen_size == 0 {
            return None;
        }
        let side = self.spec.encoder.side;
        let mut all = Vec::new();
        for rgb in rgb.chunks(self.tiles_at_once() * side * side * 3) {
            let batch = ImageBatch::tiles(rgb, side);
            let outputs = self.training.run(FROZEN_OUTPUTS, &batch);
            for (image, output) in (0..batch.images).flat_map(|image| outputs.iter().map(move |output| (image, output)))
            {
                let length = output.len() / batch.images;
                all.extend_from_slice(&output[image * length..][..length]);
            }
        }
        Some(all)
    }

    /// The same as [`Self::step`], bit for bit, from the tiles' [`Self::frozen_outputs`].
    pub fn step_from(&mut self, frozen: &[f32], targets: &[f32], learning_rate: f32) -> f32 {
        self.learn(self.resume(frozen), targets, learning_rate)
    }

    /// A row of logits for each tile, from its [`Self::frozen_outputs`], with no dropout and the running statistics.
    ///
    /// Panics if no layer is frozen, or unless `frozen` holds the outputs of whole tiles.
    pub fn logits_from(&self, frozen: &[f32]) -> Vec<f32> {
        let batches = frozen.chunks(self.tiles_at_once() * self.frozen_size);
        batches.flat_map(|frozen| self.training.run(LOGITS, &self.resume(frozen)).remove(0)).collect()
    }

    fn resume<'a>(&self, frozen: &'a [f32]) -> ImageBatch<'a> {
        assert!(!frozen.is_empty() && frozen.len().is_multiple_of(self.frozen_size), "not the outputs of whole tiles");
        ImageBatch { images: frozen.len() / self.frozen_size, given: frozen, ..ImageBatch::default() }
    }

    fn tiles_at_once(&self) -> usize {
        PIXELS_AT_ONCE.div_ceil(self.spec.encoder.side.pow(2))
    }

    /// The weights as they are now: all that [`Encoder::new`](crate::Encoder::new) needs, with `classifier.weight`
    /// (classes × features) and `classifier.bias`.
    pub fn weights(&self) -> Weights {
        self.training.weights()
    }

    /// The precision in use, which is never `Auto`.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// About how many bytes of memory a step on this many tiles needs, weights and optimiser included.
    pub fn memory(&self, tiles: usize) -> u64 {
        self.training.memory(tiles)
    }

    /// The whole state, from which training goes on exactly as it would have.
    pub fn to_bytes(&self) -> Vec<u8> {
        let [weights, means, squares] = self.training.state();
        checksum::append(&[&self.optimiser.steps.to_le_bytes(), weights, means, squares], &self.spec.key())
    }

    /// Fails with [`Error::Stale`] if the bytes are damaged or were made with another spec.
    pub fn from_bytes(device: &dyn Device, spec: &TrainerSpec, bytes: &[u8]) -> Result<Self, Error> {
        spec.encoder.architecture.require_gradients("trained")?;
        let (steps, state) = checksum::verify(bytes, &spec.key())?.split_first_chunk().ok_or(Error::Stale)?;
        let mut trainer = Self::begin(device, spec, InitialState::Stored(state))?;
        for _ in 0..u32::try_from(u64::from_le_bytes(*steps)).map_err(|_| Error::Stale)? {
            trainer.optimiser.advance(0.0);
        }
        Ok(trainer)
    }
}
