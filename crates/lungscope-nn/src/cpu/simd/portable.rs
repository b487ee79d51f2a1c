//! Plain Rust for any processor, sized for sixteen 128-bit registers.

use std::array::from_fn;

use super::Simd;

/// Needs no special instructions, so anyone may construct it.
#[derive(Clone, Copy, Debug)]
pub struct Portable;

unsafe impl Simd for Portable {
    type Vector = [f32; 4];
    const LANES: usize = 4;
    const PANEL_VECTORS: usize = 2;

    fn detect() -> Option<Self> {
        Some(Self)
    }
    #[inline(always)]
    fn vectorise<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }
    #[inline(always)]
    fn splat(self, value: f32) -> [f32; 4] {
        [value; 4]
    }
    #[inline(always)]
    unsafe fn load(self, from: *const f32) -> [f32; 4] {
        from.cast::<[f32; 4]>().read_unaligned()
    }
    #[inline(always)]
    unsafe fn store(self, to: *mut f32, value: [f32; 4]) {
        to.cast::<[f32; 4]>().write_unaligned(value);
    }
    #[inline(always)]
    fn add(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|lane| a[lane] + b[lane])
    }
    #[inline(always)]
    fn sub(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|lane| a[lane] - b[lane])
    }
    #[inline(always)]
    fn mul(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|lane| a[lane] * b[lane])
    }
    #[inline(always)]
    fn where_greater(self, a: [f32; 4], b: [f32; 4], value: [f32; 4]) -> [f32; 4] {
        from_fn(|lane| if a[lane] > b[lane] { value[lane] } else { 0.0 })
    }
    #[inline(always)]
    fn mul_add(self, a: [f32; 4], b: [f32; 4], c: [f32; 4]) -> [f32; 4] {
        from_fn(|lane| a[lane] * b[lane] + c[lane])
    }
    #[inline(always)]
    fn max(self, a: [f32; 4], b: [f32; 4]) -> [f32; 4] {
        from_fn(|lane| if a[lane] > b[lane] { a[lane] } else { b[lane] })
    }
    #[inline(always)]
    fn swap_lanes(self, value: [f32; 4], distance: usize) -> [f32; 4] {
        from_fn(|lane| value[lane ^ distance])
    }
}
