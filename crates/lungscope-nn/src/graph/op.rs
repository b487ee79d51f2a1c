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
    /// Even shares of the image, as many as the output has pixels. With one, it is the global mean.
    Adaptive,
}

/// An operator. The comments list its inputs.
#[derive(Clone, Debug, PartialEq)]
pub enum Op {
    /// The array at this place in the feed.
    Input(usize),
    /// The numbers from this place on among those that are given for each image.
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
    /// Nodes of one `mask` drop the same places in a run.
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
    /// Each token's queries, keys and values side by side. Only as many tokens ask, from the first, as the output has.
    Attention {
        heads: usize,
    },
    /// The mean of these tokens, as one token.
    TokenMean(std::ops::Range<usize>),

    /// One score an item, made to sum to one within each segment.
    SegmentSoftmax,
    /// Shares, rows: the weighted sum of each segment's rows.
    SegmentSum,
    /// Logits, targets: the mean loss of the rows.
    CrossEntropy,

    /// Output gradient, weight; so are the next two.
    ConvInputGradient(Window),
    DepthwiseInputGradient(Window),
    LinearInputGradient,
    /// Output gradient, input; so are the next three.
    ConvWeightGradient(Window),
    DepthwiseWeightGradient(Window),
    LinearWeightGradient,
    MaxPoolGradient(Window),
    /// Output gradient; so is the next.
    BiasGradient,
    AverageGradient(Averaging),
    /// Output gradient, image, moments: the gradient of a batch norm's gain, then that of its bias.
    BatchNormSums {
        epsilon: f32,
    },
    /// One of those two.
    Half(usize),
    /// Output gradient, image, gain, moments, sums.
    BatchNormGradient {
        epsilon: f32,
    },
    /// Output gradient, gain, running variance.
    FrozenNormGradient {
        epsilon: f32,
    },
    /// Output gradient, output; so are the next three.
    ReluGradient,
    TanhGradient,
    SigmoidGradient,
    SegmentSoftmaxGradient,
    /// Output gradient, rows.
    SegmentSumSharesGradient,
    /// Output gradient, shares.
    SegmentSumRowsGradient,
    /// Logits, targets.
    CrossEntropyGradient,
}
