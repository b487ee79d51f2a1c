//! Decodes one stored tile. One file here for each codec.

mod bit_depth;
mod colour_space;
mod htj2k;
pub(crate) mod jpeg;
mod jpeg2000;
pub(crate) mod jpeg_markers;
mod lossless;
mod webp;

pub(crate) use bit_depth::BitDepth;
pub(crate) use colour_space::ColourSpace;
use jpeg::JpegTiles;
use jpeg_markers::StatedColourSpace;
pub(crate) use jpeg2000::Components;
pub(crate) use lossless::{Compression, Lossless, WordFormat};

use crate::SlideProblem;
use crate::level::Decoded;
use crate::pixels::Pixels;

#[derive(Clone)]
pub(crate) enum Codec {
    Jpeg(JpegTiles),
    Jpeg2000(Components),
    WebP,
    Lossless(Lossless),
}

impl Codec {
    pub fn jpeg(shared_tables: &[u8], tagged: ColourSpace) -> Self {
        Self::Jpeg(JpegTiles::new(shared_tables, tagged))
    }

    /// Whether decoding at half size is quicker than decoding whole.
    pub fn halves_quickly(&self) -> bool {
        matches!(self, Self::Jpeg2000(_))
    }

    pub fn name(&self) -> &'static str {
        match self {
            Self::Jpeg(tiles) if tiles.tagged == ColourSpace::Rgb => "JPEG (RGB)",
            Self::Jpeg(_) => "JPEG",
            Self::Jpeg2000(Components::Known(ColourSpace::YCbCr)) => "JPEG 2000 (YCbCr)",
            Self::Jpeg2000(_) => "JPEG 2000",
            Self::WebP => "WebP",
            Self::Lossless(lossless) => lossless.compression.name(),
        }
    }

    /// Bytes to leave free ahead of a stored tile, so that it is read straight into place.
    pub fn headroom(&self) -> usize {
        match self {
            Self::Jpeg(tiles) => tiles.headroom(),
            _ => 0,
        }
    }

    /// Makes a JPEG file of the tile that follows the headroom in `bytes`, if it is one and is all there.
    pub fn jpeg_file(&self, bytes: &mut [u8]) -> Option<Vec<u8>> {
        let Self::Jpeg(tiles) = self else { return None };
        check_complete(&bytes[self.headroom()..]).ok()?;
        tiles.complete(bytes).ok().map(|_| bytes.to_vec())
    }

    /// Whether the tags could be at odds with the data, so that [`Self::infer_colour_space`] needs a tile.
    pub fn may_be_mistagged(&self) -> bool {
        match self {
            Self::Jpeg(tiles) => tiles.tagged == ColourSpace::Rgb,
            Self::Jpeg2000(components) => !matches!(components, Components::Known(_)),
            _ => false,
        }
    }

    /// Where the tags and a tile's own header leave the colour space in doubt, decides it by that tile's pixels.
    /// Gives `false` for a broken tile, which decides nothing.
    pub fn infer_colour_space(&mut self, bytes: &[u8], size: [usize; 2]) -> Result<bool, SlideProblem> {
        let is_in_doubt = match self {
            Self::Jpeg(tiles) => {
                tiles.complete(&mut bytes.to_vec()).ok().map(|stated| stated == StatedColourSpace::Jfif)
            }
            Self::Jpeg2000(tagged) => {
                jpeg2000::CodestreamHeader::read(bytes).map(|tile| tile.colour_space(*tagged).is_none())
            }
            _ => Some(false),
        };
        let Some(is_in_doubt) = is_in_doubt else { return Ok(false) };
        if !is_in_doubt {
            return Ok(true);
        }
        let mut components = Pixels::default();
        if self.assuming(ColourSpace::Rgb).decode(&mut bytes.to_vec(), size, 1, &mut components).is_err() {
            return Ok(false);
        }
        *self = self.assuming(ColourSpace::of(&components)?);
        Ok(true)
    }

    /// This codec, with tiles that are in doubt taken to be in this colour space.
    fn assuming(&self, colour_space: ColourSpace) -> Self {
        let mut codec = self.clone();
        match &mut codec {
            Self::Jpeg(tiles) => tiles.with_jfif = colour_space,
            Self::Jpeg2000(components) => *components = Components::Known(colour_space),
            _ => {}
        }
        codec
    }

    /// Decodes the tile that follows the headroom in `bytes`, at 1/`shrink` of `size`.
    pub fn decode(&self, bytes: &mut [u8], size: [usize; 2], shrink: usize, out: &mut Pixels) -> Decoded {
        match self {
            Self::Jpeg(tiles) => {
                tiles.complete(bytes)?;
                jpeg::decode(bytes, size, shrink, out)?;
            }
            Self::Jpeg2000(tagged) => jpeg2000::decode(bytes, *tagged, size, shrink, out)?,
            Self::WebP => webp::decode(bytes, size, out)?,
            Self::Lossless(lossless) => lossless.decode(bytes, size, out)?,
        }
        // Each codec shrinks as far as it can by itself.
        out.shrink(shrink * out.width / size[0]);
        Ok(())
    }
}

/// JPEG and JPEG 2000 end with the same marker, which their coded data cannot hold. Without it the data was cut short
/// or overwritten, and a decoder would invent the rest.
fn check_complete(bytes: &[u8]) -> Decoded {
    let complete = bytes.windows(2).rev().any(|pair| pair == [0xFF, 0xD9]);
    if complete { Ok(()) } else { Err(cut_short()) }
}

fn cut_short() -> String {
    "compressed pixels are cut short".into()
}

fn wrong_size() -> String {
    "compressed pixels are not of the size that the header states".into()
}
