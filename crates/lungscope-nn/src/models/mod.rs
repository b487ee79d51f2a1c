//! The architectures, each written once as a function that builds a graph.

mod attention;
mod inception;
mod nasnet;
mod onnx_file;
mod preprocessing;
mod resnet;
mod scratch;
mod tiny;
mod transformer;
mod vgg;
mod xception;

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

pub use attention::{HeadSpec, Projection};
pub use onnx_file::OnnxInterface;
pub use preprocessing::Preprocessing;
pub(crate) use preprocessing::check_normalisation;
pub use transformer::{Pooling, Transformer, TransformerConfig};

use crate::graph::{Graph, LeadingAxis, Value};
use crate::{Error, Weights};

/// A network that turns a tile into features: what timm calls the pre-logits, with timm's parameter names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "Stored", try_from = "Stored")]
pub enum Architecture {
    /// Four blocks of 2×2 convolution and pooling, meant to be trained from scratch.
    ScratchCnn,
    /// ResNet-18.
    ResNet18,
    /// ResNet-34.
    ResNet34,
    /// ResNet-50.
    ResNet50,
    /// ResNet-50 as far as `layer3`: the 1,024 features that CLAM uses.
    ResNet50Layer3,
    /// ResNet-152.
    ResNet152,
    /// VGG-16, with its two dense layers.
    Vgg16,
    /// VGG-16 for tiles of 32 to 63 pixels, whose last pool is one pixel. It takes VGG-16's weights too.
    Vgg16Crop,
    /// VGG-19, with its two dense layers.
    Vgg19,
    /// Inception v3, without its auxiliary classifier.
    InceptionV3,
    /// timm's `legacy_xception`.
    Xception,
    /// NASNet-A (6 @ 4032).
    NasNetLarge,
    /// Three strided convolutions and 64 features, for demonstrations and tests.
    Tiny,
    /// A vision transformer. It is only ever frozen, and has no name to be chosen by.
    Transformer(Transformer),
    /// Whatever an ONNX file holds. To the engine it is an input with no layers.
    Onnx(OnnxInterface),
}

use Architecture::{
    InceptionV3, NasNetLarge, ResNet18, ResNet34, ResNet50, ResNet50Layer3, ResNet152, ScratchCnn, Tiny, Vgg16,
    Vgg16Crop, Vgg19, Xception,
};

impl Architecture {
    /// Every convolutional architecture.
    pub const ALL: [Self; 13] = [
        ScratchCnn,
        ResNet18,
        ResNet34,
        ResNet50,
        ResNet50Layer3,
        ResNet152,
        Vgg16,
        Vgg16Crop,
        Vgg19,
        InceptionV3,
        Xception,
        NasNetLarge,
        Tiny,
    ];

    fn name(self) -> &'static str {
        match self {
            ScratchCnn => "scratch-cnn",
            ResNet18 => "resnet18",
            ResNet34 => "resnet34",
            ResNet50 => "resnet50",
            ResNet50Layer3 => "resnet50-layer3",
            ResNet152 => "resnet152",
            Vgg16 => "vgg16",
            Vgg16Crop => "vgg16-crop",
            Vgg19 => "vgg19",
            InceptionV3 => "inception_v3",
            Xception => "xception",
            NasNetLarge => "nasnetalarge",
            Tiny => "tiny",
            Self::Transformer(_) => "transformer",
            Self::Onnx(_) => "onnx",
        }
    }

    /// How it prepares a tile of any side. Nothing for a convolutional network, which takes tiles as they come.
    pub fn preprocessing(self) -> Option<Preprocessing> {
        match self {
            Self::Transformer(Transformer { preprocessing, .. }) | Self::Onnx(OnnxInterface { preprocessing, .. }) => {
                Some(preprocessing)
            }
            _ => None,
        }
    }

    /// The side in pixels that it was published with.
    pub fn side(self) -> usize {
        match self {
            InceptionV3 | Xception => 299,
            NasNetLarge => 331,
            Vgg16Crop => 50,
            _ => self.preprocessing().map_or(224, |preprocessing| preprocessing.side),
        }
    }

    /// The sides that it takes. The least leaves a pixel for its last layer.
    pub fn sides(self) -> RangeInclusive<usize> {
        match self {
            InceptionV3 => 75..=1024,
            ScratchCnn | Vgg16 | Vgg19 => 32..=1024,
            Vgg16Crop => 32..=63,
            _ => 16..=1024,
        }
    }

    /// The mean and the deviation of red, green and blue that its published weights expect, on a scale of 0 to 1.
    pub fn normalisation(self) -> ([f32; 3], [f32; 3]) {
        if let Some(Preprocessing { mean, std, .. }) = self.preprocessing() {
            return (mean, std);
        }
        match self {
            ScratchCnn => ([0.0; 3], [1.0; 3]),
            InceptionV3 | Xception | NasNetLarge => ([0.5; 3], [0.5; 3]),
            _ => ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        }
    }

    /// How many numbers each tile gives.
    pub fn features(self) -> usize {
        if let Self::Onnx(interface) = self {
            return interface.features;
        }
        let (graph, features) = self.graph(self.side());
        graph[features].shape.channels()
    }

    /// The layers that a [`Probe`](crate::Probe) can look into, in order, by the names of timm's modules.
    /// A transformer has none.
    pub fn layers(self) -> Vec<String> {
        self.graph(self.side()).0.layers.into_iter().map(|(name, _)| name).collect()
    }

    /// The last layer whose map has more than one pixel for tiles of this `side`: the usual one for Grad-CAM.
    pub fn last_spatial_layer(self, side: usize) -> String {
        let (graph, _) = self.graph(side.clamp(*self.sides().start(), *self.sides().end()));
        let spatial = graph.layers.iter().rfind(|&&(_, value)| graph[value].shape.side() > 1);
        spatial.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    /// Untrained weights, the same on every machine for one seed.
    pub fn seeded_weights(self, seed: u64) -> Weights {
        self.graph(self.side()).0.seeded_weights(seed)
    }

    /// Published `weights` in the shapes that its graph has. Fails if a transformer's do not fit.
    pub(crate) fn adapt(self, weights: &Weights) -> Result<Weights, Error> {
        match self {
            Self::Transformer(transformer) => transformer.adapt(weights),
            Vgg16Crop => Ok(vgg::for_one_pixel(weights).unwrap_or_else(|| weights.clone())),
            _ => Ok(weights.clone()),
        }
    }

    /// Fails for a transformer, which cannot be `used` in a way that needs gradients.
    pub(crate) fn require_gradients(self, used: &str) -> Result<(), Error> {
        match self {
            Self::Transformer(_) => {
                Err(Error::Setting(format!("a vision transformer cannot be {used}; use it as a frozen encoder")))
            }
            _ => Ok(()),
        }
    }

    /// The network for inference, and its features.
    pub(crate) fn graph(self, side: usize) -> (Graph, Value) {
        let mut graph = Graph::default();
        let features = self.build(&mut graph, side);
        (graph, features)
    }

    /// Adds an input of RGB tiles and the network, and returns its features.
    pub(crate) fn build(self, graph: &mut Graph, side: usize) -> Value {
        let side = self.preprocessing().map_or(side, |preprocessing| preprocessing.side);
        let image = graph.input(LeadingAxis::Items, &[side, side, 3]);
        let last = match self {
            ScratchCnn => scratch::scratch_cnn(graph, image),
            ResNet18 => resnet::resnet(graph, image, resnet::basic, &[2, 2, 2, 2]),
            ResNet34 => resnet::resnet(graph, image, resnet::basic, &[3, 4, 6, 3]),
            ResNet50 => resnet::resnet(graph, image, resnet::bottleneck, &[3, 4, 6, 3]),
            ResNet50Layer3 => resnet::resnet(graph, image, resnet::bottleneck, &[3, 4, 6]),
            ResNet152 => resnet::resnet(graph, image, resnet::bottleneck, &[3, 8, 36, 3]),
            Vgg16 => vgg::vgg(graph, image, [2, 2, 3, 3, 3], vgg::PUBLISHED_POOL),
            Vgg16Crop => vgg::vgg(graph, image, [2, 2, 3, 3, 3], 1),
            Vgg19 => vgg::vgg(graph, image, [2, 2, 4, 4, 4], vgg::PUBLISHED_POOL),
            InceptionV3 => inception::inception_v3(graph, image),
            Xception => xception::xception(graph, image),
            NasNetLarge => nasnet::nasnet_large(graph, image),
            Tiny => tiny::tiny(graph, image),
            Self::Transformer(transformer) => return transformer.build(graph, image),
            Self::Onnx(_) => return image,
        };
        graph.global_mean(last)
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Self::Transformer(transformer) = self { transformer.fmt(formatter) } else { formatter.pad(self.name()) }
    }
}

impl FromStr for Architecture {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::ALL.into_iter().find(|known| known.name().eq_ignore_ascii_case(name)).ok_or_else(|| {
            Error::Setting(format!(
                "`{name}` is not an architecture; choose from {}",
                Self::ALL.map(Self::name).join(", ")
            ))
        })
    }
}

/// An architecture as models and feature files hold it.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Stored {
    Name(String),
    Transformer(Transformer),
    Onnx(OnnxInterface),
}

impl From<Architecture> for Stored {
    fn from(architecture: Architecture) -> Self {
        match architecture {
            Architecture::Transformer(transformer) => Self::Transformer(transformer),
            Architecture::Onnx(interface) => Self::Onnx(interface),
            named => Self::Name(named.to_string()),
        }
    }
}

impl TryFrom<Stored> for Architecture {
    type Error = Error;

    fn try_from(stored: Stored) -> Result<Self, Error> {
        match stored {
            Stored::Name(name) => name.parse(),
            Stored::Transformer(transformer) => transformer.check().map(|()| Self::Transformer(transformer)),
            Stored::Onnx(interface) => interface.check().map(|()| Self::Onnx(interface)),
        }
    }
}
