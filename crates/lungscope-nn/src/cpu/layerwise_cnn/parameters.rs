//! All the parameters of a graph in one buffer, the learnt ones first.

use std::ops::Range;

use super::layout::{FilterLayout, panels};
use crate::cpu::buffer::Buffer;
use crate::cpu::dispatch::{AnyFloatArithmetic, with_floats};
use crate::cpu::gemm::WORD_BYTES;
use crate::cpu::simd::{FloatArithmetic, FloatElement, vectorise};
use crate::graph::{Graph, Op, Value};
use crate::{Error, Tensor, Weights};

/// Each parameter starts at a multiple of this, so that its bf16 start on a cache line.
const ALIGNMENT: usize = 32;

pub struct Parameters {
    arithmetic: AnyFloatArithmetic,
    pub values: Buffer,
    /// A bf16 copy of the dense parameters, at half their offsets. Empty in f32.
    packed: Buffer,
    pub offsets: Vec<usize>,
    /// How many of the values are learnt.
    pub learnt: usize,
}

impl Parameters {
    pub fn new(arithmetic: AnyFloatArithmetic, graph: &Graph) -> Self {
        let mut offsets = vec![0; graph.nodes.len()];
        let mut total = 0;
        let mut place_all = |wanted: bool| {
            for (value, _) in graph.parameters() {
                if matches!(graph[value].op, Op::Parameter { learnt, .. } if learnt == wanted) {
                    offsets[value.0] = total;
                    total += FilterLayout::new(&graph[value].shape).len().next_multiple_of(ALIGNMENT);
                }
            }
            total
        };
        let learnt = place_all(true);
        place_all(false);
        let packed = Buffer::zeroed(if arithmetic.element_bytes() < WORD_BYTES {
            total * arithmetic.element_bytes()
        } else {
            0
        });
        Self { arithmetic, values: Buffer::zeroed(total * WORD_BYTES), packed, offsets, learnt }
    }

    pub fn load(&mut self, graph: &Graph, weights: &Weights) -> Result<(), Error> {
        for (value, _) in graph.parameters() {
            let from = graph.look_up(value, weights)?;
            let to = &mut self.values.floats_mut()[self.offsets[value.0]..];
            FilterLayout::new(&graph[value].shape)
                .for_each(|pytorch_index, stored_index| to[stored_index] = from[pytorch_index]);
        }
        Ok(())
    }

    pub fn weights(&self, graph: &Graph) -> Weights {
        let mut weights = Weights::default();
        for (value, name) in graph.parameters() {
            let shape = &graph[value].shape;
            let from = self.get(graph, value);
            let mut to = vec![0.0; shape.dims.iter().product()];
            FilterLayout::new(shape).for_each(|pytorch_index, stored_index| to[pytorch_index] = from[stored_index]);
            weights.tensors.insert(name.into(), Tensor::new(shape.dims.clone(), to));
        }
        weights
    }

    pub fn get(&self, graph: &Graph, value: Value) -> &[f32] {
        &self.values.floats()[self.offsets[value.0]..][..FilterLayout::new(&graph[value].shape).len()]
    }

    /// A dense parameter as the microkernel reads it.
    pub fn words(&self, graph: &Graph, value: Value) -> &[f32] {
        if self.arithmetic.element_bytes() == WORD_BYTES {
            return self.get(graph, value);
        }
        &self.packed.floats()[self.offsets[value.0] / 2..][..self.get(graph, value).len() / 2]
    }

    /// The fewest ranges of the values that cover some `parameters`, which are in order.
    pub fn ranges(&self, graph: &Graph, parameters: &[Value]) -> Vec<Range<usize>> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        for &value in parameters {
            let start = self.offsets[value.0];
            let end = start + self.get(graph, value).len().next_multiple_of(ALIGNMENT);
            match ranges.last_mut() {
                Some(range) if range.end == start => range.end = end,
                _ => ranges.push(start..end),
            }
        }
        ranges
    }

    pub fn bytes(&self) -> usize {
        self.values.bytes().len() + self.packed.bytes().len()
    }

    /// The values from some `offset` on, and their bf16 copy, which is empty in f32.
    pub fn values_and_packed_mut(&mut self, offset: usize) -> (&mut [f32], &mut [f32]) {
        (&mut self.values.floats_mut()[offset..], self.packed.floats_mut().get_mut(offset / 2..).unwrap_or_default())
    }

    /// Brings [`Self::words`] up to date with the values of some `parameters`.
    pub fn pack(&mut self, graph: &Graph, parameters: impl IntoIterator<Item = Value>) {
        let arithmetic = self.arithmetic;
        if arithmetic.element_bytes() == WORD_BYTES {
            return;
        }
        for value in parameters {
            let filters = FilterLayout::new(&graph[value].shape);
            if !filters.is_dense() {
                continue;
            }
            let (values, words) = self.values_and_packed_mut(self.offsets[value.0]);
            for (first, width) in panels(0..filters.columns()) {
                let start = first * filters.rows();
                let panel = &values[start..][..width * filters.rows()];
                with_floats!(arithmetic, ops => pack_bf16(ops, panel, width, &mut words[start / 2..]));
            }
        }
    }
}

/// Rounds a panel of some `width` to bf16, and interleaves each two of its rows into one row of words.
pub fn pack_bf16<A: FloatArithmetic>(ops: A, values: &[f32], width: usize, words: &mut [f32]) {
    vectorise!(ops, {
        for (pair, words) in values.chunks(2 * width).zip(words.chunks_mut(width)) {
            for (word, (&a, &b)) in words.iter_mut().zip(pair.iter().zip(&pair[width..])) {
                *word = A::Element::from_f32(a).pack_word(A::Element::from_f32(b));
            }
        }
    });
}
