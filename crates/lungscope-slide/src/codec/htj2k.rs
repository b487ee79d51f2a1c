//! High-throughput JPEG 2000, through OpenJPEG, since the decoder of ordinary JPEG 2000 lacks its block coder.

use jpeg2k::{DecodeParameters, Image};

use super::jpeg2000::CodestreamHeader;
use super::wrong_size;
use crate::level::Decoded;
use crate::pixels::Pixels;

const MAX_PARTS: usize = 1024;

/// Decodes the components of a codestream of `size`, shrunk by up to `shrink`.
pub(super) fn decode(header: &CodestreamHeader, size: [usize; 2], shrink: usize, out: &mut Pixels) -> Decoded {
    // OpenJPEG allocates whatever the header asks for.
    let parts = [0, 1].map(|axis| size[axis].div_ceil(header.part_size[axis].max(1)));
    if header.size != size || parts[0] * parts[1] > MAX_PARTS || !(1..=4).contains(&header.channels) {
        return Err(wrong_size());
    }
    let halvings = shrink.ilog2().min(header.wavelet_levels.into());
    let parameters = DecodeParameters::new().strict(true).reduce(halvings);
    let image = Image::from_bytes_with(header.codestream, parameters).map_err(|error| error.to_string())?;
    let [width, height] = size.map(|side| side >> halvings);
    let channels = image.components().len();
    let mut samples = vec![0; width * height * channels];
    for (channel, component) in image.components().iter().enumerate() {
        let columns = component.width() as usize;
        let rows = component.height() as usize;
        if columns * rows == 0 || component.precision() != 8 || component.is_signed() {
            return Err(wrong_size());
        }
        // Chroma may be subsampled.
        let across = width.div_ceil(columns);
        let down = height.div_ceil(rows);
        for (y, row) in samples.chunks_exact_mut(width * channels).enumerate() {
            let stored = &component.data()[y / down * columns..][..columns];
            for (pixels, &value) in row.chunks_mut(across * channels).zip(stored) {
                pixels.chunks_exact_mut(channels).for_each(|pixel| pixel[channel] = value as u8);
            }
        }
    }
    out.set_samples(width, height, &samples, channels, false);
    Ok(())
}
