//! What one TIFF directory means: its size, its scale, and its tiles as a level.

use std::fs::File;
use std::sync::Arc;

use tiff::tags::Tag;

use super::limits;
use super::stored::{Coding, Planes};
use super::tiff_file::Directory;
use crate::codec::{Codec, Compression, Lossless};
use crate::level::{Decoded, Level, TileStore};
use crate::pixels::Pixels;
use crate::{LevelInfo, MicronsPerPixel, Problem, scale};

/// Only this much of a text or table is read.
const MAX_TAG_BYTES: u64 = 1 << 16;

const WHITE_IS_ZERO: u32 = 0;
const BLACK_IS_ZERO: u32 = 1;
const RGB: u32 = 2;
const YCBCR: u32 = 6;

/// Scanners write text in any encoding, and little but its ASCII matters here.
pub(super) fn as_text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}

impl Directory<'_> {
    /// The start of each entry of the tag. tifffile adds a description of its own after the one that it is given.
    pub fn texts(&self, tag: Tag) -> Result<Vec<String>, Problem> {
        self.bytes(tag, MAX_TAG_BYTES).take(2).map(|bytes| Ok(as_text(&bytes?))).collect()
    }

    fn pair(&self, tags: [Tag; 2]) -> Result<[u32; 2], Problem> {
        Ok([self.number_or(tags[0], 0)?, self.number_or(tags[1], 0)?])
    }

    pub fn size(&self) -> Result<[u32; 2], Problem> {
        limits::image_size(self.pair([Tag::ImageWidth, Tag::ImageLength])?)
    }

    pub fn is_tiled(&self) -> bool {
        self.has(Tag::TileWidth)
    }

    pub fn channels(&self) -> Result<u32, Problem> {
        self.number_or(Tag::SamplesPerPixel, 1)
    }

    /// The scale across and down that the resolution tags state.
    pub fn scale(&self) -> Result<[Option<MicronsPerPixel>; 2], Problem> {
        let unit = match self.number_or(Tag::ResolutionUnit, 2)? {
            2 => scale::MICRONS_PER_INCH,
            3 => scale::MICRONS_PER_CENTIMETRE,
            _ => return Ok([None; 2]),
        };
        let resolution = [self.ratio(Tag::XResolution)?, self.ratio(Tag::YResolution)?];
        Ok(resolution.map(|pixels| scale::from_resolution(pixels?, unit)))
    }

    /// Reads a tiled directory's index.
    pub fn level(&self, downsample: f64, aperio: bool) -> Result<Level, Problem> {
        let ([width, height], tile) = (self.size()?, self.pair([Tag::TileWidth, Tag::TileLength])?);
        let [columns, rows] = limits::tile_grid([width, height], tile)?;
        let is_planar = self.channels()? > 1 && self.number_or(Tag::PlanarConfiguration, 1)? != 1;
        let coding = Arc::new(Coding { codec: self.codec(aperio, is_planar)?, tile, in_fragments: false });
        let listed = (columns * rows * if is_planar { 3 } else { 1 }) as u64;
        if [Tag::TileOffsets, Tag::TileByteCounts].map(|tag| self.count(tag)) != [listed; 2] {
            return Err(Problem::damaged("the list of tiles does not match the image's size"));
        }
        let lengths = self.numbers(Tag::TileByteCounts)?.into_iter().map(|length| length.try_into().unwrap_or(!0));
        let mut lengths: Vec<u32> = lengths.collect();
        lengths.shrink_to_fit();
        let index = Arc::new((self.numbers(Tag::TileOffsets)?, lengths));
        let plane = |plane: usize| -> Box<dyn TileStore> {
            let (file, index, coding) = (Arc::clone(&self.tiff.file), Arc::clone(&index), Arc::clone(&coding));
            Box::new(TiffTiles { file, coding, columns, rows, plane, index })
        };
        let store = if is_planar { Box::new(Planes([0, 1, 2].map(plane))) } else { plane(0) };
        let halves_quickly = coding.codec.halves_quickly();
        Ok(Level { info: LevelInfo { width, height, downsample }, tile, halves_quickly, store })
    }

    fn codec(&self, aperio: bool, is_planar: bool) -> Result<Codec, Problem> {
        let unsupported = |what: String| Err(Problem::Unsupported(format!("a tiled TIFF with {what}")));
        let (photometric, channels) = match (self.number_or(Tag::PhotometricInterpretation, RGB)?, self.channels()?) {
            (RGB, 3) if is_planar => (BLACK_IS_ZERO, 1),
            _ if is_planar => return unsupported("separate planes other than red, green and blue".into()),
            known @ ((BLACK_IS_ZERO, 1 | 2) | (WHITE_IS_ZERO, 1) | (RGB, 3 | 4) | (YCBCR, 3)) => known,
            (model, channels) => return unsupported(format!("{channels} channels in colour model {model}")),
        };
        let bits = self.number_or(Tag::BitsPerSample, 1)?;
        let predictor = self.number_or(Tag::Predictor, 1)?;
        if bits != 8 || self.number_or(Tag::SampleFormat, 1)? != 1 || predictor > 2 {
            return unsupported("samples other than unsigned 8-bit".into());
        }
        let premultiplied = self.number_or(Tag::ExtraSamples, 0)? == 1;
        let lossless = |compression| {
            let (channels, differenced, inverted) = (channels as usize, predictor == 2, photometric == WHITE_IS_ZERO);
            Codec::Lossless(Lossless { compression, channels, differenced, inverted, premultiplied })
        };
        Ok(match (self.number_or(Tag::Compression, 1)?, photometric) {
            (1, ..YCBCR) => lossless(Compression::None),
            (5, ..YCBCR) => lossless(Compression::Lzw),
            (8 | 32946, ..YCBCR) => lossless(Compression::Deflate),
            (7, BLACK_IS_ZERO..) if channels % 2 == 1 => {
                let tables = self.bytes(Tag::JPEGTables, MAX_TAG_BYTES).next().transpose()?;
                Codec::jpeg(&tables.unwrap_or_default(), photometric == RGB)
            }
            // Aperio's 33003 is YCbCr whatever the photometric tag says. Bio-Formats uses the same number for RGB.
            (code @ (33003..=33005 | 34712), BLACK_IS_ZERO..) => {
                let ycbcr = if aperio { code == 33003 } else { photometric == YCBCR };
                Codec::Jpeg2000 { ycbcr: ycbcr && !is_planar }
            }
            (code, _) => {
                return unsupported(format!("compression {code} of {channels} channels in model {photometric}"));
            }
        })
    }
}

struct TiffTiles {
    file: Arc<File>,
    coding: Arc<Coding>,
    columns: usize,
    rows: usize,
    plane: usize,
    /// The offset and the length of each tile of each plane.
    index: Arc<(Vec<u64>, Vec<u32>)>,
}

impl TiffTiles {
    fn bytes(&self, number: usize) -> std::ops::Range<u64> {
        let number = self.plane * self.columns * self.rows + number;
        let offset = self.index.0[number].min(i64::MAX as u64);
        offset..offset + u64::from(self.index.1[number])
    }
}

impl TileStore for TiffTiles {
    fn codec(&self) -> &'static str {
        self.coding.codec.name()
    }

    fn decode(&self, at: [u32; 2], shrink: u32, scratch: &mut Vec<u8>, out: &mut Pixels) -> Result<Decoded, Problem> {
        let bytes = self.bytes(at[1] as usize * self.columns + at[0] as usize);
        self.coding.decode((&self.file, bytes), shrink, scratch, out)
    }

    fn is_empty(&self, at: [u32; 2]) -> bool {
        self.bytes(at[1] as usize * self.columns + at[0] as usize).is_empty()
    }

    fn jpeg(&self, at: [u32; 2]) -> Option<Vec<u8>> {
        self.coding.jpeg((&self.file, self.bytes(at[1] as usize * self.columns + at[0] as usize)))
    }

    fn check_whole(&self) -> Result<(), Problem> {
        let written = (0..self.columns * self.rows).filter(|&number| !self.bytes(number).is_empty());
        let last = written.max_by_key(|&number| self.bytes(number).end);
        let last = last.ok_or_else(|| Problem::damaged("a level holds no tiles"))?;
        self.check_tile([last % self.columns, last / self.columns].map(|place| place as u32))
    }
}
