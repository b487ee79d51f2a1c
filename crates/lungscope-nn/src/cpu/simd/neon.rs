//! NEON: the microkernel keeps 6 rows by 16 columns of sums in 24 of the 32 registers.

use std::arch::aarch64::*;
use std::arch::is_aarch64_feature_detected;

use super::{Arithmetic, Simd, with_features};

/// Proves that the processor has NEON.
#[derive(Clone, Copy, Debug)]
pub struct Neon(());

unsafe impl Simd for Neon {
    type Vector = float32x4_t;
    const LANES: usize = 4;
    const PANEL_VECTORS: usize = 4;

    fn detect() -> Option<Self> {
        is_aarch64_feature_detected!("neon").then_some(Self(()))
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_features!("neon", work) }
    }
    #[inline(always)]
    fn splat(self, value: f32) -> float32x4_t {
        unsafe { vdupq_n_f32(value) }
    }
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> float32x4_t {
        vld1q_f32(from)
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: float32x4_t) {
        vst1q_f32(to, value);
    }
    #[inline(always)]
    fn add(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        unsafe { vaddq_f32(a, b) }
    }
    #[inline(always)]
    fn sub(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        unsafe { vsubq_f32(a, b) }
    }
    #[inline(always)]
    fn mul(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        unsafe { vmulq_f32(a, b) }
    }
    #[inline(always)]
    fn where_greater(self, a: float32x4_t, b: float32x4_t, value: float32x4_t) -> float32x4_t {
        unsafe { vbslq_f32(vcgtq_f32(a, b), value, vdupq_n_f32(0.0)) }
    }
    #[inline(always)]
    fn mul_add(self, a: float32x4_t, b: float32x4_t, c: float32x4_t) -> float32x4_t {
        unsafe { vfmaq_f32(c, a, b) }
    }
    #[inline(always)]
    fn max(self, a: float32x4_t, b: float32x4_t) -> float32x4_t {
        unsafe { vmaxq_f32(a, b) }
    }
    #[inline(always)]
    fn swap_lanes(self, value: float32x4_t, distance: usize) -> float32x4_t {
        unsafe { if distance == 1 { vrev64q_f32(value) } else { vextq_f32(value, value, 2) } }
    }
}

/// The intrinsic for this instruction is not yet in stable Rust.
#[inline]
#[target_feature(enable = "dotprod")]
unsafe fn signed_dot(mut sum: float32x4_t, a: uint8x16_t, b: float32x4_t) -> float32x4_t {
    std::arch::asm!(
        "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
        inout(vreg) sum, in(vreg) a, in(vreg) b,
        options(pure, nomem, nostack, preserves_flags),
    );
    sum
}

/// int8 arithmetic with the dot-product extension.
#[derive(Clone, Copy, Debug)]
pub struct Int8(Neon);

unsafe impl Arithmetic for Int8 {
    type Simd = Neon;
    type Element = u8;
    // `sdot` takes two signed factors, so the unsigned activations are shifted down by 128.
    const ACTIVATION_OFFSET: f32 = 128.0;

    fn detect() -> Option<Self> {
        if !is_aarch64_feature_detected!("dotprod") {
            return None;
        }
        Neon::detect().map(Self)
    }
    #[inline(always)]
    fn simd(self) -> Neon {
        self.0
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_features!("neon,dotprod", work) }
    }
    #[inline(always)]
    fn multiply_add(self, sum: float32x4_t, activations: float32x4_t, weights: float32x4_t) -> float32x4_t {
        unsafe { signed_dot(sum, veorq_u8(vreinterpretq_u8_f32(activations), vdupq_n_u8(128)), weights) }
    }
    #[inline(always)]
    fn to_float(self, sum: float32x4_t) -> float32x4_t {
        unsafe { vcvtq_f32_s32(vreinterpretq_s32_f32(sum)) }
    }
    #[inline(always)]
    unsafe fn load_activations(self, from: *const u8) -> float32x4_t {
        let bytes = vreinterpret_u8_u32(vdup_n_u32(from.cast::<u32>().read_unaligned()));
        vcvtq_f32_u32(vmovl_u16(vget_low_u16(vmovl_u8(bytes))))
    }
    #[inline(always)]
    unsafe fn store_activations<const V: usize>(self, to: *mut u8, values: [float32x4_t; V]) {
        let low = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(values[0])), vcvtnq_s32_f32(values[1 % V]));
        let high = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(values[2 % V])), vcvtnq_s32_f32(values[3 % V]));
        let bytes = vqmovun_high_s16(vqmovun_s16(low), high);
        to.copy_from_nonoverlapping((&raw const bytes).cast(), 4 * V);
    }
}
