//! Antialiased bilinear resampling, as Pillow's.

use fast_image_resize::images::{Image, ImageRef};
use fast_image_resize::{FilterType, PixelType, ResizeAlg, ResizeOptions, Resizer};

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
        self.output.reshape(width as usize, height as usize);
        let from = ImageRef::new(source.width as u32, source.height as u32, source.rgb.as_flattened(), PixelType::U8x3);
        let to = Image::from_slice_u8(width, height, self.output.rgb.as_flattened_mut(), PixelType::U8x3);
        let options = ResizeOptions::new().resize_alg(ResizeAlg::Convolution(FilterType::Bilinear));
        self.resizer
            .resize(&from.expect("the buffer fits its size"), &mut to.expect("the buffer fits its size"), &options)
            .expect("both pictures are RGB");
        &self.output
    }
}
