//! A rectangle of decoded pixels.

use image::RgbImage;

pub(crate) type Rgb = [u8; 3];

/// What shows where nothing was scanned, and through transparent pixels.
pub(crate) const WHITE: Rgb = [255; 3];

/// The JFIF transform, in 16-bit fixed point.
fn ycbcr_to_rgb([y, cb, cr]: Rgb) -> Rgb {
    let cb = i32::from(cb) - 128;
    let cr = i32::from(cr) - 128;
    let add = |chroma: i32| (i32::from(y) + ((chroma + (1 << 15)) >> 16)).clamp(0, 255) as u8;
    [add(91_881 * cr), add(-22_554 * cb - 46_802 * cr), add(116_130 * cb)]
}

/// RGB pixels, row by row. The buffers are reused from one picture to the next.
#[derive(Default, Clone)]
pub(crate) struct Pixels {
    pub width: usize,
    pub height: usize,
    pub rgb: Vec<Rgb>,
    /// Which pixels were mostly transparent. Empty when the source has no alpha.
    pub transparent: Vec<bool>,
}

impl Pixels {
    /// Sets the size, leaving the colours for the caller to overwrite.
    pub fn reshape(&mut self, width: usize, height: usize) {
        self.width = width;
        self.height = height;
        self.rgb.resize(width * height, WHITE);
        self.transparent.clear();
    }

    pub fn fill(&mut self, width: usize, height: usize, colour: Rgb) {
        self.reshape(width, height);
        self.rgb.fill(colour);
    }

    pub fn convert_from_ycbcr(&mut self) {
        self.rgb.iter_mut().for_each(|pixel| *pixel = ycbcr_to_rgb(*pixel));
    }

    pub fn into_image(self) -> RgbImage {
        RgbImage::from_raw(self.width as u32, self.height as u32, self.rgb.into_flattened())
            .expect("the buffer fits its size")
    }

    /// Takes interleaved grey or RGB samples, each with or without alpha, and lays them on white.
    pub fn set_samples(&mut self, width: usize, height: usize, samples: &[u8], channels: usize, premultiplied: bool) {
        self.reshape(width, height);
        if channels == 3 {
            return self.rgb.as_flattened_mut().copy_from_slice(samples);
        }
        if channels == 1 {
            return self.rgb.iter_mut().zip(samples).for_each(|(pixel, &grey)| *pixel = [grey; 3]);
        }
        for (pixel, sample) in self.rgb.iter_mut().zip(samples.chunks_exact(channels)) {
            let colour = if channels == 2 { [sample[0]; 3] } else { [sample[0], sample[1], sample[2]] };
            let alpha = sample[channels - 1];
            let weight = if premultiplied { 255 } else { u16::from(alpha) };
            *pixel = colour.map(|value| (((u16::from(value) * weight + 127) / 255) as u8).saturating_add(!alpha));
            self.transparent.push(alpha < 128);
        }
    }

    /// Copies a rectangle of `size` from `from` in `source` to `to` here.
    pub fn paste(&mut self, to: [usize; 2], source: &Self, from: [usize; 2], size: [usize; 2]) {
        if !source.transparent.is_empty() {
            self.transparent.resize(self.rgb.len(), false);
        }
        for row in 0..size[1] {
            let to = (to[1] + row) * self.width + to[0];
            let from = (from[1] + row) * source.width + from[0];
            self.rgb[to..][..size[0]].copy_from_slice(&source.rgb[from..][..size[0]]);
            if !source.transparent.is_empty() {
                self.transparent[to..][..size[0]].copy_from_slice(&source.transparent[from..][..size[0]]);
            }
        }
    }

    /// Averages squares of `factor` pixels a side, in place. `factor` is at most 16 and divides both sides.
    pub fn shrink(&mut self, factor: usize) {
        match factor {
            1 => {}
            // This is the usual factor, and the loop is far quicker when it is known at compile time.
            2 => self.shrink_by(2),
            _ => self.shrink_by(factor),
        }
    }

    #[inline(always)]
    fn shrink_by(&mut self, factor: usize) {
        let width = self.width / factor;
        let height = self.height / factor;
        let area = (factor * factor) as u16;
        let mut columns = vec![[0u16; 3]; self.width];
        for y in 0..height {
            columns.fill([0; 3]);
            for row in self.rgb[y * factor * self.width..].chunks_exact(self.width).take(factor) {
                for (sum, &value) in columns.as_flattened_mut().iter_mut().zip(row.as_flattened()) {
                    *sum += u16::from(value);
                }
            }
            for (x, square) in columns.chunks_exact(factor).enumerate() {
                let mean = |channel: usize| (square.iter().map(|sum| sum[channel]).sum::<u16>() + area / 2) / area;
                self.rgb[y * width + x] = [0, 1, 2].map(|channel| mean(channel) as u8);
                if !self.transparent.is_empty() {
                    self.transparent[y * width + x] = self.transparent[(y * self.width + x) * factor];
                }
            }
        }
        self.width = width;
        self.height = height;
        self.rgb.truncate(width * height);
        self.transparent.truncate(width * height);
    }
}
