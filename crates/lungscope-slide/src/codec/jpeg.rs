//! JPEG.

use std::io::{BufRead, Seek};

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

use super::jpeg_markers::{self, START, StatedColourSpace};
use super::{ColourSpace, check_complete, wrong_size};
use crate::level::Decoded;
use crate::pixels::Pixels;

/// How the JPEG tiles of one level are stored.
#[derive(Clone)]
pub(crate) struct JpegTiles {
    preamble: Vec<u8>,
    /// The colour space in the file's tags, which is used for tiles that state none.
    pub tagged: ColourSpace,
    /// The colour space of tiles whose only evidence is a JFIF marker.
    pub with_jfif: ColourSpace,
}

impl JpegTiles {
    pub fn new(shared_tables: &[u8], tagged: ColourSpace) -> Self {
        Self { preamble: jpeg_markers::preamble(shared_tables), tagged, with_jfif: ColourSpace::YCbCr }
    }

    pub(super) fn headroom(&self) -> usize {
        self.preamble.len() - START.len()
    }

    /// Makes a JPEG file of the tile that follows the headroom in `bytes`, and gives what the tile had stated.
    pub(super) fn complete(&self, bytes: &mut [u8]) -> Result<StatedColourSpace, String> {
        if !bytes[self.headroom()..].starts_with(&START) {
            return Err("a stored tile is not JPEG".into());
        }
        bytes[..self.preamble.len()].copy_from_slice(&self.preamble);
        let stated = jpeg_markers::stated_colour_space(bytes);
        let colour_space = match stated {
            StatedColourSpace::Certain(colour_space) => colour_space,
            StatedColourSpace::Jfif => self.with_jfif,
            StatedColourSpace::Nothing => self.tagged,
        };
        jpeg_markers::restate(bytes, colour_space);
        Ok(stated)
    }
}

/// Strict, or a truncated picture would be padded with grey.
fn options() -> DecoderOptions {
    DecoderOptions::default().set_strict_mode(true).set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into())
}

pub(crate) fn size(file: impl BufRead + Seek) -> Result<[u32; 2], DecodeErrors> {
    let mut decoder = JpegDecoder::new_with_options(file, options());
    decoder.decode_headers()?;
    Ok(decoder.info().map_or([0, 0], |info| [info.width.into(), info.height.into()]))
}

/// Decodes a picture of `size`, shrunk by up to `shrink`.
pub(crate) fn decode(bytes: &[u8], size: [usize; 2], shrink: usize, out: &mut Pixels) -> Decoded {
    check_complete(bytes)?;
    let (scale, shrink) = match shrink {
        // Decoding at half size is slower than decoding whole.
        1 | 2 => (None, 1),
        4 => (Some(JpegScale::Quarter), 4),
        _ => (Some(JpegScale::Eighth), 8),
    };
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options().jpeg_set_scale(scale));
    decoder.decode_headers().map_err(|error| error.to_string())?;
    out.reshape(size[0] / shrink, size[1] / shrink);
    if decoder.output_dimensions() != Some((out.width, out.height)) {
        return Err(wrong_size());
    }
    decoder.decode_into(out.rgb.as_flattened_mut()).map_err(|error| error.to_string())
}
