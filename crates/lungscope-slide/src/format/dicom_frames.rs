//! The frames of DICOM files as the stored tiles of one level.

use std::fs::File;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use lungscope_dicom::{Header, tags, uids};

use super::dicom_parts::{self, SparsePart};
use super::focal_planes;
use super::limits::{self, MAX_TILES_IN_SLIDE, too_many_tiles};
use super::stored_tile::Coding;
use crate::codec::{Codec, ColourSpace, Components, Lossless};
use crate::level::{Decoded, Level, TileStore};
use crate::pixels::Pixels;
use crate::{LevelInfo, SlideProblem};

const JPEG_2000: [&str; 5] =
    [uids::JPEG2000, uids::JPEG2000_LOSSLESS, uids::HTJ2K, uids::HTJ2K_LOSSLESS, uids::HTJ2K_LOSSLESS_RPCL];

/// Where a tile is stored. One that was not scanned has no length.
#[derive(Clone, Copy, Default)]
struct FrameLocation {
    offset: u64,
    length: u32,
    file: u16,
}

/// A level while it is put together from its files.
pub(super) struct Frames<'a> {
    info: LevelInfo,
    tile: [u32; 2],
    /// Columns and rows.
    grid: [usize; 2],
    files: Vec<(File, Coding)>,
    /// The tiles of each focal plane. The n-th frame for a position is in the n-th plane.
    planes: Vec<Vec<FrameLocation>>,
    sparse_parts: Vec<SparsePart>,
    /// The stored tiles of the whole slide so far.
    tiles_in_slide: &'a mut usize,
}

pub(super) fn tile_size(header: &Header) -> [u32; 2] {
    [tags::COLUMNS, tags::ROWS].map(|tag| header.data.number(tag).unwrap_or(0.0) as u32)
}

impl<'a> Frames<'a> {
    pub fn new(tile: [u32; 2], info: LevelInfo, tiles_in_slide: &'a mut usize) -> Result<Self, SlideProblem> {
        let grid = limits::tile_grid([info.width, info.height], tile)?;
        let mut frames =
            Self { info, tile, grid, files: Vec::new(), planes: Vec::new(), sparse_parts: Vec::new(), tiles_in_slide };
        frames.add_plane()?;
        Ok(frames)
    }

    fn add_plane(&mut self) -> Result<(), SlideProblem> {
        focal_planes::checked_count(self.planes.len() + 1)?;
        let tiles = self.grid[0] * self.grid[1];
        *self.tiles_in_slide += tiles;
        if *self.tiles_in_slide > MAX_TILES_IN_SLIDE {
            return Err(too_many_tiles());
        }
        self.planes.push(vec![FrameLocation::default(); tiles]);
        Ok(())
    }

    fn is_covered(&self) -> bool {
        self.planes[0].iter().all(|location| location.length > 0)
    }

    /// Adds a file's frames. One that cannot be read is left out only if the level is whole without it.
    pub fn add(&mut self, path: &Path, header: &Header) -> Result<(), SlideProblem> {
        let codec = match codec(header) {
            Ok(codec) if tile_size(header) == self.tile => codec,
            _ if self.is_covered() => return Ok(()),
            Ok(_) => {
                return Err(SlideProblem::Unsupported("a DICOM level whose files differ in their tiles' size".into()));
            }
            Err(problem) => return Err(problem),
        };
        let frames = header.spans(path)?;
        let is_full = header.data.text(tags::DIMENSION_ORGANIZATION_TYPE) == Some("TILED_FULL");
        let is_sparse = !is_full && !header.positions.is_empty();
        if (is_sparse && header.positions.len() != frames.len()) || (!is_full && !is_sparse && frames.len() > 1) {
            return Err(SlideProblem::damaged("it does not say where each tile lies"));
        }
        let tiles: Vec<usize> = if is_sparse {
            header.positions.iter().map(|&position| self.tile_at(position)).collect::<Result<_, _>>()?
        } else {
            let before = dicom_parts::frames_before(header);
            (before..before + frames.len()).map(|frame| frame % self.planes[0].len()).collect()
        };
        for (&tile, frame) in tiles.iter().zip(&frames) {
            self.add_frame(tile, frame)?;
        }
        if is_sparse {
            self.sparse_parts.push(SparsePart::new(header, tiles, self.grid));
        }
        let file = File::open(path)?;
        let mut coding = Coding { in_fragments: !matches!(codec, Codec::Lossless(_)), codec, tile: self.tile };
        coding.infer_colour_space(&file, frames.iter().cloned())?;
        self.files.push((file, coding));
        Ok(())
    }

    /// Puts a frame of the file that is being added in the first plane that lacks this tile.
    fn add_frame(&mut self, tile: usize, frame: &Range<u64>) -> Result<(), SlideProblem> {
        let plane = self.planes.iter().take_while(|plane| plane[tile].length > 0).count();
        if plane == self.planes.len() {
            self.add_plane()?;
        }
        let length = (frame.end - frame.start).try_into().unwrap_or(u32::MAX);
        self.planes[plane][tile] = FrameLocation { offset: frame.start, length, file: self.files.len() as u16 };
        Ok(())
    }

    /// The number of the tile whose top left pixel is here, counting pixels from 1.
    fn tile_at(&self, position: [i32; 2]) -> Result<usize, SlideProblem> {
        let size = [self.info.width, self.info.height];
        let index = |axis: usize| {
            let pixel = u32::try_from(position[axis]).ok()?.checked_sub(1)?;
            (pixel < size[axis] && pixel % self.tile[axis] == 0).then(|| (pixel / self.tile[axis]) as usize)
        };
        let found = index(0).zip(index(1)).map(|(column, row)| row * self.grid[0] + column);
        found.ok_or_else(|| SlideProblem::Unsupported("a DICOM slide whose tiles overlap or lie off its grid".into()))
    }

    pub fn into_level(self) -> Result<Level, SlideProblem> {
        let covered = self.planes[0].iter().filter(|location| location.length > 0).count();
        if covered < self.planes[0].len() {
            dicom_parts::check_gaps(&self.sparse_parts, covered, self.grid)?;
        }
        let Self { info, tile, grid, .. } = self;
        let halves_quickly = self.files[0].1.codec.halves_quickly();
        let files: Arc<[_]> = self.files.into();
        let level = |locations| {
            let store = Box::new(FocalPlaneFrames { files: Arc::clone(&files), columns: grid[0], locations });
            Level { info, tile, halves_quickly, store }
        };
        focal_planes::join(self.planes.into_iter().map(level).collect())
    }
}

fn codec(header: &Header) -> Result<Codec, SlideProblem> {
    let unsupported = |what: String| Err(SlideProblem::Unsupported(format!("a DICOM slide with {what}")));
    let data = &header.data;
    let syntax = header.transfer_syntax.as_str();
    let colours = data.text(tags::PHOTOMETRIC_INTERPRETATION).unwrap_or_default();
    if data.number(tags::SAMPLES_PER_PIXEL) != Some(3.0) {
        return Err(SlideProblem::NotBrightfield);
    }
    if data.number(tags::BITS_ALLOCATED) != Some(8.0) {
        return unsupported("samples other than 8-bit".into());
    }
    let is_interleaved = data.number(tags::PLANAR_CONFIGURATION).unwrap_or(0.0) == 0.0;
    let is_jpeg = [uids::JPEG_BASELINE8_BIT, uids::JPEG_EXTENDED12_BIT].contains(&syntax);
    let is_jpeg2000 = JPEG_2000.contains(&syntax);
    let is_raw = [uids::EXPLICIT_VR_LITTLE_ENDIAN, uids::IMPLICIT_VR_LITTLE_ENDIAN].contains(&syntax);
    Ok(match colours {
        "RGB" if is_jpeg => Codec::jpeg(&[], ColourSpace::Rgb),
        "YBR_FULL" | "YBR_FULL_422" if is_jpeg => Codec::jpeg(&[], ColourSpace::YCbCr),
        "RGB" if is_jpeg2000 => Codec::Jpeg2000(Components::Known(ColourSpace::Rgb)),
        // YBR_ICT and YBR_RCT should mean that the codestream has a colour transform, but converters use all four
        // names with or without one.
        "YBR_ICT" | "YBR_RCT" | "YBR_FULL" | "YBR_FULL_422" if is_jpeg2000 => {
            Codec::Jpeg2000(Components::RgbIfTransformed)
        }
        "RGB" if is_raw && is_interleaved => Codec::Lossless(Lossless::RAW_RGB),
        _ if [uids::JPEGLS_LOSSLESS, uids::JPEGLS_NEAR_LOSSLESS].contains(&syntax) => {
            return unsupported("JPEG-LS compression".into());
        }
        _ => return unsupported(format!("{colours:.16} pixels in transfer syntax {syntax:.64}")),
    })
}

/// One focal plane of a level.
struct FocalPlaneFrames {
    files: Arc<[(File, Coding)]>,
    columns: usize,
    locations: Vec<FrameLocation>,
}

impl FocalPlaneFrames {
    fn tile(&self, at: [u32; 2]) -> (&Coding, (&File, Range<u64>)) {
        let location = self.locations[at[1] as usize * self.columns + at[0] as usize];
        let (file, coding) = &self.files[usize::from(location.file)];
        (coding, (file, location.offset..location.offset + u64::from(location.length)))
    }
}

impl TileStore for FocalPlaneFrames {
    fn codec(&self) -> &'static str {
        self.files[0].1.codec.name()
    }

    fn decode(
        &self,
        at: [u32; 2],
        shrink: u32,
        scratch: &mut Vec<u8>,
        out: &mut Pixels,
    ) -> Result<Decoded, SlideProblem> {
        let (coding, bytes) = self.tile(at);
        coding.decode(bytes, shrink, scratch, out)
    }

    fn is_empty(&self, at: [u32; 2]) -> bool {
        let (_, (_, bytes)) = self.tile(at);
        bytes.is_empty()
    }

    fn jpeg(&self, at: [u32; 2]) -> Option<Vec<u8>> {
        let (coding, bytes) = self.tile(at);
        coding.jpeg(bytes)
    }

    fn check_whole(&self) -> Result<(), SlideProblem> {
        let last =
            (0..self.locations.len()).max_by_key(|&tile| (self.locations[tile].file, self.locations[tile].offset));
        let last = last.expect("a level has tiles");
        self.check_tile([last % self.columns, last / self.columns].map(|index| index as u32))
    }
}
