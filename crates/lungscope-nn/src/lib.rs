//! The network engine: a small static graph, its gradients, and kernels to run it.
//!
//! An [`Architecture`] or a [`HeadSpec`] describes a graph whose parameters are named in [`Weights`]. A [`Device`],
//! such as the [`Cpu`], compiles the two into something that runs: an [`Encoder`] turns a tile's pixels into features,
//! a [`HeadTrainer`] learns gated attention over bags of features, and a [`Head`] applies what it learnt.

mod cpu;
mod device;
mod encoder;
mod error;
mod graph;
mod head;
mod models;
mod weights;

pub use cpu::{Cpu, Isa};
pub use device::{AdamW, Device, Precision};
pub use encoder::{Encoder, EncoderSpec};
pub use error::Error;
pub use head::{Bag, Batch, Head, HeadTrainer};
pub use models::{Architecture, HeadSpec, Projection};
pub use weights::{Tensor, Weights};
