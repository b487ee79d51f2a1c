//! A small picture of the whole slide.

use std::sync::Mutex;

use image::RgbImage;
use rayon::prelude::*;

use crate::level::{Rect, View};
use crate::pixels::{Pixels, WHITE};
use crate::region::RegionReader;
use crate::resample::Resampler;
use crate::{Slide, SlideError};

/// The overview is made of pieces of about this many source pixels a side, so that no level is held whole.
const PIECE: f64 = 1024.0;

impl Slide {
    /// The whole scanned area, at most `max_side` pixels wide and high and never enlarged. It comes from the pyramid,
    /// never from the label or macro image. Unreadable stored tiles are grey.
    ///
    /// Fails if the file cannot be read.
    pub fn overview(&self, max_side: u32) -> Result<RgbImage, SlideError> {
        let full = [self.info().width, self.info().height].map(f64::from);
        let downsample = (full[0].max(full[1]) / f64::from(max_side.max(1))).max(1.0);
        let size = full.map(|side| ((side / downsample).round() as u32).max(1));
        let view = View::coarsest(&self.levels, downsample);
        let source = view.bounds(&self.levels).size;
        let step = ((PIECE * view.downsample / downsample) as usize).max(1);
        let whole = Rect { origin: [0, 0], size };
        let pieces: Vec<Rect> = (0..size[1])
            .step_by(step)
            .flat_map(|y| (0..size[0]).step_by(step).map(move |x| Rect { origin: [x, y], size: [step as u32; 2] }))
            .filter_map(|piece| piece.overlap(&whole))
            .collect();
        let to_source = |corner: [u32; 2]| {
            [0, 1]
                .map(|axis| (f64::from(corner[axis]) * f64::from(source[axis]) / f64::from(size[axis])).round() as u32)
        };

        let mut picture = Pixels::default();
        picture.fill(size[0] as usize, size[1] as usize, WHITE);
        let shared = Mutex::new(&mut picture);
        pieces.par_iter().try_for_each_init(
            || (RegionReader::new(self, view), Resampler::default()),
            |(reader, resampler), piece| {
                let (origin, end) = (to_source(piece.origin), to_source(piece.end()));
                let region =
                    reader.read(Rect { origin, size: [0, 1].map(|axis| (end[axis] - origin[axis]).max(1)) })?;
                let small = resampler.resize(region.pixels, piece.size);
                let mut picture = shared.lock().expect("pasting does not panic");
                picture.paste(piece.offset_in(&whole), small, [0, 0], [small.width, small.height]);
                Ok::<_, SlideError>(())
            },
        )?;
        Ok(RgbImage::from_raw(size[0], size[1], picture.rgb.into_flattened()).expect("the buffer fits its size"))
    }
}
