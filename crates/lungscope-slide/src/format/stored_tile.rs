//! Reads a stored tile from its place in a file, and joins colours that are stored apart.

use std::fs::File;
use std::ops::Range;

use lungscope_dicom::join_fragments;
use positioned_io::ReadAt;

use crate::SlideProblem;
use crate::codec::Codec;
use crate::level::{Decoded, TileStore};
use crate::pixels::{Pixels, WHITE};

/// The most tiles that are tried in search of a readable one.
const MAX_SAMPLES: usize = 16;

/// What the stored tiles of one level have in common.
#[derive(Clone)]
pub(super) struct Coding {
    pub codec: Codec,
    pub tile: [u32; 2],
    /// Whether a tile is a list of DICOM fragments.
    pub in_fragments: bool,
}

impl Coding {
    /// As [`TileStore::decode`], for the tile that is these bytes of `file`.
    pub fn decode(
        &self,
        (file, bytes): (&File, Range<u64>),
        shrink: u32,
        scratch: &mut Vec<u8>,
        out: &mut Pixels,
    ) -> Result<Decoded, SlideProblem> {
        let size = self.tile.map(|side| side as usize);
        let shrink = shrink as usize;
        if bytes.is_empty() {
            // The scanner skipped this tile, usually as glass.
            out.fill(size[0] / shrink, size[1] / shrink, WHITE);
            return Ok(Ok(()));
        }
        match self.read((file, bytes), scratch) {
            Ok(stored) => Ok(self.codec.decode(stored, size, shrink, out)),
            Err(SlideProblem::Damaged(cause)) => Ok(Err(cause)),
            Err(problem) => Err(problem),
        }
    }

    /// As [`Codec::infer_colour_space`], by the longest readable one of these tiles, which has the most tissue.
    pub fn infer_colour_space(
        &mut self,
        file: &File,
        tiles: impl Iterator<Item = Range<u64>> + Clone,
    ) -> Result<(), SlideProblem> {
        if !self.codec.may_be_mistagged() {
            return Ok(());
        }
        let rank = |tile: &Range<u64>| (tile.end - tile.start, tile.start);
        let mut tried = (u64::MAX, 0);
        for _ in 0..MAX_SAMPLES {
            let Some(tile) = tiles.clone().filter(|tile| rank(tile) < tried).max_by_key(rank) else { break };
            tried = rank(&tile);
            if let Ok(stored) = self.read((file, tile), &mut Vec::new())
                && self.codec.infer_colour_space(stored, self.tile.map(|side| side as usize))?
            {
                break;
            }
        }
        Ok(())
    }

    /// As [`TileStore::jpeg`].
    pub fn jpeg(&self, place: (&File, Range<u64>)) -> Option<Vec<u8>> {
        self.codec.jpeg_file(self.read(place, &mut Vec::new()).ok()?)
    }

    /// The tile's bytes, after the codec's headroom.
    pub fn read<'a>(
        &self,
        (file, bytes): (&File, Range<u64>),
        scratch: &'a mut Vec<u8>,
    ) -> Result<&'a mut [u8], SlideProblem> {
        let length = bytes.end - bytes.start;
        // No codec makes a tile this much larger than its pixels.
        if length > 8 * u64::from(self.tile[0]) * u64::from(self.tile[1]) + (1 << 20) {
            return Err(SlideProblem::damaged("a stored tile has an impossible length"));
        }
        let start = self.codec.headroom();
        scratch.resize(start + length as usize, 0);
        let stored = &mut scratch[start..];
        file.read_exact_at(bytes.start, stored)?;
        let length = if self.in_fragments { join_fragments(stored)? } else { stored.len() };
        Ok(&mut scratch[..start + length])
    }
}

/// Makes one tile of the three grey ones that `decode` gives by their numbers.
pub(super) fn join_planes(
    out: &mut Pixels,
    mut decode: impl FnMut(usize, &mut Pixels) -> Result<Decoded, SlideProblem>,
) -> Result<Decoded, SlideProblem> {
    let mut green = Pixels::default();
    let mut blue = Pixels::default();
    for (plane, pixels) in [&mut *out, &mut green, &mut blue].into_iter().enumerate() {
        if let Err(cause) = decode(plane, pixels)? {
            return Ok(Err(cause));
        }
    }
    for ((pixel, green), blue) in out.rgb.iter_mut().zip(&green.rgb).zip(&blue.rgb) {
        pixel[1] = green[1];
        pixel[2] = blue[2];
    }
    Ok(Ok(()))
}

/// Red, green and blue, each stored as a grey picture.
pub(super) struct ColourPlanes(pub [Box<dyn TileStore>; 3]);

impl TileStore for ColourPlanes {
    fn codec(&self) -> &'static str {
        self.0[0].codec()
    }

    fn decode(
        &self,
        at: [u32; 2],
        shrink: u32,
        scratch: &mut Vec<u8>,
        out: &mut Pixels,
    ) -> Result<Decoded, SlideProblem> {
        join_planes(out, |plane, pixels| self.0[plane].decode(at, shrink, scratch, pixels))
    }

    fn is_empty(&self, at: [u32; 2]) -> bool {
        self.0.iter().any(|plane| plane.is_empty(at))
    }

    fn check_whole(&self) -> Result<(), SlideProblem> {
        self.0.iter().try_for_each(|plane| plane.check_whole())
    }
}
