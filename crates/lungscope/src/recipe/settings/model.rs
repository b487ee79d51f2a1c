//! The encoder and the head.

use lungscope_nn::Pooling;
use serde::{Deserialize, Serialize};

use crate::recipe::keys::Keys;

/// What turns a tile into features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EncoderChoice {
    /// An architecture, a preset, a model on Hugging Face, or the path of a model's folder, weights or ONNX file.
    pub name: String,
    /// Whether an architecture starts from its ImageNet weights, or from a seed.
    pub pretrained: bool,

    /// The side in pixels to which tiles are resized.
    pub input: u32,
    /// For a vision transformer, the side to which the whole tile is resized, in place of its own resizing and crop.
    /// For an ONNX file, the side if the file leaves it open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side: Option<u32>,
    /// For a vision transformer, the tokens that are its features, in place of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pooling: Option<Pooling>,
    /// For an ONNX file that does not say: `imagenet`, `clip`, `half`, or three means and three deviations.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub normalisation: Option<toml::Value>,
    /// Declares that stored features which do not say how they were made came from this encoder and tiling.
    pub made_stored_features: bool,
    /// The screening encoder for `tiles.select`, in place of ResNet-50.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub screen: Option<String>,
}

impl Default for EncoderChoice {
    fn default() -> Self {
        Self {
            name: "timm/resnet50.tv_in1k".into(),
            pretrained: true,

            input: 224,
            side: None,
            pooling: None,
            normalisation: None,
            made_stored_features: false,
            screen: None,
        }
    }
}

/// The kind of head and its keys, which only its folder under `heads/` interprets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct HeadChoice {
    /// The value of `head.kind`.
    pub kind: String,
    pub capabilities: Capabilities,
    /// A key that is missing has its default.
    pub keys: Keys,
    /// The keys that the recipe's file changes but that belong to other kinds of head.
    pub ignored: Vec<String>,
    /// The error for an override that `tile` can use, but that would have no effect in training.
    pub training_refusal: Option<String>,
}

impl Default for HeadChoice {
    fn default() -> Self {
        let capabilities = Capabilities { uses_markers: true, learns_regression: true, ..Capabilities::default() };
        Self { kind: "attention".into(), capabilities, keys: Keys::new(), ignored: Vec::new(), training_refusal: None }
    }
}

/// All that the stages before and after a head need to know about it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Capabilities {
    /// It learns from labelled tiles, so it can use annotations and measure growth patterns.
    pub labels_tiles: bool,
    /// It changes the encoder's weights.
    pub trains_encoder: bool,
    /// With `--init`, it uses that model's encoder in place of the recipe's.
    pub inherits_encoder: bool,
    /// It takes serum markers and clinical columns beside the images.
    pub uses_markers: bool,
    /// It learns numbers and survival, as well as classes.
    pub learns_regression: bool,
    /// It takes the columns of a table, such as radiomics, as features.
    pub takes_feature_tables: bool,
}
