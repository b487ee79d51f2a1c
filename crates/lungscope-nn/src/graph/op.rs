//! Every operator that a device must know.

use super::Window;

/// A parameter's value before training.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Init {
    Constant(f32),
    /// Drawn evenly from minus this bound to plus it.
    Uniform(f32),
}

/// Which pixels an average takes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Averaging {
    /// A window, whose padding counts as zeros.
    WithPadding(Window),
    /// The part of a window that is inside the image.
    Inside(Window),
    /// Equal parts of the image, as many as the output has pixels. With one, it is the global mean.
    Adaptive,
}

/// An operator. The comments list its inputs.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The array at this index in the feed.
    Input(usize),
    /// Precomputed activations, which start at this offset in the numbers that are given for each image.
    Given(usize),
    /// Gradients are derived only for those that are `learnt`.
    Parameter {
        name: String,
        start: Init,
        learnt: bool,
    },

    /// Image, weight and perhaps bias.
    Conv(Window),
    /// Image, weight: each channel by itself.
    Depthwise(Window),
    /// Image: the mean of each channel over the batch, then the variance.
    Moments,
    /// Image, gain, bias, running mean, running variance, and in training the moments that replace those two.
    BatchNorm {
        epsilon: f32,
    },
    MaxPool(Window),
    Average(Averaging),
    /// Rows, weight and perhaps bias.
    Linear,
    Relu,
    Tanh,
    Sigmoid,
    Add,
    Mul,
    /// Nodes of one `mask` drop the same elements in a run.
    Dropout {
        rate: f32,
        mask: u32,
    },
    /// Joins the channels of its inputs.
    Concat,
    /// The channels from this one on.
    Slice(usize),

    /// Patches as an image, the tokens that go before them, and the position added to each patch.
    Tokens,
    /// Tokens, gain, bias.
    LayerNorm {
        epsilon: f32,
    },
    /// Tokens, and a gain for each channel.
    Scale,
    /// With the exact error function.
    Gelu,
    /// SiLU of the first half of the channels, times the second half.
    SwiGlu,
    /// Each token's queries, keys and values side by side. If the output has fewer tokens, only the first ones' queries
    /// are used.
    Attention {
        heads: usize,
    },
    /// The mean of these tokens, as one token.
    TokenMean(std::ops::Range<usize>),

    /// One score for each item: their softmax within each segment.
    SegmentSoftmax,
    /// Attention weights, rows: the weighted sum of each segment's rows.
    SegmentSum,
    /// Logits, targets: the mean loss of the rows.
    CrossEntropy,

    /// Output gradient, weight.
    ConvInputGradient(Window),
    /// Output gradient, weight.
    DepthwiseInputGradient(Window),
    /// Output gradient, weight.
    LinearInputGradient,
    /// Output gradient, input.
    ConvWeightGradient(Window),
    /// Output gradient, input.
    DepthwiseWeightGradient(Window),
    /// Output gradient, input.
    LinearWeightGradient,
    /// Output gradient, input.
    MaxPoolGradient(Window),
    /// Output gradient.
    BiasGradient,
    /// Output gradient.
    AverageGradient(Averaging),
    /// Output gradient, image, moments: the gradient of a batch norm's gain, then that of its bias.
    BatchNormSums {
        epsilon: f32,
    },
    /// The result of `BatchNormSums`: 0 takes the gain's gradient from it, and 1 the bias's.
    Half(usize),
    /// Output gradient, image, gain, moments, sums.
    BatchNormGradient {
        epsilon: f32,
    },
    /// Output gradient, gain, running variance.
    FrozenNormGradient {
        epsilon: f32,
    },
    /// Output gradient, output.
    ReluGradient,
    /// Output gradient, output.
    TanhGradient,
    /// Output gradient, output.
    SigmoidGradient,
    /// Output gradient, output.
    SegmentSoftmaxGradient,
    /// Output gradient, rows.
    SegmentSumSharesGradient,
    /// Output gradient, attention weights.
    SegmentSumRowsGradient,
    /// Logits, targets.
    CrossEntropyGradient,
}
