//! A small picture of the whole slide.

use std::collections::VecDeque;
use std::sync::Mutex;
use std::time::Instant;

use image::RgbImage;

use crate::level::{LevelView, Rect};
use crate::pixels::{Pixels, Rgb, WHITE};
use crate::region::RegionReader;
use crate::resample::Resampler;
use crate::{Slide, SlideError, connectivity, even_sampling};

/// The overview is made of pieces of about this many source pixels a side, so that no level is held whole.
const PIECE: u32 = 1024;
/// This many pieces are read even after the deadline. With a pyramid that is usually all of them.
const MIN_PIECES: usize = 16;

impl Slide {
    /// The whole scanned area, at most `max_side` pixels wide and high and never enlarged. It comes from the pyramid,
    /// never from the label or macro image. Unreadable stored tiles are grey.
    ///
    /// Fails if the file cannot be read.
    pub fn overview(&self, max_side: u32) -> Result<RgbImage, SlideError> {
        self.draw_overview(max_side, None)
    }

    /// As [`Slide::overview`], but parts not read by the deadline take the mean colour of the nearest that was. That
    /// matters only for a large slide without a pyramid.
    pub fn overview_until(&self, max_side: u32, deadline: Instant) -> Result<RgbImage, SlideError> {
        self.draw_overview(max_side, Some(deadline))
    }

    fn draw_overview(&self, max_side: u32, deadline: Option<Instant>) -> Result<RgbImage, SlideError> {
        let full = [self.info().width, self.info().height].map(f64::from);
        let downsample = (full[0].max(full[1]) / f64::from(max_side.max(1))).max(1.0);
        let size = full.map(|side| ((side / downsample).round() as u32).max(1));
        let view = LevelView::coarsest(&self.levels, downsample);
        let source = view.bounds(&self.levels).size;
        let to_source = |corner: [u32; 2]| {
            [0, 1]
                .map(|axis| (f64::from(corner[axis]) * f64::from(source[axis]) / f64::from(size[axis])).round() as u32)
        };
        // Small pieces sample the slide more evenly, and large ones decode fewer stored tiles twice.
        let side = if deadline.is_some() { PIECE / view.shrink } else { PIECE };
        let step = ((f64::from(side) * view.downsample / downsample) as u32).max(1);
        let whole = Rect { origin: [0, 0], size };
        let pieces = size.map(|side| side.div_ceil(step) as usize);
        let piece = |at: [usize; 2]| {
            let rect = Rect { origin: at.map(|index| index as u32 * step), size: [step; 2] };
            rect.overlap(&whole).expect("every piece starts inside the picture")
        };

        let mut picture = Pixels::default();
        let mut colours = vec![None; pieces[0] * pieces[1]];
        picture.fill(size[0] as usize, size[1] as usize, WHITE);
        let shared = Mutex::new((&mut picture, &mut colours));
        let state = || (RegionReader::new(self, view), Resampler::default());
        even_sampling::for_each_until(pieces, deadline, MIN_PIECES, state, |(reader, resampler), at| {
            let piece = piece(at);
            let origin = to_source(piece.origin);
            let end = to_source(piece.end());
            let region = reader.read(Rect { origin, size: [0, 1].map(|axis| (end[axis] - origin[axis]).max(1)) })?;
            let small = resampler.resize(region.pixels, piece.size);
            let (picture, colours) = &mut *shared.lock().expect("pasting does not panic");
            picture.paste(piece.offset_in(&whole), small, [0, 0], [small.width, small.height]);
            colours[at[1] * pieces[0] + at[0]] = Some(mean(small));
            Ok(())
        })?;

        let mut uniform = Pixels::default();
        for (index, colour) in nearest_colours(colours, pieces) {
            let piece = piece([index % pieces[0], index / pieces[0]]);
            uniform.fill(piece.size[0] as usize, piece.size[1] as usize, colour);
            picture.paste(piece.offset_in(&whole), &uniform, [0, 0], [uniform.width, uniform.height]);
        }
        Ok(picture.into_image())
    }
}

/// For each piece that was not read, its index and the colour of the nearest that was, by breadth-first search.
fn nearest_colours(mut colours: Vec<Option<Rgb>>, grid_size: [usize; 2]) -> Vec<(usize, Rgb)> {
    let mut queue: VecDeque<_> = (0..).zip(&colours).filter_map(|(index, &colour)| Some((index, colour?))).collect();
    let mut filled = Vec::new();
    while let Some((index, colour)) = queue.pop_front() {
        for neighbour in connectivity::neighbourhood(index, grid_size) {
            if colours[neighbour].is_none() {
                colours[neighbour] = Some(colour);
                queue.push_back((neighbour, colour));
                filled.push((neighbour, colour));
            }
        }
    }
    filled
}

fn mean(pixels: &Pixels) -> Rgb {
    let total = |channel: usize| pixels.rgb.iter().map(|pixel| usize::from(pixel[channel])).sum::<usize>();
    [0, 1, 2].map(|channel| (total(channel) / pixels.rgb.len()) as u8)
}
