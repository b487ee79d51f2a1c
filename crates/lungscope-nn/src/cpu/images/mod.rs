//! Runs any graph over images, one operator at a time, in f32 or bf16.
//!
//! `program` plans a graph and `run` carries the plan out, with the operators in `conv`, `conv_gradient`, `windows`,
//! `norm` and `pointwise`. Work is cut into pieces by its size alone, so results never depend on the number of threads.

mod conv;
mod conv_gradient;
mod lanes;
mod layout;
mod norm;
mod parameters;
mod pointwise;
mod program;
mod run;
mod threads;
mod trainer;
mod windows;

pub use run::Runner;
pub use trainer::Trainer;

use crate::Error;
use crate::device::{Constants, Frozen, ImageBatch};
use crate::graph::Network;
use parameters::Parameters;
use program::Program;
use run::Pass;
use threads::Threads;

/// A network that could not be fused.
pub struct Inference {
    program: Program,
    parameters: Parameters,
}

impl Inference {
    pub fn new(runner: Runner, network: &Network, constants: Constants) -> Result<Self, Error> {
        let mut parameters = Parameters::new(runner, &network.graph);
        match constants {
            Constants::Weights(weights, _) => parameters.load(&network.graph, weights)?,
            Constants::Stored(bytes) => parameters.values.restore(bytes)?,
        }
        parameters.pack(&network.graph);
        Ok(Self { program: Program::new(runner, network.graph.clone(), network, network.features, &[]), parameters })
    }
}

impl Frozen for Inference {
    fn encode(&self, rgb: &[u8], features: &mut [f32]) {
        let batch = ImageBatch { images: 1, rgb, targets: &[], seed: 0 };
        let pass =
            Pass { batch, loss_rows: 1, threads: Threads::Calling, parameters: &self.parameters, gradients: &mut [] };
        features.copy_from_slice(&self.program.run(pass)[self.program.output.0]);
    }

    fn constants(&self) -> &[u8] {
        self.parameters.values.bytes()
    }
}
