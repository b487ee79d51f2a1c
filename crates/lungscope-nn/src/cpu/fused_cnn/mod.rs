//! Inference with a fused CNN: one tile at a time, on the calling thread, in one preallocated arena.
//!
//! `plan` lays out the arena and the constants, and `pack` fills the constants from the weights. The SIMD kernels are
//! in `conv`, `winograd` and `epilogue`.

mod conv;
mod epilogue;
mod pack;
mod plan;
mod winograd;

use super::buffer::{Buffer, Pool};
use super::dispatch::AnyArithmetic;
use crate::device::{ActivationStats, CompiledEncoder, Constants};
use crate::graph::Network;
use crate::{Error, Precision};
use conv::Arena;
use plan::{Plan, Step};

pub struct FusedCnnInference {
    plan: Plan,
    constants: Buffer,
    arenas: Pool<Arena>,
}

impl FusedCnnInference {
    pub fn new(arithmetic: AnyArithmetic, network: &Network, source: Constants) -> Result<Self, Error> {
        let plan = Plan::new(arithmetic, network);
        let mut constants = Buffer::zeroed(plan.constant_bytes());
        match source {
            Constants::Weights(weights, stats) => pack::pack(network, &plan, weights, stats, constants.bytes_mut())?,
            Constants::Stored(bytes) => constants.restore(bytes)?,
        }
        Ok(Self { plan, constants, arenas: Pool::new() })
    }

    fn run(&self, rgb: &[u8], features: &mut [f32], after_step: impl FnMut(&Step, &Buffer)) {
        self.arenas.with(
            || Arena::new(&self.plan),
            |arena| conv::run(&self.plan, &self.constants, arena, rgb, features, after_step),
        );
    }
}

impl CompiledEncoder for FusedCnnInference {
    fn encode(&self, rgb: &[u8], features: &mut [f32]) {
        self.run(rgb, features, |_, _| {});
    }

    fn observe(&self, rgb: &[u8]) -> Vec<ActivationStats> {
        assert_eq!(self.plan.arithmetic().format().precision, Precision::F32);
        let steps = self.plan.steps();
        let mut features = vec![0.0; steps[steps.len() - 1].channels];
        let mut stats = Vec::new();
        self.run(rgb, &mut features, |step, arena| {
            // The last layer is averaged as it is computed, so the arena never holds it.
            if stats.len() + 1 < steps.len() {
                let output = &arena.floats()[step.output / size_of::<f32>()..];
                let lines = output.chunks(step.line_pixels * step.channels).take(step.side);
                let pixels = lines.flat_map(|line| line.chunks(step.channels).take(step.side));
                stats.push(ActivationStats::of(pixels, step.channels));
            }
        });
        stats
    }

    fn constants(&self) -> &[u8] {
        self.constants.bytes()
    }
}
