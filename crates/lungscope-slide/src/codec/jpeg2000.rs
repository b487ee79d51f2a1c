//! JPEG 2000.

use hayro_jpeg2000::{DecodeSettings, DecoderContext, Image};

use super::{check_complete, wrong_size};
use crate::level::Decoded;
use crate::pixels::{Pixels, ycbcr_to_rgb};

/// Decodes a picture of `size`, shrunk by up to `shrink` by leaving out its finest wavelet levels.
pub(super) fn decode(bytes: &[u8], ycbcr: bool, size: [usize; 2], shrink: usize, out: &mut Pixels) -> Decoded {
    check_complete(bytes)?;
    // A JP2 wrapper states its own colours. Of a bare codestream the library would guess them from the subsampling.
    let ycbcr = ycbcr && bytes.starts_with(&[0xFF, 0x4F]);
    let open = |target_resolution| {
        let settings = DecodeSettings { strict: true, target_resolution, ..DecodeSettings::default() };
        let image = if ycbcr { Image::from_codestream(bytes, 3, &settings) } else { Image::new(bytes, &settings) };
        image.map_err(|error| error.to_string())
    };
    let header = open(None)?;
    let channels = usize::from(header.color_space().num_channels()) + usize::from(header.has_alpha());
    if [header.width() as usize, header.height() as usize] != size || channels > 4 {
        return Err(wrong_size());
    }
    let image = open(Some(((size[0] / shrink) as u32, (size[1] / shrink) as u32)))?;
    let mut context = DecoderContext::default();
    let decoded = image.decode(&mut context).map_err(|error| error.to_string())?;
    let samples = decoded.data_u8().expect("nothing cancels decoding");
    let (width, height) = (image.width() as usize, image.height() as usize);
    if samples.len() != width * height * channels
        || width * size[1] != height * size[0]
        || !size[0].is_multiple_of(width)
    {
        return Err(wrong_size());
    }
    out.set_samples(width, height, &samples, channels, false);
    if ycbcr {
        out.rgb.iter_mut().for_each(|pixel| *pixel = ycbcr_to_rgb(*pixel));
    }
    Ok(())
}
