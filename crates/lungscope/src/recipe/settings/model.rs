//! The encoder and the head.

use lungscope_nn::Pooling;
use lungscope_stats::ClassifierKind;
use serde::{Deserialize, Serialize};

/// What turns a tile into features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct EncoderChoice {
    /// An architecture, a preset, a model on Hugging Face, or the path of a model's folder or weights.
    pub name: String,
    /// Whether an architecture starts from its ImageNet weights, or from a seed.
    pub pretrained: bool,
    /// For a tile model, the share of the layers, from the first on, that do not learn.
    pub frozen: f64,
    /// For a tile model, whether batch norm keeps its statistics in the layers that do learn.
    pub frozen_batch_norm: bool,
    /// The side in pixels to which tiles are resized.
    pub input: u32,
    /// For a vision transformer, the side to which the whole tile is resized, in place of its own resizing and crop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub side: Option<u32>,
    /// For a vision transformer, the tokens that are its features, in place of its own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pooling: Option<Pooling>,
    /// Declares that stored features which do not say how they were made came from this encoder and tiling.
    pub made_stored_features: bool,
}

impl Default for EncoderChoice {
    fn default() -> Self {
        Self {
            name: "timm/resnet50.tv_in1k".into(),
            pretrained: true,
            frozen: 0.0,
            frozen_batch_norm: false,
            input: 224,
            side: None,
            pooling: None,
            made_stored_features: false,
        }
    }
}

/// What learns from the labels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HeadKind {
    /// Gated attention over each case's frozen features, for each decision.
    Attention,
    /// The encoder itself with one linear layer, on single tiles.
    Tile,
    /// PCA, LASSO and classical learners, on the mean of each case's features.
    Classical,
}

/// What turns features into classes. A tile head uses only `dropout`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Head {
    /// What learns from the labels.
    pub kind: HeadKind,
    /// Whether each feature is standardised on the training cases.
    pub standardise: bool,
    /// The width of the layer that each tile passes first; 0 pools the features as they are.
    pub projection: usize,
    /// The width of the two attention branches.
    pub attention: usize,
    /// The share of the projection, or of a tile head's input, that is dropped in training.
    pub dropout: f64,
    /// Multiplies standardised markers, so that their few weights learn as fast as the features' many.
    pub marker_gain: f64,
    /// The layer whose features a classical head takes. Empty is the encoder's last.
    pub layer: String,
    /// The share of the total variance that PCA keeps. 0 leaves PCA out.
    pub variance: f64,
    /// LASSO's alpha. 0 leaves LASSO out.
    pub lasso: f64,
    /// The classical learners to report side by side. The first is the model's.
    pub classifiers: Vec<ClassifierKind>,
    /// For kNN.
    pub neighbours: usize,
    /// The C of the SVMs and of logistic regression.
    pub cost: f64,
    /// For the random forest.
    pub trees: usize,
}

impl Default for Head {
    fn default() -> Self {
        Self {
            kind: HeadKind::Attention,
            standardise: true,
            projection: 128,
            attention: 32,
            dropout: 0.25,
            marker_gain: 8.0,
            layer: String::new(),
            variance: 0.95,
            lasso: 0.01,
            classifiers: vec![
                ClassifierKind::Knn,
                ClassifierKind::LinearSvm,
                ClassifierKind::RbfSvm,
                ClassifierKind::Forest,
            ],
            neighbours: 5,
            cost: 1.0,
            trees: 100,
        }
    }
}
