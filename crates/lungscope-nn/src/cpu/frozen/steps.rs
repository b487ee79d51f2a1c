//! The work of each step of a plan.
//!
//! # Safety
//! Every function here needs a processor with the instructions of `M`, a step planned for `M`, and the [`Memory`] that
//! its plan asks for.
#![allow(unsafe_op_in_unsafe_fn)]
// Indexed loops over constants unroll into registers. Closures would not inherit the instruction set.
#![allow(clippy::needless_range_loop)]

use super::plan::{Filters, POOL_CHANNELS, Step, Windows, Work};
use super::winograd;
use crate::Precision;
use crate::cpu::kernel::{Epilogue, Left, Panel, WORD, multiply};
use crate::cpu::simd::{Element, Multiply, Simd, Vector};

/// Weights lie in the order of their use, and are fetched this far ahead of it.
const FETCH_AHEAD: usize = 160 << 10;

/// Everything that a step may read or write.
pub struct Memory {
    pub arena: *mut u8,
    pub constants: *const u8,
    pub rgb: *const u8,
    /// Sums over the pixels of the last layer.
    pub features: *mut f32,
}

impl Memory {
    /// The `bytes` of weights at `offset`, as a panel of some `columns`.
    pub unsafe fn panel(&self, offset: usize, bytes: usize, columns: usize) -> Panel {
        let start = self.constants.add(offset);
        let upcoming = start.wrapping_add(FETCH_AHEAD);
        Panel { start: start.cast(), columns, stride: columns, upcoming, upcoming_bytes: bytes }
    }
}

pub unsafe fn run<M: Multiply>(step: &Step, memory: &Memory) {
    match step.work {
        Work::Pixels => M::enter(
            #[inline(always)]
            || copy_pixels::<M::Element>(step, memory),
        ),
        Work::MaxPool(ref windows) => M::enter(
            #[inline(always)]
            || max_pool::<M::Element>(step, &InPlace { arena: memory.arena, windows }, memory),
        ),
        Work::Direct { ref windows, block_rows, residual, averaged, filters } => {
            let (pixels, left) = (step.side * step.side, InPlace { arena: memory.arena, windows });
            let Filters { vectors, panels, panel_width, panel_bytes } = filters;
            for first in (0..pixels).step_by(block_rows) {
                for (panel, column) in (0..step.channels).step_by(panel_width).enumerate() {
                    let activations = |offset: usize| memory.arena.add(offset).cast::<M::Element>().add(column);
                    let epilogue = Activate::<M> {
                        vectors: memory.constants.add(vectors).cast::<f32>().add(column),
                        residual: residual.map(activations),
                        output: activations(step.output),
                        features: averaged.then(|| memory.features.add(column)),
                        channels: step.channels,
                        pixels,
                    };
                    let right = memory.panel(panels + panel * panel_bytes, panel_bytes, panel_width);
                    multiply(&left, right, first..pixels.min(first + block_rows), &epilogue);
                }
            }
        }
        Work::Winograd { input, input_channels, scratch, filters } => {
            winograd::convolve::<M::Simd>(step, input, input_channels, scratch, filters, memory);
        }
    }
}

/// Pixels keep their values from 0 to 255, as normalisation is folded into the first weights.
#[inline(always)]
unsafe fn copy_pixels<E: Element>(step: &Step, memory: &Memory) {
    for y in 0..step.side {
        let from = memory.rgb.add(y * step.side * 3);
        let to = memory.arena.add(step.output).cast::<E>().add(y * step.row_pixels * 3);
        for index in 0..step.side * 3 {
            *to.add(index) = E::from_byte(*from.add(index));
        }
    }
}

/// Zeros do for padding, since no activation is negative.
#[inline(always)]
unsafe fn max_pool<E: Element>(step: &Step, input: &InPlace, memory: &Memory) {
    let (output, groups) = (memory.arena.add(step.output).cast::<[E; POOL_CHANNELS]>(), step.channels / POOL_CHANNELS);
    for pixel in 0..step.side * step.side {
        for group in 0..groups {
            let mut highest = [E::zeroed(); POOL_CHANNELS];
            for tap in 0..input.taps() {
                let values = &*input.start(pixel, tap).cast::<[E; POOL_CHANNELS]>().add(group);
                for lane in 0..POOL_CHANNELS {
                    highest[lane] = if highest[lane] > values[lane] { highest[lane] } else { values[lane] };
                }
            }
            *output.add(pixel * groups + group) = highest;
        }
    }
}

/// Windows read where they lie in the arena.
struct InPlace<'a> {
    arena: *const u8,
    windows: &'a Windows,
}

impl Left for InPlace<'_> {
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
        WORD
    }
    #[inline(always)]
    unsafe fn start(&self, row: usize, tap: usize) -> *const u8 {
        self.arena.add(*self.windows.starts.get_unchecked(row * self.taps() + tap) as usize)
    }
}

/// Scale, bias, residual and ReLU, then a store or the sum over pixels. Pointers are to the panel's first column.
struct Activate<M: Multiply> {
    vectors: *const f32,
    residual: Option<*mut M::Element>,
    output: *mut M::Element,
    features: Option<*mut f32>,
    channels: usize,
    pixels: usize,
}

impl<M: Multiply> Epilogue<M> for Activate<M> {
    #[inline(always)]
    unsafe fn finish<const R: usize, const V: usize>(&self, row: usize, mut sums: [[Vector<M>; V]; R]) {
        let Self { vectors, residual, output, features, channels, pixels } = *self;
        let (lanes, scaled) = (M::Simd::LANES, M::Element::PRECISION == Precision::Int8);
        for v in 0..V {
            let (bias, scale) =
                (M::Simd::load(vectors.add(v * lanes)), M::Simd::load(vectors.add(channels + v * lanes)));
            for r in 0..R {
                let sum = M::to_float(sums[r][v]);
                sums[r][v] = if scaled { M::Simd::mul_add(sum, scale, bias) } else { M::Simd::add(sum, bias) };
            }
        }
        if let Some(residual) = residual {
            for v in 0..V {
                let scale = M::Simd::load(vectors.add(2 * channels + v * lanes));
                for r in 0..R {
                    let (sum, added) = (sums[r][v], M::widen(residual.add((row + r) * channels + v * lanes)));
                    sums[r][v] = if scaled { M::Simd::mul_add(added, scale, sum) } else { M::Simd::add(added, sum) };
                }
            }
        }
        let Some(features) = features else {
            for r in 0..R {
                M::narrow(output.add((row + r) * channels), sums[r]);
            }
            return;
        };
        for v in 0..V {
            let mut total = M::Simd::load(features.add(v * lanes));
            for r in 0..R {
                if row + r < pixels {
                    total = M::Simd::add(total, M::Simd::relu(sums[r][v]));
                }
            }
            M::Simd::store(features.add(v * lanes), total);
        }
    }
}
