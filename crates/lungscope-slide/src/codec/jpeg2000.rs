//! JPEG 2000.

use hayro_jpeg2000::{DecodeSettings, DecoderContext, Image};

use super::{ColourSpace, check_complete, htj2k, wrong_size};
use crate::level::Decoded;
use crate::pixels::Pixels;

/// The start of a codestream, and of its first segment.
const START: &[u8] = &[0xFF, 0x4F, 0xFF, 0x51];
const CODING_STYLE: u8 = 0x52;

/// What a file's tags tell of the components that its codestreams decode to.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Components {
    Known(ColourSpace),
    /// RGB if the codestream has a colour transform, which the decoder undoes. Otherwise either.
    RgbIfTransformed,
    Unknown,
}

/// What the main header of a codestream says.
pub(super) struct CodestreamHeader<'a> {
    pub codestream: &'a [u8],
    pub size: [usize; 2],
    /// The size of the parts into which the codestream divides the picture.
    pub part_size: [usize; 2],
    pub channels: usize,
    pub wavelet_levels: u8,
    is_wrapped: bool,
    is_high_throughput: bool,
    is_subsampled: bool,
    has_colour_transform: bool,
}

impl<'a> CodestreamHeader<'a> {
    /// `bytes` are a bare codestream, or a JP2 file that wraps one.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let start = memchr::memmem::find(bytes, START)?;
        let codestream = &bytes[start..];
        let short = |at: usize| Some(usize::from(u16::from_be_bytes(*codestream.get(at..)?.first_chunk()?)));
        let long = |at: usize| Some(short(at)? << 16 | short(at + 2)?);
        let channels = short(40)?;
        let components = codestream.get(42..42 + 3 * channels)?.as_chunks::<3>().0;
        let mut segments = std::iter::successors(Some(2), |&at| Some(at + 2 + short(at + 2)?));
        let style = segments.find(|&at| codestream.get(at..at + 2) == Some(&[0xFF, CODING_STYLE]))?;
        Some(Self {
            codestream,
            size: [long(8)?.checked_sub(long(16)?)?, long(12)?.checked_sub(long(20)?)?],
            part_size: [long(24)?, long(28)?],
            channels,
            wavelet_levels: *codestream.get(style + 9)?,
            is_wrapped: start > 0,
            is_high_throughput: short(6)? & 1 << 14 != 0,
            is_subsampled: components.iter().any(|component| component[1..] != components[0][1..]),
            has_colour_transform: *codestream.get(style + 8)? != 0,
        })
    }

    /// What the decoder gives, or `None` if only the pixels can tell.
    pub fn colour_space(&self, tagged: Components) -> Option<ColourSpace> {
        match tagged {
            _ if self.channels < 3 => Some(ColourSpace::Rgb),
            // The decoder of ordinary JPEG 2000 applies the colour space that a JP2 wrapper states.
            _ if self.is_wrapped && !self.is_high_throughput => Some(ColourSpace::Rgb),
            _ if self.is_subsampled => Some(ColourSpace::YCbCr),
            Components::Known(colour_space) => Some(colour_space),
            Components::RgbIfTransformed if self.has_colour_transform => Some(ColourSpace::Rgb),
            _ => None,
        }
    }
}

/// Decodes a picture of `size`, shrunk by up to `shrink` by leaving out its finest wavelet levels.
pub(super) fn decode(bytes: &[u8], tagged: Components, size: [usize; 2], shrink: usize, out: &mut Pixels) -> Decoded {
    check_complete(bytes)?;
    // DICOM pads a frame to an even length, and the decoder would take that byte for a broken box of a JP2 file.
    let bytes = if bytes.ends_with(&[0xFF, 0xD9, 0]) { &bytes[..bytes.len() - 1] } else { bytes };
    let header = CodestreamHeader::read(bytes).ok_or("a stored tile is not JPEG 2000")?;
    let is_ycbcr = header.colour_space(tagged) == Some(ColourSpace::YCbCr);
    if header.is_high_throughput {
        htj2k::decode(&header, size, shrink, out)?;
    } else {
        decode_components(bytes, is_ycbcr, size, shrink, out)?;
    }
    if is_ycbcr {
        out.convert_from_ycbcr();
    }
    Ok(())
}

fn decode_components(bytes: &[u8], is_ycbcr: bool, size: [usize; 2], shrink: usize, out: &mut Pixels) -> Decoded {
    // Unless it is told the components of a bare codestream, the library guesses their colours.
    let open = |target_resolution| {
        let settings = DecodeSettings { strict: true, target_resolution, ..DecodeSettings::default() };
        let image = if is_ycbcr { Image::from_codestream(bytes, 3, &settings) } else { Image::new(bytes, &settings) };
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
    let width = image.width() as usize;
    let height = image.height() as usize;
    if samples.len() != width * height * channels
        || width * size[1] != height * size[0]
        || !size[0].is_multiple_of(width)
    {
        return Err(wrong_size());
    }
    out.set_samples(width, height, &samples, channels, false);
    Ok(())
}
