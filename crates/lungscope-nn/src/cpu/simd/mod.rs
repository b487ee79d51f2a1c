//! What the kernels need from an instruction set.
//!
//! Each instruction set is a zero-sized *token* type, as in the `rten` crate. A token can only be obtained from its
//! `detect` function, which asks the processor, so holding one proves that its instructions exist. Operations are
//! methods of the token, and only those that take a raw pointer are `unsafe`.
//!
//! # Safety
//! Every `unsafe` block and `unsafe impl` in the modules of the instruction sets rests on that one argument: the
//! intrinsic belongs to the features that `detect` checked. No pointer needs to be aligned to a vector.
#![allow(unsafe_code, unsafe_op_in_unsafe_fn, clippy::undocumented_unsafe_blocks)]

#[cfg(target_arch = "x86_64")]
pub mod avx2;
#[cfg(target_arch = "x86_64")]
pub mod avx512;
#[cfg(target_arch = "aarch64")]
pub mod neon;
pub mod portable;
mod vector;

pub(super) use vector::vectorise;
pub use vector::{FloatArithmetic, FloatElement, FloatVector};

use crate::Precision;

/// Runs `$work` in a function compiled with `$features`, so that the intrinsics inlined into it become instructions.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! with_features {
    ($features:literal, $work:expr) => {{
        #[target_feature(enable = $features)]
        unsafe fn enabled<R>(work: impl FnOnce() -> R) -> R {
            work()
        }
        enabled($work)
    }};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use with_features;

/// A token for an instruction set, with its operations on vectors of f32. bf16 and int8 use the same registers.
///
/// # Safety
/// A value of the type may exist only if the processor has the instructions, and a vector must hold `LANES` floats.
pub unsafe trait Simd: Copy + Send + Sync {
    type Vector: Copy;
    const LANES: usize;
    /// The width, in vectors, of the widest panel that the microkernel takes: 2 or 4.
    const PANEL_VECTORS: usize;

    /// Returns the token if the processor has the instructions.
    fn detect() -> Option<Self>;
    /// Runs `work` with the instructions enabled. It gets them only if it is `#[inline(always)]`.
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R;
    /// # Safety
    /// `from` must be valid for reading `LANES` floats.
    unsafe fn load(self, from: *const f32) -> Self::Vector;
    /// # Safety
    /// `to` must be valid for writing `LANES` floats.
    unsafe fn store(self, to: *mut f32, value: Self::Vector);
    fn splat(self, value: f32) -> Self::Vector;
    fn add(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn sub(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    fn mul(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// `value` in the lanes where `a > b`, and zero in the others.
    fn where_greater(self, a: Self::Vector, b: Self::Vector, value: Self::Vector) -> Self::Vector;
    /// `a * b + c`
    fn mul_add(self, a: Self::Vector, b: Self::Vector, c: Self::Vector) -> Self::Vector;
    fn max(self, a: Self::Vector, b: Self::Vector) -> Self::Vector;
    /// Gives lane `i` the value of lane `i ^ distance`, for a power of two below `LANES`.
    fn swap_lanes(self, value: Self::Vector, distance: usize) -> Self::Vector;
    #[inline(always)]
    fn relu(self, value: Self::Vector) -> Self::Vector {
        self.max(value, self.splat(0.0))
    }
}

pub type Vector<A> = <<A as Arithmetic>::Simd as Simd>::Vector;

/// A token for one precision on one instruction set.
///
/// The kernels count in 32-bit *words*. A word holds one f32, two bf16 or four int8, so that in every precision one
/// multiply-add instruction consumes one word of activations and one word of weights in each lane.
///
/// # Safety
/// A value of the type may exist only if the processor has the instructions.
pub unsafe trait Arithmetic: Copy + Send + Sync {
    type Simd: Simd;
    type Element: Element;
    const LANES: usize = Self::Simd::LANES;
    /// The columns of the widest panel that the microkernel takes.
    const MAX_PANEL_WIDTH: usize = Self::Simd::LANES * Self::Simd::PANEL_VECTORS;
    /// The rows that the microkernel computes at once: 6, or 4 where registers are short.
    const BLOCK_ROWS: usize = 6;
    /// Whether two neighbouring products are first added in 16 bits, where the sum could saturate.
    const SATURATES: bool = false;
    /// What [`Self::multiply_add`] subtracts from every activation. The bias must make up for it.
    const ACTIVATION_OFFSET: f32 = 0.0;

    /// Returns the token if the processor has the instructions.
    fn detect() -> Option<Self>;
    fn simd(self) -> Self::Simd;
    /// As [`Simd::vectorise`].
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R;
    /// Adds to each lane of `sum` the dot product of that lane's word of activations and its word of weights.
    fn multiply_add(self, sum: Vector<Self>, activations: Vector<Self>, weights: Vector<Self>) -> Vector<Self>;
    /// Converts the sums of [`Self::multiply_add`], which in int8 are integers.
    #[inline(always)]
    fn to_float(self, sum: Vector<Self>) -> Vector<Self> {
        sum
    }
    /// Loads activations as floats.
    ///
    /// # Safety
    /// `from` must be valid for reading `LANES` elements.
    unsafe fn load_activations(self, from: *const Self::Element) -> Vector<Self>;
    /// Rounds floats to activations and stores them. In int8 they are clamped to 0..=255.
    ///
    /// # Safety
    /// `to` must be valid for writing `V * LANES` elements, and `V` must be a power of two up to `PANEL_VECTORS`.
    unsafe fn store_activations<const V: usize>(self, to: *mut Self::Element, values: [Vector<Self>; V]);
    /// Applies ReLU, then stores activations.
    ///
    /// # Safety
    /// As [`Self::store_activations`].
    #[inline(always)]
    unsafe fn store_relu<const V: usize>(self, to: *mut Self::Element, mut values: [Vector<Self>; V]) {
        // In int8, clamping to 0..=255 is the ReLU already.
        if !Self::Element::QUANTISED {
            for value in &mut values {
                *value = self.simd().relu(*value);
            }
        }
        self.store_activations(to, values);
    }
}

/// The type of an activation in memory.
pub trait Element: bytemuck::Pod + Send + Sync {
    const PRECISION: Precision;
    /// Whether it is an unsigned integer that must be multiplied by a scale.
    const QUANTISED: bool = matches!(Self::PRECISION, Precision::Int8);
    /// How many fit in a 32-bit word.
    const PER_WORD: usize = 4 / size_of::<Self>();
    /// Converts a pixel's value, which every precision holds exactly.
    fn from_byte(byte: u8) -> Self;
}

impl Element for f32 {
    const PRECISION: Precision = Precision::F32;
    #[inline(always)]
    fn from_byte(byte: u8) -> Self {
        byte.into()
    }
}

impl Element for u16 {
    const PRECISION: Precision = Precision::Bf16;
    #[inline(always)]
    fn from_byte(byte: u8) -> Self {
        (f32::from(byte).to_bits() >> 16) as u16
    }
}

impl Element for u8 {
    const PRECISION: Precision = Precision::Int8;
    #[inline(always)]
    fn from_byte(byte: u8) -> Self {
        byte
    }
}

/// f32 arithmetic, which every instruction set has.
#[derive(Clone, Copy, Debug)]
pub struct F32<S>(pub S);

unsafe impl<S: Simd> Arithmetic for F32<S> {
    type Simd = S;
    type Element = f32;

    fn detect() -> Option<Self> {
        S::detect().map(Self)
    }
    #[inline(always)]
    fn simd(self) -> S {
        self.0
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        self.0.vectorise(work)
    }
    #[inline(always)]
    fn multiply_add(self, sum: S::Vector, activations: S::Vector, weights: S::Vector) -> S::Vector {
        self.0.mul_add(activations, weights, sum)
    }
    #[inline(always)]
    unsafe fn load_activations(self, from: *const f32) -> S::Vector {
        self.0.load(from)
    }
    #[inline(always)]
    unsafe fn store_activations<const V: usize>(self, to: *mut f32, values: [S::Vector; V]) {
        for (index, &value) in values.iter().enumerate() {
            self.0.store(to.add(index * S::LANES), value);
        }
    }
}

/// Asks for a cache line to be brought into L2.
#[inline(always)]
pub fn prefetch(address: *const u8) {
    // SAFETY: every x86-64 processor has the instruction, and it never faults, whatever the address.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T1);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}
