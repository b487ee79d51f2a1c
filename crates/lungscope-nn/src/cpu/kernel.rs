//! The microkernel: a tile of sums held in registers, to which every step adds a few rows' words times a panel's row.
//!
//! A [`Left`] says where the rows are, which lets a convolution read its windows in place. An [`Epilogue`] takes the
//! finished sums before they leave the registers.
//!
//! # Safety
//! Every function here needs a processor with the instructions of its type parameter, and operands that are valid for
//! all the rows, taps and columns named. Rows go in pairs, so an odd count needs room for one more.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn)]
// Indexed loops over constants unroll into registers. Closures would not inherit the instruction set.
#![allow(clippy::needless_range_loop)]

use std::hint::black_box;
use std::ops::Range;
use std::time::Instant;

use super::simd::{Multiply, Simd, Vector, prefetch};

/// Bytes that each lane multiplies at once.
pub const WORD: usize = 4;

/// Every panel's width is a multiple of this, or divides it.
pub const COLUMN_GROUP: usize = 16;

/// The widest panel that divides `columns`, a multiple of [`COLUMN_GROUP`].
pub fn panel_width(columns: usize, widest: usize) -> usize {
    widest.min(1 << columns.trailing_zeros())
}

/// The left factor. Each row is a series of taps, and each tap a run of evenly spaced words.
pub trait Left {
    fn taps(&self) -> usize;
    unsafe fn words(&self, tap: usize) -> usize;
    /// Bytes from one word to the next.
    fn word_stride(&self) -> usize;
    unsafe fn start(&self, row: usize, tap: usize) -> *const u8;
}

/// A few columns of the right factor, with one row for each word of the left.
#[derive(Clone, Copy)]
pub struct Panel {
    pub start: *const f32,
    pub columns: usize,
    /// Words from one row to the next.
    pub stride: usize,
    /// Memory that will be needed next, and is fetched a little at each step.
    pub upcoming: *const u8,
    pub upcoming_bytes: usize,
}

pub trait Epilogue<M: Multiply> {
    /// Takes the sums of the `R` rows from `row` on.
    unsafe fn finish<const R: usize, const V: usize>(&self, row: usize, sums: [[Vector<M>; V]; R]);
}

/// Multiplies `rows` of `left` by one panel.
pub unsafe fn multiply<M: Multiply>(left: &impl Left, right: Panel, rows: Range<usize>, epilogue: &impl Epilogue<M>) {
    match right.columns / M::Simd::LANES {
        4 if const { M::Simd::PANEL == 4 } => tiles::<M, 4>(left, right, rows, epilogue),
        2 => tiles::<M, 2>(left, right, rows, epilogue),
        1 if const { M::Simd::LANES == COLUMN_GROUP } => tiles::<M, 1>(left, right, rows, epilogue),
        _ => unreachable!("no panel has {} columns", right.columns),
    }
}

unsafe fn tiles<M: Multiply, const V: usize>(
    left: &impl Left,
    right: Panel,
    rows: Range<usize>,
    epilogue: &impl Epilogue<M>,
) {
    let words: usize = (0..left.taps()).map(|tap| left.words(tap)).sum();
    let pace = right.upcoming_bytes.div_ceil((words * rows.len().div_ceil(M::ROWS)).max(1)).min(64);
    M::enter(
        #[inline(always)]
        move || {
            let (mut row, mut upcoming) = (rows.start, right.upcoming);
            while row < rows.end {
                row += match rows.end - row {
                    5.. if const { M::ROWS == 6 } => tile::<M, 6, V>(left, right, row, &mut upcoming, pace, epilogue),
                    3.. => tile::<M, 4, V>(left, right, row, &mut upcoming, pace, epilogue),
                    _ => tile::<M, 2, V>(left, right, row, &mut upcoming, pace, epilogue),
                };
            }
        },
    );
}

/// Computes `R` rows of `V` vectors, and returns `R`.
#[inline(always)]
unsafe fn tile<M: Multiply, const R: usize, const V: usize>(
    left: &impl Left,
    right: Panel,
    row: usize,
    upcoming: &mut *const u8,
    pace: usize,
    epilogue: &impl Epilogue<M>,
) -> usize {
    let mut sums = [[M::Simd::splat(0.0); V]; R];
    let mut panel = right.start;
    for tap in 0..left.taps() {
        let mut starts = [std::ptr::null(); R];
        for r in 0..R {
            starts[r] = left.start(row + r, tap);
        }
        for word in 0..left.words(tap) {
            let mut weights = [M::Simd::splat(0.0); V];
            for v in 0..V {
                weights[v] = M::Simd::load(panel.add(v * M::Simd::LANES));
            }
            for r in 0..R {
                let activations =
                    M::Simd::splat(starts[r].add(word * left.word_stride()).cast::<f32>().read_unaligned());
                for v in 0..V {
                    sums[r][v] = M::multiply_add(sums[r][v], activations, weights[v]);
                }
            }
            panel = panel.wrapping_add(right.stride);
            prefetch(*upcoming);
            *upcoming = upcoming.wrapping_add(pace);
        }
    }
    epilogue.finish(row, sums);
    R
}

/// A matrix of words as the left factor, with strides counted in words.
pub struct Strided {
    pub start: *const f32,
    pub row_stride: usize,
    pub column_stride: usize,
    pub columns: usize,
    /// Columns come in groups of this many, `group_stride` apart, as they do in a matrix that is stored in panels.
    pub group: usize,
    pub group_stride: usize,
}

impl Strided {
    pub fn new(start: *const f32, columns: usize, row_stride: usize, column_stride: usize) -> Self {
        Self { start, row_stride, column_stride, columns, group: columns, group_stride: 0 }
    }
}

impl Left for Strided {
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
        self.column_stride * WORD
    }
    #[inline(always)]
    unsafe fn start(&self, row: usize, tap: usize) -> *const u8 {
        self.start.add(row * self.row_stride + tap * self.group_stride).cast()
    }
}

/// Stores sums as f32.
pub struct Store {
    pub start: *mut f32,
    pub stride: usize,
    /// Rows to add, and their stride, which is 0 for a bias.
    pub addend: Option<(*const f32, usize)>,
}

impl<M: Multiply> Epilogue<M> for Store {
    #[inline(always)]
    unsafe fn finish<const R: usize, const V: usize>(&self, row: usize, mut sums: [[Vector<M>; V]; R]) {
        let Self { start, stride, addend } = *self;
        if let Some((addend, stride)) = addend {
            for r in 0..R {
                for v in 0..V {
                    sums[r][v] =
                        M::Simd::add(sums[r][v], M::Simd::load(addend.add((row + r) * stride + v * M::Simd::LANES)));
                }
            }
        }
        for r in 0..R {
            for v in 0..V {
                M::Simd::store(start.add((row + r) * stride + v * M::Simd::LANES), sums[r][v]);
            }
        }
    }
}

/// The f32 product of the first `rows` of `left` and one panel.
pub unsafe fn matmul<M: Multiply>(left: &Strided, right: Panel, rows: usize, out: &Store) {
    multiply::<M>(left, right, 0..rows, out);
}

/// Multiply-adds a second when nothing is loaded or stored: the best of many short runs, since some are interrupted.
pub unsafe fn peak<M: Multiply>() -> f64 {
    const STEPS: usize = 100_000;
    // Enough sums to hide the instruction's latency, and few enough to stay in registers.
    let count = || if M::Simd::PANEL == 4 { 16 } else { 12 };
    let run = |_| {
        let start = Instant::now();
        M::enter(
            #[inline(always)]
            || {
                let (mut sums, factor) = (black_box([M::Simd::splat(0.0); 16]), black_box(M::Simd::splat(0.0)));
                for _ in 0..STEPS {
                    for index in 0..count() {
                        // Were both factors constant, the compiler would multiply them once, outside the loop.
                        sums[index] = M::multiply_add(sums[index], sums[index], factor);
                    }
                }
                black_box(sums);
            },
        );
        (STEPS * count() * M::Simd::LANES * WORD / size_of::<M::Element>()) as f64 / start.elapsed().as_secs_f64()
    };
    (0..200).map(run).fold(0.0, f64::max)
}
