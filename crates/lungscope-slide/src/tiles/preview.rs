//! A picture of which tiles were kept, and why the rest were not.

use image::{Rgb, RgbImage, imageops};
use noto_sans_mono_bitmap::{FontWeight, RasterHeight, get_raster, get_raster_width};

use super::TileCounts;
use super::counts::TileOutcome;
use crate::{DropReason, Slide, SlideError};

const MAX_SIDE: u32 = 1600;
pub(crate) const LEGEND_WIDTH: u32 = 320;
pub(crate) const MARGIN: u32 = 16;
pub(crate) const LINE: u32 = 30;
pub(crate) const SWATCH: u32 = 20;
/// Cells at least this many pixels wide are outlined one by one, and smaller ones by area.
const MIN_OUTLINED_CELL: f64 = 12.0;
pub(crate) const PAGE_COLOUR: [u8; 3] = [255; 3];
const TEXT: [u8; 3] = [30; 3];

/// The colour of the outline, and how strongly it tints the inside. Glass is left as it is, and unread tiles fade.
fn style(outcome: TileOutcome) -> Option<([u8; 3], f32)> {
    let Some(outcome) = outcome else { return Some(([255; 3], 0.5)) };
    Some(match outcome {
        Ok(()) => ([0, 158, 80], 0.0),
        Err(DropReason::Glass) => return None,
        Err(DropReason::SmallFragment) => ([240, 228, 66], 0.4),
        Err(DropReason::Pen) => ([0, 200, 255], 0.4),
        Err(DropReason::Blood) => ([140, 80, 30], 0.4),
        Err(DropReason::Blur) => ([230, 159, 0], 0.4),
        Err(DropReason::Black) => ([120, 120, 120], 0.4),
        Err(DropReason::Transparent) => ([120, 100, 220], 0.4),
        Err(DropReason::Unreadable) => ([220, 0, 0], 0.7),
        Err(DropReason::Missing) => ([200, 0, 160], 0.7),
    })
}

impl TileCounts {
    /// The slide with kept tiles outlined in green and dropped ones tinted by reason, beside a legend with counts.
    ///
    /// Fails if the file cannot be read.
    pub fn preview(&self, slide: &Slide) -> Result<RgbImage, SlideError> {
        let overview = slide.overview(MAX_SIDE)?;
        let mut entries = vec![(Some(Ok(())), self.kept())];
        entries.extend(self.dropped().into_iter().map(|(reason, count)| (Some(Err(reason)), count)));
        if self.unread() > 0 {
            entries.push((None, self.unread()));
        }
        let legend_height = 2 * MARGIN + LINE * (entries.len() as u32 + 4);
        let mut picture = RgbImage::from_pixel(
            overview.width() + LEGEND_WIDTH,
            overview.height().max(legend_height),
            Rgb(PAGE_COLOUR),
        );
        imageops::replace(&mut picture, &overview, 0, 0);
        self.mark_cells(&mut picture, overview.dimensions().into());

        self.draw_legend(&mut picture, overview.width() + MARGIN, entries);
        Ok(picture)
    }

    /// `entries` are the outcomes that occur, each with its count.
    fn draw_legend(&self, picture: &mut RgbImage, left: u32, entries: Vec<(TileOutcome, usize)>) {
        let mut top = MARGIN;
        for (outcome, count) in entries {
            let (colour, tint) = style(outcome).unwrap_or(([225; 3], 0.0));
            for (x, y) in (0..SWATCH).flat_map(|y| (0..SWATCH).map(move |x| (x, y))) {
                let edge = x.min(y) < 2 || x.max(y) >= SWATCH - 2;
                blend(picture, left + x, top + y, colour, if edge { 1.0 } else { tint });
            }
            let name = match outcome {
                Some(Ok(())) => "kept".into(),
                Some(Err(reason)) => reason.to_string(),
                None => "not read".into(),
            };
            draw_text(picture, left + LINE, top, &format!("{name:<15}{count:>8}"));
            top += LINE;
        }
        let microns = f64::from(self.grid.side()) * self.grid.slide_mpp.0;
        let scale =
            if self.grid.scale_assumed { "scale assumed".into() } else { format!("{microns:.0} microns a side") };
        draw_text(picture, left, top + LINE, &format!("tiles of {} px", self.grid.side()));
        draw_text(picture, left, top + 2 * LINE, &scale);
        let percent = (100.0 * self.coverage().share_read()).floor();
        draw_text(picture, left, top + 3 * LINE, &format!("{percent}% of the tissue kept"));
    }

    /// Goes pixel by pixel, since a large slide has more cells than the picture has pixels.
    fn mark_cells(&self, picture: &mut RgbImage, size: [u32; 2]) {
        let grid = &self.grid;
        let cell_pixels = f64::from(grid.side()) * f64::from(size[0]) / f64::from(grid.slide[0]);
        let [columns, rows] = [0, 1].map(|axis| {
            let cells_a_pixel = f64::from(grid.slide[axis]) / f64::from(size[axis]) / f64::from(grid.tile[axis]);
            let index = |pixel: u32| ((f64::from(pixel) + 0.5) * cells_a_pixel) as usize;
            (0..size[axis]).map(index).take_while(|&index| index < grid.regular[axis]).collect::<Vec<_>>()
        });
        let cell = |x: usize, y: usize| Some(rows.get(y)? * grid.columns + columns.get(x)?);
        for (y, row) in rows.iter().enumerate() {
            for (x, column) in columns.iter().enumerate() {
                let here = row * grid.columns + column;
                let Some((colour, tint)) = style(self.outcomes[here]) else { continue };
                let apart = |other: usize| {
                    self.outcomes[other] != self.outcomes[here] || (other != here && cell_pixels >= MIN_OUTLINED_CELL)
                };
                let around = [(x.wrapping_sub(1), y), (x + 1, y), (x, y.wrapping_sub(1)), (x, y + 1)];
                let edge = around.into_iter().any(|(x, y)| cell(x, y).is_none_or(apart));
                blend(picture, x as u32, y as u32, colour, if edge { 1.0 } else { tint });
            }
        }
    }
}

pub(crate) fn blend(picture: &mut RgbImage, x: u32, y: u32, colour: [u8; 3], opacity: f32) {
    if let Some(pixel) = picture.get_pixel_mut_checked(x, y) {
        for (value, colour) in pixel.0.iter_mut().zip(colour) {
            *value = (f32::from(*value) * (1.0 - opacity) + f32::from(colour) * opacity).round() as u8;
        }
    }
}

pub(crate) fn draw_text(picture: &mut RgbImage, left: u32, top: u32, text: &str) {
    let weight = FontWeight::Regular;
    let height = RasterHeight::Size20;
    let glyphs = text.chars().filter_map(|letter| get_raster(letter, weight, height));
    for (left, glyph) in (left..).step_by(get_raster_width(weight, height)).zip(glyphs) {
        for (y, row) in (top..).zip(glyph.raster()) {
            (left..).zip(*row).for_each(|(x, &ink)| blend(picture, x, y, TEXT, f32::from(ink) / 255.0));
        }
    }
}
