//! Runs an encoder on ONNX Runtime, which is found and loaded at run time.
//!
//! An [`Installation`] has the library and its plug-ins, and [`Target::all`] lists the hardware that they can use.
//! A [`Plan`] names a target, the [`NetworkFile`]s to run there and a [`Sample`] of the right features. From it an
//! [`OnnxEncoder`] is opened, which takes tiles from any number of threads and runs them in batches.

mod encoder;
mod installation;
mod network;
mod nvidia;
mod queue;
mod runtime;
mod sample;
mod session;
mod target;

pub use encoder::{OnnxEncoder, Plan};
pub use installation::{Installation, search_python_path};
pub use network::{Element, NetworkFile, Signature};
pub use queue::PendingFeatures;
pub use sample::Sample;
pub use target::{Provider, Target};

/// Why ONNX Runtime gave no features. The caller knows the encoder and the device, and adds the remedy.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The library was not found.
    #[error("ONNX Runtime is not installed")]
    NotInstalled,
    /// The library or a provider failed.
    #[error("{0}")]
    Runtime(String),
    /// The file does not take tiles, or does not give one row of features for each.
    #[error("{0}")]
    Unsuitable(String),
    /// The provider cannot run these operators, which do most of the work.
    #[error("it would leave {0} to the CPU")]
    LeftToCpu(String),
    /// The features are too far from the reference's.
    #[error("its features differ from the CPU's by {:.2}%, where {:.2}% is allowed", 100.0 * distance, 100.0 * limit)]
    Disagrees {
        /// The relative L2 distance.
        distance: f32,
        /// The most that is allowed.
        limit: f32,
    },
    /// A tile's features are infinite or NaN.
    #[error("a tile's features are not finite")]
    NotFinite,
}

impl<R> From<ort::Error<R>> for Error {
    fn from(error: ort::Error<R>) -> Self {
        Self::Runtime(error.message().split_whitespace().collect::<Vec<_>>().join(" "))
    }
}

type Result<T, E = Error> = std::result::Result<T, E>;
