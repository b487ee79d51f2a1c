//! One vision transformer (Dosovitskiy et al. 2021) with the options that pathology's foundation models use.
//!
//! `config` reads what timm and transformers publish beside the weights, and `tensors` reads the weights themselves.

mod config;
mod tensors;

use std::fmt;
use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

pub use config::TransformerConfig;

use super::Preprocessing;
use crate::Error;
use crate::error::check_range;
use crate::graph::{Graph, Kernel, Value};

/// All that decides a vision transformer's features, but for its weights.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Transformer {
    /// Numbers in a token.
    pub width: usize,
    /// Blocks.
    pub depth: usize,
    /// Attention heads in a block.
    pub heads: usize,
    /// Numbers that the second layer of a block's perceptron reads.
    pub hidden: usize,
    /// The side of a patch in pixels.
    pub patch: usize,
    /// Learnt tokens between the class token and the patches.
    pub registers: usize,
    /// Whether the perceptron is gated by SiLU, in place of GELU.
    pub swiglu: bool,
    /// Whether each branch is multiplied by learnt gains before it is added.
    pub layer_scale: bool,
    /// That of layer norm.
    pub epsilon: f32,
    /// Whether position embeddings are antialiased when they are resampled for another side.
    pub antialiased_positions: bool,
    /// Which tokens are the features.
    pub pooling: Pooling,
    /// What is done to a tile first.
    pub preprocessing: Preprocessing,
}

/// Which of a transformer's last tokens are its features.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Pooling {
    /// The class token.
    Class,
    /// The class token, then the mean of the patch tokens.
    ClassAndMean,
}

impl Transformer {
    /// Fails if a size is beyond its limits, which every published model is well within.
    pub fn check(&self) -> Result<(), Error> {
        check_range("the transformer's width", self.width, 8..=4096)?;
        check_range("the transformer's depth", self.depth, 1..=64)?;
        check_range("the transformer's number of heads", self.heads, 1..=self.width)?;
        check_range("the transformer's hidden width", self.hidden, 1..=16_384)?;
        check_range("the transformer's patch size", self.patch, 2..=64)?;
        check_range("the transformer's number of registers", self.registers, 0..=64)?;
        check_range("the transformer's epsilon", self.epsilon, 1e-20..=0.1)?;
        self.preprocessing.check(self.patch..=1024.min(64 * self.patch))?;
        if self.width.is_multiple_of(2 * self.heads) {
            return Ok(());
        }
        Err(Error::Setting(format!("a width of {} cannot be cut evenly into {} heads", self.width, self.heads)))
    }

    /// Adds the network on an `image`, and returns its features.
    pub(super) fn build(&self, graph: &mut Graph, image: Value) -> Value {
        let mut x = graph.conv_with_bias("patch_embed.proj", image, self.width, Kernel::valid(self.patch, self.patch));
        // No gradient passes through tokens, so there is nothing to probe.
        graph.layers.clear();
        x = graph.tokens("tokens", x, 1 + self.registers);
        let tokens = graph[x].shape.rows();
        for block in 1..=self.depth {
            // Of the last block's tokens, only those that are pooled need be computed.
            let wanted = if block == self.depth && self.pooling == Pooling::Class { 1 } else { tokens };
            x = self.block(graph, &format!("blocks.{}", block - 1), x, wanted);
        }
        x = graph.layer_norm("norm", x, self.epsilon);
        if self.pooling == Pooling::Class {
            return x;
        }
        let parts = [0..1, 1 + self.registers..tokens].map(|tokens| graph.token_mean(x, tokens));
        graph.concat(&parts)
    }

    /// Gives the class token alone, or all the tokens, as `wanted`.
    fn block(&self, graph: &mut Graph, name: &str, mut x: Value, wanted: usize) -> Value {
        let name = |part: &str| format!("{name}.{part}");
        let add = |graph: &mut Graph, scale: &str, x: Value, branch: Value| {
            let branch = if self.layer_scale { graph.layer_scale(&name(scale), branch) } else { branch };
            graph.add(x, branch)
        };
        let mut y = graph.layer_norm(&name("norm1"), x, self.epsilon);
        y = graph.linear(&name("attn.qkv"), y, 3 * self.width);
        y = graph.attention(y, self.heads, wanted);
        y = graph.linear(&name("attn.proj"), y, self.width);
        if wanted == 1 {
            x = graph.token_mean(x, 0..1);
        }
        x = add(graph, "ls1", x, y);

        y = graph.layer_norm(&name("norm2"), x, self.epsilon);
        y = graph.linear(&name("mlp.fc1"), y, if self.swiglu { 2 * self.hidden } else { self.hidden });
        y = if self.swiglu { graph.swiglu(y) } else { graph.gelu(y) };
        y = graph.linear(&name("mlp.fc2"), y, self.width);
        add(graph, "ls2", x, y)
    }
}

impl fmt::Display for Transformer {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(&format!("vit-{}x{}-p{}", self.width, self.depth, self.patch))
    }
}

// No number in one that can run is NaN.
impl Eq for Transformer {}

impl Hash for Transformer {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.width, self.depth).hash(state);
    }
}
