//! The CPU as a device.
//!
//! There are four executors, one for each kind of graph:
//!
//! | Module | Runs | Precisions |
//! |---|---|---|
//! | `fused_cnn` | inference with ResNets, whose layers are fused | int8, bf16, f32 |
//! | `layerwise_cnn` | inference with the other CNNs, and training and Grad-CAM with all of them | bf16, f32 |
//! | `transformer` | inference with vision transformers | int8, bf16, f32 |
//! | `mil_head` | inference and training with multiple-instance learning heads | f32 |
//!
//! They share one microkernel for matrix products (`gemm`). It is generic over the instruction set and the precision
//! (`simd`), which are chosen at run time (`dispatch`).

mod buffer;
mod dispatch;
mod fused_cnn;
mod gemm;
mod layerwise_cnn;
mod maths;
mod mil_head;
mod quantise;
mod simd;
mod transformer;
mod update;

pub use dispatch::Isa;

use crate::device::{
    CompiledEncoder, CompiledSubgraphs, Constants, ImageTraining, InitialState, Program, Training, TrainingGraphs,
};
use crate::graph::{Graph, Network, Objective, Subgraph, Value};
use crate::{Device, Error, Precision, Weights};
use dispatch::{AnyArithmetic, AnyFloatArithmetic, AnySimd, with_arithmetic};
use fused_cnn::FusedCnnInference;
use layerwise_cnn::{CnnInference, CnnTraining};
use mil_head::{HeadInference, HeadTraining};
use transformer::TransformerInference;

const ISA_VARIABLE: &str = "LUNGSCOPE_ISA";

/// This machine's processor, with one instruction set that it is known to have.
#[derive(Clone, Copy, Debug)]
pub struct Cpu {
    isa: Isa,
    simd: AnySimd,
}

impl Cpu {
    /// Uses the instruction set named by the environment variable `LUNGSCOPE_ISA`, or else the best one.
    ///
    /// Fails if the variable names none that this processor has.
    pub fn new() -> Result<Self, Error> {
        let all = Self::all();
        let Some(name) = std::env::var_os(ISA_VARIABLE).filter(|name| !name.is_empty()) else { return Ok(all[0]) };
        all.iter().copied().find(|cpu| name.eq_ignore_ascii_case(cpu.isa.name())).ok_or_else(|| {
            let names = all.iter().map(|cpu| cpu.isa.name()).collect::<Vec<_>>().join(", ");
            Error::Setting(format!(
                "{ISA_VARIABLE} is {name:?}; unset it, or choose one that this processor has: {names}"
            ))
        })
    }

    /// The instruction set in use.
    pub fn isa(&self) -> Isa {
        self.isa
    }

    /// Measures the multiply-adds a second of one thread that does nothing else, which takes a moment.
    ///
    /// Fails if the instruction set lacks the precision.
    pub fn peak(&self, precision: Precision) -> Result<f64, Error> {
        Ok(with_arithmetic!(self.require(precision)?, ops => gemm::microkernel::peak_speed(ops)))
    }

    fn require(&self, precision: Precision) -> Result<AnyArithmetic, Error> {
        self.arithmetic(precision).ok_or_else(|| Error::UnsupportedPrecision { device: self.name(), precision })
    }

    fn require_floats(&self, precision: Precision) -> Result<AnyFloatArithmetic, Error> {
        self.require(precision)?;
        self.float_arithmetic(precision)
            .ok_or_else(|| Error::Setting("this architecture cannot run in int8; use auto, f32 or bf16".into()))
    }
}

impl Device for Cpu {
    fn name(&self) -> String {
        format!("cpu-{}", self.isa)
    }

    fn precisions(&self) -> Vec<Precision> {
        Precision::ALL.into_iter().rev().filter(|&precision| self.arithmetic(precision).is_some()).collect()
    }

    fn freeze(
        &self,
        network: &Network,
        precision: Precision,
        constants: Constants,
    ) -> Result<Box<dyn CompiledEncoder>, Error> {
        if network.is_transformer() {
            return Ok(Box::new(TransformerInference::new(*self, precision, network, constants)?));
        }
        if network.is_fused() {
            return Ok(Box::new(FusedCnnInference::new(self.require(precision)?, network, constants)?));
        }
        let subgraphs = vec![Subgraph { graph: network.graph.clone(), outputs: vec![network.features] }];
        Ok(Box::new(CnnInference::new(self.require_floats(precision)?, subgraphs, network, constants)?))
    }

    fn program(&self, graph: Graph, outputs: &[Value], weights: &Weights) -> Result<Box<dyn Program>, Error> {
        Ok(Box::new(HeadInference::new(*self, graph, outputs, weights)?))
    }

    fn training(&self, objective: Objective, weights: &Weights) -> Result<Box<dyn Training>, Error> {
        Ok(Box::new(HeadTraining::new(*self, objective, weights)?))
    }

    fn image_training(
        &self,
        graphs: TrainingGraphs,
        network: &Network,
        precision: Precision,
        initial: InitialState,
    ) -> Result<Box<dyn ImageTraining>, Error> {
        Ok(Box::new(CnnTraining::new(*self, self.require_floats(precision)?, graphs, network, initial)?))
    }

    fn views(
        &self,
        subgraphs: Vec<Subgraph>,
        network: &Network,
        weights: &Weights,
    ) -> Result<Box<dyn CompiledSubgraphs>, Error> {
        let arithmetic = self.require_floats(Precision::F32)?;
        Ok(Box::new(CnnInference::new(arithmetic, subgraphs, network, Constants::Weights(weights, &[]))?))
    }
}
