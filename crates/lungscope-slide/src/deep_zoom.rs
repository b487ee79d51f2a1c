//! A slide as a Deep Zoom image: levels that halve down to one pixel, cut into JPEG tiles.

use std::io::Cursor;
use std::ops::RangeInclusive;
use std::sync::{Mutex, PoisonError};

use image::{RgbImage, imageops};
use jpeg_encoder::{ColorType, Encoder, SamplingFactor};

use crate::codec;
use crate::{Slide, SlideError};

/// Stored tiles of these sides set the grid, so that each is one Deep Zoom tile.
const STORED_SIDES: RangeInclusive<u32> = 128..=1024;
const DEFAULT_SIDE: u32 = 256;
const QUALITY: u8 = 85;
/// Levels no longer than this come from one picture, so that a slide without a pyramid is read once for them all.
const THUMBNAIL_SIDE: u32 = 1024;

/// A slide's pyramid in the layout that OpenSeadragon and other viewers ask for. It never shows a label or macro image.
pub struct DeepZoom {
    slide: Slide,
    /// Of a tile.
    side: u32,
    thumbnail: Mutex<Option<RgbImage>>,
}

impl DeepZoom {
    /// Reads no pixels.
    pub fn new(slide: Slide) -> Self {
        let [width, height] = slide.levels[0].tile;
        let side = if width == height && STORED_SIDES.contains(&width) { width } else { DEFAULT_SIDE };
        Self { slide, side, thumbnail: Mutex::new(None) }
    }

    /// The slide that it shows.
    pub fn slide(&self) -> &Slide {
        &self.slide
    }

    /// The `.dzi` file.
    pub fn descriptor(&self) -> String {
        let [width, height] = self.size(0);
        let side = self.side;
        format!(
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<Image xmlns=\"http://schemas.microsoft.com/deepzoom/2008\" \
             Format=\"jpeg\" Overlap=\"0\" TileSize=\"{side}\"><Size Width=\"{width}\" Height=\"{height}\"/></Image>\n"
        )
    }

    /// The tile at a column and row of a level, of which 0 is one pixel. Nothing if there is no such tile.
    ///
    /// Fails if the file cannot be read.
    pub fn tile(&self, level: u32, at: [u32; 2]) -> Result<Option<Vec<u8>>, SlideError> {
        let Some(halvings) = self.halvings_to(1).checked_sub(level) else { return Ok(None) };
        let whole = self.size(halvings);
        if (0..2).any(|axis| at[axis] >= whole[axis].div_ceil(self.side)) {
            return Ok(None);
        }
        if let Some(stored) = self.as_stored(halvings, at) {
            return Ok(Some(stored));
        }
        let origin = at.map(|index| index * self.side);
        let size = [0, 1].map(|axis| self.side.min(whole[axis] - origin[axis]));
        let thumbnail_halvings = self.halvings_to(THUMBNAIL_SIDE);
        if halvings < thumbnail_halvings {
            return Ok(Some(jpeg(&self.read(halvings, origin, size)?)));
        }
        let mut picture = self.thumbnail.lock().unwrap_or_else(PoisonError::into_inner);
        let picture = match &mut *picture {
            Some(picture) => picture,
            unread => unread.insert(self.read(thumbnail_halvings, [0, 0], self.size(thumbnail_halvings))?),
        };
        let factor = 1 << (halvings - thumbnail_halvings);
        let [x, y] = origin.map(|at| at * factor);
        let [width, height] = size.map(|side| side * factor);
        let part = imageops::crop_imm(picture, x, y, width, height);
        Ok(Some(jpeg(&imageops::thumbnail(&*part, size[0], size[1]))))
    }

    /// A small JPEG of the level-0 square with this top left and side. Nothing if it starts outside the slide, or its
    /// side is zero or more than the slide's.
    ///
    /// Fails if the file cannot be read.
    pub fn square(&self, origin: [u32; 2], side: u32) -> Result<Option<Vec<u8>>, SlideError> {
        let [width, height] = self.size(0);
        let fits = origin[0] < width && origin[1] < height && (1..=width.max(height)).contains(&side);
        if !fits {
            return Ok(None);
        }
        Ok(Some(jpeg(&self.slide.read_region(origin, [side; 2], [side.min(DEFAULT_SIDE); 2])?)))
    }

    /// The scanner's own JPEG, if it is exactly this tile. Serving it avoids decoding and a second lossy compression.
    fn as_stored(&self, halvings: u32, at: [u32; 2]) -> Option<Vec<u8>> {
        let level = self.slide.levels.iter().find(|level| level.info.downsample == f64::from(1_u32 << halvings))?;
        let is_inside = (at[0] + 1) * self.side <= level.info.width && (at[1] + 1) * self.side <= level.info.height;
        if !is_inside || level.tile != [self.side; 2] {
            return None;
        }
        let file = without_metadata(&level.store.jpeg(at)?)?;
        (codec::jpeg::size(Cursor::new(&file)).ok()? == level.tile).then_some(file)
    }

    fn size(&self, halvings: u32) -> [u32; 2] {
        [self.slide.info().width, self.slide.info().height].map(|side| side.div_ceil(1 << halvings))
    }

    /// How often the slide is halved before it is no longer than `side`.
    fn halvings_to(&self, side: u32) -> u32 {
        let [width, height] = self.size(0);
        width.max(height).div_ceil(side).next_power_of_two().ilog2()
    }

    fn read(&self, halvings: u32, origin: [u32; 2], size: [u32; 2]) -> Result<RgbImage, SlideError> {
        self.slide.read_region(origin.map(|at| at << halvings), size.map(|side| side << halvings), size)
    }
}

/// Drops comments and all application segments but Adobe's. They may name a patient, or have a browser turn the
/// picture or take RGB for YCbCr.
fn without_metadata(file: &[u8]) -> Option<Vec<u8>> {
    const SCAN: u8 = 0xDA;
    let (start, mut rest) = file.split_at_checked(2)?;
    let mut kept = start.to_vec();
    loop {
        let &[0xFF, marker, high, low] = rest.first_chunk()? else { return None };
        if marker == SCAN {
            return Some([&kept, rest].concat());
        }
        let (segment, after) = rest.split_at_checked(2 + usize::from(u16::from_be_bytes([high, low])))?;
        if !matches!(marker, 0xE0..=0xED | 0xEF | 0xFE) {
            kept.extend(segment);
        }
        rest = after;
    }
}

fn jpeg(picture: &RgbImage) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(32 << 10);
    let mut encoder = Encoder::new(&mut bytes, QUALITY);
    encoder.set_sampling_factor(SamplingFactor::F_2_2);
    let width = picture.width() as u16;
    let height = picture.height() as u16;
    encoder.encode(picture, width, height, ColorType::Rgb).expect("the picture is small and has a pixel");
    bytes
}
