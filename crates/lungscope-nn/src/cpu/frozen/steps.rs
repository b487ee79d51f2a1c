//! The work of each step of a plan.
//!
//! # Safety
//! Every function here needs a processor with the instructions of `M`, a step planned for `M`, and the [`Memory`] that
//! its plan asks for.
#![allow(unsafe_op_in_unsafe_fn)]

use std::ops::Range;

use super::epilogue::{Activate, Hold};
use super::plan::{FINE_STEPS, Filters, Step, Windows, Work};
use super::winograd;
use crate::cpu::kernel::{Left, Panel, WORD, multiply};
use crate::cpu::simd::{Element, Multiply, Simd};
use crate::graph::Square;

/// Weights lie in the order of their use, and are fetched this far ahead of it.
const FETCH_AHEAD: usize = 96 << 10;

/// Everything that a step may read or write.
pub struct Memory {
    pub arena: *mut u8,
    pub constants: *const u8,
    pub rgb: *const u8,
    /// Sums over the pixels of the last layer.
    pub features: *mut f32,
}

impl Memory {
    pub unsafe fn at<T>(&self, offset: usize) -> *mut T {
        self.arena.add(offset).cast()
    }

    /// The header and the weights of one panel.
    pub unsafe fn panel(&self, filters: &Filters, column: usize, point: usize) -> (*const f32, Panel) {
        let header = self.constants.add(filters.panel(column, point));
        let panel = Panel {
            start: header.cast::<f32>().add(Filters::HEADER * filters.width),
            columns: filters.width,
            stride: filters.width,
            upcoming: header.wrapping_add(FETCH_AHEAD),
            upcoming_bytes: filters.panel_bytes(),
        };
        (header.cast(), panel)
    }
}

pub unsafe fn run<M: Multiply>(step: &Step, memory: &Memory) {
    let columns = || (0..step.channels).step_by(step.filters.width);
    match step.work {
        Work::Pixels => M::enter(
            #[inline(always)]
            || copy_pixels::<M::Element>(step, memory),
        ),
        Work::Direct { ref windows, block_rows, residual, averaged } => {
            let (pixels, left) = (step.side * step.side, InPlace { arena: memory.arena, windows });
            for first in (0..pixels).step_by(block_rows) {
                for column in columns() {
                    let (header, panel) = memory.panel(&step.filters, column, 0);
                    let epilogue = Activate::<M> {
                        header,
                        residual: residual.map(|(start, planes)| {
                            (memory.at::<M::Element>(start).add(column), planes * step.channels)
                        }),
                        output: memory.at::<M::Element>(step.output).add(column),
                        features: averaged.then(|| memory.features.add(column)),
                        channels: step.channels,
                        pixels,
                    };
                    multiply(&left, panel, first..pixels.min(first + block_rows), &epilogue);
                }
            }
        }
        Work::Pooled { ref windows, pool, unpooled_side } => {
            let ring = Ring { start: memory.at(step.scratch), pool, side: unpooled_side, width: step.filters.width };
            let left = InPlace { arena: memory.arena, windows };
            columns().for_each(|column| convolve_and_pool::<M>(step, &left, ring, column, memory));
        }
        Work::Winograd(ref input) => winograd::convolve::<M>(step, input, memory),
    }
}

/// Pixels keep their values from 0 to 255, as normalisation is folded into the first weights.
#[inline(always)]
unsafe fn copy_pixels<E: Element>(step: &Step, memory: &Memory) {
    let length = step.side * 3;
    for y in 0..step.side {
        let (from, to) = (memory.rgb.add(y * length), memory.at::<E>(step.output).add(y * step.row_pixels * 3));
        for index in 0..length {
            to.add(index).write(E::from_byte(*from.add(index)));
        }
    }
}

/// The last few lines of a convolution, as floats: all that pooling needs at one time.
#[derive(Clone, Copy)]
struct Ring {
    start: *mut f32,
    pool: Square,
    side: usize,
    width: usize,
}

impl Ring {
    #[inline(always)]
    unsafe fn line(self, y: usize) -> *mut f32 {
        self.start.add(y % self.pool.size * self.side.next_multiple_of(2) * self.width)
    }

    /// The lines or columns that one pooled line or column covers.
    #[inline(always)]
    fn span(self, pooled: usize) -> Range<usize> {
        let (first, padding) = (pooled * self.pool.stride, self.pool.padding());
        first.saturating_sub(padding)..self.side.min(first + self.pool.size - padding)
    }
}

unsafe fn convolve_and_pool<M: Multiply>(step: &Step, left: &InPlace, ring: Ring, column: usize, memory: &Memory) {
    let (header, panel) = memory.panel(&step.filters, column, 0);
    let mut done = 0;
    for y in 0..step.side {
        for line in done..ring.span(y).end {
            let epilogue = Hold { header, floats: ring.line(line), first_row: line * ring.side };
            multiply::<M>(left, panel, line * ring.side..(line + 1) * ring.side, &epilogue);
        }
        done = ring.span(y).end;
        let output = memory.at::<M::Element>(step.output).add(y * step.side * step.channels * step.planes + column);
        M::enter(
            #[inline(always)]
            || pool_line::<M>(step, ring, ring.span(y), output),
        );
    }
}

/// Leaves the highest of each column in the first of the `lines`, then pools along that.
#[inline(always)]
unsafe fn pool_line<M: Multiply>(step: &Step, ring: Ring, lines: Range<usize>, output: *mut M::Element) {
    let Step { side, channels, planes, .. } = *step;
    let first = ring.line(lines.start);
    for line in lines.skip(1) {
        let line = ring.line(line);
        for index in (0..ring.side * ring.width).step_by(M::Simd::LANES) {
            let highest = M::Simd::max(M::Simd::load(first.add(index)), M::Simd::load(line.add(index)));
            M::Simd::store(first.add(index), highest);
        }
    }
    for x in 0..side {
        for channel in (0..ring.width).step_by(M::Simd::LANES) {
            // Starting from zero is the ReLU.
            let mut highest = M::Simd::splat(0.0);
            for source in ring.span(x) {
                highest = M::Simd::max(highest, M::Simd::load(first.add(source * ring.width + channel)));
            }
            let coarse = output.add(x * channels * planes + channel);
            if planes == 1 {
                M::narrow(coarse, [highest]);
            } else {
                // Rounding down leaves a remainder that needs no sign.
                M::narrow(coarse, [M::Simd::sub(highest, M::Simd::splat(0.5))]);
                let rest = M::Simd::sub(highest, M::widen(coarse));
                M::narrow(
                    coarse.add(channels),
                    [M::Simd::mul_add(rest, M::Simd::splat(FINE_STEPS), M::Simd::splat(0.0))],
                );
            }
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
