//! Any JPEG, through zune-jpeg: picture files, and stored tiles that are progressive or otherwise unusual.

use std::io::{BufRead, Seek};

use zune_jpeg::JpegDecoder;
use zune_jpeg::errors::DecodeErrors;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

use crate::codec::{check_complete, wrong_size};
use crate::level::Decoded;
use crate::pixels::Pixels;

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
        1 => (None, 1),
        2 => (Some(JpegScale::Half), 2),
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
