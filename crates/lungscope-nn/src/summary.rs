//! A network as a paper's table of layers, read from the graph that runs it.

use crate::graph::{Averaging, Graph, Node, Op, Value, Window};
use crate::trainer::CLASSIFIER;
use crate::{Architecture, HeadSpec};

/// One row of a table of layers.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LayerSummary {
    /// Its name in the weights file. Empty for a layer without weights.
    pub name: String,
    /// What it does, with any batch norm and activation that follow it: "Convolution 3 × 3, batch norm, ReLU".
    pub operation: String,
    /// The shape of its output for one tile or one bag, with the channels last.
    pub output: Vec<usize>,
    /// Its weights and biases. As in PyTorch, a batch norm's running statistics do not count.
    pub parameters: usize,
}

impl Architecture {
    /// The layers for tiles of this `side`, followed by a classifier if a number of `classes` is given.
    pub fn summary(self, side: usize, classes: Option<usize>) -> Vec<LayerSummary> {
        let (mut graph, features) = self.graph_for_summary(side);
        if let Some(classes) = classes {
            graph.linear(CLASSIFIER, features, classes);
        }
        summarise(&graph, &graph.nodes)
    }

    /// The layers as far as one of [`Self::layers`], or all of them if there is none of this name.
    pub fn summary_up_to(self, side: usize, layer: &str) -> Vec<LayerSummary> {
        let (graph, features) = self.graph_for_summary(side);
        let named = graph.layers.iter().find(|(name, _)| name.eq_ignore_ascii_case(layer));
        let last = named.map_or(features, |&(_, value)| value);
        summarise(&graph, &graph.nodes[..=last.0])
    }

    fn graph_for_summary(self, side: usize) -> (Graph, Value) {
        self.graph(side.clamp(*self.sides().start(), *self.sides().end()))
    }
}

impl HeadSpec {
    /// The layers from a tile's features to its bag's logits.
    pub fn summary(&self) -> Vec<LayerSummary> {
        let mut graph = Graph::default();
        let pooled = self.attend(&mut graph, false).pooled;
        self.classify(&mut graph, pooled);
        summarise(&graph, &graph.nodes)
    }
}

/// `nodes` are the graph's first ones.
fn summarise(graph: &Graph, nodes: &[Node]) -> Vec<LayerSummary> {
    let mut readers = vec![0; nodes.len()];
    for input in nodes.iter().flat_map(|node| &node.inputs) {
        readers[input.0] += 1;
    }
    let mut rows: Vec<LayerSummary> = Vec::new();
    let mut row_of_node = vec![None::<usize>; nodes.len()];
    for (index, node) in nodes.iter().enumerate() {
        let Some(operation) = operation(graph, node) else { continue };
        let weights: Vec<_> = node.inputs.iter().filter_map(|&input| weights(&graph[input])).collect();
        let parameters = weights.iter().map(|(_, count)| count).sum();
        // An output that something else reads too keeps a row to itself.
        let joins_its_input = is_elementwise(&node.op) && readers[node.inputs[0].0] == 1;
        if joins_its_input && let Some(row) = row_of_node[node.inputs[0].0] {
            rows[row].operation += &format!(", {operation}");
            rows[row].parameters += parameters;
            row_of_node[index] = Some(row);
            continue;
        }
        let name = weights.first().and_then(|(name, _)| name.rsplit_once('.')).map_or("", |(layer, _)| layer);
        let operation = operation[..1].to_uppercase() + &operation[1..];
        row_of_node[index] = Some(rows.len());
        rows.push(LayerSummary { name: name.into(), operation, output: node.shape.dims.clone(), parameters });
    }
    rows
}

/// The name and the size of a parameter that training can change.
fn weights(node: &Node) -> Option<(&str, usize)> {
    match &node.op {
        Op::Parameter { name, .. } if !name.contains(".running_") => Some((name, node.shape.dims.iter().product())),
        _ => None,
    }
}

fn is_elementwise(op: &Op) -> bool {
    matches!(op, Op::BatchNorm { .. } | Op::Relu | Op::Tanh | Op::Sigmoid | Op::Gelu | Op::Scale)
}

/// Nothing for a node that is no layer.
fn operation(graph: &Graph, node: &Node) -> Option<String> {
    let is_further_input = |value: &Value| matches!(graph[*value].op, Op::Input(1..));
    let name = match &node.op {
        Op::Conv(window) => return Some(with_window("convolution", window)),
        Op::Depthwise(window) => return Some(with_window("depthwise convolution", window)),
        Op::MaxPool(window) => return Some(with_window("max pooling", window)),
        Op::Average(Averaging::WithPadding(window) | Averaging::Inside(window)) => {
            return Some(with_window("average pooling", window));
        }
        Op::Attention { heads } => return Some(format!("self-attention with {heads} heads")),
        Op::Average(Averaging::Adaptive) if node.shape.side() == 1 => "global average pooling",
        Op::Average(Averaging::Adaptive) => "adaptive average pooling",
        Op::Input(0) => "input",
        Op::BatchNorm { .. } => "batch norm",
        Op::Linear => "linear",
        Op::Relu => "ReLU",
        Op::Tanh => "tanh",
        Op::Sigmoid => "sigmoid",
        Op::Gelu => "GELU",
        Op::SwiGlu => "SwiGLU",
        // The tiles' own weights in an attention head are 1 unless a bag is diluted.
        Op::Add if node.inputs.iter().any(is_further_input) => return None,
        Op::Add => "sum",
        Op::Mul => "product",
        Op::Concat if node.inputs.iter().any(is_further_input) => "concatenation with the clinical variables",
        Op::Concat => "concatenation",
        Op::Tokens => "class tokens and position embedding",
        Op::LayerNorm { .. } => "layer norm",
        Op::Scale => "layer scale",
        Op::TokenMean(tokens) if tokens.len() == 1 => "class token",
        Op::TokenMean(_) => "mean of the tokens",
        Op::SegmentSoftmax => "softmax over the tiles",
        Op::SegmentSum => "weighted sum of the tiles",
        _ => return None,
    };
    Some(name.into())
}

fn with_window(name: &str, Window { size: [height, width], stride, .. }: &Window) -> String {
    let stride = if *stride > 1 { format!(" with stride {stride}") } else { String::new() };
    format!("{name} {height} × {width}{stride}")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn total(layers: &[LayerSummary]) -> usize {
        layers.iter().map(|layer| layer.parameters).sum()
    }

    #[test]
    fn the_scratch_network_has_its_published_shapes_and_parameters() {
        let layers = Architecture::ScratchCnn.summary(224, Some(5));
        let sides: Vec<_> = layers.iter().map(|layer| layer.output[0]).collect();
        let parameters: Vec<_> = layers.iter().map(|layer| layer.parameters).collect();
        assert_eq!(sides, [224, 223, 111, 110, 55, 54, 27, 26, 13, 64, 5]);
        assert_eq!(parameters, [0, 208, 0, 2080, 0, 8256, 0, 16_448, 0, 0, 325]);
    }

    #[test]
    fn every_weight_of_every_architecture_is_counted_once() {
        for architecture in Architecture::ALL {
            let (graph, _) = architecture.graph(architecture.side());
            let expected: usize = graph.nodes.iter().filter_map(weights).map(|(_, count)| count).sum();
            assert_eq!(total(&architecture.summary(architecture.side(), None)), expected, "{architecture}");
        }
    }

    #[test]
    fn a_summary_can_end_at_a_layer() {
        assert_eq!(Architecture::Vgg16Crop.summary_up_to(50, "features.30").pop().unwrap().output, [1, 1, 512]);
    }
}
