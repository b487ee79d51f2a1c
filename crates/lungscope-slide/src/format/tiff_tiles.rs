//! The tiles or strips of one TIFF directory. A strip is a tile as wide as the image.

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use tiff::tags::Tag;

use super::limits;
use super::stored_tile::{Coding, join_planes};
use super::tiff_file::Directory;
use crate::codec::{BitDepth, Codec, ColourSpace, Lossless};
use crate::level::{Decoded, Level, TileStore};
use crate::pixels::{Pixels, WHITE};
use crate::{LevelInfo, SlideProblem};

/// The bit depth of a tiled image is inferred from about this many of its pixels.
const SAMPLED_PIXELS: usize = 4 << 20;

#[derive(Clone)]
pub(super) struct TiffTiles {
    file: Arc<File>,
    coding: Coding,
    size: [u32; 2],
    columns: usize,
    rows: usize,
    is_tiled: bool,
    /// The colour space of the planes, if each colour is stored apart.
    planes: Option<ColourSpace>,
    /// Of each tile of each plane.
    offsets: Vec<u64>,
    lengths: Vec<u32>,
}

impl TiffTiles {
    pub fn new(directory: &Directory, aperio: bool) -> Result<Self, SlideProblem> {
        let size = directory.size()?;
        let is_tiled = directory.is_tiled();
        let (tile, [columns, rows], lists) = if is_tiled {
            let tile = directory.tile_size()?;
            (tile, limits::tile_grid(size, tile)?, [Tag::TileOffsets, Tag::TileByteCounts])
        } else {
            let height = directory.number_or(Tag::RowsPerStrip, u32::MAX)?.clamp(1, size[1]);
            ([size[0], height], [1, size[1].div_ceil(height) as usize], [Tag::StripOffsets, Tag::StripByteCounts])
        };
        let coding = Coding { codec: directory.codec(aperio)?, tile, in_fragments: false };
        let tagged = if directory.is_tagged_ycbcr()? { ColourSpace::YCbCr } else { ColourSpace::Rgb };
        let planes = directory.is_planar()?.then_some(tagged);
        let listed = (columns * rows * if planes.is_some() { 3 } else { 1 }) as u64;
        if lists.map(|tag| directory.count(tag)) != [listed; 2] {
            return Err(SlideProblem::damaged("the list of tiles or strips does not match the image's size"));
        }
        let lengths = directory.numbers(lists[1])?.into_iter().map(|length| length.try_into().unwrap_or(u32::MAX));
        let mut lengths: Vec<u32> = lengths.collect();
        lengths.shrink_to_fit();
        let file = Arc::clone(&directory.tiff.file);
        let offsets = directory.numbers(lists[0])?;
        if !is_tiled {
            // A strip may be as large as the picture, so its length is checked before memory is taken for it.
            offsets
                .iter()
                .zip(&lengths)
                .try_for_each(|(&offset, &length)| directory.tiff.check_range(offset, length.into()))?;
        }
        Ok(Self { file, coding, size, columns, rows, is_tiled, planes, offsets, lengths })
    }

    pub fn into_level(mut self, downsample: f64) -> Result<Level, SlideProblem> {
        self.infer_from_pixels()?;
        let info = LevelInfo { width: self.size[0], height: self.size[1], downsample };
        let tile = self.coding.tile;
        let halves_quickly = self.coding.codec.halves_quickly();
        Ok(Level { info, tile, halves_quickly, store: Box::new(self) })
    }

    /// The whole of an image in strips.
    pub fn join_strips(mut self) -> Result<Pixels, SlideProblem> {
        self.infer_from_pixels()?;
        let [width, height] = self.size.map(|side| side as usize);
        let mut whole = Pixels::default();
        let mut strip = Pixels::default();
        let mut scratch = Vec::new();
        for row in 0..self.rows {
            if self.is_empty([0, row as u32]) {
                return Err(SlideProblem::damaged("a strip is empty"));
            }
            self.decode([0, row as u32], 1, &mut scratch, &mut strip)?.map_err(SlideProblem::Damaged)?;
            if self.rows == 1 {
                return Ok(strip);
            } else if row == 0 {
                whole.fill(width, height, WHITE);
            }
            let top = row * self.coding.tile[1] as usize;
            whole.paste([0, top], &strip, [0, 0], [width, strip.height.min(height - top)]);
        }
        Ok(whole)
    }

    /// Reads from the pixels what the tags do not reliably say.
    fn infer_from_pixels(&mut self) -> Result<(), SlideProblem> {
        self.infer_bit_depth();
        let mut coding = self.coding.clone();
        coding.infer_colour_space(&self.file, self.full_tiles().map(|number| self.bytes(0, number)))?;
        self.coding = coding;
        // Bio-Formats tags JPEG as YCbCr even where it stores red, green and blue apart.
        if self.planes == Some(ColourSpace::YCbCr) {
            let number = self.full_tiles().max_by_key(|&number| self.lengths[number]).unwrap_or(0);
            let mut components = Pixels::default();
            let decode = |plane, pixels: &mut Pixels| self.decode_plane(plane, number, 1, &mut Vec::new(), pixels);
            if join_planes(&mut components, decode)?.is_err() {
                return Err(SlideProblem::Unsupported(
                    "a TIFF whose separate planes of YCbCr are subsampled or broken".into(),
                ));
            }
            self.planes = Some(ColourSpace::of(&components)?);
        }
        Ok(())
    }

    fn infer_bit_depth(&mut self) {
        let Codec::Lossless(lossless) = &self.coding.codec else { return };
        let Some(mut words) = lossless.words else { return };
        let stored: Vec<usize> = (0..self.lengths.len()).filter(|&number| self.lengths[number] > 0).collect();
        let wanted = (SAMPLED_PIXELS / (self.coding.tile[0] * self.coding.tile[1]) as usize).max(16);
        let step = if self.is_tiled { stored.len().div_ceil(wanted) | 1 } else { 1 };
        let brightest_in = |&number: &usize| {
            let mut scratch = Vec::new();
            let bytes = self.coding.read((&self.file, self.bytes(0, number)), &mut scratch).ok()?;
            let height = self.height_of(number % (self.columns * self.rows));
            lossless.brightest_word(bytes, [self.coding.tile[0], height].map(|side| side as usize))
        };
        words.depth = stored.iter().step_by(step).filter_map(brightest_in).max().map_or(words.depth, BitDepth::holding);
        self.coding.codec = Codec::Lossless(Lossless { words: Some(words), ..*lossless });
    }

    /// The numbers of all tiles but a short last strip.
    fn full_tiles(&self) -> impl Iterator<Item = usize> + Clone {
        (0..self.columns * self.rows).filter(|&number| self.height_of(number) == self.coding.tile[1])
    }

    /// Tiles are padded, and the last strip is not.
    fn height_of(&self, number: usize) -> u32 {
        let height = self.coding.tile[1];
        if self.is_tiled { height } else { height.min(self.size[1] - number as u32 * height) }
    }

    fn number(&self, at: [u32; 2]) -> usize {
        at[1] as usize * self.columns + at[0] as usize
    }

    fn plane_count(&self) -> usize {
        if self.planes.is_some() { 3 } else { 1 }
    }

    fn bytes(&self, plane: usize, number: usize) -> Range<u64> {
        let number = plane * self.columns * self.rows + number;
        let offset = self.offsets[number].min(i64::MAX as u64);
        offset..offset + u64::from(self.lengths[number])
    }

    fn decode_plane(
        &self,
        plane: usize,
        number: usize,
        shrink: u32,
        scratch: &mut Vec<u8>,
        out: &mut Pixels,
    ) -> Result<Decoded, SlideProblem> {
        let tile = [self.coding.tile[0], self.height_of(number)];
        if tile != self.coding.tile {
            let short = Coding { tile, ..self.coding.clone() };
            // Some writers pad the last strip all the same.
            if short.decode((&self.file, self.bytes(plane, number)), shrink, scratch, out)?.is_ok() {
                return Ok(Ok(()));
            }
        }
        self.coding.decode((&self.file, self.bytes(plane, number)), shrink, scratch, out)
    }
}

impl TileStore for TiffTiles {
    fn codec(&self) -> &'static str {
        self.coding.codec.name()
    }

    fn decode(
        &self,
        at: [u32; 2],
        shrink: u32,
        scratch: &mut Vec<u8>,
        out: &mut Pixels,
    ) -> Result<Decoded, SlideProblem> {
        let mut decode =
            |plane, pixels: &mut Pixels| self.decode_plane(plane, self.number(at), shrink, scratch, pixels);
        let Some(planes) = self.planes else { return decode(0, out) };
        let decoded = join_planes(out, decode)?;
        if planes == ColourSpace::YCbCr && !self.is_empty(at) {
            out.convert_from_ycbcr();
        }
        Ok(decoded)
    }

    fn is_empty(&self, at: [u32; 2]) -> bool {
        (0..self.plane_count()).any(|plane| self.bytes(plane, self.number(at)).is_empty())
    }

    fn jpeg(&self, at: [u32; 2]) -> Option<Vec<u8>> {
        if self.planes.is_some() {
            return None;
        }
        self.coding.jpeg((&self.file, self.bytes(0, self.number(at))))
    }

    fn check_whole(&self) -> Result<(), SlideProblem> {
        (0..self.plane_count()).try_for_each(|plane| {
            let written = (0..self.columns * self.rows).filter(|&number| !self.bytes(plane, number).is_empty());
            let last = written.max_by_key(|&number| self.bytes(plane, number).end);
            let last = last.ok_or_else(|| SlideProblem::damaged("a level holds no tiles"))?;
            self.check_tile([last % self.columns, last / self.columns].map(|place| place as u32))
        })
    }
}
