//! The network engine: a small static graph, its gradients, and kernels to run it.
//!
//! An [`Architecture`] or a [`HeadSpec`] describes a graph whose parameters are named in [`Weights`]. A [`Device`],
//! the [`Cpu`], compiles the two into something that runs: an [`Encoder`] turns a tile's pixels into features,
//! a [`HeadTrainer`] learns gated attention over bags of features, and an [`AttentionHead`] applies what it learnt.
//! A [`NetworkTrainer`] learns the weights of an encoder itself, and a [`Probe`] looks into one of its layers.
//! A [`TransformerConfig`] reads a published vision transformer, which is then an architecture like any other.
//! An [`OnnxGraph`] writes the same networks as ONNX, for other hardware and other programs.

mod checksum;
mod cpu;
mod device;
mod encoder;
mod error;
mod graph;
mod head;
mod models;
mod onnx;
mod optimiser;
mod probe;
mod resample;
mod summary;
mod trainer;
mod weights;

pub use cpu::{Cpu, Isa};
pub use device::{Device, Precision};
pub use encoder::{Encoder, EncoderSpec, test_tiles};
pub use error::Error;
pub use head::{AttentionHead, AttentionPool, BagBatch, HeadTrainer, TileAttention};
pub use models::{
    Architecture, HeadSpec, OnnxInterface, Pooling, Preprocessing, Projection, Transformer, TransformerConfig,
};
pub use onnx::{AttentionForm, OnnxAttention, OnnxAttribute, OnnxElement, OnnxFile, OnnxGraph, OnnxValue, OnnxWeights};
pub use optimiser::{AdamW, Optimiser};
pub use probe::{Heatmap, Probe};
pub use resample::{Interpolation, Resizer};
pub use summary::LayerSummary;
pub use trainer::{NetworkTrainer, TrainerSpec};
pub use weights::{Tensor, Weights};
