//! One pass from our graph to ONNX's operators. Images there have their channels first.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use super::OnnxAttribute::{Float, Int, Ints};
use super::{OnnxElement, OnnxGraph, OnnxValue, RUNTIME_DOMAIN};
use crate::graph::{Averaging, Graph, Node, Op, Value, Window};
use crate::{EncoderSpec, Error, HeadSpec, Precision, Weights};

/// How a transformer's attention is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AttentionForm {
    /// As one operator of ONNX Runtime's own, which has fused kernels.
    Fused,
    /// As two products and a softmax, which any runtime reads and compilers such as TensorRT fuse by themselves.
    Standard,
}

/// What an attention head makes of one bag.
pub struct OnnxAttention {
    /// Tiles × channels.
    pub embeddings: OnnxValue,
    /// Their weighted mean, as one row.
    pub pooled: OnnxValue,
}

impl OnnxGraph {
    /// Adds an encoder in f16 if the spec says so, or else in f32. It takes `tiles` of bytes, tiles × side × side × 3 at
    /// the side that the network itself sees, and gives tiles × features in f32.
    ///
    /// Fails if the spec is beyond its limits or the weights do not fit.
    pub fn encoder(
        &mut self,
        spec: &EncoderSpec,
        weights: &Weights,
        form: AttentionForm,
        tiles: &OnnxValue,
    ) -> Result<OnnxValue, Error> {
        let network = spec.network()?;
        let weights = &spec.architecture.adapt(weights)?;
        let element = if spec.precision == Precision::F16 { OnnxElement::F16 } else { OnnxElement::F32 };
        let mean = self.floats(element, &[3, 1, 1], &network.pixel_mean);
        let gain = self.floats(element, &[3, 1, 1], &network.pixel_std.map(f32::recip));
        let mut image = self.cast(tiles, element);
        image = self.transpose(&image, &[0, 3, 1, 2]);
        image = self.op("Sub", &[&image, &mean]);
        image = self.op("Mul", &[&image, &gain]);
        let graph = &network.graph;
        let values = Translator { onnx: self, graph, weights, element, form, values: HashMap::new() }.run(&[&image])?;
        let features = self.reshape(&values[&network.features.0], &[-1, network.feature_count() as i64]);
        Ok(self.cast(&features, OnnxElement::F32))
    }

    /// Adds a head's attention over the `tiles` of one bag, with the logarithm of each one's weight as tiles × 1.
    ///
    /// Fails if the weights do not fit.
    pub fn attention_head(
        &mut self,
        spec: &HeadSpec,
        weights: &Weights,
        tiles: &OnnxValue,
        log_weights: &OnnxValue,
    ) -> Result<OnnxAttention, Error> {
        let mut graph = Graph::default();
        let attention = spec.attend(&mut graph, false);
        let translator = Translator {
            onnx: self,
            graph: &graph,
            weights,
            element: OnnxElement::F32,
            form: AttentionForm::Standard,
            values: HashMap::new(),
        };
        let values = translator.run(&[tiles, log_weights])?;
        Ok(OnnxAttention {
            embeddings: values[&attention.embeddings.0].clone(),
            pooled: values[&attention.pooled.0].clone(),
        })
    }

    /// The sum of some `rows`, each times its share in a column of `shares`, as one row.
    pub fn weighted_sum(&mut self, shares: &OnnxValue, rows: &OnnxValue) -> OnnxValue {
        let shares = self.transpose(shares, &[1, 0]);
        self.op("MatMul", &[&shares, rows])
    }
}

struct Translator<'a> {
    onnx: &'a mut OnnxGraph,
    graph: &'a Graph,
    weights: &'a Weights,
    element: OnnxElement,
    form: AttentionForm,
    /// By the index of our node. Parameters have none, since each operator lays out its own.
    values: HashMap<usize, OnnxValue>,
}

/// A gain and a bias for each channel.
struct Affine {
    gains: Vec<f32>,
    biases: Vec<f32>,
}

impl<'a> Translator<'a> {
    fn run(mut self, inputs: &[&OnnxValue]) -> Result<HashMap<usize, OnnxValue>, Error> {
        for (index, node) in self.graph.nodes.iter().enumerate() {
            let value = match node.op {
                Op::Parameter { .. } => continue,
                Op::Input(input) => inputs[input].clone(),
                _ => self.operator(Value(index))?,
            };
            self.values.insert(index, value);
        }
        Ok(self.values)
    }

    fn operator(&mut self, value: Value) -> Result<OnnxValue, Error> {
        let graph = self.graph;
        let node = &graph[value];
        let operands: Vec<_> = node.inputs.iter().filter_map(|input| self.values.get(&input.0).cloned()).collect();
        let operands: Vec<_> = operands.iter().collect();
        let x = operands[0];
        Ok(match &node.op {
            Op::Conv(window) => self.convolution(value, x, *window, 1)?,
            Op::Depthwise(window) => self.convolution(value, x, *window, node.shape.channels())?,
            Op::BatchNorm { .. } if self.folded_norm(node.inputs[0]).is_some() => x.clone(),
            Op::BatchNorm { epsilon } => {
                let Affine { gains, biases } = self.affine(node, *epsilon)?;
                let [gains, biases] = [gains, biases].map(|numbers| self.floats(&[numbers.len(), 1, 1], &numbers));
                let scaled = self.onnx.op("Mul", &[x, &gains]);
                self.onnx.op("Add", &[&scaled, &biases])
            }
            Op::MaxPool(window) => self.slide("MaxPool", node, &[x], *window, None),
            Op::Average(Averaging::WithPadding(window)) => {
                self.slide("AveragePool", node, &[x], *window, Some(("count_include_pad", 1)))
            }
            Op::Average(Averaging::Inside(window)) => self.slide("AveragePool", node, &[x], *window, None),
            Op::Average(Averaging::Adaptive) => self.adaptive_average(node, x),
            Op::Linear => self.linear(node, x)?,
            Op::Relu => self.onnx.op("Relu", &operands),
            Op::Tanh => self.onnx.op("Tanh", &operands),
            Op::Sigmoid => self.onnx.op("Sigmoid", &operands),
            Op::Gelu => self.onnx.op("Gelu", &operands),
            Op::Add => self.onnx.op("Add", &operands),
            Op::Mul => self.onnx.op("Mul", &operands),
            Op::Concat => self.onnx.along("Concat", &operands, if node.shape.dims.len() == 3 { 1 } else { -1 }),
            Op::Tokens => self.tokens(node, x)?,
            Op::LayerNorm { epsilon } => {
                let gain = self.parameter(node.inputs[1])?;
                let bias = self.parameter(node.inputs[2])?;
                self.onnx.op_with("LayerNormalization", &[x, &gain, &bias], &[("epsilon", Float(*epsilon))])
            }
            Op::Scale => {
                let gain = self.parameter(node.inputs[1])?;
                self.onnx.op("Mul", &[x, &gain])
            }
            Op::SwiGlu => {
                let [gate, content] = self.onnx.split(x);
                let sigmoid = self.onnx.op("Sigmoid", &[&gate]);
                let silu = self.onnx.op("Mul", &[&gate, &sigmoid]);
                self.onnx.op("Mul", &[&silu, &content])
            }
            Op::Attention { heads } => self.attention(node, x, *heads),
            Op::TokenMean(tokens) => {
                let chosen = self.onnx.slice(x, 1, tokens.clone());
                if tokens.len() == 1 { chosen } else { self.onnx.reduce("ReduceMean", &chosen, 1) }
            }
            Op::SegmentSoftmax => self.onnx.along("Softmax", &operands, 0),
            Op::SegmentSum => self.onnx.weighted_sum(x, operands[1]),
            other => return Err(Error::Setting(format!("{other:?} is for training, and has no form in ONNX"))),
        })
    }

    fn numbers(&self, parameter: Value) -> Result<&'a [f32], Error> {
        self.graph.look_up(parameter, self.weights)
    }

    fn floats(&mut self, shape: &[usize], values: &[f32]) -> OnnxValue {
        self.onnx.floats(self.element, shape, values)
    }

    fn parameter(&mut self, parameter: Value) -> Result<OnnxValue, Error> {
        Ok(self.onnx.floats(self.element, &self.graph[parameter].shape.dims, self.numbers(parameter)?))
    }

    /// The batch norm that alone reads a convolution, with its epsilon. It is folded into the weights here and not by
    /// the runtime, since a running variance can be beyond the range of f16.
    fn folded_norm(&self, convolution: Value) -> Option<(&'a Node, f32)> {
        let readers: Vec<_> = self.graph.nodes.iter().filter(|node| node.inputs.contains(&convolution)).collect();
        match (&self.graph[convolution].op, &readers[..]) {
            (Op::Conv(_) | Op::Depthwise(_), &[norm @ &Node { op: Op::BatchNorm { epsilon }, .. }]) => {
                Some((norm, epsilon))
            }
            _ => None,
        }
    }

    fn affine(&self, norm: &Node, epsilon: f32) -> Result<Affine, Error> {
        let part = |place: usize| self.numbers(norm.inputs[place]);
        let (gain, bias, mean, variance) = (part(1)?, part(2)?, part(3)?, part(4)?);
        let gains: Vec<_> = (0..gain.len()).map(|at| gain[at] / (variance[at] + epsilon).sqrt()).collect();
        let biases = (0..gain.len()).map(|at| bias[at] - mean[at] * gains[at]).collect();
        Ok(Affine { gains, biases })
    }

    fn convolution(&mut self, value: Value, x: &OnnxValue, window: Window, groups: usize) -> Result<OnnxValue, Error> {
        let graph = self.graph;
        let node = &graph[value];
        let channels = node.shape.channels();
        let Affine { gains, mut biases } = match self.folded_norm(value) {
            Some((norm, epsilon)) => self.affine(norm, epsilon)?,
            None => Affine { gains: vec![1.0; channels], biases: vec![0.0; channels] },
        };
        if let Some(&bias) = node.inputs.get(2) {
            for ((sum, bias), gain) in biases.iter_mut().zip(self.numbers(bias)?).zip(&gains) {
                *sum += bias * gain;
            }
        }
        let mut filters = self.numbers(node.inputs[1])?.to_vec();
        let filter_length = filters.len() / channels;
        for (filter, gain) in filters.chunks_mut(filter_length).zip(gains) {
            filter.iter_mut().for_each(|weight| *weight *= gain);
        }
        let filters = self.floats(&graph[node.inputs[1]].shape.dims, &filters);
        let biases = self.floats(&[channels], &biases);
        Ok(self.slide("Conv", node, &[x, &filters, &biases], window, Some(("group", groups as i64))))
    }

    /// Adds an operator that slides a `window` over its first input, and has perhaps one more `setting`.
    fn slide(
        &mut self,
        operator: &str,
        node: &Node,
        inputs: &[&OnnxValue],
        window: Window,
        setting: Option<(&str, i64)>,
    ) -> OnnxValue {
        let side = self.graph[node.inputs[0]].shape.side();
        let outputs = node.shape.side();
        let mut image = inputs[0].clone();
        let mut pads = [0; 4];
        for axis in 0..2 {
            let before = window.padding[axis];
            if before < 0 {
                // ONNX has no negative padding.
                image = self.onnx.slice(&image, 2 + axis as i64, before.unsigned_abs()..side);
            }
            let overhang = window.position(axis, outputs - 1, window.size[axis]) - side as isize;
            // cuDNN needs equal padding on both sides, and pixels past the last window change nothing.
            let may_be_equal = (overhang..overhang + window.stride as isize).contains(&before);
            pads[axis] = before.max(0) as i64;
            pads[2 + axis] = if may_be_equal { before } else { overhang }.max(0) as i64;
        }
        let kernel = window.size.map(|size| size as i64);
        let strides = [window.stride as i64; 2];
        let mut attributes = vec![("kernel_shape", Ints(&kernel)), ("strides", Ints(&strides)), ("pads", Ints(&pads))];
        attributes.extend(setting.map(|(name, value)| (name, Int(value))));
        self.onnx.op_with(operator, &[&[&image], &inputs[1..]].concat(), &attributes)
    }

    fn adaptive_average(&mut self, node: &Node, x: &OnnxValue) -> OnnxValue {
        let from = self.graph[node.inputs[0]].shape.side();
        let to = node.shape.side();
        if to == 1 {
            return self.onnx.op("GlobalAveragePool", &[x]);
        }
        // ONNX has no adaptive pooling, but along each axis it is a product with one matrix.
        let share = |index: usize| {
            let (pixel, output) = (index / to, index % to);
            let span = output * from / to..((output + 1) * from).div_ceil(to);
            if span.contains(&pixel) { 1.0 / span.len() as f32 } else { 0.0 }
        };
        let shares = self.floats(&[from, to], &(0..from * to).map(share).collect::<Vec<_>>());
        (0..2).fold(x.clone(), |image, _| {
            let pooled = self.onnx.op("MatMul", &[&image, &shares]);
            self.onnx.transpose(&pooled, &[0, 1, 3, 2])
        })
    }

    fn linear(&mut self, node: &Node, x: &OnnxValue) -> Result<OnnxValue, Error> {
        let matrix = self.numbers(node.inputs[1])?;
        let outputs = node.shape.channels();
        let inputs = matrix.len() / outputs;
        let transposed = self.floats(&[inputs, outputs], &transposed(matrix, inputs));
        let product = self.onnx.op("MatMul", &[x, &transposed]);
        let Some(&bias) = node.inputs.get(2) else { return Ok(product) };
        let bias = self.parameter(bias)?;
        Ok(self.onnx.op("Add", &[&product, &bias]))
    }

    /// The extra tokens are added to rows of zeros. Repeating them for each tile would need operators on shapes, which
    /// no GPU runs.
    fn tokens(&mut self, node: &Node, patches: &OnnxValue) -> Result<OnnxValue, Error> {
        let extra = self.numbers(node.inputs[1])?;
        let channels = node.shape.channels();
        let added = self.floats(&node.shape.dims, &[extra, self.numbers(node.inputs[2])?].concat());
        let pads = self.onnx.integers(&[0, (extra.len() / channels) as i64, 0, 0, 0, 0]);
        // Transposing after the reshape would lead the optimiser to transpose twice in every block.
        let mut tokens = self.onnx.transpose(patches, &[0, 2, 3, 1]);
        tokens = self.onnx.reshape(&tokens, &[0, -1, channels as i64]);
        tokens = self.onnx.op("Pad", &[&tokens, &pads]);
        Ok(self.onnx.op("Add", &[&tokens, &added]))
    }

    fn attention(&mut self, node: &Node, x: &OnnxValue, heads: usize) -> OnnxValue {
        let [mut queries, keys, values] = self.onnx.split(x);
        if node.shape.rows() < self.graph[node.inputs[0]].shape.rows() {
            queries = self.onnx.slice(&queries, 1, 0..node.shape.rows());
        }
        if self.form == AttentionForm::Fused {
            let operator = format!("{RUNTIME_DOMAIN}.MultiHeadAttention");
            return self.onnx.op_with(&operator, &[&queries, &keys, &values], &[("num_heads", Int(heads as i64))]);
        }
        let channels = node.shape.channels();
        let head_width = channels / heads;
        // Scaling before the product keeps it within the range of f16.
        let scale = self.floats(&[], &[(head_width as f32).sqrt().recip()]);
        queries = self.onnx.op("Mul", &[&queries, &scale]);
        let [queries, keys, values] =
            [(queries, [0, 2, 1, 3]), (keys, [0, 2, 3, 1]), (values, [0, 2, 1, 3])].map(|(tokens, order)| {
                let by_head = self.onnx.reshape(&tokens, &[0, 0, heads as i64, head_width as i64]);
                self.onnx.transpose(&by_head, &order)
            });
        let scores = self.onnx.op("MatMul", &[&queries, &keys]);
        let shares = self.onnx.along("Softmax", &[&scores], -1);
        let attended = self.onnx.op("MatMul", &[&shares, &values]);
        let by_token = self.onnx.transpose(&attended, &[0, 2, 1, 3]);
        self.onnx.reshape(&by_token, &[0, 0, channels as i64])
    }
}

/// Of a `matrix` with so many `columns`. It takes a few rows at a time, which stay in the processor's cache.
fn transposed(matrix: &[f32], columns: usize) -> Vec<f32> {
    const ROWS_AT_ONCE: usize = 16;
    let rows = matrix.len() / columns;
    let mut transposed = vec![0.0; matrix.len()];
    for (block, values) in matrix.chunks(ROWS_AT_ONCE * columns).enumerate() {
        for (column, out) in transposed.chunks_mut(rows).enumerate() {
            let places = out[block * ROWS_AT_ONCE..].iter_mut();
            places.zip(values[column..].iter().step_by(columns)).for_each(|(place, value)| *place = *value);
        }
    }
    transposed
}
