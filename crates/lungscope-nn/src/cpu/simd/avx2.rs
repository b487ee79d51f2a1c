//! AVX2: the microkernel keeps 6 rows by 16 columns of sums in 12 of the 16 registers.

use std::arch::x86_64::*;

use super::{Arithmetic, Simd, with_features};

/// Proves that the processor has AVX2 and FMA.
#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

unsafe impl Simd for Avx2 {
    type Vector = __m256;
    const LANES: usize = 8;
    const PANEL_VECTORS: usize = 2;

    fn detect() -> Option<Self> {
        (is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma")).then_some(Self(()))
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { with_features!("avx2,fma", work) }
    }
    #[inline(always)]
    fn splat(self, value: f32) -> __m256 {
        unsafe { _mm256_set1_ps(value) }
    }
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> __m256 {
        _mm256_loadu_ps(from)
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: __m256) {
        _mm256_storeu_ps(to, value);
    }
    #[inline(always)]
    fn add(self, a: __m256, b: __m256) -> __m256 {
        unsafe { _mm256_add_ps(a, b) }
    }
    #[inline(always)]
    fn sub(self, a: __m256, b: __m256) -> __m256 {
        unsafe { _mm256_sub_ps(a, b) }
    }
    #[inline(always)]
    fn mul(self, a: __m256, b: __m256) -> __m256 {
        unsafe { _mm256_mul_ps(a, b) }
    }
    #[inline(always)]
    fn where_greater(self, a: __m256, b: __m256, value: __m256) -> __m256 {
        unsafe { _mm256_and_ps(_mm256_cmp_ps(a, b, _CMP_GT_OQ), value) }
    }
    #[inline(always)]
    fn mul_add(self, a: __m256, b: __m256, c: __m256) -> __m256 {
        unsafe { _mm256_fmadd_ps(a, b, c) }
    }
    #[inline(always)]
    fn max(self, a: __m256, b: __m256) -> __m256 {
        unsafe { _mm256_max_ps(a, b) }
    }
    #[inline(always)]
    fn swap_lanes(self, value: __m256, distance: usize) -> __m256 {
        unsafe {
            let lanes = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
            _mm256_permutevar8x32_ps(value, _mm256_xor_si256(lanes, _mm256_set1_epi32(distance as i32)))
        }
    }
}

/// int8 arithmetic. With `VNNI` a dot product is one instruction; without, it is three, and the first can saturate.
#[derive(Clone, Copy, Debug)]
pub struct Int8<const VNNI: bool>(Avx2);

unsafe impl<const VNNI: bool> Arithmetic for Int8<VNNI> {
    type Simd = Avx2;
    type Element = u8;
    const BLOCK_ROWS: usize = if VNNI { 6 } else { 4 };
    const SATURATES: bool = !VNNI;

    fn detect() -> Option<Self> {
        if VNNI && !is_x86_feature_detected!("avxvnni") {
            return None;
        }
        Avx2::detect().map(Self)
    }
    #[inline(always)]
    fn simd(self) -> Avx2 {
        self.0
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        unsafe { if VNNI { with_features!("avx2,fma,avxvnni", work) } else { self.0.vectorise(work) } }
    }
    #[inline(always)]
    fn multiply_add(self, sum: __m256, activations: __m256, weights: __m256) -> __m256 {
        unsafe {
            let sum = _mm256_castps_si256(sum);
            let a = _mm256_castps_si256(activations);
            let w = _mm256_castps_si256(weights);
            _mm256_castsi256_ps(if VNNI {
                _mm256_dpbusd_avx_epi32(sum, a, w)
            } else {
                _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(a, w), _mm256_set1_epi16(1)))
            })
        }
    }
    #[inline(always)]
    fn to_float(self, sum: __m256) -> __m256 {
        unsafe { _mm256_cvtepi32_ps(_mm256_castps_si256(sum)) }
    }
    #[inline(always)]
    unsafe fn load_activations(self, from: *const u8) -> __m256 {
        _mm256_cvtepi32_ps(_mm256_cvtepu8_epi32(_mm_loadl_epi64(from.cast())))
    }
    #[inline(always)]
    unsafe fn store_activations<const V: usize>(self, to: *mut u8, values: [__m256; V]) {
        let halves = _mm256_packs_epi32(_mm256_cvtps_epi32(values[0]), _mm256_cvtps_epi32(values[1 % V]));
        // The packing instructions clamp to 0..=255, but work on each 128-bit half apart, so the order must be restored.
        let order = _mm256_setr_epi32(0, 4, 1, 5, 0, 0, 0, 0);
        let bytes = _mm256_permutevar8x32_epi32(_mm256_packus_epi16(halves, halves), order);
        to.copy_from_nonoverlapping((&raw const bytes).cast(), 8 * V);
    }
}
