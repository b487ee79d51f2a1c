//! Planes to RGB pixels, rounding as libjpeg does. The loops are written for the compiler to vectorise.

use fearless_simd::{Level, dispatch};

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
            (y / 2, if y % 2 == 0 { (y / 2).saturating_sub(1) } else { (y / 2 + 1).min(self.height - 1) }, [8, 7])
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
    match planes {
        [a, b, c] if rgb_coded => dispatch!(Level::new(), _ => merge_rows::<false>([a, b, c], out)),
        [y, cb, cr] => dispatch!(Level::new(), _ => merge_rows::<true>([y, cb, cr], out)),
        _ => merge_rows::<false>([&planes[0]; 3], out),
    }
}

#[inline(always)]
fn merge_rows<const YCBCR: bool>(planes: [&Plane; 3], out: &mut Pixels) {
    let size = [out.width, out.height];
    let (mut sums, mut second, mut third) = (vec![0; size[0] / 2 + 2], vec![0; size[0]], vec![0; size[0]]);
    for (y, row) in out.rgb.chunks_exact_mut(size[0]).enumerate() {
        let second = planes[1].full_row(y, size, &mut sums, &mut second);
        let third = planes[2].full_row(y, size, &mut sums, &mut third);
        for (pixel, ((&a, &b), &c)) in row.iter_mut().zip(planes[0].row(y).iter().zip(second).zip(third)) {
            *pixel = if YCBCR { ycbcr_to_rgb([a, b, c]) } else { [a, b, c] };
        }
    }
}

/// The JFIF transform, in 16-bit fixed point.
#[inline(always)]
pub(crate) fn ycbcr_to_rgb([y, cb, cr]: Rgb) -> Rgb {
    let (cb, cr) = (i32::from(cb) - 128, i32::from(cr) - 128);
    let add = |chroma: i32| (i16::from(y) + ((chroma + (1 << 15)) >> 16) as i16).clamp(0, 255) as u8;
    [add(91_881 * cr), add(-22_554 * cb - 46_802 * cr), add(116_130 * cb)]
}
