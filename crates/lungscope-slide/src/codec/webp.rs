//! WebP.

use std::io::Cursor;

use image_webp::WebPDecoder;

use super::wrong_size;
use crate::level::Decoded;
use crate::pixels::Pixels;

pub(super) fn decode(bytes: &[u8], [width, height]: [usize; 2], out: &mut Pixels) -> Decoded {
    let mut decoder = WebPDecoder::new(Cursor::new(bytes)).map_err(|error| error.to_string())?;
    if decoder.dimensions() != (width as u32, height as u32) {
        return Err(wrong_size());
    }
    // The container states its length. A decoder would invent what is missing of it.
    let stated = bytes[4..].first_chunk().map_or(0, |&length| u32::from_le_bytes(length));
    if stated as usize > bytes.len() - 8 {
        return Err(super::cut_short());
    }
    let channels = if decoder.has_alpha() { 4 } else { 3 };
    let mut samples = vec![0; width * height * channels];
    decoder.read_image(&mut samples).map_err(|error| error.to_string())?;
    out.set_samples(width, height, &samples, channels, false);
    Ok(())
}
