//! NVIDIA's GPUs as a device. It has been run against a stand-in for the GPU, and never on a real one.
//!
//! `lower` turns a graph into a `plan`: convolutions for cuDNN, matrix products for cuBLASLt (`products`), and the glue
//! in `kernels.cu`. A `worker` runs those steps on one batch after another, and `queue` feeds the workers of every `gpu`
//! from any number of threads, once each worker has agreed with the CPU. `libraries` finds NVIDIA's code at run time.
//! Everything but an encoder's inference is left to the CPU.

mod benchmark;
mod constants;
mod gpu;
mod libraries;
mod lower;
mod plan;
mod products;
mod queue;
mod sample;
mod worker;

use std::sync::Arc;

pub use benchmark::GpuBenchmark;
pub use queue::PendingFeatures;

use crate::device::{
    CompiledEncoder, CompiledSubgraphs, Constants, ImageTraining, InitialState, Program, Training, TrainingGraphs,
};
use crate::graph::{Graph, Network, Objective, Subgraph, Value};
use crate::{Cpu, Device, Error, Precision, Weights};
use gpu::Gpu;
use libraries::Library;
use plan::Plan;
use queue::Queue;
use sample::Sample;

/// One or more GPUs of one model, and the processor that does what they do not.
pub struct Cuda {
    gpus: Vec<Arc<Gpu>>,
    cpu: Cpu,
}

impl Cuda {
    /// Uses the GPU with this `number`, or else every GPU of the same model as the first.
    ///
    /// Fails, with the remedy, if the driver, the GPU or one of NVIDIA's libraries is missing.
    pub fn new(number: Option<usize>, cpu: Cpu) -> Result<Self, Error> {
        let mut gpus = Gpu::all()?;
        let count = gpus.len();
        let first = number.unwrap_or(0);
        let Some(model) = gpus.get(first).map(|gpu| gpu.model.clone()) else {
            return Err(Error::Gpu(format!("there is no GPU {first}; the last is cuda:{}", count - 1)));
        };
        // Another model would round differently, and a tile's features would depend on which GPU took it.
        gpus.retain(|gpu| number.map_or(gpu.model == model, |number| gpu.number == number));
        for library in Library::ALL {
            library.version().map_err(|remedy| Error::Gpu(format!("{} is {remedy}", library.name())))?;
        }
        Ok(Self { gpus: gpus.into_iter().map(Gpu::open).collect::<Result<_, _>>()?, cpu })
    }

    /// The GPUs in use, in words.
    pub fn gpus(&self) -> Vec<String> {
        self.gpus.iter().map(ToString::to_string).collect()
    }

    /// Every GPU that the driver shows, in words. Fails, with the remedy, if there is none.
    pub fn visible_gpus() -> Result<Vec<String>, Error> {
        Ok(Gpu::all()?.iter().map(ToString::to_string).collect())
    }

    /// The name of each library that it needs, with its version or else what to do.
    pub fn libraries() -> Vec<(&'static str, Result<String, String>)> {
        Library::ALL.into_iter().map(|library| (library.name(), library.version())).collect()
    }
}

impl Device for Cuda {
    fn name(&self) -> String {
        format!("cuda-{}", self.gpus[0].model.to_lowercase().replace(' ', "-"))
    }

    fn precisions(&self) -> Vec<Precision> {
        vec![Precision::F16, Precision::F32]
    }

    fn freeze(
        &self,
        network: &Network,
        precision: Precision,
        constants: Constants,
    ) -> Result<Box<dyn CompiledEncoder>, Error> {
        if !self.precisions().contains(&precision) {
            return Err(Error::UnsupportedPrecision { device: self.name(), precision });
        }
        let (plan, sample, stored) = match constants {
            Constants::Weights(weights, _) => {
                let (plan, mut stored) = Plan::new(network, precision, Some(weights))?;
                let sample = Sample::new(network, weights, self.cpu)?;
                stored.extend(sample.to_bytes());
                (plan, sample, stored)
            }
            Constants::Stored(stored) => {
                let (plan, _) = Plan::new(network, precision, None)?;
                let sample = Sample::from_bytes(network, stored.get(plan.constant_bytes..).unwrap_or_default())?;
                (plan, sample, stored.to_vec())
            }
        };
        Ok(Box::new(Queue::start(&self.gpus, plan, stored, &sample)?))
    }

    fn program(&self, graph: Graph, outputs: &[Value], weights: &Weights) -> Result<Box<dyn Program>, Error> {
        self.cpu.program(graph, outputs, weights)
    }

    fn training(&self, objective: Objective, weights: &Weights) -> Result<Box<dyn Training>, Error> {
        self.cpu.training(objective, weights)
    }

    fn image_training(
        &self,
        graphs: TrainingGraphs,
        network: &Network,
        precision: Precision,
        initial: InitialState,
    ) -> Result<Box<dyn ImageTraining>, Error> {
        let precision = if precision == Precision::F16 { Precision::F32 } else { precision };
        self.cpu.image_training(graphs, network, precision, initial)
    }

    fn views(
        &self,
        views: Vec<Subgraph>,
        network: &Network,
        weights: &Weights,
    ) -> Result<Box<dyn CompiledSubgraphs>, Error> {
        self.cpu.views(views, network, weights)
    }
}
