//! Vectors with operators and bounds-checked loads, so that everything but the matrix products is safe code.

use std::ops::{Add, Mul, Sub};

use super::{Arithmetic, Element, Simd, Vector};

/// Evaluates `$work` with the instructions of the token `$ops` enabled.
macro_rules! vectorise {
    ($ops:expr, $work:expr) => {
        $ops.vectorise(
            #[inline(always)]
            || $work,
        )
    };
}
pub(in crate::cpu) use vectorise;

/// An activation in f32 or bf16.
pub trait FloatElement: Element {
    fn to_f32(self) -> f32;
    fn from_f32(value: f32) -> Self;
    /// The bits of a word that starts with `self`. In bf16, `next` fills its second half.
    fn pack_word(self, next: Self) -> f32;
}

impl FloatElement for f32 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        self
    }
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        value
    }
    #[inline(always)]
    fn pack_word(self, _: Self) -> f32 {
        self
    }
}

/// The bits of a bf16. The `half` crate is not used here because its conversions branch, and so do not vectorise.
impl FloatElement for u16 {
    #[inline(always)]
    fn to_f32(self) -> f32 {
        f32::from_bits(u32::from(self) << 16)
    }
    /// Rounds to nearest, with ties to even.
    #[inline(always)]
    fn from_f32(value: f32) -> Self {
        let bits = value.to_bits();
        (bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16
    }
    #[inline(always)]
    fn pack_word(self, next: Self) -> f32 {
        f32::from_bits(u32::from(self) | u32::from(next) << 16)
    }
}

/// Arithmetic in f32 or bf16. Loads panic unless a whole vector lies at `at`.
pub trait FloatArithmetic: Arithmetic<Element: FloatElement> {
    #[inline(always)]
    fn splat(self, value: f32) -> FloatVector<Self> {
        FloatVector { ops: self, lanes: self.simd().splat(value) }
    }

    #[inline(always)]
    fn load(self, from: &[Self::Element], at: usize) -> FloatVector<Self> {
        // SAFETY: the slice is one vector long.
        FloatVector { ops: self, lanes: unsafe { self.load_activations(from[at..at + Self::Simd::LANES].as_ptr()) } }
    }

    #[inline(always)]
    fn load_f32(self, from: &[f32], at: usize) -> FloatVector<Self> {
        // SAFETY: the slice is one vector long.
        FloatVector { ops: self, lanes: unsafe { self.simd().load(from[at..at + Self::Simd::LANES].as_ptr()) } }
    }
}

impl<A: Arithmetic<Element: FloatElement>> FloatArithmetic for A {}

/// A vector of f32, with the token that allows operations on it. Stores panic unless a whole vector fits at `at`.
#[derive(Clone, Copy)]
pub struct FloatVector<A: FloatArithmetic> {
    ops: A,
    lanes: Vector<A>,
}

impl<A: FloatArithmetic> FloatVector<A> {
    #[inline(always)]
    pub fn store(self, to: &mut [A::Element], at: usize) {
        // SAFETY: the slice is one vector long.
        unsafe { self.ops.store_activations(to[at..at + A::Simd::LANES].as_mut_ptr(), [self.lanes]) }
    }

    #[inline(always)]
    pub fn store_f32(self, to: &mut [f32], at: usize) {
        // SAFETY: the slice is one vector long.
        unsafe { self.ops.simd().store(to[at..at + A::Simd::LANES].as_mut_ptr(), self.lanes) }
    }

    /// `self * factor + term`
    #[inline(always)]
    pub fn mul_add(self, factor: Self, term: Self) -> Self {
        Self { lanes: self.ops.simd().mul_add(self.lanes, factor.lanes, term.lanes), ..self }
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        Self { lanes: self.ops.simd().max(self.lanes, other.lanes), ..self }
    }

    /// As [`Simd::swap_lanes`].
    #[inline(always)]
    pub fn swap_lanes(self, distance: usize) -> Self {
        Self { lanes: self.ops.simd().swap_lanes(self.lanes, distance), ..self }
    }

    /// `self` in the lanes where `a > b`, and zero in the others.
    #[inline(always)]
    pub fn where_greater(self, a: Self, b: Self) -> Self {
        Self { lanes: self.ops.simd().where_greater(a.lanes, b.lanes, self.lanes), ..self }
    }
}

macro_rules! operator {
    ($Operator:ident, $method:ident) => {
        impl<A: FloatArithmetic> $Operator for FloatVector<A> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self { lanes: self.ops.simd().$method(self.lanes, other.lanes), ..self }
            }
        }
    };
}

operator!(Add, add);
operator!(Sub, sub);
operator!(Mul, mul);
