//! Training an image network, from scratch or from pretrained weights.

use rand::{RngCore, SeedableRng};
use rand_pcg::Pcg32;

use crate::device::{Beginning, ImageBatch, ImageTraining};
use crate::error::within;
use crate::graph::{Graph, Leading, Value};
use crate::optimiser::Progress;
use crate::{Device, EncoderSpec, Error, Optimiser, Precision, Weights, seal};

/// Rises whenever a change makes stored trainers wrong.
const FORMAT_VERSION: u32 = 1;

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
        graph.glorot_linear("classifier", features, self.classes)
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
    progress: Progress,
}

impl NetworkTrainer {
    /// Starts from the `pretrained` weights, less any classifier, or else from seeded ones.
    ///
    /// Fails if the spec is beyond its limits, the weights do not fit, or the device lacks the precision.
    pub fn new(device: &dyn Device, spec: &TrainerSpec, pretrained: Option<&Weights>) -> Result<Self, Error> {
        within("the number of classes", spec.classes, 1..=4096)?;
        let (architecture, mut last) = (spec.encoder.architecture, Graph::default());
        let features = last.input(Leading::Items, &[architecture.features()]);
        spec.classify(&mut last, features);
        let mut weights = pretrained.cloned().unwrap_or_else(|| architecture.seeded_weights(spec.seed));
        weights.tensors.extend(last.seeded_weights(!spec.seed).tensors);
        Self::begin(device, spec, Beginning::Weights(&weights, Progress::new(spec.optimiser)?.first_square()))
    }

    fn begin(device: &dyn Device, spec: &TrainerSpec, beginning: Beginning) -> Result<Self, Error> {
        within("the frozen share of the layers", spec.frozen_share, 0.0..=1.0)?;
        within("dropout", spec.dropout, 0.0..=0.95)?;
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
        let training = device.image_training(graph.differentiate(loss), &network, precision, beginning)?;
        Ok(Self { spec: *spec, precision, training, progress: Progress::new(spec.optimiser)? })
    }

    /// Updates the weights once, and returns the loss before the update: the mean over tiles of
    /// `-sum(targets * log_softmax(logits))`.
    ///
    /// Panics unless `rgb` holds one or more tiles of side × side × 3 bytes, and `targets` a row of classes for each.
    pub fn step(&mut self, rgb: &[u8], targets: &[f32], learning_rate: f32) -> f32 {
        let tile = self.spec.encoder.side.pow(2) * 3;
        let images = rgb.len() / tile;
        assert!(images > 0 && rgb.len() == images * tile && targets.len() == images * self.spec.classes);
        let seed = Pcg32::seed_from_u64(self.spec.seed.rotate_left(32) ^ self.progress.steps).next_u32();
        self.training.step(&ImageBatch { images, rgb, targets, seed }, self.progress.advance(learning_rate))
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
        seal::seal(&[&self.progress.steps.to_le_bytes(), weights, means, squares], &self.spec.key())
    }

    /// Fails with [`Error::Stale`] if the bytes are damaged or were made with another spec.
    pub fn from_bytes(device: &dyn Device, spec: &TrainerSpec, bytes: &[u8]) -> Result<Self, Error> {
        let (steps, state) = seal::open(bytes, &spec.key())?.split_first_chunk().ok_or(Error::Stale)?;
        let mut trainer = Self::begin(device, spec, Beginning::Stored(state))?;
        for _ in 0..u32::try_from(u64::from_le_bytes(*steps)).map_err(|_| Error::Stale)? {
            trainer.progress.advance(0.0);
        }
        Ok(trainer)
    }
}
