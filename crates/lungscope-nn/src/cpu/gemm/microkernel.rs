//! The GEMM microkernel, which does every matrix product on the CPU.
//!
//! It keeps a block of sums in registers, up to 6 rows by one panel's width. For each word of depth it broadcasts one
//! word of each row of the left factor, and multiplies it by one row of the panel. [`Lhs`] finds the rows through
//! pointers, so a convolution reads its windows in place and needs no im2col copy. An [`Epilogue`] gets the finished
//! sums while they are still in registers.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]
// Indexed loops over constants unroll into registers, and closures would not inherit the instruction set.
#![allow(clippy::needless_range_loop)]

use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

use super::{COLUMN_MULTIPLE, WORD_BYTES};
use crate::cpu::simd::{Arithmetic, Element, Simd, Vector, prefetch, vectorise};

/// The left factor. Each row is a series of *taps*, such as the pixels of a convolution's window, and each tap is a
/// run of evenly spaced words.
pub trait Lhs {
    fn taps(&self) -> usize;
    /// The length of a tap.
    ///
    /// # Safety
    /// The tap must exist.
    unsafe fn words(&self, tap: usize) -> usize;
    /// Bytes from one word of a tap to the next.
    fn word_stride(&self) -> usize;
    /// The address of a tap's first word.
    ///
    /// # Safety
    /// The row and the tap must exist.
    unsafe fn start(&self, row: usize, tap: usize) -> *const u8;
}

/// A few columns of the right factor, with one row for each word in a row of the left factor.
#[derive(Clone, Copy)]
pub struct RawPanel {
    pub start: *const f32,
    pub columns: usize,
    /// Words from one row to the next.
    pub stride: usize,
    /// Memory that will be needed next, and is prefetched a little at each step. Any address will do.
    pub prefetch: *const u8,
    pub prefetch_bytes: usize,
}

/// What becomes of the finished sums.
pub trait Epilogue<A: Arithmetic> {
    /// Takes the sums of the `R` rows from `row` on, each `V` vectors wide.
    ///
    /// # Safety
    /// The epilogue's pointers must be valid for those rows and columns.
    unsafe fn finish<const R: usize, const V: usize>(&self, ops: A, row: usize, sums: [[Vector<A>; V]; R]);
}

/// Multiplies some `rows` of `lhs` by one panel, and hands the sums to the `epilogue`.
///
/// # Safety
/// `lhs`, the panel and the epilogue must be valid for all the rows, taps and columns named. Rows are computed in
/// pairs, so with an odd number `lhs` and the epilogue must be valid for one row more.
pub unsafe fn multiply<A: Arithmetic>(
    ops: A,
    lhs: &impl Lhs,
    panel: RawPanel,
    rows: Range<usize>,
    epilogue: &impl Epilogue<A>,
) {
    match panel.columns / A::LANES {
        4 if const { A::Simd::PANEL_VECTORS == 4 } => multiply_blocks::<A, 4>(ops, lhs, panel, rows, epilogue),
        2 => multiply_blocks::<A, 2>(ops, lhs, panel, rows, epilogue),
        1 if const { A::LANES == COLUMN_MULTIPLE } => multiply_blocks::<A, 1>(ops, lhs, panel, rows, epilogue),
        _ => unreachable!("no panel has {} columns", panel.columns),
    }
}

/// [`multiply`] for a panel that is `V` vectors wide.
unsafe fn multiply_blocks<A: Arithmetic, const V: usize>(
    ops: A,
    lhs: &impl Lhs,
    panel: RawPanel,
    rows: Range<usize>,
    epilogue: &impl Epilogue<A>,
) {
    // Spread the prefetching evenly over all the steps, at one cache line a step at most.
    let depth: usize = (0..lhs.taps()).map(|tap| lhs.words(tap)).sum();
    let steps = depth * rows.len().div_ceil(A::BLOCK_ROWS);
    let bytes_per_step = panel.prefetch_bytes.div_ceil(steps.max(1)).min(64);
    ops.vectorise(
        #[inline(always)]
        move || {
            let mut prefetcher = Prefetcher { next: panel.prefetch, bytes_per_step };
            let mut row = rows.start;
            while row < rows.end {
                row += match rows.end - row {
                    5.. if const { A::BLOCK_ROWS == 6 } => {
                        block::<A, 6, V>(ops, lhs, panel, row, &mut prefetcher, epilogue)
                    }
                    3.. => block::<A, 4, V>(ops, lhs, panel, row, &mut prefetcher, epilogue),
                    _ => block::<A, 2, V>(ops, lhs, panel, row, &mut prefetcher, epilogue),
                };
            }
        },
    );
}

struct Prefetcher {
    next: *const u8,
    bytes_per_step: usize,
}

/// Computes `R` rows of `V` vectors, and returns `R`.
#[inline(always)]
unsafe fn block<A: Arithmetic, const R: usize, const V: usize>(
    ops: A,
    lhs: &impl Lhs,
    panel: RawPanel,
    row: usize,
    prefetcher: &mut Prefetcher,
    epilogue: &impl Epilogue<A>,
) -> usize {
    let simd = ops.simd();
    let mut sums = [[simd.splat(0.0); V]; R];
    let mut panel_row = panel.start;
    for tap in 0..lhs.taps() {
        let mut starts = [std::ptr::null(); R];
        for r in 0..R {
            starts[r] = lhs.start(row + r, tap);
        }
        for word in 0..lhs.words(tap) {
            let mut weights = [simd.splat(0.0); V];
            for v in 0..V {
                weights[v] = simd.load(panel_row.add(v * A::LANES));
            }
            for r in 0..R {
                let activations = simd.splat(starts[r].add(word * lhs.word_stride()).cast::<f32>().read_unaligned());
                for v in 0..V {
                    sums[r][v] = ops.multiply_add(sums[r][v], activations, weights[v]);
                }
            }
            panel_row = panel_row.wrapping_add(panel.stride);
            prefetch(prefetcher.next);
            prefetcher.next = prefetcher.next.wrapping_add(prefetcher.bytes_per_step);
        }
    }
    epilogue.finish(ops, row, sums);
    R
}

/// A plain matrix of words as the left factor, with strides counted in words.
pub struct StridedLhs {
    pub start: *const f32,
    pub row_stride: usize,
    pub column_stride: usize,
    pub columns: usize,
    /// Columns come in groups of this many, `group_stride` apart, as they do in a matrix that is stored in panels.
    pub group: usize,
    pub group_stride: usize,
}

impl StridedLhs {
    pub fn row_major(start: *const f32, columns: usize, row_stride: usize) -> Self {
        Self { start, row_stride, column_stride: 1, columns, group: columns, group_stride: 0 }
    }
}

impl Lhs for StridedLhs {
    #[inline(always)]
    fn taps(&self) -> usize {
        self.columns.div_ceil(self.group)
    }
    #[inline(always)]
    unsafe fn words(&self, tap: usize) -> usize {
        self.group.min(self.columns - tap * self.group)
    }
    #[inline(always)]
    fn word_stride(&self) -> usize {
        self.column_stride * WORD_BYTES
    }
    #[inline(always)]
    unsafe fn start(&self, row: usize, tap: usize) -> *const u8 {
        self.start.add(row * self.row_stride + tap * self.group_stride).cast()
    }
}

/// The epilogue that stores sums as f32.
pub struct StoreF32 {
    pub start: *mut f32,
    pub stride: usize,
    /// Rows to add first, and their stride, which is 0 for a bias.
    pub addend: Option<(*const f32, usize)>,
}

impl<A: Arithmetic> Epilogue<A> for StoreF32 {
    #[inline(always)]
    unsafe fn finish<const R: usize, const V: usize>(&self, ops: A, row: usize, mut sums: [[Vector<A>; V]; R]) {
        let Self { start, stride, addend } = *self;
        let simd = ops.simd();
        if let Some((addend, stride)) = addend {
            for r in 0..R {
                for v in 0..V {
                    sums[r][v] = simd.add(sums[r][v], simd.load(addend.add((row + r) * stride + v * A::LANES)));
                }
            }
        }
        for r in 0..R {
            for v in 0..V {
                simd.store(start.add((row + r) * stride + v * A::LANES), sums[r][v]);
            }
        }
    }
}

/// Multiply-adds a second when nothing is loaded or stored: the best of many short runs, since some are interrupted.
pub fn peak_speed<A: Arithmetic>(ops: A) -> f64 {
    const STEPS: usize = 100_000;
    // Enough sums to hide the instruction's latency, and few enough to stay in registers.
    let sum_count = || if A::Simd::PANEL_VECTORS == 4 { 16 } else { 12 };
    let run = |_| {
        let start = Instant::now();
        vectorise!(ops, {
            let mut sums = black_box([ops.simd().splat(0.0); 16]);
            let factor = black_box(ops.simd().splat(0.0));
            for _ in 0..STEPS {
                for index in 0..sum_count() {
                    // If both factors were constant, the compiler would multiply them once, outside the loop.
                    sums[index] = ops.multiply_add(sums[index], sums[index], factor);
                }
            }
            black_box(sums);
        });
        (STEPS * sum_count() * A::LANES * A::Element::PER_WORD) as f64 / start.elapsed().as_secs_f64()
    };
    (0..200).map(run).fold(0.0, f64::max)
}
