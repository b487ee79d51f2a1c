//! The background rule: estimate the colour of this slide's empty glass, and call a pixel stained if it absorbs more
//! light.

use crate::level::{LevelView, Rect};
use crate::pixels::{Pixels, Rgb};
use crate::region::RegionReader;
use crate::{DropReason, Slide, SlideError, even_sampling};

/// Glass is sought in squares of this many pixels of the tissue mask a side.
const PATCH: usize = 8;
/// The background colour that is assumed when a slide shows no glass.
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
    /// Estimates the colour from patches that are bright, uniform and nearly colourless.
    pub fn estimate(slide: &Slide, view: LevelView) -> Result<Self, SlideError> {
        let mut colours = sample_background(slide, view)?;
        // Pure white is a scanner's padding, unless there is hardly anything else.
        let is_padding = |colour: &Rgb| colour.iter().all(|&value| value >= 253);
        if colours.iter().filter(|colour| is_padding(colour)).count() * 10 < colours.len() * 9 {
            colours.retain(|colour| !is_padding(colour));
        }
        // Smooth pale tissue can pass for background but is darker, so take the 67th percentile, not the median.
        colours.sort_unstable_by_key(|colour| (colour[1], *colour));
        Ok(colours.get(colours.len() * 2 / 3).copied().map_or_else(Self::default, Self))
    }

    /// How much darker than the glass a pixel is, in each channel.
    #[inline(always)]
    pub fn absorbed(self, [r, g, b]: Rgb) -> Rgb {
        [self.0[0].saturating_sub(r), self.0[1].saturating_sub(g), self.0[2].saturating_sub(b)]
    }

    /// Classifies one pixel. `&` is used for `&&` throughout these rules, so that loops have no branches and vectorise.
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

/// The lowest and the highest channel.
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

/// The colour of each empty patch in up to 128 stored tiles that are scattered over the slide.
fn sample_background(slide: &Slide, view: LevelView) -> Result<Vec<Rgb>, SlideError> {
    let bounds = view.bounds(&slide.levels);
    let tile = view.tile(&slide.levels);
    let [columns, rows] = [0, 1].map(|axis| u64::from(bounds.size[axis].div_ceil(tile[axis])));
    let count = columns * rows;
    let samples = (count / 32).clamp(32, 128).min(count);
    let mut reader = RegionReader::new(slide, view);
    let mut colours = Vec::new();
    for sample in 0..samples {
        // Stratified sampling. The offset within each stratum varies, or all samples could fall in one column.
        let index = (sample * count + (even_sampling::rank(sample as usize, 0) * count as f64) as u64) / samples;
        let origin = [(index % columns) as u32 * tile[0], (index / columns) as u32 * tile[1]];
        let rect = Rect { origin, size: tile }.overlap(&bounds).expect("every stored tile is on the slide");
        let region = reader.read(rect)?;
        if region.damage.is_empty() {
            colours.extend(empty_patches(region.pixels));
        }
    }
    Ok(colours)
}

/// The colour of each patch that is bright, uniform, nearly grey and not pink with eosin.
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
pub(super) struct ShadeCounts([u32; 5]);

impl ShadeCounts {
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

    /// Keeps a tile whose stained fraction is at least `min_share`, unless it is mostly black or transparent.
    pub fn check(&self, min_share: f64) -> Result<(), DropReason> {
        let has_enough_tissue = self.stained() >= min_share;
        // A tile with enough tissue is dropped only if black or transparent pixels fill most of it. A tile without
        // is dropped anyway, so the lower threshold only decides which reason is reported.
        let threshold = if has_enough_tissue { 0.5 } else { 0.25 };
        if self.share(Shade::Black) > threshold {
            Err(DropReason::Black)
        } else if self.share(Shade::Transparent) > threshold {
            Err(DropReason::Transparent)
        } else if has_enough_tissue {
            Ok(())
        } else {
            Err(DropReason::Glass)
        }
    }
}
