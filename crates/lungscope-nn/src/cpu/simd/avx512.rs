//! AVX-512: the microkernel keeps 6 rows by 64 columns of sums in 24 of the 32 registers.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::avx2::Avx2;
use super::{Arithmetic, Simd, with_features};

/// Proves that the processor has AVX-512 F, BW, DQ and VL.
#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

unsafe impl Simd for Avx512 {
    type Vector = __m512;
    const LANES: usize = 16;
    const PANEL_VECTORS: usize = 4;

    fn detect() -> Option<Self> {
        Avx2::detect()?;
        let present = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl");
        present.then_some(Self(()))
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_features!("avx512f,avx512bw,avx512dq,avx512vl", work) }
    }
    #[inline(always)]
    fn splat(self, value: f32) -> __m512 {
        unsafe { _mm512_set1_ps(value) }
    }
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> __m512 {
        _mm512_loadu_ps(from)
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m512) {
        _mm512_storeu_ps(to, value);
    }
    #[inline(always)]
    fn add(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_add_ps(a, b) }
    }
    #[inline(always)]
    fn sub(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_sub_ps(a, b) }
    }
    #[inline(always)]
    fn mul(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_mul_ps(a, b) }
    }
    #[inline(always)]
    fn where_greater(self, a: __m512, b: __m512, value: __m512) -> __m512 {
        unsafe { _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(a, b, _CMP_GT_OQ), value) }
    }
    #[inline(always)]
    fn mul_add(self, a: __m512, b: __m512, c: __m512) -> __m512 {
        unsafe { _mm512_fmadd_ps(a, b, c) }
    }
    #[inline(always)]
    fn max(self, a: __m512, b: __m512) -> __m512 {
        unsafe { _mm512_max_ps(a, b) }
    }
    #[inline(always)]
    fn swap_lanes(self, value: __m512, distance: usize) -> __m512 {
        unsafe {
            let lanes = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
            _mm512_permutexvar_ps(_mm512_xor_si512(lanes, _mm512_set1_epi32(distance as i32)), value)
        }
    }
}

/// bf16 arithmetic, with sums in f32.
#[derive(Clone, Copy, Debug)]
pub struct Bf16(Avx512);

unsafe impl Arithmetic for Bf16 {
    type Simd = Avx512;
    type Element = u16;

    fn detect() -> Option<Self> {
        if !is_x86_feature_detected!("avx512bf16") {
            return None;
        }
        Avx512::detect().map(Self)
    }
    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_features!("avx512f,avx512bw,avx512dq,avx512vl,avx512bf16", work) }
    }
    #[inline(always)]
    fn multiply_add(self, sum: __m512, activations: __m512, weights: __m512) -> __m512 {
        unsafe {
            _mm512_dpbf16_ps(sum, transmute::<__m512, __m512bh>(activations), transmute::<__m512, __m512bh>(weights))
        }
    }
    #[inline(always)]
    unsafe fn load_activations(self, from: *const u16) -> __m512 {
        _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(from.cast())), 16))
    }
    #[inline(always)]
    unsafe fn store_activations<const V: usize>(self, to: *mut u16, values: [__m512; V]) {
        if V == 1 {
            return to.cast::<__m256bh>().write_unaligned(_mm512_cvtneps_pbh(values[0]));
        }
        for (index, &[low, high]) in values.as_chunks().0.iter().enumerate() {
            to.cast::<__m512bh>().add(index).write_unaligned(_mm512_cvtne2ps_pbh(high, low));
        }
    }
}

/// int8 arithmetic. With `VNNI` a dot product is one instruction; without, it is three, and the first can saturate.
#[derive(Clone, Copy, Debug)]
pub struct Int8<const VNNI: bool>(Avx512);

unsafe impl<const VNNI: bool> Arithmetic for Int8<VNNI> {
    type Simd = Avx512;
    type Element = u8;
    const SATURATES: bool = !VNNI;

    fn detect() -> Option<Self> {
        if VNNI && !is_x86_feature_detected!("avx512vnni") {
            return None;
        }
        Avx512::detect().map(Self)
    }
    #[inline(always)]
    fn simd(self) -> Avx512 {
        self.0
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe {
            if VNNI {
                with_features!("avx512f,avx512bw,avx512dq,avx512vl,avx512vnni", work)
            } else {
                self.0.vectorise(work)
            }
        }
    }
    #[inline(always)]
    fn multiply_add(self, sum: __m512, activations: __m512, weights: __m512) -> __m512 {
        unsafe {
            let sum = _mm512_castps_si512(sum);
            let a = _mm512_castps_si512(activations);
            let w = _mm512_castps_si512(weights);
            _mm512_castsi512_ps(if VNNI {
                _mm512_dpbusd_epi32(sum, a, w)
            } else {
                _mm512_add_epi32(sum, _mm512_madd_epi16(_mm512_maddubs_epi16(a, w), _mm512_set1_epi16(1)))
            })
        }
    }
    #[inline(always)]
    fn to_float(self, sum: __m512) -> __m512 {
        unsafe { _mm512_cvtepi32_ps(_mm512_castps_si512(sum)) }
    }
    #[inline(always)]
    unsafe fn load_activations(self, from: *const u8) -> __m512 {
        _mm512_cvtepi32_ps(_mm512_cvtepu8_epi32(_mm_loadu_si128(from.cast())))
    }
    #[inline(always)]
    unsafe fn store_activations<const V: usize>(self, to: *mut u8, values: [__m512; V]) {
        if V == 1 {
            let whole = _mm512_max_epi32(_mm512_cvtps_epi32(values[0]), _mm512_setzero_si512());
            return _mm_storeu_si128(to.cast(), _mm512_cvtusepi32_epi8(whole));
        }
        let low = _mm512_packs_epi32(_mm512_cvtps_epi32(values[0]), _mm512_cvtps_epi32(values[1 % V]));
        let high = _mm512_packs_epi32(_mm512_cvtps_epi32(values[2 % V]), _mm512_cvtps_epi32(values[3 % V]));
        // The packing instructions clamp to 0..=255, but work on each 128-bit quarter apart, so the order must be restored.
        let order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
        let bytes = _mm512_permutexvar_epi32(order, _mm512_packus_epi16(low, high));
        to.copy_from_nonoverlapping((&raw const bytes).cast(), 16 * V);
    }
}
