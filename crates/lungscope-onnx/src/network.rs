//! An ONNX file as an encoder: what it takes, and which of its outputs are the features.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use lungscope_nn::OnnxWeights;
use ort::session::Session;
use ort::session::builder::GraphOptimizationLevel;
use ort::value::{Outlet, TensorElementType, ValueType};
use serde::{Deserialize, Serialize};

use crate::runtime::Runtime;
use crate::{Error, Result};

/// The type of the numbers in a file's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Element {
    /// Pixels as they are, which the file normalises.
    Byte,
    /// Normalised pixels.
    F32,
    /// The same in half precision.
    F16,
}

/// What a file says of its input and its output.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signature {
    /// The type of its input.
    pub element: Element,
    /// Whether that is tiles × 3 × side × side, and not tiles × side × side × 3.
    pub channels_first: bool,
    /// The side of a tile, if it is fixed.
    pub side: Option<usize>,
    /// The number of tiles, if it is fixed.
    pub batch: Option<usize>,
    /// The name of each of the input's dimensions. A fixed one has none.
    pub dimension_names: Vec<String>,
    /// The name of the output with the features.
    pub output: String,
    /// Whether any of its weights are in f16.
    pub has_f16: bool,
    /// Free text by name.
    pub metadata: BTreeMap<String, String>,
}

impl Signature {
    /// That of the files that we write.
    pub fn of_ours(side: usize) -> Self {
        Self {
            element: Element::Byte,
            channels_first: false,
            side: Some(side),
            batch: None,
            dimension_names: vec!["batch".into()],
            output: "features".into(),
            has_f16: false,
            metadata: BTreeMap::new(),
        }
    }

    /// Fails if ONNX Runtime cannot load the file, or it has not one input of RGB tiles and one output of features.
    pub fn read(path: &Path) -> Result<Self> {
        let builder = Session::builder(&Runtime::get()?.environment)?;
        let session = builder.with_optimization_level(GraphOptimizationLevel::Disable)?.commit_from_file(path)?;
        let unsuitable = |cause: String| Err(Error::Unsuitable(cause));
        let [input] = session.inputs() else {
            return unsuitable(format!("it has the inputs {}, and not just one of tiles", names(session.inputs())));
        };
        let ValueType::Tensor { ty, shape, dimension_symbols } = input.dtype() else {
            return unsuitable("its input is not a tensor".into());
        };
        let element = match ty {
            TensorElementType::Uint8 => Element::Byte,
            TensorElementType::Float32 => Element::F32,
            TensorElementType::Float16 => Element::F16,
            other => return unsuitable(format!("its input is of {other}, and not of uint8, float32 or float16")),
        };
        let (batch, side, channels_first) = match shape[..] {
            [batch, 3, height, width] if height == width => (batch, height, true),
            [batch, height, width, 3] if height == width => (batch, height, false),
            _ => return unsuitable(format!("its input has the shape {shape}, which is not that of square RGB tiles")),
        };
        let weights = std::fs::read(path).ok().and_then(|model| OnnxWeights::of(&model).ok());
        let properties = session.metadata()?;
        let entry = |key: String| Some((key.to_lowercase(), properties.custom(&key)?));
        Ok(Self {
            element,
            channels_first,
            side: usize::try_from(side).ok(),
            batch: usize::try_from(batch).ok().filter(|&batch| batch > 0),
            dimension_names: dimension_symbols.to_vec(),
            output: features_among(session.outputs())?,
            has_f16: element == Element::F16 || weights.is_some_and(|weights| weights.has_f16),
            metadata: properties.custom_keys()?.into_iter().filter_map(entry).collect(),
        })
    }
}

fn features_among(outputs: &[Outlet]) -> Result<String> {
    match outputs {
        [only] => Ok(only.name().into()),
        _ if outputs.iter().any(|output| output.name() == "features") => Ok("features".into()),
        _ => Err(Error::Unsuitable(format!("it has the outputs {}, and none is called features", names(outputs)))),
    }
}

fn names(outlets: &[Outlet]) -> String {
    outlets.iter().map(Outlet::name).collect::<Vec<_>>().join(", ")
}

/// A file, and how to feed it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NetworkFile {
    /// In a folder where providers may keep what they compile.
    pub path: PathBuf,
    /// What it takes and gives.
    pub signature: Signature,
    /// The side in pixels of the tiles that it is given.
    pub side: usize,
    /// Subtracted from red, green and blue, on a scale of 0 to 1, unless it takes bytes.
    pub mean: [f32; 3],
    /// What they are then divided by.
    pub std: [f32; 3],
}

impl NetworkFile {
    /// The shape of its input for some number of `tiles`.
    pub(crate) fn input_shape(&self, tiles: usize) -> [usize; 4] {
        let side = self.side;
        if self.signature.channels_first { [tiles, 3, side, side] } else { [tiles, side, side, 3] }
    }

    /// Fills `input` with the `tiles` in the file's layout, each byte converted for its colour.
    pub(crate) fn lay_out<T>(&self, tiles: &[&[u8]], input: &mut [T], convert: impl Fn(u8, usize) -> T) {
        let pixels = self.side * self.side;
        for (tile, input) in tiles.iter().zip(input.chunks_mut(3 * pixels)) {
            let tile = tile.as_chunks::<3>().0;
            if self.signature.channels_first {
                for (colour, plane) in input.chunks_mut(pixels).enumerate() {
                    plane.iter_mut().zip(tile).for_each(|(out, pixel)| *out = convert(pixel[colour], colour));
                }
            } else {
                for (out, pixel) in input.as_chunks_mut::<3>().0.iter_mut().zip(tile) {
                    *out = std::array::from_fn(|colour| convert(pixel[colour], colour));
                }
            }
        }
    }

    pub(crate) fn normalise(&self, byte: u8, colour: usize) -> f32 {
        (f32::from(byte) / 255.0 - self.mean[colour]) / self.std[colour]
    }
}
