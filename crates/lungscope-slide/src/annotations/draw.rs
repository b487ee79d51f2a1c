//! Draws annotations on the preview of a slide's tiles.

use image::{Rgb, RgbImage, imageops};

use super::Annotations;
use crate::Slide;
use crate::tiles::preview::{LEGEND_WIDTH, LINE, MARGIN, PAGE_COLOUR, SWATCH, blend, draw_text};

/// Colours that stay apart for colour-blind readers, and apart from the green of kept tiles.
const CLASS_COLOURS: [[u8; 3]; 6] =
    [[0, 68, 170], [213, 94, 0], [0, 0, 0], [0, 180, 230], [190, 160, 0], [170, 0, 120]];
const NO_CLASS: [u8; 3] = [130; 3];
const LEGEND_LETTERS: usize = 28;

impl Annotations {
    /// [`TileCounts::preview`](crate::TileCounts::preview)'s picture of `slide` with the annotations on it, each in the
    /// colour of its class and named in the legend. `region_classes` has for each region a place in `class_names`.
    pub fn draw_on(
        &self,
        preview: &RgbImage,
        slide: &Slide,
        region_classes: &[Option<usize>],
        class_names: &[String],
    ) -> RgbImage {
        let colour = |class: Option<usize>| class.map_or(NO_CLASS, |class| CLASS_COLOURS[class % CLASS_COLOURS.len()]);
        let mut entries: Vec<_> = (0..class_names.len()).map(Some).chain([None]).collect();
        entries.retain(|class| region_classes.contains(class));

        let width = preview.width().saturating_sub(LEGEND_WIDTH);
        let is_blank = |y: &u32| (width..preview.width()).all(|x| preview.get_pixel(x, *y).0 == PAGE_COLOUR);
        let legend_top = (0..preview.height()).rev().find(|y| !is_blank(y)).unwrap_or(0) + LINE;
        let height = preview.height().max(legend_top + LINE * (entries.len() as u32 + 1) + MARGIN);
        let mut picture = RgbImage::from_pixel(preview.width(), height, Rgb(PAGE_COLOUR));
        imageops::replace(&mut picture, preview, 0, 0);

        let scale = f64::from(width) / f64::from(slide.info().width);
        let size = [f64::from(width), f64::from(slide.info().height) * scale];
        // A white rim under every line keeps it visible on dark tissue.
        for (radius, rim) in [(2, Some(PAGE_COLOUR)), (1, None)] {
            for (region, &class) in self.regions.iter().zip(region_classes) {
                let edges = region.rings().flat_map(|ring| ring.points().windows(2));
                let edges = edges.map(|edge| [edge[0], edge[1]].map(|point| point.map(|at| at * scale)));
                let mut pixels: Vec<_> = edges.flat_map(|edge| pixels_along(edge, size)).collect();
                pixels.dedup();
                for pixel in pixels {
                    draw_dot(&mut picture, pixel, radius, rim.unwrap_or(colour(class)), width);
                }
            }
        }

        let left = width + MARGIN;
        draw_text(&mut picture, left, legend_top, if entries.is_empty() { "no annotations" } else { "annotations" });
        for (class, top) in entries.into_iter().zip((legend_top + LINE..).step_by(LINE as usize)) {
            for (x, y) in (0..SWATCH).flat_map(|x| (8..12).map(move |y| (x, y))) {
                blend(&mut picture, left + x, top + y, colour(class), 1.0);
            }
            let name = class.map_or("no class", |class| &class_names[class]);
            draw_text(&mut picture, left + LINE, top, &format!("{name:.LEGEND_LETTERS$}"));
        }
        picture
    }
}

/// A square dot, clipped at column `right` so that it stays out of the legend.
fn draw_dot(picture: &mut RgbImage, [x, y]: [u32; 2], radius: u32, colour: [u8; 3], right: u32) {
    for y in y.saturating_sub(radius)..=y + radius {
        for x in x.saturating_sub(radius)..right.min(x + radius + 1) {
            blend(picture, x, y, colour, 1.0);
        }
    }
}

/// The pixels of an edge that fall within a picture of `size`.
fn pixels_along([from, to]: [[f64; 2]; 2], size: [f64; 2]) -> impl Iterator<Item = [u32; 2]> {
    let long = usize::from((to[1] - from[1]).abs() > (to[0] - from[0]).abs());
    let low = from[long].min(to[long]);
    let high = from[long].max(to[long]);
    (low as u32..high.ceil().min(size[long]) as u32).filter_map(move |step| {
        let along = ((f64::from(step) + 0.5 - from[long]) / (to[long] - from[long])).clamp(0.0, 1.0);
        let point = [0, 1].map(|axis| from[axis] + along * (to[axis] - from[axis]));
        (0..2).all(|axis| (0.0..size[axis]).contains(&point[axis])).then_some(point.map(|at| at as u32))
    })
}
