//! The kernels that carry out a plan: direct convolution, alone or fused with max pooling.
//!
//! # Safety
//! Every `unsafe` function here needs a step that was planned for the arithmetic `A`, and the [`Memory`] that its plan
//! asks for. [`run`] checks both.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]

use std::ops::Range;

use super::epilogue::{ResidualRelu, ToScratch};
use super::plan::{FINE_STEPS, Indirection, Kernel, PackedFilters, Plan, Step};
use super::winograd;
use crate::cpu::buffer::Buffer;
use crate::cpu::dispatch::with_arithmetic;
use crate::cpu::gemm::WORD_BYTES;
use crate::cpu::gemm::microkernel::{Lhs, RawPanel, multiply};
use crate::cpu::simd::{Arithmetic, Element, Simd, vectorise};
use crate::graph::SquareWindow;

/// Weights are stored in the order of their use, and are prefetched this many bytes ahead of it.
const PREFETCH_DISTANCE: usize = 96 << 10;

/// One thread's memory for activations.
pub struct Arena(Buffer);

impl Arena {
    /// Fills in the tile's padding, which no run overwrites.
    pub fn new(plan: &Plan) -> Self {
        let mut buffer = Buffer::zeroed(plan.arena_bytes());
        plan.write_padding(buffer.bytes_mut());
        Self(buffer)
    }
}

/// Encodes one tile, and shows the arena to `after_step` as each step ends.
///
/// Panics unless every buffer has the size that the `plan` asks for.
pub fn run(
    plan: &Plan,
    constants: &Buffer,
    Arena(arena): &mut Arena,
    rgb: &[u8],
    features: &mut [f32],
    mut after_step: impl FnMut(&Step, &Buffer),
) {
    let steps = plan.steps();
    let last = &steps[steps.len() - 1];
    assert_eq!(rgb.len(), steps[0].side.pow(2) * 3, "the tile must have the encoder's side");
    assert_eq!(features.len(), last.channels, "the output must have room for exactly the features");
    assert_eq!(arena.bytes().len(), plan.arena_bytes(), "the arena was made for another plan");
    assert_eq!(constants.bytes().len(), plan.constant_bytes(), "the constants were packed for another plan");
    features.fill(0.0);
    for step in steps {
        let memory = Memory {
            arena: arena.bytes_mut().as_mut_ptr(),
            constants: constants.bytes().as_ptr(),
            rgb: rgb.as_ptr(),
            features: features.as_mut_ptr(),
        };
        // SAFETY: the step and the arithmetic come from one plan, whose offsets all lie within the sizes checked above.
        unsafe { with_arithmetic!(plan.arithmetic(), ops => run_step(ops, step, &memory)) };
        after_step(step, arena);
    }
    features.iter_mut().for_each(|sum| *sum /= last.side.pow(2) as f32);
}

/// Everything that a step may read or write.
pub struct Memory {
    arena: *mut u8,
    constants: *const u8,
    rgb: *const u8,
    /// Sums over the pixels of the last layer.
    features: *mut f32,
}

impl Memory {
    /// The address of a byte `offset` into the arena.
    pub unsafe fn at<T>(&self, offset: usize) -> *mut T {
        self.arena.add(offset).cast()
    }

    /// The header and the weights of one panel.
    pub unsafe fn panel(&self, filters: &PackedFilters, column: usize, point: usize) -> (*const f32, RawPanel) {
        let header = self.constants.add(filters.panel_offset(column, point));
        let panel = RawPanel {
            start: header.cast::<f32>().add(PackedFilters::HEADER_ROWS * filters.width),
            columns: filters.width,
            stride: filters.width,
            prefetch: header.wrapping_add(PREFETCH_DISTANCE),
            prefetch_bytes: filters.panel_bytes(),
        };
        (header.cast(), panel)
    }
}

unsafe fn run_step<A: Arithmetic>(ops: A, step: &Step, memory: &Memory) {
    let panel_columns = || (0..step.channels).step_by(step.filters.width);
    match step.kernel {
        Kernel::CopyTile => vectorise!(ops, copy_tile::<A::Element>(step, memory)),
        Kernel::Direct { ref windows, block_rows, residual, averaged } => {
            let pixels = step.side * step.side;
            let lhs = IndirectLhs { arena: memory.arena, windows };
            for first in (0..pixels).step_by(block_rows) {
                for column in panel_columns() {
                    let (header, panel) = memory.panel(&step.filters, column, 0);
                    let epilogue = ResidualRelu::<A> {
                        header,
                        residual: residual.map(|residual| {
                            (memory.at::<A::Element>(residual.offset).add(column), residual.planes * step.channels)
                        }),
                        output: memory.at::<A::Element>(step.output).add(column),
                        features: averaged.then(|| memory.features.add(column)),
                        channels: step.channels,
                        pixels,
                    };
                    multiply(ops, &lhs, panel, first..pixels.min(first + block_rows), &epilogue);
                }
            }
        }
        Kernel::Pooled { ref windows, pool, unpooled_side } => {
            let ring =
                LineRing { start: memory.at(step.scratch), pool, side: unpooled_side, width: step.filters.width };
            let lhs = IndirectLhs { arena: memory.arena, windows };
            for column in panel_columns() {
                convolve_and_pool(ops, step, &lhs, ring, column, memory);
            }
        }
        Kernel::Winograd(ref input) => winograd::convolve(ops, step, input, memory),
    }
}

/// Pixels keep their values from 0 to 255, because normalisation is folded into the first layer's weights.
#[inline(always)]
unsafe fn copy_tile<E: Element>(step: &Step, memory: &Memory) {
    let length = step.side * 3;
    for y in 0..step.side {
        let from = memory.rgb.add(y * length);
        let to = memory.at::<E>(step.output).add(y * step.line_pixels * 3);
        for index in 0..length {
            to.add(index).write(E::from_byte(*from.add(index)));
        }
    }
}

/// A ring buffer with the last few lines of a convolution's output, as floats. Pooling needs no more at one time, so
/// the unpooled image is never stored.
#[derive(Clone, Copy)]
struct LineRing {
    start: *mut f32,
    pool: SquareWindow,
    /// Pixels in a line.
    side: usize,
    /// Channels in a pixel: those of one panel.
    width: usize,
}

impl LineRing {
    #[inline(always)]
    unsafe fn line(self, y: usize) -> *mut f32 {
        self.start.add(y % self.pool.size * self.side.next_multiple_of(2) * self.width)
    }

    /// The lines or columns that one pooled line or column covers.
    #[inline(always)]
    fn span(self, pooled: usize) -> Range<usize> {
        let first = pooled * self.pool.stride;
        let padding = self.pool.padding();
        first.saturating_sub(padding)..self.side.min(first + self.pool.size - padding)
    }
}

/// Computes the channels of the panel that starts at `column`.
unsafe fn convolve_and_pool<A: Arithmetic>(
    ops: A,
    step: &Step,
    lhs: &IndirectLhs,
    ring: LineRing,
    column: usize,
    memory: &Memory,
) {
    let (header, panel) = memory.panel(&step.filters, column, 0);
    let mut lines_done = 0;
    for y in 0..step.side {
        for line in lines_done..ring.span(y).end {
            let epilogue = ToScratch { header, floats: ring.line(line), first_row: line * ring.side };
            multiply(ops, lhs, panel, line * ring.side..(line + 1) * ring.side, &epilogue);
        }
        lines_done = ring.span(y).end;
        let output = memory.at::<A::Element>(step.output).add(y * step.side * step.channels * step.planes + column);
        vectorise!(ops, pool_line(ops, step, ring, ring.span(y), output));
    }
}

/// Pools vertically into the first of the `lines`, and then horizontally into the `output`.
#[inline(always)]
unsafe fn pool_line<A: Arithmetic>(ops: A, step: &Step, ring: LineRing, lines: Range<usize>, output: *mut A::Element) {
    let Step { side, channels, planes, .. } = *step;
    let simd = ops.simd();
    let first = ring.line(lines.start);
    for line in lines.skip(1) {
        let line = ring.line(line);
        for index in (0..ring.side * ring.width).step_by(A::LANES) {
            simd.store(first.add(index), simd.max(simd.load(first.add(index)), simd.load(line.add(index))));
        }
    }
    for x in 0..side {
        for channel in (0..ring.width).step_by(A::LANES) {
            // Starting the maximum at zero applies the ReLU.
            let mut maximum = simd.splat(0.0);
            for source in ring.span(x) {
                maximum = simd.max(maximum, simd.load(first.add(source * ring.width + channel)));
            }
            let coarse = output.add(x * channels * planes + channel);
            if planes == 1 {
                ops.store_activations(coarse, [maximum]);
            } else {
                // The coarse plane is rounded down, so that the remainder in the fine plane is never negative.
                ops.store_activations(coarse, [simd.sub(maximum, simd.splat(0.5))]);
                let remainder = simd.sub(maximum, ops.load_activations(coarse));
                let fine = simd.mul_add(remainder, simd.splat(FINE_STEPS), simd.splat(0.0));
                ops.store_activations(coarse.add(channels), [fine]);
            }
        }
    }
}

/// The windows of a convolution, read where they lie in the arena.
struct IndirectLhs<'a> {
    arena: *const u8,
    windows: &'a Indirection,
}

impl Lhs for IndirectLhs<'_> {
    #[inline(always)]
    fn taps(&self) -> usize {
        self.windows.words.len()
    }
    #[inline(always)]
    unsafe fn words(&self, tap: usize) -> usize {
        *self.windows.words.get_unchecked(tap)
    }
    #[inline(always)]
    fn word_stride(&self) -> usize {
        WORD_BYTES
    }
    #[inline(always)]
    unsafe fn start(&self, row: usize, tap: usize) -> *const u8 {
        self.arena.add(*self.windows.starts.get_unchecked(row * self.taps() + tap) as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::graph::Network;
    use crate::{Architecture, Cpu, EncoderSpec, Precision};

    fn network(side: usize) -> Network {
        EncoderSpec::new(Architecture::Tiny, side, Precision::F32).network().unwrap()
    }

    fn plan(network: &Network) -> Plan {
        Plan::new(Cpu::all()[0].arithmetic(Precision::F32).unwrap(), network)
    }

    #[test]
    #[should_panic(expected = "the arena was made for another plan")]
    fn the_arena_of_a_smaller_tile_is_refused() {
        let large = plan(&network(64));
        let mut arena = Arena::new(&plan(&network(16)));
        run(&large, &Buffer::zeroed(large.constant_bytes()), &mut arena, &[0; 64 * 64 * 3], &mut [0.0; 64], |_, _| {});
    }

    #[test]
    #[should_panic(expected = "the constants were packed for another plan")]
    fn short_constants_are_refused() {
        let plan = plan(&network(16));
        run(&plan, &Buffer::zeroed(64), &mut Arena::new(&plan), &[0; 16 * 16 * 3], &mut [0.0; 64], |_, _| {});
    }

    #[test]
    #[should_panic(expected = "a branch does not give its layer's side")]
    fn a_layer_that_would_read_past_its_input_is_not_planned() {
        let mut network = network(16);
        network.layers[1].side += 1;
        plan(&network);
    }
}
