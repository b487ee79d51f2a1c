//! Run-time dispatch, from the instruction set that was detected to the kernels compiled for it.
//!
//! Kernels are generic over a token type from `simd`. The enums here hold whichever token this processor gave, and the
//! `with_` macros call generic code with it.

use std::fmt;

use super::Cpu;
#[cfg(target_arch = "aarch64")]
use super::simd::neon;
use super::simd::{Arithmetic, Element, Simd, portable};
#[cfg(target_arch = "x86_64")]
use super::simd::{avx2, avx512};
use crate::Precision;

/// A set of vector instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Isa {
    /// AVX-512 with dot products of int8 and of bf16.
    Avx512Bf16,
    /// AVX-512 with dot products of int8.
    Avx512Vnni,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
    /// AVX2 and FMA with dot products of int8.
    Avx2Vnni,
    /// AVX2 and FMA.
    Avx2,
    /// Arm's NEON with dot products of int8.
    NeonDot,
    /// Arm's NEON.
    Neon,
    /// Whatever the compiler makes of plain Rust.
    Portable,
}

impl Isa {
    /// The name that `LUNGSCOPE_ISA` takes.
    pub fn name(self) -> &'static str {
        ["avx512-bf16", "avx512-vnni", "avx512", "avx2-vnni", "avx2", "neon-dot", "neon", "portable"][self as usize]
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}

/// The token of any instruction set.
#[derive(Clone, Copy, Debug)]
pub enum AnySimd {
    #[cfg(target_arch = "x86_64")]
    Avx512(avx512::Avx512),
    #[cfg(target_arch = "x86_64")]
    Avx2(avx2::Avx2),
    #[cfg(target_arch = "aarch64")]
    Neon(neon::Neon),
    Portable(portable::Portable),
}

/// The token of f32 or bf16 arithmetic on any instruction set.
#[derive(Clone, Copy, Debug)]
pub enum AnyFloatArithmetic {
    F32(AnySimd),
    #[cfg(target_arch = "x86_64")]
    Bf16(avx512::Bf16),
}

/// The token of any precision on any instruction set.
#[derive(Clone, Copy, Debug)]
pub enum AnyArithmetic {
    Float(AnyFloatArithmetic),
    #[cfg(target_arch = "x86_64")]
    Int8Avx512Vnni(avx512::Int8<true>),
    #[cfg(target_arch = "x86_64")]
    Int8Avx512(avx512::Int8<false>),
    #[cfg(target_arch = "x86_64")]
    Int8Avx2Vnni(avx2::Int8<true>),
    #[cfg(target_arch = "x86_64")]
    Int8Avx2(avx2::Int8<false>),
    #[cfg(target_arch = "aarch64")]
    Int8Neon(neon::Int8),
}

/// Evaluates `$body` with `$ops` bound to the f32 arithmetic of an [`AnySimd`].
macro_rules! with_f32 {
    ($any:expr, $ops:ident => $body:expr) => {{
        use $crate::cpu::dispatch::AnySimd;
        use $crate::cpu::simd::F32;
        match $any {
            #[cfg(target_arch = "x86_64")]
            AnySimd::Avx512(simd) => {
                let $ops = F32(simd);
                $body
            }
            #[cfg(target_arch = "x86_64")]
            AnySimd::Avx2(simd) => {
                let $ops = F32(simd);
                $body
            }
            #[cfg(target_arch = "aarch64")]
            AnySimd::Neon(simd) => {
                let $ops = F32(simd);
                $body
            }
            AnySimd::Portable(simd) => {
                let $ops = F32(simd);
                $body
            }
        }
    }};
}

/// Evaluates `$body` with `$ops` bound to the token in an [`AnyFloatArithmetic`].
macro_rules! with_floats {
    ($any:expr, $ops:ident => $body:expr) => {{
        use $crate::cpu::dispatch::AnyFloatArithmetic;
        match $any {
            AnyFloatArithmetic::F32(simd) => $crate::cpu::dispatch::with_f32!(simd, $ops => $body),
            #[cfg(target_arch = "x86_64")]
            AnyFloatArithmetic::Bf16($ops) => $body,
        }
    }};
}

/// Evaluates `$body` with `$ops` bound to the token in an [`AnyArithmetic`].
macro_rules! with_arithmetic {
    ($any:expr, $ops:ident => $body:expr) => {{
        use $crate::cpu::dispatch::AnyArithmetic;
        match $any {
            AnyArithmetic::Float(floats) => $crate::cpu::dispatch::with_floats!(floats, $ops => $body),
            #[cfg(target_arch = "x86_64")]
            AnyArithmetic::Int8Avx512Vnni($ops) => $body,
            #[cfg(target_arch = "x86_64")]
            AnyArithmetic::Int8Avx512($ops) => $body,
            #[cfg(target_arch = "x86_64")]
            AnyArithmetic::Int8Avx2Vnni($ops) => $body,
            #[cfg(target_arch = "x86_64")]
            AnyArithmetic::Int8Avx2($ops) => $body,
            #[cfg(target_arch = "aarch64")]
            AnyArithmetic::Int8Neon($ops) => $body,
        }
    }};
}

pub(super) use {with_arithmetic, with_f32, with_floats};

/// What planning and weight packing need to know about an [`Arithmetic`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Format {
    pub precision: Precision,
    /// The size of one weight or activation.
    pub element_bytes: usize,
    /// [`Arithmetic::MAX_PANEL_WIDTH`]
    pub max_panel_width: usize,
    /// [`Arithmetic::SATURATES`]
    pub saturates: bool,
    /// [`Arithmetic::ACTIVATION_OFFSET`]
    pub activation_offset: f32,
}

impl Format {
    pub fn of<A: Arithmetic>(_: A) -> Self {
        Self {
            precision: A::Element::PRECISION,
            element_bytes: size_of::<A::Element>(),
            max_panel_width: A::MAX_PANEL_WIDTH,
            saturates: A::SATURATES,
            activation_offset: A::ACTIVATION_OFFSET,
        }
    }
}

impl AnyArithmetic {
    pub fn format(self) -> Format {
        with_arithmetic!(self, ops => Format::of(ops))
    }
}

impl AnyFloatArithmetic {
    pub fn element_bytes(self) -> usize {
        AnyArithmetic::Float(self).format().element_bytes
    }
}

impl Cpu {
    /// One for each instruction set that this processor has, best first.
    pub fn all() -> Vec<Self> {
        let mut found = Vec::new();
        let mut add = |isa, simd| found.push(Self { isa, simd });
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = avx512::Avx512::detect().map(AnySimd::Avx512) {
            if avx512::Int8::<true>::detect().is_some() {
                if avx512::Bf16::detect().is_some() {
                    add(Isa::Avx512Bf16, simd);
                }
                add(Isa::Avx512Vnni, simd);
            }
            add(Isa::Avx512, simd);
        }
        #[cfg(target_arch = "x86_64")]
        if let Some(simd) = avx2::Avx2::detect().map(AnySimd::Avx2) {
            if avx2::Int8::<true>::detect().is_some() {
                add(Isa::Avx2Vnni, simd);
            }
            add(Isa::Avx2, simd);
        }
        #[cfg(target_arch = "aarch64")]
        if let Some(simd) = neon::Neon::detect().map(AnySimd::Neon) {
            if neon::Int8::detect().is_some() {
                add(Isa::NeonDot, simd);
            }
            add(Isa::Neon, simd);
        }
        add(Isa::Portable, AnySimd::Portable(portable::Portable));
        found
    }

    /// The token for f32 or bf16, if the instruction set has that precision.
    pub(super) fn float_arithmetic(self, precision: Precision) -> Option<AnyFloatArithmetic> {
        match (precision, self.isa) {
            (Precision::F32, _) => Some(AnyFloatArithmetic::F32(self.simd)),
            #[cfg(target_arch = "x86_64")]
            (Precision::Bf16, Isa::Avx512Bf16) => Arithmetic::detect().map(AnyFloatArithmetic::Bf16),
            _ => None,
        }
    }

    /// The token for a precision, if the instruction set has it.
    pub(super) fn arithmetic(self, precision: Precision) -> Option<AnyArithmetic> {
        if precision != Precision::Int8 {
            return self.float_arithmetic(precision).map(AnyArithmetic::Float);
        }
        match self.isa {
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16 | Isa::Avx512Vnni => Arithmetic::detect().map(AnyArithmetic::Int8Avx512Vnni),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512 => Arithmetic::detect().map(AnyArithmetic::Int8Avx512),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2Vnni => Arithmetic::detect().map(AnyArithmetic::Int8Avx2Vnni),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2 => Arithmetic::detect().map(AnyArithmetic::Int8Avx2),
            #[cfg(target_arch = "aarch64")]
            Isa::NeonDot => Arithmetic::detect().map(AnyArithmetic::Int8Neon),
            _ => None,
        }
    }

    /// Runs plain loops compiled for this instruction set. `work`, and all that it calls, must be `#[inline(always)]`
    /// to be vectorised with it.
    pub(super) fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        with_f32!(self.simd, ops => ops.vectorise(work))
    }

    /// The columns of the widest panel of f32 weights.
    pub(super) fn max_panel_width(self) -> usize {
        with_f32!(self.simd, ops => Format::of(ops).max_panel_width)
    }
}
