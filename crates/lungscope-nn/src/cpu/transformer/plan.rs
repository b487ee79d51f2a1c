//! Finds a transformer's steps, and places their results and their constants.

use std::ops::Range;

use super::linear::LinearLayout;
use super::{attention, token_stride};
use crate::cpu::dispatch::AnyArithmetic;
use crate::cpu::gemm::COLUMN_MULTIPLE;
use crate::graph::{Access, Graph, Network, Op, Value, assign_slots};
use crate::{Error, Weights};

/// A linear layer or the convolution over patches, fused with the operators before and after it.
pub struct FusedLinear {
    pub layer: Value,
    /// The operator that turns each token of the `input` into a row for the layer.
    pub prologue: Option<Value>,
    pub input: Value,
    gains: Option<Value>,
    /// What the result is added to, in place.
    pub residual: Option<Value>,
    pub layout: LinearLayout,
}

impl FusedLinear {
    /// The fused layer that ends in this `value`, if one does.
    fn ending_in(graph: &Graph, value: Value, linear: AnyArithmetic, embedding: AnyArithmetic) -> Option<Self> {
        let inputs = |value: Value| &graph[value].inputs;
        let mut layer = value;
        let mut residual = None;
        if graph[layer].op == Op::Add {
            residual = Some(inputs(layer)[0]);
            layer = inputs(layer)[1];
        }
        let mut gains = None;
        if graph[layer].op == Op::Scale {
            gains = Some(inputs(layer)[1]);
            layer = inputs(layer)[0];
        }
        let arithmetic = match graph[layer].op {
            Op::Linear => linear,
            Op::Conv(_) => embedding,
            _ => return None,
        };
        let read = inputs(layer)[0];
        let weight = &graph[inputs(layer)[1]].shape.dims;
        let prologue = matches!(graph[read].op, Op::LayerNorm { .. } | Op::Gelu | Op::SwiGlu).then_some(read);
        let layout = LinearLayout { arithmetic, inputs: weight[1..].iter().product(), outputs: weight[0] };
        Some(Self {
            layer,
            prologue,
            input: prologue.map_or(read, |prologue| inputs(prologue)[0]),
            gains,
            residual,
            layout,
        })
    }
}

pub struct Plan {
    pub steps: Vec<(Value, Option<FusedLinear>)>,
    pub features: Value,
    /// For each node, the slot of its result.
    pub slots: Vec<usize>,
    pub slot_words: Vec<usize>,
    pub scratch_words: usize,
    /// For each parameter, where it lies. A layer's panels stand for its weight, and hold its bias and gains too.
    pub constants: Vec<Range<usize>>,
    pub constant_words: usize,
}

impl Plan {
    /// Linear layers are computed in `linear`, and the patch embedding in `embedding`.
    pub fn new(Network { graph, features, .. }: &Network, linear: AnyArithmetic, embedding: AnyArithmetic) -> Self {
        let mut steps = Vec::new();
        let mut needed = vec![*features];
        let mut reads = Vec::new();
        // Walk back from the features. Node 0 is the tile, which needs no step because it is read in place.
        for value in (1..graph.nodes.len()).rev().map(Value).filter(|&value| graph[value].shape.leading.is_some()) {
            if needed.contains(&value) {
                let fused = FusedLinear::ending_in(graph, value, linear, embedding);
                let read = fused.as_ref().map_or(graph[value].inputs.clone(), |fused| {
                    fused.residual.into_iter().chain([fused.input]).collect()
                });
                needed.extend(&read);
                reads.insert(0, read);
                steps.insert(0, (value, fused));
            }
        }
        let step_of = |value: &Value| steps.iter().position(|(result, _)| result == value);
        let access = |((_, fused), read): (&(_, Option<FusedLinear>), &Vec<Value>)| Access {
            reads: read.iter().filter_map(step_of).collect(),
            may_overwrite: fused.as_ref().and_then(|fused| step_of(&fused.residual?)),
        };
        let assigned = assign_slots(&steps.iter().zip(&reads).map(access).collect::<Vec<_>>(), &[]);

        let mut words: Vec<_> = graph.nodes.iter().map(|node| node.shape.rows() * node.shape.channels()).collect();
        let mut slots = vec![0; graph.nodes.len()];
        let mut slot_words = Vec::new();
        let mut scratch_words = 0;
        for ((value, fused), slot) in steps.iter().zip(assigned) {
            let node = &graph[*value];
            slots[value.0] = slot;
            slot_words.resize(slot_words.len().max(slot + 1), 0);
            slot_words[slot] =
                (node.shape.rows().next_multiple_of(2) * token_stride(&node.shape)).max(slot_words[slot]);
            if let Some(fused) = fused {
                assert!(
                    fused.residual.is_none_or(|residual| slots[residual.0] == slot),
                    "residuals are added in place"
                );
                words[graph[fused.layer].inputs[1].0] = fused.layout.words();
                scratch_words = fused.layout.scratch_words(node.shape.rows()).max(scratch_words);
            } else if let Op::Attention { heads } = node.op {
                scratch_words = attention::scratch_words(&graph[node.inputs[0]].shape, heads).max(scratch_words);
            }
        }
        let mut constants = vec![0..0; graph.nodes.len()];
        let mut constant_words = 0;
        for (value, _) in graph.parameters() {
            constants[value.0] = constant_words..constant_words + words[value.0];
            constant_words += words[value.0].next_multiple_of(COLUMN_MULTIPLE);
        }
        Self { steps, features: *features, slots, slot_words, scratch_words, constants, constant_words }
    }

    /// Fills the `constants`. Fails if the weights do not fit.
    pub fn pack(&self, graph: &Graph, weights: &Weights, constants: &mut [f32]) -> Result<(), Error> {
        for (value, _) in graph.parameters() {
            let values = graph.look_up(value, weights)?;
            let packed = &mut constants[self.constants[value.0].clone()];
            let mut layers = self.steps.iter().filter_map(|(_, fused)| fused.as_ref());
            match layers.find(|fused| graph[fused.layer].inputs[1] == value) {
                Some(fused) => {
                    let gains = fused.gains.map(|gains| graph.look_up(gains, weights)).transpose()?;
                    let biases = graph.look_up(graph[fused.layer].inputs[2], weights)?;
                    fused.layout.pack(values, biases, gains, packed);
                }
                None => packed.copy_from_slice(values),
            }
        }
        Ok(())
    }
}
