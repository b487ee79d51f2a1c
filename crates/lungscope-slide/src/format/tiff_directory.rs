//! What one TIFF directory means: its size, its scale, and its pixels as a level.

use tiff::tags::Tag;

use super::tiff_file::Directory;
use super::tiff_tiles::TiffTiles;
use super::{imagej, limits, plain_image};
use crate::level::Level;
use crate::{MicronsPerPixel, SlideProblem, scale};

/// Only this much of a text or table is read.
pub(super) const MAX_TAG_BYTES: u64 = 1 << 16;

/// Scanners write text in any encoding, and little but its ASCII matters here.
pub(super) fn as_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

impl Directory<'_> {
    /// The start of each entry of the tag. tifffile adds a description of its own after the one that it is given.
    pub fn texts(&self, tag: Tag) -> Result<Vec<String>, SlideProblem> {
        self.bytes(tag, MAX_TAG_BYTES).take(2).map(|bytes| Ok(as_text(&bytes?))).collect()
    }

    fn pair(&self, tags: [Tag; 2]) -> Result<[u32; 2], SlideProblem> {
        Ok([self.number_or(tags[0], 0)?, self.number_or(tags[1], 0)?])
    }

    pub fn size(&self) -> Result<[u32; 2], SlideProblem> {
        limits::image_size(self.pair([Tag::ImageWidth, Tag::ImageLength])?)
    }

    pub fn tile_size(&self) -> Result<[u32; 2], SlideProblem> {
        self.pair([Tag::TileWidth, Tag::TileLength])
    }

    pub fn is_tiled(&self) -> bool {
        self.has(Tag::TileWidth)
    }

    pub fn channels(&self) -> Result<u32, SlideProblem> {
        self.number_or(Tag::SamplesPerPixel, 1)
    }

    /// The scale across and down that the resolution tags state.
    pub fn scale(&self) -> Result<[Option<MicronsPerPixel>; 2], SlideProblem> {
        let described =
            || Ok::<_, SlideProblem>(self.texts(Tag::ImageDescription)?.iter().find_map(|text| imagej::unit(text)));
        let unit = match self.number_or(Tag::ResolutionUnit, 0)? {
            0 => described()?.or(Some(scale::MICRONS_PER_INCH)),
            2 => Some(scale::MICRONS_PER_INCH),
            3 => Some(scale::MICRONS_PER_CENTIMETRE),
            // These two are tifffile's and DNG's additions to the standard.
            4 => scale::microns_in("mm"),
            5 => scale::microns_in("µm"),
            _ => described()?,
        };
        let resolution = [self.ratio(Tag::XResolution)?, self.ratio(Tag::YResolution)?];
        Ok(resolution.map(|pixels| scale::from_resolution(pixels?, unit?)))
    }

    /// Reads the index of its tiles or strips.
    pub fn level(&self, downsample: f64, aperio: bool) -> Result<Level, SlideProblem> {
        if self.is_tiled() {
            return TiffTiles::new(self, aperio)?.into_level(downsample);
        }
        let size = plain_image::checked_size(self.size()?)?;
        match TiffTiles::new(self, aperio) {
            Ok(strips) => Ok(plain_image::level(size, "strips", move || strips.clone().join_strips())),
            // The `image` crate has some rarer kinds of sample, and reads only a file's first image.
            Err(SlideProblem::Unsupported(_)) if self.is_first() => {
                plain_image::other_tiff(self.tiff.file.try_clone()?, size)
            }
            Err(problem) => Err(problem),
        }
    }
}
