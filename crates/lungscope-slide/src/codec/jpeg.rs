//! JPEG.

use std::io::{BufRead, Seek};

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

use super::{check_complete, wrong_size};
use crate::level::Decoded;
use crate::pixels::Pixels;

pub(super) const START: [u8; 2] = [0xFF, 0xD8];

/// What replaces a stored tile's start marker to make it a whole JPEG file: the tables that a TIFF's tiles share, and
/// an Adobe marker, because RGB-coded tiles do not say so and would be taken for YCbCr.
pub(super) fn preamble(shared_tables: &[u8], rgb_coded: bool) -> Vec<u8> {
    let adobe: &[u8] = if rgb_coded { b"\xFF\xEE\x00\x0EAdobe\x00\x64\x00\x00\x00\x00\x00" } else { b"" };
    let tables = shared_tables.get(2..shared_tables.len().saturating_sub(2)).unwrap_or_default();
    [&START, adobe, tables].concat()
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
