//! The layers that transformers are built from. Tokens are `[count, channels]` after the leading dimension.

use super::{Graph, Init, LeadingAxis, Op, Shape, Value};

impl Graph {
    /// One token for each pixel of the `patches`, with its position added, after some `extra` learnt ones.
    pub fn tokens(&mut self, name: &str, patches: Value, extra: usize) -> Value {
        let count = self[patches].shape.side().pow(2);
        let channels = self[patches].shape.channels();
        let [extra_tokens, positions] = [("extra", extra), ("positions", count)]
            .map(|(part, rows)| self.parameter(name, part, &[rows, channels], Init::Uniform(0.5), true));
        self.rows(Op::Tokens, &[patches, extra_tokens, positions], extra + count, channels)
    }

    pub fn layer_norm(&mut self, name: &str, x: Value, epsilon: f32) -> Value {
        let [gain, bias] = [("weight", 1.0), ("bias", 0.0)].map(|(part, start)| self.per_channel(name, part, x, start));
        self.map(Op::LayerNorm { epsilon }, &[x, gain, bias])
    }

    pub fn layer_scale(&mut self, name: &str, x: Value) -> Value {
        let gains = self.per_channel(name, "gamma", x, 1.0);
        self.map(Op::Scale, &[x, gains])
    }

    pub fn gelu(&mut self, x: Value) -> Value {
        self.map(Op::Gelu, &[x])
    }

    pub fn swiglu(&mut self, x: Value) -> Value {
        self.rows(Op::SwiGlu, &[x], self[x].shape.rows(), self[x].shape.channels() / 2)
    }

    /// For the first few `queries` only.
    pub fn attention(&mut self, qkv: Value, heads: usize, queries: usize) -> Value {
        self.rows(Op::Attention { heads }, &[qkv], queries, self[qkv].shape.channels() / 3)
    }

    /// The mean of some `tokens`, as one token.
    pub fn token_mean(&mut self, x: Value, tokens: std::ops::Range<usize>) -> Value {
        self.rows(Op::TokenMean(tokens), &[x], 1, self[x].shape.channels())
    }

    fn per_channel(&mut self, name: &str, part: &str, x: Value, start: f32) -> Value {
        self.parameter(name, part, &[self[x].shape.channels()], Init::Constant(start), true)
    }

    fn rows(&mut self, op: Op, inputs: &[Value], count: usize, channels: usize) -> Value {
        self.push(op, inputs, Shape { leading: Some(LeadingAxis::Items), dims: vec![count, channels] })
    }
}
