//! The background rule: find the colour of this slide's glass, and call stained whatever absorbs more.

use crate::level::{Rect, View};
use crate::pixels::{Pixels, Rgb};
use crate::region::RegionReader;
use crate::{DropReason, Slide, SlideError, spread};

/// Glass is sought in squares of this many survey pixels a side.
const PATCH: usize = 8;
/// What stands in when a slide shows no glass.
const USUAL_GLASS: Rgb = [245; 3];

/// The colour of empty glass.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Glass(Rgb);

impl Default for Glass {
    fn default() -> Self {
        Self(USUAL_GLASS)
    }
}

impl Glass {
    /// Looks at stored tiles scattered over the slide for patches that are bright, flat and nearly colourless.
    pub fn find(slide: &Slide, view: View) -> Result<Self, SlideError> {
        let bounds = view.bounds(&slide.levels);
        let tile = view.tile(&slide.levels);
        let [columns, rows] = [0, 1].map(|axis| u64::from(bounds.size[axis].div_ceil(tile[axis])));
        let count = columns * rows;
        let mut reader = RegionReader::new(slide, view);
        let mut patches = Vec::new();
        let samples = (count / 32).clamp(32, 128).min(count);
        for sample in 0..samples {
            // One tile from each equal stretch of the list, at offsets that line up with no column.
            let index = (sample * count + (spread::rank(sample as usize, 0) * count as f64) as u64) / samples;
            let origin = [(index % columns) as u32 * tile[0], (index / columns) as u32 * tile[1]];
            let rect = Rect { origin, size: tile }.overlap(&bounds).expect("every stored tile is on the slide");
            let region = reader.read(rect)?;
            if region.damage.is_empty() {
                patches.extend(empty_patches(region.pixels));
            }
        }
        // Pure white is a scanner's padding, unless there is hardly anything else.
        let padding = |colour: &Rgb| colour.iter().all(|&value| value >= 253);
        if patches.iter().filter(|colour| padding(colour)).count() * 10 < patches.len() * 9 {
            patches.retain(|colour| !padding(colour));
        }
        // Smooth pale tissue is darker than glass, so lean to the bright side.
        patches.sort_unstable_by_key(|colour| (colour[1], *colour));
        Ok(patches.get(patches.len() * 2 / 3).copied().map_or_else(Self::default, Self))
    }

    /// How much darker than the glass a pixel is, in each channel.
    #[inline(always)]
    pub fn absorbed(self, [r, g, b]: Rgb) -> Rgb {
        [self.0[0].saturating_sub(r), self.0[1].saturating_sub(g), self.0[2].saturating_sub(b)]
    }

    #[inline(always)]
    pub fn shade(self, pixel: Rgb) -> Shade {
        let (least, most) = extremes(self.absorbed(pixel));
        let (darkest, brightest) = extremes(pixel);
        if (brightest <= 30) & (brightest - darkest <= 12) {
            Shade::Black
        } else if (most >= 10) & (most - least >= 5 + most / 8) {
            Shade::Stain
        } else if most >= 25 {
            Shade::Grey
        } else {
            Shade::Glass
        }
    }
}

#[inline(always)]
pub(super) fn extremes([r, g, b]: Rgb) -> (u8, u8) {
    (r.min(g).min(b), r.max(g).max(b))
}

/// The share of pixels whose BT.601 luma, rounded, is 220 or more.
#[inline(always)]
pub(super) fn bright_share(pixels: &Pixels) -> f64 {
    let mut bright = 0;
    for &[r, g, b] in &pixels.rgb {
        bright += u32::from(299 * u32::from(r) + 587 * u32::from(g) + 114 * u32::from(b) >= 219_500);
    }
    f64::from(bright) / pixels.rgb.len() as f64
}

fn empty_patches(pixels: &Pixels) -> impl Iterator<Item = Rgb> {
    let corners =
        (0..pixels.height / PATCH).flat_map(move |y| (0..pixels.width / PATCH).map(move |x| y * pixels.width + x));
    corners.filter_map(|corner| {
        let mut low = [255u8; 3];
        let mut high = [0u8; 3];
        for pixel in (0..PATCH).flat_map(|row| &pixels.rgb[corner * PATCH + row * pixels.width..][..PATCH]) {
            low = [0, 1, 2].map(|channel| low[channel].min(pixel[channel]));
            high = [0, 1, 2].map(|channel| high[channel].max(pixel[channel]));
        }
        let colour = [0, 1, 2].map(|channel| low[channel].midpoint(high[channel]));
        let (darkest, brightest) = extremes(colour);
        let flat = (0..3).all(|channel| high[channel] - low[channel] <= 6);
        let pink = colour[0].min(colour[2]).saturating_sub(colour[1]) > 12;
        (flat && !pink && darkest >= 150 && brightest - darkest <= 40).then_some(colour)
    })
}

/// What one pixel looks like against the glass.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shade {
    Glass,
    /// It absorbs some colours more than others.
    Stain,
    /// It absorbs all colours alike: dust, shadows and edges, but also pigment and tissue in a grey picture.
    Grey,
    Black,
    Transparent,
}

/// How many of a tile's pixels are of each shade.
pub(super) struct Tally([u32; 5]);

impl Tally {
    #[inline(always)]
    pub fn of(shades: &[Shade]) -> Self {
        let mut counts = [0; 5];
        for (kind, count) in (0..).zip(&mut counts) {
            for &shade in shades {
                *count += u32::from(shade as u8 == kind);
            }
        }
        Self(counts)
    }

    pub fn share(&self, shade: Shade) -> f64 {
        f64::from(self.0[shade as usize]) / f64::from(self.0.iter().sum::<u32>().max(1))
    }

    /// The share that may be tissue. Grey counts only in bulk, which rules out dust and the edges of black areas.
    pub fn stained(&self) -> f64 {
        let grey = self.share(Shade::Grey);
        self.share(Shade::Stain) + if grey >= 0.25 { grey } else { 0.0 }
    }

    pub fn verdict(&self, min_share: f64) -> Result<(), DropReason> {
        let enough = self.stained() >= min_share;
        // Beside tissue these must fill most of the tile to drop it; beside glass they only name the reason.
        let bar = if enough { 0.5 } else { 0.25 };
        if self.share(Shade::Black) > bar {
            Err(DropReason::Black)
        } else if self.share(Shade::Transparent) > bar {
            Err(DropReason::Transparent)
        } else if enough {
            Ok(())
        } else {
            Err(DropReason::Glass)
        }
    }
}
