//! Inference with a vision transformer: one tile at a time, on the calling thread.
//!
//! Tokens stay in f32 between steps, and only the factors of matrix products are in bf16 or int8. Each linear layer is
//! fused with the operator before it, and with the layer scale and the residual after it. `plan` finds those steps.

mod attention;
mod hadamard;
mod linear;
mod plan;
mod token_ops;

use super::Cpu;
use super::buffer::{Buffer, Pool};
use super::dispatch::{AnyFloatArithmetic, with_floats};
use super::gemm::WORD_BYTES;
use super::maths::{self, add_scaled};
use crate::device::{CompiledEncoder, Constants};
use crate::graph::{Graph, Network, Node, Op, Shape, Value};
use crate::{Error, Precision};
use linear::Linear;
use plan::{FusedLinear, Plan};

/// Floats from one token to the next: whole panels, and one vector more. Attention's last head may run into that, and
/// it makes an odd number of cache lines, so that tokens use different cache sets.
fn token_stride(shape: &Shape) -> usize {
    shape.channels().next_multiple_of(hadamard::BLOCK_CHANNELS) + 16
}

/// Tokens in memory.
#[derive(Clone, Copy)]
pub struct Tokens<'a> {
    shape: &'a Shape,
    data: &'a [f32],
}

impl<'a> Tokens<'a> {
    fn row(&self, token: usize) -> &'a [f32] {
        &self.data[token * token_stride(self.shape)..][..self.shape.channels()]
    }
}

pub struct TransformerInference {
    cpu: Cpu,
    precision: Precision,
    attention_arithmetic: AnyFloatArithmetic,
    graph: Graph,
    plan: Plan,
    /// The mean and the standard deviation of each colour.
    normalisation: [[f32; 3]; 2],
    constants: Buffer,
    workspaces: Pool<Workspace>,
}

struct Workspace {
    /// A slot is taken out while it is written.
    slots: Vec<Option<Buffer>>,
    scratch: Buffer,
}

impl TransformerInference {
    pub fn new(cpu: Cpu, precision: Precision, network: &Network, constants: Constants) -> Result<Self, Error> {
        // int8 is too coarse for attention, and even bf16 is for the patches of a pale tile. Both are a small part of
        // the work, so attention runs in bf16 at the least, and the patch embedding in f32.
        let has_bf16 = cpu.float_arithmetic(Precision::Bf16).is_some();
        let attention_precision =
            if has_bf16 && precision != Precision::F32 { Precision::Bf16 } else { Precision::F32 };
        let plan = Plan::new(network, cpu.require(precision)?, cpu.require(Precision::F32)?);
        let mut buffer = Buffer::zeroed(plan.constant_words * WORD_BYTES);
        match constants {
            Constants::Weights(weights, _) => plan.pack(&network.graph, weights, buffer.floats_mut())?,
            Constants::Stored(bytes) => buffer.restore(bytes)?,
        }
        Ok(Self {
            cpu,
            precision,
            attention_arithmetic: cpu.require_floats(attention_precision)?,
            graph: network.graph.clone(),
            plan,
            normalisation: [network.pixel_mean, network.pixel_std],
            constants: buffer,
            workspaces: Pool::new(),
        })
    }

    fn constant(&self, parameter: Value) -> &[f32] {
        &self.constants.floats()[self.plan.constants[parameter.0].clone()]
    }

    fn tokens<'a>(&'a self, value: Value, slots: &'a [Option<Buffer>]) -> Tokens<'a> {
        let slot = slots[self.plan.slots[value.0]].as_ref().expect("no step reads what it writes");
        Tokens { shape: &self.graph[value].shape, data: slot.floats() }
    }

    fn run_linear(
        &self,
        fused: &FusedLinear,
        rgb: &[u8],
        slots: &[Option<Buffer>],
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let layer = &self.graph[fused.layer];
        let fill = |token: usize, row: &mut [f32]| match (&layer.op, fused.prologue) {
            (Op::Conv(window), _) => {
                let corner = [token / layer.shape.side(), token % layer.shape.side()].map(|at| at * window.stride);
                token_ops::patch(
                    rgb,
                    self.graph[fused.input].shape.side(),
                    corner,
                    window.stride,
                    self.normalisation,
                    row,
                );
            }
            (_, Some(prologue)) => self.compute_token(&self.graph[prologue], token, slots, row),
            (_, None) => row.copy_from_slice(self.tokens(fused.input, slots).row(token)),
        };
        let panels = self.constant(layer.inputs[1]);
        let accumulates = fused.residual.is_some();
        let linear =
            Linear { layout: fused.layout, panels, tokens: layer.shape.rows(), fill_token: &fill, accumulates };
        linear.run(out, token_stride(&layer.shape), scratch);
    }

    /// Computes one `token` of an operator that is not a matrix product.
    fn compute_token(
        &self,
        Node { op, inputs, shape }: &Node,
        token: usize,
        slots: &[Option<Buffer>],
        out: &mut [f32],
    ) {
        let x = self.tokens(inputs[0], slots);
        let parameter_row =
            |input: usize, row: usize| &self.constant(inputs[input])[row * shape.channels()..][..shape.channels()];
        match op {
            Op::LayerNorm { epsilon } => {
                self.cpu.layer_norm(x.row(token), [parameter_row(1, 0), parameter_row(2, 0)], *epsilon, out)
            }
            Op::Gelu if self.precision == Precision::Int8 => self.cpu.activate(x.row(token), maths::rough_gelu, out),
            Op::Gelu => self.cpu.activate(x.row(token), maths::gelu, out),
            Op::SwiGlu => self.cpu.swiglu(x.row(token), out),
            Op::Tokens => match token.checked_sub(shape.rows() - x.shape.rows()) {
                Some(patch) => {
                    out.copy_from_slice(x.row(patch));
                    add_scaled(out, parameter_row(2, patch), 1.0);
                }
                None => out.copy_from_slice(parameter_row(1, token)),
            },
            Op::TokenMean(tokens) => {
                out.fill(0.0);
                tokens.clone().for_each(|token| add_scaled(out, x.row(token), 1.0 / tokens.len() as f32));
            }
            Op::Concat => {
                let joined = inputs.iter().flat_map(|&part| self.tokens(part, slots).row(token));
                out.iter_mut().zip(joined).for_each(|(out, value)| *out = *value);
            }
            op => unreachable!("no transformer has {op:?} by itself"),
        }
    }
}

impl CompiledEncoder for TransformerInference {
    fn encode(&self, rgb: &[u8], features: &mut [f32]) {
        assert_eq!(rgb.len(), self.graph.row_length(&[Value(0)]), "the tile must have the encoder's side");
        let create = || Workspace {
            slots: self.plan.slot_words.iter().map(|words| Some(Buffer::zeroed(words * WORD_BYTES))).collect(),
            scratch: Buffer::zeroed(self.plan.scratch_words * WORD_BYTES),
        };
        self.workspaces.with(create, |Workspace { slots, scratch }| {
            for (value, fused) in &self.plan.steps {
                let node = &self.graph[*value];
                let slot = self.plan.slots[value.0];
                let mut written = slots[slot].take().expect("every slot is put back");
                let out = written.floats_mut();
                let scratch = scratch.floats_mut();
                match (fused, &node.op) {
                    (Some(fused), _) => self.run_linear(fused, rgb, slots, out, scratch),
                    (_, &Op::Attention { heads }) => {
                        let qkv = self.tokens(node.inputs[0], slots);
                        with_floats!(self.attention_arithmetic, ops => {
                            attention::attend(ops, self.precision, qkv, heads, &node.shape, out, scratch)
                        });
                    }
                    _ => {
                        for (token, row) in
                            out.chunks_mut(token_stride(&node.shape)).take(node.shape.rows()).enumerate()
                        {
                            self.compute_token(node, token, slots, &mut row[..node.shape.channels()]);
                        }
                    }
                }
                slots[slot] = Some(written);
            }
            features.copy_from_slice(self.tokens(self.plan.features, slots).row(0));
        });
    }

    fn constants(&self) -> &[u8] {
        self.constants.bytes()
    }
}
