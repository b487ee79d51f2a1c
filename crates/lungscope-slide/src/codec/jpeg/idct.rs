//! The inverse DCT of sixteen blocks at once, in libjpeg's accurate integer arithmetic. With one block to a lane it
//! needs no transposition, and the same code suits every vector width.

use fearless_simd::{Level, Simd, dispatch, i32x16, prelude::*};

pub(super) const LANES: usize = 16;
/// Constants are fixed-point with this many fractional bits, and the first pass keeps two of them.
const FRACTION: u32 = 13;
const KEPT: u32 = 2;

/// The place along the zigzag of each frequency, by row and column.
static ZIGZAG: [[u8; 8]; 8] = [
    [0, 1, 5, 6, 14, 15, 27, 28],
    [2, 4, 7, 13, 16, 26, 29, 42],
    [3, 8, 12, 17, 25, 30, 41, 43],
    [9, 11, 18, 24, 31, 40, 44, 53],
    [10, 19, 23, 32, 39, 45, 52, 54],
    [20, 22, 33, 38, 46, 51, 55, 60],
    [21, 34, 37, 47, 50, 56, 59, 61],
    [35, 36, 48, 49, 57, 58, 62, 63],
];

/// The coefficients of sixteen blocks that lie side by side, by place along the zigzag. Only 64 rows are used; with
/// 256, any `u8` is a valid place.
#[derive(Clone)]
#[repr(align(64))]
pub(super) struct Batch([[i16; LANES]; 256]);

impl Batch {
    pub const EMPTY: Self = Self([[0; LANES]; 256]);

    #[inline(always)]
    pub fn set(&mut self, place: u8, lane: usize, value: i16) {
        self.0[usize::from(place)][lane % LANES] = value;
    }

    /// Writes each block as `size` pixels, from its lowest frequencies, to rows `stride` apart. Empties the batch.
    pub fn drain(&mut self, level: Level, quantisers: &[i32; 64], size: [usize; 2], out: &mut [u8], stride: usize) {
        macro_rules! sizes {
            ($([$width:literal, $height:literal]),*) => {
                match size {
                    $([$width, $height] => {
                        dispatch!(level, simd => self.transform::<_, $width, $height>(simd, quantisers, out, stride))
                    })*
                    _ => unreachable!("the header admits no other sampling"),
                }
            };
        }
        sizes!([8, 8], [8, 4], [4, 4], [4, 2], [2, 2], [2, 1], [1, 1]);
    }

    #[inline(always)]
    fn transform<S: Simd, const WIDTH: usize, const HEIGHT: usize>(
        &mut self,
        simd: S,
        quantisers: &[i32; 64],
        out: &mut [u8],
        stride: usize,
    ) {
        let zero = i32x16::splat(simd, 0);
        let mut rows = [[zero; WIDTH]; HEIGHT];
        for x in 0..WIDTH {
            let mut column = [zero; HEIGHT];
            for (value, places) in column.iter_mut().zip(&ZIGZAG) {
                let place = usize::from(places[x] % 64);
                let stored = std::mem::take(&mut self.0[place]);
                *value = i32x16::from_fn(
                    simd,
                    #[inline(always)]
                    |lane| stored[lane].into(),
                ) * quantisers[place];
            }
            inverse(&mut column, 1 << (FRACTION - KEPT - 1));
            for (row, value) in rows.iter_mut().zip(column) {
                row[x] = value >> (FRACTION - KEPT);
            }
        }
        if WIDTH * HEIGHT < 64 {
self.0[..64].fill([0; LANES]);
}
        const SHIFT: u32 = FRACTION + KEPT + 3;
        for (y, row) in rows.iter_mut().enumerate() {
            inverse(row, (128 << SHIFT) + (1 << (SHIFT - 1)));
            // Four pixels of a block make one word, so a row of words is already in the picture's order.
            let mut words = [zero; 2];
            for (x, &value) in row.iter().enumerate() {
                words[x / 4] |= (value >> SHIFT).max(0).min(255) << (8 * (x as u32 % 4));
            }
            let out = &mut out[y * stride..][..WIDTH * LANES];
            if WIDTH == 8 {
                let (left, right) = words[0].interleave(words[1]);
                left.to_bytes().store_slice(&mut out[..64]);
                right.to_bytes().store_slice(&mut out[64..]);
            } else {
                for (pixels, word) in out.chunks_exact_mut(WIDTH).zip(words[0].to_array()) {
                    pixels.copy_from_slice(&word.to_le_bytes()[..WIDTH.min(4)]);
                }
            }
        }
    }
}

/// The inverse DCT of 1, 2, 4 or 8 values, scaled by 2^[`FRACTION`], plus `bias` (Loeffler, Ligtenberg and Moschytz).
#[inline(always)]
fn inverse<S: Simd>(values: &mut [i32x16<S>], bias: i32) {
    match values {
        [a] => *a = (*a << FRACTION) + bias,
        [a, b] => [*a, *b] = inverse2(*a, *b, bias),
        [a, b, c, d] => [*a, *b, *c, *d] = inverse4([*a, *b, *c, *d], bias),
        _ => {
            let even = inverse4([values[0], values[2], values[4], values[6]], bias);
            let [a, b, c, d] = [values[7], values[5], values[3], values[1]];
            let shared = (a + b + c + d) * 9633;
            let (ad, bc) = ((a + d) * -7373, (b + c) * -20995);
            let (ac, bd) = ((a + c) * -16069 + shared, (b + d) * -3196 + shared);
            let odd = [d * 12299 + ad + bd, c * 25172 + bc + ac, b * 16819 + bc + bd, a * 2446 + ad + ac];
            for at in 0..4 {
                (values[at], values[7 - at]) = (even[at] + odd[at], even[at] - odd[at]);
            }
        }
    }
}

#[inline(always)]
fn inverse2<S: Simd>(a: i32x16<S>, b: i32x16<S>, bias: i32) -> [i32x16<S>; 2] {
    let (a, b) = ((a << FRACTION) + bias, b << FRACTION);
    [a + b, a - b]
}

#[inline(always)]
fn inverse4<S: Simd>([a, b, c, d]: [i32x16<S>; 4], bias: i32) -> [i32x16<S>; 4] {
    let even = inverse2(a, c, bias);
    let shared = (b + d) * 4433;
    let odd = [shared + b * 6270, shared + d * -15137];
    [even[0] + odd[0], even[1] + odd[1], even[1] - odd[1], even[0] - odd[0]]
}
