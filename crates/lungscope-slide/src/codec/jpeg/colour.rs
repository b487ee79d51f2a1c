//! Planes to RGB pixels, rounding as libjpeg does. The loops are written for the compiler to vectorise.

use fearless_simd::{Level, Simd, dispatch, prelude::*, u8x16};

use crate::pixels::{Pixels, Rgb};

/// One component's samples.
#[derive(Default)]
pub(super) struct Plane {
    width: usize,
    height: usize,
    pub stride: usize,
    pub samples: Vec<u8>,
}

impl Plane {
    pub fn reshape(&mut self, width: usize, height: usize, stride: usize) {
        (self.width, self.height, self.stride) = (width, height, stride);
        self.samples.resize(stride * height, 0);
    }

    #[inline(always)]
    fn row(&self, y: usize) -> &[u8] {
        &self.samples[y * self.stride..][..self.width]
    }

    /// Row `y` of a picture of `size`. A plane of half the width or height is enlarged by linear interpolation.
    #[inline(always)]
    fn full_row<'a>(&'a self, y: usize, size: [usize; 2], sums: &mut [u16], row: &'a mut [u8]) -> &'a [u8] {
        if self.width == size[0] {
            return self.row(y);
        }
        let (near, far, bias) = if self.height == size[1] {
            (y, y, [4, 8])
        } else {
            (
                y / 2,
                if y.is_multiple_of(2) { (y / 2).saturating_sub(1) } else { (y / 2 + 1).min(self.height - 1) },
                [8, 7],
            )
        };
        for (sum, (&near, &far)) in sums[1..].iter_mut().zip(self.row(near).iter().zip(self.row(far))) {
            *sum = 3 * u16::from(near) + u16::from(far);
        }
        (sums[0], sums[self.width + 1]) = (sums[1], sums[self.width]);
        let neighbours = sums.iter().zip(&sums[1..]).zip(&sums[2..]);
        for (pair, ((left, middle), right)) in row.as_chunks_mut::<2>().0.iter_mut().zip(neighbours) {
            *pair = (((3 * middle + left + bias[0]) >> 4) | ((3 * middle + right + bias[1]) >> 4) << 8).to_le_bytes();
        }
        row
    }
}

/// Fills `out` from one grey plane or three colour planes.
pub(super) fn merge(planes: &[Plane], rgb_coded: bool, out: &mut Pixels) {
    let (planes, ycbcr) = match planes {
        [a, b, c] => ([a, b, c], !rgb_coded),
        _ => ([&planes[0]; 3], false),
    };
    dispatch!(Level::new(), simd => merge_rows(simd, planes, ycbcr, out));
}

#[inline(always)]
fn merge_rows<S: Simd>(simd: S, planes: [&Plane; 3], ycbcr: bool, out: &mut Pixels) {
    let size = [out.width, out.height];
    let mut sums = vec![0; size[0] / 2 + 2];
    let [mut second, mut third, mut red, mut green, mut blue] = std::array::from_fn(|_| vec![0; size[0]]);
    for (y, pixels) in out.rgb.chunks_exact_mut(size[0]).enumerate() {
        let second = planes[1].full_row(y, size, &mut sums, &mut second);
        let third = planes[2].full_row(y, size, &mut sums, &mut third);
        let mut rows = [planes[0].row(y), second, third];
        if ycbcr {
            convert(rows, &mut red, &mut green, &mut blue);
            rows = [&red, &green, &blue];
        }
        interleave(simd, rows, pixels);
    }
}

#[inline(always)]
fn convert([y, cb, cr]: [&[u8]; 3], red: &mut [u8], green: &mut [u8], blue: &mut [u8]) {
    for (((r, g), b), ((&y, &cb), &cr)) in red.iter_mut().zip(green).zip(blue).zip(y.iter().zip(cb).zip(cr)) {
        [*r, *g, *b] = ycbcr_to_rgb([y, cb, cr]);
    }
}

/// For each channel, where its sixteen samples go in sixteen pixels; the other bytes become zero.
const SPREAD: [[u8; 48]; 3] = {
    let (mut spread, mut byte) = ([[0x80; 48]; 3], 0);
    while byte < 48 {
        spread[byte % 3][byte] = (byte / 3) as u8;
        byte += 1;
    }
    spread
};

#[inline(always)]
fn interleave<S: Simd>(simd: S, rows: [&[u8]; 3], pixels: &mut [Rgb]) {
    let whole = pixels.len() - pixels.len() % 16;
    let samples = rows[0].chunks_exact(16).zip(rows[1].chunks_exact(16)).zip(rows[2].chunks_exact(16));
    for (bytes, ((r, g), b)) in pixels.as_flattened_mut().chunks_exact_mut(48).zip(samples) {
        for at in [0, 16, 32] {
            let mut vector = u8x16::splat(simd, 0);
            for (channel, spread) in [r, g, b].into_iter().zip(&SPREAD) {
                let places = u8x16::from_slice(simd, &spread[at..at + 16]);
                vector |= u8x16::from_slice(simd, channel).swizzle_dyn_precise(places);
            }
            vector.store_slice(&mut bytes[at..at + 16]);
        }
    }
    for (at, pixel) in pixels.iter_mut().enumerate().skip(whole) {
        *pixel = [rows[0][at], rows[1][at], rows[2][at]];
    }
}

/// The JFIF transform, in 16-bit fixed point.
#[inline(always)]
pub(crate) fn ycbcr_to_rgb([y, cb, cr]: Rgb) -> Rgb {
    let (cb, cr) = (i32::from(cb) - 128, i32::from(cr) - 128);
    let add = |chroma: i32| (i16::from(y) + ((chroma + (1 << 15)) >> 16) as i16).clamp(0, 255) as u8;
    [add(91_881 * cr), add(-22_554 * cb - 46_802 * cr), add(116_130 * cb)]
}
