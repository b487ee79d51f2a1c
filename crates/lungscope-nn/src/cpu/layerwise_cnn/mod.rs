//! Inference and training with any CNN, one operator at a time, in f32 or bf16.
//!
//! `program` plans a graph and `run` carries the plan out. The operators are in `conv`, `conv_gradient`, `channelwise`,
//! `batch_norm`, `pointwise` and `large_layers`. Work is cut into chunks by its size alone, so results never depend on
//! the number of threads.

mod batch_norm;
mod channelwise;
mod conv;
mod conv_gradient;
mod large_layers;
mod layout;
mod parameters;
mod pointwise;
mod program;
mod run;
mod threads;
mod training;

pub use training::CnnTraining;

use super::dispatch::AnyFloatArithmetic;
use crate::Error;
use crate::device::{CompiledEncoder, CompiledSubgraphs, Constants, ImageBatch};
use crate::graph::{Network, Subgraph};
use parameters::Parameters;
use program::Program;
use threads::Threads;

/// Subgraphs of a network whose weights no longer change. As an encoder it runs the first.
pub struct CnnInference {
    programs: Vec<Program>,
    parameters: Parameters,
}

impl CnnInference {
    pub fn new(
        arithmetic: AnyFloatArithmetic,
        subgraphs: Vec<Subgraph>,
        network: &Network,
        constants: Constants,
    ) -> Result<Self, Error> {
        let graph = &subgraphs[0].graph;
        let mut parameters = Parameters::new(arithmetic, graph);
        match constants {
            Constants::Weights(weights, _) => parameters.load(graph, weights)?,
            Constants::Stored(bytes) => parameters.values.restore(bytes)?,
        }
        parameters.pack(graph, graph.parameters().map(|(value, _)| value));
        Ok(Self {
            programs: subgraphs.into_iter().map(|subgraph| Program::new(arithmetic, subgraph, network, &[])).collect(),
            parameters,
        })
    }
}

impl CompiledSubgraphs for CnnInference {
    fn run(&self, index: usize, batch: &ImageBatch) -> Vec<Vec<f32>> {
        self.programs[index].evaluate(batch, &self.parameters, Threads::Calling)
    }
}

impl CompiledEncoder for CnnInference {
    fn encode(&self, rgb: &[u8], features: &mut [f32]) {
        features.copy_from_slice(&self.run(0, &ImageBatch::tiles(rgb, self.programs[0].layouts[0].side))[0]);
    }

    fn constants(&self) -> &[u8] {
        self.parameters.values.bytes()
    }
}
