//! JPEG.
//!
//! Decoding stored tiles is nearly all of a reader's time, so the kind that scanners write (baseline, one scan) has
//! its own decoder here. It gives libjpeg's pixels exactly, and gains on a general `library` by what holds for tiles:
//! thousands share their tables, so large `huffman` tables that yield two coefficients a look-up pay for themselves,
//! and rows are short, so the `idct` takes sixteen blocks at once, one to a vector lane.

mod colour;
mod header;
mod huffman;
mod idct;
pub(crate) mod library;
mod scan;

pub(crate) use colour::ycbcr_to_rgb;

use super::wrong_size;
use crate::level::Decoded;
use crate::pixels::Pixels;
use header::Header;

pub(super) const START: [u8; 2] = [0xFF, 0xD8];

/// What replaces a stored tile's start marker to make it a whole JPEG file: the tables that a TIFF's tiles share, and
/// an Adobe marker, because RGB-coded tiles do not say so and would be taken for YCbCr.
pub(super) fn preamble(shared_tables: &[u8], rgb_coded: bool) -> Vec<u8> {
    let adobe: &[u8] = if rgb_coded { b"\xFF\xEE\x00\x0EAdobe\x00\x64\x00\x00\x00\x00\x00" } else { b"" };
    let tables = shared_tables.get(2..shared_tables.len().saturating_sub(2)).unwrap_or_default();
    [&START, adobe, tables].concat()
}

/// One thread's tables and buffers, kept from tile to tile.
#[derive(Default)]
pub(crate) struct TileDecoder {
    scan: scan::ScanDecoder,
    planes: [colour::Plane; 3],
}

impl TileDecoder {
    /// Decodes a picture of `size`, shrunk by up to `shrink` by leaving out each block's finest detail.
    pub(super) fn decode(&mut self, bytes: &[u8], size: [usize; 2], shrink: usize, out: &mut Pixels) -> Decoded {
        let shrink = shrink.min(8);
        let Some(header) = Header::of_baseline(bytes) else { return library::decode(bytes, size, shrink, out) };
        if header.size != size {
            return Err(wrong_size());
        }
        let planes = &mut self.planes[..header.components.len()];
        self.scan.decode(&header, shrink, planes).ok_or("a stored tile is corrupt or cut short")?;
        out.reshape(size[0] / shrink, size[1] / shrink);
        colour::merge(planes, header.rgb_coded, out);
        Ok(())
    }
}

#[cfg(test)]
mod tests;
