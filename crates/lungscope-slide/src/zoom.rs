//! Any rectangle of a slide at any size, for a viewer.

use std::sync::Mutex;

use image::RgbImage;
use rayon::prelude::*;

use crate::level::{Decoded, LevelView, Rect};
use crate::pixels::{Pixels, WHITE};
use crate::region::{DecodedRect, RegionReader};
use crate::resample::Resampler;
use crate::{Slide, SlideError, SlideProblem};

const MAX_OUTPUT_SIDE: u32 = 4096;
/// A region is made of pieces of about this many source pixels a side, so that no level is held whole.
const PIECE: f64 = 1024.0;
/// A level this much coarser than asked for still serves, since scanners round their sizes.
const SLACK: f64 = 1.02;

impl Slide {
    /// The level-0 rectangle of `size` whose top left is `origin`, as a picture of `output` pixels, from the coarsest
    /// level that is fine enough. The rectangle may reach past the slide, where it is white; unreadable stored tiles
    /// are grey. Calls from any threads share the slide's 32 MB of recently decoded tiles.
    ///
    /// Fails if the file cannot be read, if a size is zero, if `output` is over 4,096 px a side, or if one of its
    /// pixels would span tens of thousands of the coarsest level's.
    pub fn read_region(&self, origin: [u32; 2], size: [u32; 2], output: [u32; 2]) -> Result<RgbImage, SlideError> {
        let fits = |axis: usize| {
            (1..=MAX_OUTPUT_SIDE).contains(&output[axis])
                && (1..=(1 << 22)).contains(&size[axis])
                && origin[axis] <= 1 << 22
        };
        if !(0..2).all(fits) {
            return Err(self.error(SlideProblem::BadRegion));
        }
        let reduction = [0, 1].map(|axis| f64::from(size[axis]) / f64::from(output[axis]));
        let view = LevelView::coarsest(&self.levels, reduction[0].min(reduction[1]) * SLACK);
        let step = reduction.map(|reduction| reduction / view.downsample);
        let side = step.map(|step| (PIECE / step).max(1.0) as u32);
        let whole = Rect { origin: [0, 0], size: output };
        let corners = |axis: usize| (0..output[axis]).step_by(side[axis] as usize);
        let pieces: Vec<Rect> = corners(1)
            .flat_map(|y| corners(0).filter_map(move |x| Rect { origin: [x, y], size: side }.overlap(&whole)))
            .collect();

        let mut picture = Pixels::default();
        picture.fill(output[0] as usize, output[1] as usize, WHITE);
        let shared = Mutex::new(&mut picture);
        let draw = |piece: &Rect| {
            let place = |axis: usize, at: u32| f64::from(origin[axis]) / view.downsample + f64::from(at) * step[axis];
            let [start, end] = [piece.origin, piece.end()].map(|at| [0, 1].map(|axis| place(axis, at[axis])));
            self.draw(view, [start, end], piece.size, |pixels| {
                let mut picture = shared.lock().expect("pasting does not panic");
                picture.paste(piece.offset_in(&whole), pixels, [0, 0], [pixels.width, pixels.height]);
            })
            .map(drop)
        };
        match &pieces[..] {
            [piece] => draw(piece)?,
            _ => pieces.par_iter().try_for_each(draw)?,
        }
        Ok(picture.into_image())
    }

    /// Resamples what lies between two corners, in level-0 pixels, to `size`, and pastes it at an offset in a picture.
    pub(crate) fn draw_into(
        &self,
        view: LevelView,
        corners: [[f64; 2]; 2],
        size: [u32; 2],
        (picture, offset): (&mut Pixels, [usize; 2]),
    ) -> Result<Decoded, SlideError> {
        let corners = corners.map(|corner| corner.map(|place| place / view.downsample));
        let paste = |pixels: &Pixels| picture.paste(offset, pixels, [0, 0], [pixels.width, pixels.height]);
        match self.draw(view, corners, size, paste) {
            Err(SlideError { problem: SlideProblem::BadRegion, .. }) => {
                Ok(Err("no level is coarse enough to draw it".into()))
            }
            drawn => drawn,
        }
    }

    /// Resamples what lies between two corners, in fractions of the view's pixels, and hands it to `take`. Unreadable
    /// stored tiles are drawn grey, and the inner error tells of them.
    fn draw(
        &self,
        view: LevelView,
        [start, end]: [[f64; 2]; 2],
        output: [u32; 2],
        take: impl FnOnce(&Pixels),
    ) -> Result<Decoded, SlideError> {
        let full = [self.info().width, self.info().height].map(|side| f64::from(side) / view.downsample);
        if (0..2).any(|axis| start[axis] >= full[axis]) {
            return Ok(Ok(()));
        }
        let bounds = view.bounds(&self.levels).size;
        let step = [0, 1].map(|axis| (end[axis] - start[axis]) / f64::from(output[axis]));
        let as_stored = (0..2).all(|axis| step[axis] == 1.0 && start[axis].fract() == 0.0);
        // The filter reaches past the corners, or neighbouring regions would show a seam.
        let margin = step.map(|step| if as_stored { 0.0 } else { step.max(1.0) / 2.0 });
        let origin = [0, 1].map(|axis| (start[axis] - margin[axis]) as u32);
        let size = [0, 1].map(|axis| {
            let reach = ((end[axis] + margin[axis]).ceil() as u32).min(bounds[axis]);
            reach.max(end[axis].ceil() as u32) - origin[axis]
        });
        if size.iter().any(|&side| side > MAX_OUTPUT_SIDE) {
            return Err(self.error(SlideProblem::BadRegion));
        }
        let mut reader = RegionReader::sharing(self, view);
        let DecodedRect { pixels: source, damage } = reader.read(Rect { origin, size })?;
        if as_stored {
            take(source);
        } else {
            let inside = |corner: [f64; 2]| [0, 1].map(|axis| corner[axis] - f64::from(origin[axis]));
            take(Resampler::default().resize_part(source, [inside(start), inside(end)], output));
        }
        Ok(damage.first().map_or(Ok(()), |(_, cause)| Err(cause.clone())))
    }
}
