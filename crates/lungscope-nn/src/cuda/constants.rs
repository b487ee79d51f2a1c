//! Weights in the order and the number format in which the GPU reads them.

use half::f16;
use half::slice::HalfFloatSliceExt;

use super::plan::{ALIGNMENT, Operand, width};
use crate::graph::{Graph, Op, Value};
use crate::{Error, Precision, Weights};

/// Lays constants out one after another. Without weights it only counts their bytes.
pub struct Packer<'a> {
    graph: &'a Graph,
    weights: Option<&'a Weights>,
    precision: Precision,
    pub bytes: Vec<u8>,
    pub length: usize,
}

/// A gain and a bias for each channel.
type Affine = [Vec<f32>; 2];

impl<'a> Packer<'a> {
    pub fn new(graph: &'a Graph, weights: Option<&'a Weights>, precision: Precision) -> Self {
        Self { graph, weights, precision, bytes: Vec::new(), length: 0 }
    }

    pub fn number_bytes(&self) -> usize {
        if self.precision == Precision::F16 { 2 } else { 4 }
    }

    /// Adds some number of `rows`. Each starts as `length` zeros, and is then given to `fill` with its number.
    fn add(&mut self, rows: usize, length: usize, mut fill: impl FnMut(usize, &mut [f32])) -> Operand {
        let start = self.length;
        self.length += (rows * length * self.number_bytes()).next_multiple_of(ALIGNMENT);
        if self.weights.is_some() {
            let mut row = vec![0.0; length];
            let mut halves = vec![f16::ZERO; length];
            for number in 0..rows {
                row.fill(0.0);
                fill(number, &mut row);
                self.bytes.extend_from_slice(if self.precision == Precision::F16 {
                    halves.convert_from_f32_slice(&row);
                    bytemuck::cast_slice(halves.reinterpret_cast())
                } else {
                    bytemuck::cast_slice(&row)
                });
            }
            self.bytes.resize(self.length, 0);
        }
        Operand::Constant(start)
    }

    fn numbers(&self, parameter: Value) -> Result<&'a [f32], Error> {
        self.weights.map_or(Ok(&[]), |weights| self.graph.look_up(parameter, weights))
    }

    fn vector(&mut self, numbers: &[f32], channels: usize) -> Operand {
        self.add(1, width(channels), |_, row| row[..channels].copy_from_slice(numbers))
    }

    /// A parameter as it is, with each row padded.
    pub fn rows(&mut self, parameter: Value) -> Result<Operand, Error> {
        let numbers = self.numbers(parameter)?;
        let shape = &self.graph[parameter].shape;
        let channels = shape.channels();
        let fill = |at: usize, row: &mut [f32]| row[..channels].copy_from_slice(&numbers[at * channels..][..channels]);
        Ok(self.add(shape.rows(), width(channels), fill))
    }

    /// A depthwise convolution's weights, as a row of channels for each tap.
    pub fn taps(&mut self, parameter: Value) -> Result<Operand, Error> {
        let numbers = self.numbers(parameter)?;
        let dims = &self.graph[parameter].shape.dims;
        let taps = dims[2] * dims[3];
        Ok(self.add(taps, width(dims[0]), |tap, row| {
            row.iter_mut().zip(numbers[tap..].iter().step_by(taps)).for_each(|(out, number)| *out = *number);
        }))
    }

    fn affine(&self, norm: Value) -> Result<Affine, Error> {
        let Op::BatchNorm { epsilon } = self.graph[norm].op else { unreachable!("only a batch norm is folded") };
        let part = |place: usize| self.numbers(self.graph[norm].inputs[place]);
        let gain = part(1)?;
        let shift = part(2)?;
        let mean = part(3)?;
        let variance = part(4)?;
        let gains: Vec<_> = (0..gain.len()).map(|at| gain[at] / (variance[at] + epsilon).sqrt()).collect();
        let biases = (0..gain.len()).map(|at| shift[at] - mean[at] * gains[at]).collect();
        Ok([gains, biases])
    }

    /// The gains and the biases of a batch `norm` that follows no convolution.
    pub fn norm(&mut self, norm: Value) -> Result<[Operand; 2], Error> {
        let channels = self.graph[norm].shape.channels();
        Ok(self.affine(norm)?.map(|numbers| self.vector(&numbers, channels)))
    }

    /// The weights (`[output][y][x][input]`) and the biases of a convolution or a linear `layer`, with the batch `norm`
    /// after it folded in.
    pub fn layer(&mut self, layer: Value, norm: Option<Value>) -> Result<[Operand; 2], Error> {
        let graph = self.graph;
        let parameters = &graph[layer].inputs;
        let dims = &graph[graph[layer].inputs[1]].shape.dims;
        let outputs = dims[0];
        let inputs = dims[1];
        let taps = dims[2..].iter().product::<usize>();
        let unchanged = || Ok([vec![1.0; outputs], vec![0.0; outputs]]);
        let [gains, mut biases] = norm.map_or_else(unchanged, |norm| self.affine(norm))?;
        let layer_biases = parameters.get(2).map_or(Ok(&[][..]), |&bias| self.numbers(bias))?;
        biases
            .iter_mut()
            .zip(layer_biases.iter().zip(&gains))
            .for_each(|(bias, (layer_bias, gain))| *bias += layer_bias * gain);
        let numbers = self.numbers(parameters[1])?;
        let filters = self.add(width(outputs), taps * width(inputs), |output, row| {
            let Some(filter) = numbers.chunks(inputs * taps).nth(output) else { return };
            for (tap, row) in row.chunks_mut(width(inputs)).enumerate() {
                let numbers = row.iter_mut().zip(filter[tap..].iter().step_by(taps));
                numbers.for_each(|(out, number)| *out = number * gains[output]);
            }
        });
        Ok([filters, self.vector(&biases, outputs)])
    }
}
