//! The frames of DICOM files as the stored tiles of one level.

use std::fs::File;
use std::path::Path;

use lungscope_dicom::{Header, tags, uids};

use super::limits::{self, MAX_TILES_IN_SLIDE, too_many_tiles};
use super::stored::Coding;
use crate::codec::{Codec, Compression, Lossless};
use crate::level::{Decoded, Level, TileStore};
use crate::pixels::Pixels;
use crate::{LevelInfo, Problem};

/// Where a tile is stored. One that was not scanned has no length.
#[derive(Clone, Copy, Default)]
struct Place {
    offset: u64,
    length: u32,
    file: u16,
}

/// A level that is put together from one file, or from the parts of a concatenation.
pub(super) struct Frames {
    info: LevelInfo,
    coding: Coding,
    columns: usize,
    files: Vec<File>,
    places: Vec<Place>,
    is_sparse: bool,
}

pub(super) fn tile_size(header: &Header) -> [u32; 2] {
    [tags::COLUMNS, tags::ROWS].map(|tag| header.data.number(tag).unwrap_or(0.0) as u32)
}

impl Frames {
    /// `tiles` counts the slide's tiles so far.
    pub fn new(header: &Header, info: LevelInfo, tiles: &mut usize) -> Result<Self, Problem> {
        let codec = codec(header)?;
        let coding = Coding { in_fragments: !matches!(codec, Codec::Lossless(_)), codec, tile: tile_size(header) };
        let [columns, rows] = limits::tile_grid([info.width, info.height], coding.tile)?;
        *tiles += columns * rows;
        if *tiles > MAX_TILES_IN_SLIDE {
            return Err(too_many_tiles());
        }
        let (files, places) = (Vec::new(), vec![Place::default(); columns * rows]);
        Ok(Self { info, coding, columns, files, places, is_sparse: false })
    }

    /// Adds a file's frames. The first for each place stands, so further focal planes are left out.
    pub fn add(&mut self, path: &Path, header: &Header) -> Result<(), Problem> {
        let frames = header.spans(path)?;
        let is_full = header.data.text(tags::DIMENSION_ORGANIZATION_TYPE) == Some("TILED_FULL");
        let is_sparse = !is_full && (frames.len() > 1 || !header.positions.is_empty());
        if is_sparse && header.positions.len() != frames.len() {
            return Err(Problem::damaged("it does not say where each tile lies"));
        }
        let before = header.data.number(tags::CONCATENATION_FRAME_OFFSET_NUMBER).unwrap_or(0.0) as u32;
        for (number, frame) in frames.into_iter().enumerate() {
            let tile = if is_sparse { self.tile_at(header.positions[number])? } else { before as usize + number };
            if let Some(place) = self.places.get_mut(tile).filter(|place| place.length == 0) {
                let length = (frame.end - frame.start).try_into().unwrap_or(u32::MAX);
                *place = Place { offset: frame.start, length, file: self.files.len() as u16 };
            }
        }
        self.is_sparse |= is_sparse;
        self.files.push(File::open(path)?);
        Ok(())
    }

    /// The number of the tile whose top left pixel is here, counting pixels from 1.
    fn tile_at(&self, position: [i32; 2]) -> Result<usize, Problem> {
        let size = [self.info.width, self.info.height];
        let index = |axis: usize| {
            let pixel = u32::try_from(position[axis]).ok()?.checked_sub(1)?;
            (pixel < size[axis] && pixel % self.coding.tile[axis] == 0)
                .then(|| (pixel / self.coding.tile[axis]) as usize)
        };
        let found = index(0).zip(index(1)).map(|(column, row)| row * self.columns + column);
        found.ok_or_else(|| Problem::Unsupported("a DICOM slide whose tiles overlap or lie off its grid".into()))
    }

    pub fn into_level(self) -> Result<Level, Problem> {
        if !self.is_sparse && self.places.iter().any(|place| place.length == 0) {
            return Err(Problem::damaged("a level lacks some of its tiles"));
        }
        let (info, tile, halves_quickly) = (self.info, self.coding.tile, self.coding.codec.halves_quickly());
        Ok(Level { info, tile, halves_quickly, store: Box::new(self) })
    }
}

fn codec(header: &Header) -> Result<Codec, Problem> {
    let unsupported = |what: String| Err(Problem::Unsupported(format!("a DICOM slide with {what}")));
    let (data, syntax) = (&header.data, header.transfer_syntax.as_str());
    let colours = data.text(tags::PHOTOMETRIC_INTERPRETATION).unwrap_or_default();
    if data.number(tags::SAMPLES_PER_PIXEL) != Some(3.0) {
        return Err(Problem::NotBrightfield);
    }
    if data.number(tags::BITS_ALLOCATED) != Some(8.0) {
        return unsupported("samples other than 8-bit".into());
    }
    let is_interleaved = data.number(tags::PLANAR_CONFIGURATION).unwrap_or(0.0) == 0.0;
    Ok(match (syntax, colours) {
        (uids::JPEG_BASELINE8_BIT | uids::JPEG_EXTENDED12_BIT, "RGB" | "YBR_FULL" | "YBR_FULL_422") => {
            Codec::jpeg(&[], colours == "RGB")
        }
        // The codestream undoes these two transforms itself.
        (uids::JPEG2000 | uids::JPEG2000_LOSSLESS, "RGB" | "YBR_ICT" | "YBR_RCT") => Codec::Jpeg2000 { ycbcr: false },
        (uids::JPEG2000 | uids::JPEG2000_LOSSLESS, "YBR_FULL" | "YBR_FULL_422") => Codec::Jpeg2000 { ycbcr: true },
        (uids::EXPLICIT_VR_LITTLE_ENDIAN | uids::IMPLICIT_VR_LITTLE_ENDIAN, "RGB") if is_interleaved => {
            let (compression, channels) = (Compression::None, 3);
            Codec::Lossless(Lossless {
                compression,
                channels,
                differenced: false,
                inverted: false,
                premultiplied: false,
            })
        }
        _ => return unsupported(format!("{colours:.16} pixels in transfer syntax {syntax:.64}")),
    })
}

impl Frames {
    fn place(&self, at: [u32; 2]) -> (&File, std::ops::Range<u64>) {
        let place = self.places[at[1] as usize * self.columns + at[0] as usize];
        (&self.files[usize::from(place.file)], place.offset..place.offset + u64::from(place.length))
    }
}

impl TileStore for Frames {
    fn codec(&self) -> &'static str {
        self.coding.codec.name()
    }

    fn decode(&self, at: [u32; 2], shrink: u32, scratch: &mut Vec<u8>, out: &mut Pixels) -> Result<Decoded, Problem> {
        self.coding.decode(self.place(at), shrink, scratch, out)
    }

    fn is_empty(&self, at: [u32; 2]) -> bool {
        self.place(at).1.is_empty()
    }

    fn jpeg(&self, at: [u32; 2]) -> Option<Vec<u8>> {
        self.coding.jpeg(self.place(at))
    }

    fn check_whole(&self) -> Result<(), Problem> {
        let last = (0..self.places.len()).max_by_key(|&tile| (self.places[tile].file, self.places[tile].offset));
        let last = last.expect("a level has tiles");
        self.check_tile([last % self.columns, last / self.columns].map(|place| place as u32))
    }
}
