//! The steps that a GPU runs, and where their results lie. Sizes are those of one tile, and a batch multiplies them.

use super::constants::Packer;
use super::lower::lower;
use crate::graph::{Access, Network, Window, assign_offsets};
use crate::{Error, Precision, Weights};

/// cuBLASLt's own choice of algorithm assumes that every matrix starts at a multiple of this.
pub const ALIGNMENT: usize = 256;
/// The channels that one thread loads together. Tensor cores need multiples of it too.
pub const GROUP: usize = 8;

/// The numbers in a row of some `channels`.
pub fn width(channels: usize) -> usize {
    channels.next_multiple_of(GROUP)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Operand {
    Absent,
    /// That of the step with this number.
    Result(usize),
    /// This many bytes into the constants.
    Constant(usize),
}

/// Each pair is for the input, then the output. It reads an image, filters, biases and perhaps a shortcut.
#[derive(Clone, Copy)]
pub struct Convolution {
    pub window: Window,
    pub sides: [usize; 2],
    pub widths: [usize; 2],
    pub relu: bool,
}

/// Rows of some `depth` times a matrix give rows of some `columns`. It reads as a [`Convolution`] does.
#[derive(Clone, Copy)]
pub struct Product {
    pub rows: usize,
    pub depth: usize,
    pub columns: usize,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// One matrix, `[columns][depth]`, for every tile.
    Dense { relu: bool },
    /// Each head's queries by its keys, `[columns][depth]`, in f32 whatever the precision.
    Scores { heads: usize, scale: f32 },
    /// Each head's shares by its values, `[depth][columns]`.
    Mixture { heads: usize },
}

pub enum Work {
    /// The tiles' bytes arrive.
    Upload,
    /// One of `kernels.cu`, which says what its `sizes` and `factors` mean.
    Kernel {
        name: &'static str,
        threads: usize,
        sizes: Vec<isize>,
        factors: Vec<f32>,
    },
    Convolution(Convolution),
    Product(Product),
}

pub struct Step {
    pub work: Work,
    pub reads: [Operand; 4],
    /// Of its result.
    pub bytes: usize,
    /// Whether its result may be larger than all that it reads.
    pub can_overflow: bool,
}

pub struct Plan {
    pub precision: Precision,
    /// The first step's result is the tile, and the last one's is its features.
    pub steps: Vec<Step>,
    /// Where each result lies in the arena.
    pub offsets: Vec<usize>,
    pub arena_bytes: usize,
    pub constant_bytes: usize,
    pub multiply_adds: u64,
}

impl Plan {
    /// With its constants, if there are `weights`. Fails if those do not fit.
    pub fn new(network: &Network, precision: Precision, weights: Option<&Weights>) -> Result<(Self, Vec<u8>), Error> {
        let mut packer = Packer::new(&network.graph, weights, precision);
        let steps = lower(network, &mut packer)?;
        let sizes: Vec<_> = steps.iter().map(|step| step.bytes.next_multiple_of(ALIGNMENT)).collect();
        let (offsets, arena_bytes) = assign_offsets(&steps.iter().map(Step::access).collect::<Vec<_>>(), &sizes, &[]);
        let constant_bytes = packer.length;
        let multiply_adds = network.multiply_adds();
        Ok((Self { precision, steps, offsets, arena_bytes, constant_bytes, multiply_adds }, packer.bytes))
    }

    pub fn tile_bytes(&self) -> usize {
        self.steps[0].bytes
    }

    pub fn features(&self) -> usize {
        self.steps[self.steps.len() - 1].bytes / 4
    }
}

impl Step {
    fn access(&self) -> Access {
        let step = |operand: &Operand| if let Operand::Result(step) = *operand { Some(step) } else { None };
        // Each part of a concatenation is written beside those before it.
        let continues = matches!(self.work, Work::Kernel { name: "place", .. });
        let may_overwrite = if continues { step(&self.reads[1]) } else { None };
        Access { reads: self.reads.iter().filter_map(step).collect(), may_overwrite }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Architecture, EncoderSpec};

    fn plan(architecture: Architecture, side: usize, weights: Option<&Weights>) -> (Plan, Vec<u8>) {
        let network = EncoderSpec::new(architecture, side, Precision::F16).network().unwrap();
        Plan::new(&network, Precision::F16, weights).unwrap()
    }

    #[test]
    fn a_resnet_is_one_step_for_each_convolution_and_little_else() {
        let (plan, _) = plan(Architecture::ResNet50Layer3, 224, None);
        let glue = |step: &Step| if let Work::Kernel { name, .. } = step.work { Some(name) } else { None };
        assert_eq!(plan.steps.iter().filter_map(glue).collect::<Vec<_>>(), ["pixels", "window", "window", "features"]);
        assert_eq!(plan.steps.iter().filter(|step| matches!(step.work, Work::Convolution(_))).count(), 43);
        // A block's input, its output and its last convolution's input.
        assert!(plan.arena_bytes <= 56 * 56 * (256 + 256 + 2 * 64) * 2, "{}", plan.arena_bytes);
    }

    #[test]
    fn every_convolution_has_the_output_that_cudnn_would_give_it() {
        for architecture in Architecture::ALL {
            let least = *architecture.sides().start();
            for side in [least, least + 1, least + 6, architecture.side()] {
                for step in plan(architecture, side, None).0.steps {
                    let Work::Convolution(Convolution { window, sides, .. }) = step.work else { continue };
                    for (size, padding) in window.size.into_iter().zip(window.padding) {
                        let padded = sides[0] + 2 * usize::try_from(padding).unwrap();
                        assert_eq!((padded - size) / window.stride + 1, sides[1], "{architecture} at {side}");
                    }
                }
            }
        }
    }

    #[test]
    fn stored_constants_have_the_length_that_a_plan_without_weights_expects() {
        let (_, constants) = plan(Architecture::Tiny, 32, Some(&Architecture::Tiny.seeded_weights(0)));
        assert_eq!(constants.len(), plan(Architecture::Tiny, 32, None).0.constant_bytes);
    }
}
