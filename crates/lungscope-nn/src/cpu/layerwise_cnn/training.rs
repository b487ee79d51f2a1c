//! A training step: the graph, then the running statistics, then the optimiser.

use std::ops::Range;

use rayon::prelude::*;

use super::large_layers::{self, WeightUpdate};
use super::parameters::Parameters;
use super::program::Program;
use super::run::{self, Pass};
use super::threads::Threads;
use crate::cpu::Cpu;
use crate::cpu::buffer::Buffer;
use crate::cpu::dispatch::{AnyFloatArithmetic, with_floats};
use crate::cpu::gemm::WORD_BYTES;
use crate::cpu::maths::add_scaled;
use crate::device::{CompiledSubgraphs, ImageBatch, ImageTraining, InitialState, TrainingGraphs};
use crate::graph::{Network, Objective, Op, Subgraph, Value};
use crate::optimiser::Update;
use crate::{Error, Weights};

/// The share of a running statistic that each batch replaces, as in PyTorch.
const NORM_MOMENTUM: f32 = 0.1;

/// With no more learnt parameters than this, a gradient for each image is cheap to keep.
const FEW_PARAMETERS: usize = 1 << 17;

/// Parameters that one thread updates at a time.
const CHUNK_LEN: usize = 1 << 15;

pub struct CnnTraining {
    cpu: Cpu,
    program: Program,
    /// The same program, starting from the outputs of the frozen layers.
    from_frozen: Program,
    subgraphs: Vec<Program>,
    parameters: Parameters,
    /// The parameters whose gradients are stored. Those of `large_layers` are not.
    stored: Vec<Value>,
    /// Where their values lie.
    stored_ranges: Vec<Range<usize>>,
    /// Zero between steps.
    gradients: Buffer,
    moments: [Buffer; 2],
    /// Whether each thread takes whole images through the graph, which keeps them in its cache.
    by_image: bool,
}

impl CnnTraining {
    pub fn new(
        cpu: Cpu,
        arithmetic: AnyFloatArithmetic,
        graphs: TrainingGraphs,
        network: &Network,
        initial: InitialState,
    ) -> Result<Self, Error> {
        let TrainingGraphs { objective: Objective { graph, loss, gradients }, from_frozen, subgraphs } = graphs;
        let mut parameters = Parameters::new(arithmetic, &graph);
        let [mut means, mut squares, zeros] = [(); 3].map(|()| Buffer::zeroed(parameters.learnt * WORD_BYTES));
        match initial {
            InitialState::Weights(weights, initial_v) => {
                parameters.load(&graph, weights)?;
                // Pages that are never written take no memory, which lowers the peak while the caller holds the weights.
                if initial_v != 0.0 {
                    squares.floats_mut().fill(initial_v);
                }
            }
            InitialState::Stored(mut bytes) => {
                for buffer in [&mut parameters.values, &mut means] {
                    buffer.restore(bytes.split_off(..buffer.bytes().len()).ok_or(Error::Stale)?)?;
                }
                squares.restore(bytes)?;
            }
        }
        parameters.pack(&graph, graph.parameters().map(|(value, _)| value));
        let by_image = parameters.learnt <= FEW_PARAMETERS && graph.nodes.iter().all(|node| node.op != Op::Moments);
        let [program, from_frozen] = [graph, from_frozen]
            .map(|graph| Program::new(arithmetic, Subgraph { graph, outputs: vec![loss] }, network, &gradients));
        let subgraphs =
            subgraphs.into_iter().map(|subgraph| Program::new(arithmetic, subgraph, network, &[])).collect();
        let mut stored: Vec<_> = program.steps.iter().filter_map(|step| step.gradient_of).collect();
        stored.sort_by_key(|value| value.0);
        let stored_ranges = parameters.ranges(&program.graph, &stored);
        Ok(Self {
            stored,
            stored_ranges,
            cpu,
            program,
            from_frozen,
            subgraphs,
            parameters,
            gradients: zeros,
            moments: [means, squares],
            by_image,
        })
    }

    /// Fills the gradients one image at a time, and returns the loss.
    fn step_image_by_image(&mut self, batch: &ImageBatch) -> f32 {
        let program = if batch.rgb.is_empty() { &self.from_frozen } else { &self.program };
        let parameters = &self.parameters;
        let loss_and_gradients = |index: usize| {
            let mut gradients = vec![0.0; parameters.learnt];
            let pass = Pass {
                batch: batch.image(index),
                loss_rows: batch.images,
                threads: Threads::Calling,
                parameters,
                gradients: &mut gradients,
            };
            (program.run(pass)[program.outputs[0].0][0], gradients)
        };
        let results: Vec<_> = (0..batch.images).into_par_iter().map(loss_and_gradients).collect();
        results.iter().for_each(|(_, gradients)| add_scaled(self.gradients.floats_mut(), gradients, 1.0));
        results.iter().map(|(loss, _)| loss).sum()
    }

    /// Fills the gradients one operator at a time, updates large layers and running statistics, and returns the loss.
    fn step_whole_batch(&mut self, &batch: &ImageBatch, update: Update) -> f32 {
        let parameters = &mut self.parameters;
        let gradients = self.gradients.floats_mut();
        let program = if batch.rgb.is_empty() { &self.from_frozen } else { &self.program };
        let results = program.with_arena(batch.images, |arena| {
            let pass = Pass { batch, loss_rows: batch.images, threads: Threads::Pool, parameters, gradients };
            let results = with_floats!(program.arithmetic, ops => run::run(ops, program, pass, arena));
            let weight_update = WeightUpdate { cpu: self.cpu, update, parameters, moments: &mut self.moments };
            with_floats!(program.arithmetic, ops => {
                large_layers::update_weights(ops, program, arena, batch.images, weight_update)
            });
            results
        });
        for node in self.program.graph.nodes.iter().filter(|node| matches!(node.op, Op::BatchNorm { .. })) {
            let [mean, variance, moments] = node.inputs[3..] else { continue };
            let count = (batch.images * node.shape.side().pow(2)) as f32;
            let (means, variances) = results[moments.0].split_at(results[moments.0].len() / 2);
            for (parameter, observed, bessel_correction) in
                [(mean, means, 1.0), (variance, variances, count / (count - 1.0).max(1.0))]
            {
                let running = &mut self.parameters.values.floats_mut()[self.parameters.offsets[parameter.0]..];
                running.iter_mut().zip(observed).for_each(|(running, observed)| {
                    *running += (observed * bessel_correction - *running) * NORM_MOMENTUM
                });
            }
        }
        results[program.outputs[0].0][0]
    }
}

impl CompiledSubgraphs for CnnTraining {
    fn run(&self, index: usize, batch: &ImageBatch) -> Vec<Vec<f32>> {
        self.subgraphs[index].evaluate(batch, &self.parameters, Threads::Pool)
    }
}

impl ImageTraining for CnnTraining {
    fn step(&mut self, batch: &ImageBatch, update: Update) -> f32 {
        let loss = if self.by_image { self.step_image_by_image(batch) } else { self.step_whole_batch(batch, update) };
        for run in &self.stored_ranges {
            let [means, squares] = self.moments.each_mut();
            let [gradients, weights, means, squares] =
                [&mut self.gradients, &mut self.parameters.values, means, squares]
                    .map(|buffer| buffer.floats_mut()[run.clone()].par_chunks_mut(CHUNK_LEN));
            (gradients, weights, means, squares).into_par_iter().for_each(|(gradients, weights, means, squares)| {
                self.cpu.update(update, gradients, weights, [means, squares]);
                gradients.fill(0.0);
            });
        }
        self.parameters.pack(&self.program.graph, self.stored.iter().copied());
        loss
    }

    fn weights(&self) -> Weights {
        self.parameters.weights(&self.program.graph)
    }

    fn state(&self) -> [&[u8]; 3] {
        [self.parameters.values.bytes(), self.moments[0].bytes(), self.moments[1].bytes()]
    }

    fn memory(&self, images: usize) -> u64 {
        let gradient = self.gradients.bytes().len() as u64;
        let run = if self.by_image {
            (self.program.memory(1) * rayon::current_num_threads()) as u64 + gradient * images as u64
        } else {
            self.program.memory(images) as u64
        };
        self.parameters.bytes() as u64 + 3 * gradient + run
    }
}
