//! Antialiased bilinear resampling, as Pillow's.

use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};

use fearless_simd::{Level, dispatch};

use crate::pixels::Pixels;

/// One thread's buffers for resampling.
#[derive(Default)]
pub(crate) struct Resampler {
    resizer: Resizer,
    output: Pixels,
}

impl Resampler {
    /// `source` at another size, or itself if it has that size.
    pub fn resize<'a>(&'a mut self, source: &'a Pixels, [width, height]: [u32; 2]) -> &'a Pixels {
        if [source.width, source.height] == [width as usize, height as usize] {
            return source;
        }
        if [source.width, source.height] == [2 * width as usize, 2 * height as usize] && width.min(height) > 1 {
            self.output.reshape(width as usize, height as usize);
            dispatch!(Level::new(), _ => halve(source, &mut self.output));
            return &self.output;
        }
        self.resize_part(source, [[0.0; 2], [source.width as f64, source.height as f64]], [width, height])
    }

    /// What lies between two corners of `source`, in fractions of its pixels, at another size.
    pub fn resize_part(&mut self, source: &Pixels, [start, end]: [[f64; 2]; 2], [width, height]: [u32; 2]) -> &Pixels {
        self.output.reshape(width as usize, height as usize);
        let from = ImageRef::new(source.width as u32, source.height as u32, source.rgb.as_flattened(), PixelType::U8x3);
        let to = Image::from_slice_u8(width, height, self.output.rgb.as_flattened_mut(), PixelType::U8x3);
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
        let options = options.crop(start[0], start[1], end[0] - start[0], end[1] - start[1]);
        self.resizer
            .resize(&from.expect("the buffer fits its size"), &mut to.expect("the buffer fits its size"), &options)
            .expect("both pictures are RGB");
        &self.output
    }

    /// Makes a tile that JPEG 2000 decoded at half size match one that was halved by bilinear resampling. The wavelet's
    /// output is sharper and is shifted by half a source pixel, and both would change an encoder's features. A filter
    /// with weights 3 and 1 corrects both. Tiles that are resampled further do not need it.
    pub fn recentre(&mut self, source: &Pixels) -> &Pixels {
        self.output.reshape(source.width, source.height);
        for (y, out) in self.output.rgb.chunks_exact_mut(source.width).enumerate() {
            let [row, below] = [y, (y + 1).min(source.height - 1)].map(|y| &source.rgb[y * source.width..]);
            for (x, pixel) in out.iter_mut().enumerate() {
                let down = |x: usize, channel: usize| 3 * u16::from(row[x][channel]) + u16::from(below[x][channel]);
                let right = (x + 1).min(source.width - 1);
                *pixel = [0, 1, 2].map(|channel| ((3 * down(x, channel) + down(right, channel) + 8) / 16) as u8);
            }
        }
        &self.output
    }
}

/// Exactly half size, as from 40× to 20×. Every pixel then has the weights 1 3 3 1, so whole rows vectorise.
#[inline(always)]
fn halve(source: &Pixels, out: &mut Pixels) {
    let length = 3 * source.width;
    let row = |y: usize| &source.rgb.as_flattened()[y * length..][..length];
    let mut down = vec![0; length];
    let mut across = vec![0; length];
    for (y, out) in out.rgb.chunks_exact_mut(source.width / 2).enumerate() {
        match 2 * y {
            0 => mix_edge([row(0), row(1), row(2)], &mut down),
            y if y + 2 == source.height => mix_edge([row(y + 1), row(y), row(y - 1)], &mut down),
            y => mix([row(y - 1), row(y), row(y + 1), row(y + 2)], &mut down),
        }
        mix_edge([&down, &down[3..], &down[6..]], &mut across[..3]);
        mix([&down, &down[3..], &down[6..], &down[9..]], &mut across[3..]);
        mix_edge([&down[length - 3..], &down[length - 6..], &down[length - 9..]], &mut across[length - 6..]);
        for (pixel, &[r, g, b, ..]) in out.iter_mut().zip(across.as_chunks::<6>().0) {
            *pixel = [r, g, b];
        }
    }
}

#[inline(always)]
fn mix([a, b, c, d]: [&[u8]; 4], out: &mut [u8]) {
    for (out, (((&a, &b), &c), &d)) in out.iter_mut().zip(a.iter().zip(b).zip(c).zip(d)) {
        *out = ((u16::from(a) + 3 * (u16::from(b) + u16::from(c)) + u16::from(d) + 4) / 8) as u8;
    }
}

/// At an edge the outer weight falls away. The outermost row comes first.
#[inline(always)]
fn mix_edge([a, b, c]: [&[u8]; 3], out: &mut [u8]) {
    for (out, ((&a, &b), &c)) in out.iter_mut().zip(a.iter().zip(b).zip(c)) {
        *out = ((3 * (u16::from(a) + u16::from(b)) + u16::from(c) + 3) / 7) as u8;
    }
}
