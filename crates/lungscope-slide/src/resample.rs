//! Antialiased bilinear resampling, as Pillow's.

use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};

use fearless_simd::{Level, dispatch};

use crate::pixels::Pixels;

/// How a codec halves a tile. Either way it leaves out the finest frequencies, which is sharper than bilinear
/// resampling, and an encoder notices that. Further resampling hides it; at exactly half size it must be made up.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Halving {
    /// Each pixel is centred on the two that it stands for, as in JPEG.
    Centred,
    /// Each pixel is centred on the first of the two, as in JPEG 2000.
    OnEvenPixels,
}

impl Halving {
    /// Weights in 256ths for a pixel and its neighbours, with the centre and spread of bilinear's 1 3 3 1.
    fn weights(self) -> [u16; 3] {
        match self {
            Self::Centred => [26, 204, 26],
            Self::OnEvenPixels => [0, 192, 64],
        }
    }
}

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
        self.output.reshape(width as usize, height as usize);
        let from = ImageRef::new(source.width as u32, source.height as u32, source.rgb.as_flattened(), PixelType::U8x3);
        let to = Image::from_slice_u8(width, height, self.output.rgb.as_flattened_mut(), PixelType::U8x3);
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
        self.resizer
            .resize(&from.expect("the buffer fits its size"), &mut to.expect("the buffer fits its size"), &options)
            .expect("both pictures are RGB");
        &self.output
    }

    /// What bilinear resampling would have made of the picture that a codec halved into `source`.
    pub fn soften(&mut self, source: &Pixels, halving: Halving) -> &Pixels {
        self.output.reshape(source.width, source.height);
        dispatch!(Level::new(), _ => convolve(source, halving.weights(), &mut self.output));
        &self.output
    }
}

/// Applies three weights down and across, repeating the edge.
#[inline(always)]
fn convolve(source: &Pixels, weights: [u16; 3], out: &mut Pixels) {
    let length = 3 * source.width;
    let row = |y: usize| &source.rgb.as_flattened()[y.min(source.height - 1) * length..][..length];
    let mut padded = vec![0; length + 6];
    for (y, out) in out.rgb.as_flattened_mut().chunks_exact_mut(length).enumerate() {
        mix([row(y.saturating_sub(1)), row(y), row(y + 1)], weights, &mut padded[3..]);
        padded.copy_within(3..6, 0);
        padded.copy_within(length..length + 3, length + 3);
        mix([&padded, &padded[3..], &padded[6..]], weights, out);
    }
}

#[inline(always)]
fn mix([before, middle, after]: [&[u8]; 3], weights: [u16; 3], out: &mut [u8]) {
    for (out, ((&a, &b), &c)) in out.iter_mut().zip(before.iter().zip(middle).zip(after)) {
        *out = ((u16::from(a) * weights[0] + u16::from(b) * weights[1] + u16::from(c) * weights[2] + 128) >> 8) as u8;
    }
}
