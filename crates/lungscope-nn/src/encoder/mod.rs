//! From a tile's pixels to its features.

mod phantom;
mod precision;

pub use precision::test_tiles;

use crate::device::{CompiledEncoder, Constants};
use crate::error::check_range;
use crate::graph::Network;
use crate::models::check_normalisation;
use crate::resample::Resizer;
use crate::{Architecture, Device, Error, Precision, Weights, checksum};

/// Rises whenever a change to the kernels or to calibration makes stored encoders wrong.
const FORMAT_VERSION: u32 = 4;

/// All that decides an encoder, but for its weights.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct EncoderSpec {
    /// The network.
    pub architecture: Architecture,
    /// The side of a tile in pixels, up to 1,024. The least is 16, or 32 for VGG and the scratch CNN,
    /// or 75 for Inception. `vgg16-crop` takes 63 at most. A transformer resizes and crops the tile itself.
    pub side: usize,
    /// Subtracted from red, green and blue, on a scale of 0 to 1.
    pub mean: [f32; 3],
    /// What they are then divided by.
    pub std: [f32; 3],
    /// The number format.
    pub precision: Precision,
}

impl EncoderSpec {
    /// With the normalisation that the architecture's published weights expect.
    pub fn new(architecture: Architecture, side: usize, precision: Precision) -> Self {
        let (mean, std) = architecture.normalisation();
        Self { architecture, side, mean, std, precision }
    }

    /// A key for [`Encoder::to_bytes`] that changes with the format, the device and this spec.
    /// The caller adds the identity of the weights.
    pub fn cache_key(&self, device: &dyn Device) -> String {
        let Self { architecture, side, mean, std, precision } = self;
        let normalisation = crc32fast::hash(bytemuck::cast_slice(&[*mean, *std]));
        format!("v{FORMAT_VERSION}-{architecture:?}-{side}-{normalisation:08x}-{}-{precision}", device.name())
            .to_lowercase()
    }

    pub(crate) fn network(&self) -> Result<Network, Error> {
        check_range("the encoder's input side", self.side, self.architecture.sides())?;
        match self.architecture {
            Architecture::Transformer(transformer) => transformer.check()?,
            Architecture::Onnx(_) => return Err(Error::Setting("an ONNX file can only be a frozen encoder".into())),
            _ => {}
        }
        check_normalisation(self.mean, self.std)?;
        let (graph, features) = self.architecture.graph(self.side);
        Ok(Network::new(graph, features, self.mean.map(|mean| mean * 255.0), self.std.map(|std| std * 255.0)))
    }

    /// From a tile to what the network sees, if they differ.
    pub fn resizer(&self) -> Option<Resizer> {
        self.architecture.preprocessing()?.resizer(self.side)
    }

    /// The side in pixels of what the network sees.
    pub fn network_side(&self) -> usize {
        self.architecture.preprocessing().map_or(self.side, |preprocessing| preprocessing.side)
    }

    /// The multiply-adds of one tile. Nothing for an ONNX file, or if the spec is beyond its limits.
    pub fn multiply_adds(&self) -> Option<u64> {
        self.network().ok().map(|network| network.multiply_adds())
    }
}

/// A network ready to encode tiles, from any number of threads at once.
pub struct Encoder {
    /// From a tile to what the network sees, if they differ.
    resizer: Option<Resizer>,
    network: Network,
    compiled: Box<dyn CompiledEncoder>,
    precision: Precision,
    key: String,
}

impl Encoder {
    /// Prepares the weights for the device. For `auto` and `int8` that takes a second or two, so keep
    /// [`Self::to_bytes`] for the next time.
    ///
    /// Fails if the spec is beyond its limits, the weights do not fit, or the device lacks the precision.
    /// Only the ResNets, transformers and the tiny network can run in int8.
    pub fn new(device: &dyn Device, spec: &EncoderSpec, weights: &Weights) -> Result<Self, Error> {
        let network = spec.network()?;
        let (compiled, precision) =
            precision::compile(device, &network, &spec.architecture.adapt(weights)?, spec.precision)?;
        Ok(Self { resizer: spec.resizer(), network, compiled, precision, key: spec.cache_key(device) })
    }

    /// The same for tiles that already have the side which its network sees.
    pub fn without_resizing(self) -> Self {
        Self { resizer: None, ..self }
    }

    /// The prepared encoder, to be stored under [`EncoderSpec::cache_key`].
    pub fn to_bytes(&self) -> Vec<u8> {
        checksum::append(&[self.compiled.constants(), &[self.precision as u8]], &self.key)
    }

    /// Rebuilds an encoder from [`Self::to_bytes`], without its weights.
    ///
    /// Fails with [`Error::Stale`] if the bytes are damaged or were made under another key.
    pub fn from_bytes(device: &dyn Device, spec: &EncoderSpec, bytes: &[u8]) -> Result<Self, Error> {
        let network = spec.network()?;
        let key = spec.cache_key(device);
        let (&precision, constants) = checksum::verify(bytes, &key)?.split_last().ok_or(Error::Stale)?;
        let precision = *Precision::ALL.get(usize::from(precision)).ok_or(Error::Stale)?;
        let compiled = device.freeze(&network, precision, Constants::Stored(constants))?;
        Ok(Self { resizer: spec.resizer(), network, compiled, precision, key })
    }

    /// How many numbers each tile gives.
    pub fn features(&self) -> usize {
        self.network.feature_count()
    }

    /// The precision in use, which is never `Auto`.
    pub fn precision(&self) -> Precision {
        self.precision
    }

    /// The multiply-adds of one tile, as the architecture states them.
    pub fn multiply_adds(&self) -> u64 {
        self.network.multiply_adds()
    }

    /// Encodes one tile on the calling thread. The result depends on that tile alone, bit for bit.
    ///
    /// Panics unless `rgb` holds side × side × 3 bytes and `out` holds [`Self::features`] numbers.
    pub fn encode(&self, rgb: &[u8], out: &mut [f32]) {
        let resized = self.resizer.as_ref().map(|resizer| resizer.resize(rgb));
        self.compiled.encode(resized.as_deref().unwrap_or(rgb), out);
    }
}
