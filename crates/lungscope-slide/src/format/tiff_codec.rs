//! The codec that a TIFF directory's tags name.

use tiff::tags::Tag;

use super::tiff_directory::MAX_TAG_BYTES;
use super::tiff_file::Directory;
use crate::SlideProblem;
use crate::codec::{BitDepth, Codec, ColourSpace, Components, Compression, Lossless, WordFormat};

const WHITE_IS_ZERO: u32 = 0;
const BLACK_IS_ZERO: u32 = 1;
const RGB: u32 = 2;
const YCBCR: u32 = 6;

const JPEG: u32 = 7;
const APERIO_YCBCR: u32 = 33003;
pub(super) const LOSSY_JPEG_2000: u32 = 33004;
const JPEG_2000: [u32; 4] = [APERIO_YCBCR, LOSSY_JPEG_2000, 33005, 34712];
const WEBP: [u32; 2] = [34927, 50001];

fn lossless(code: u32) -> Option<Compression> {
    Some(match code {
        1 => Compression::None,
        5 => Compression::Lzw,
        8 | 32946 => Compression::Deflate,
        32773 => Compression::PackBits,
        34926 | 50000 => Compression::Zstd,
        _ => return None,
    })
}

impl Directory<'_> {
    /// Whether each colour has tiles or strips of its own.
    pub fn is_planar(&self) -> Result<bool, SlideProblem> {
        Ok(self.channels()? > 1 && self.number_or(Tag::PlanarConfiguration, 1)? != 1)
    }

    pub fn is_tagged_ycbcr(&self) -> Result<bool, SlideProblem> {
        Ok(self.number_or(Tag::PhotometricInterpretation, RGB)? == YCBCR)
    }

    /// The codec of one tile or strip, which is grey if the colours are stored apart.
    pub fn codec(&self, aperio: bool) -> Result<Codec, SlideProblem> {
        let unsupported = |what: String| Err(SlideProblem::Unsupported(format!("a TIFF with {what}")));
        let is_planar = self.is_planar()?;
        let (photometric, channels) = match (self.number_or(Tag::PhotometricInterpretation, RGB)?, self.channels()?) {
            (RGB | YCBCR, 3) if is_planar => (BLACK_IS_ZERO, 1),
            _ if is_planar => return unsupported("separate planes other than three colours".into()),
            known @ ((BLACK_IS_ZERO, 1 | 2) | (WHITE_IS_ZERO, 1) | (RGB, 3 | 4) | (YCBCR, 3)) => known,
            (model, channels) => return unsupported(format!("{channels} channels in colour model {model}")),
        };
        let code = self.number_or(Tag::Compression, 1)?;
        let predictor = self.number_or(Tag::Predictor, 1)?;
        let words = match (self.number_or(Tag::BitsPerSample, 1)?, self.number_or(Tag::SampleFormat, 1)?, predictor) {
            (8, 1, ..=2) => None,
            (16, 1, ..=2) if lossless(code).is_some() => {
                Some(WordFormat { big_endian: self.tiff.big_endian, depth: BitDepth::FULL })
            }
            _ => return unsupported("samples other than unsigned 8-bit, or 16-bit without JPEG,".into()),
        };
        let tagged = if photometric == RGB { ColourSpace::Rgb } else { ColourSpace::YCbCr };
        Ok(match (lossless(code), photometric) {
            (Some(compression), ..YCBCR) => Codec::Lossless(Lossless {
                compression,
                channels: channels as usize,
                words,
                differenced: predictor == 2,
                inverted: photometric == WHITE_IS_ZERO,
                premultiplied: self.number_or(Tag::ExtraSamples, 0)? == 1,
                has_filler: channels % 2 == 0 && self.number_or(Tag::ExtraSamples, 2)? == 0,
            }),
            (_, BLACK_IS_ZERO..) if code == JPEG && channels % 2 == 1 => {
                let tables = self.bytes(Tag::JPEGTables, MAX_TAG_BYTES).next().transpose()?;
                Codec::jpeg(&tables.unwrap_or_default(), tagged)
            }
            (_, BLACK_IS_ZERO..) if JPEG_2000.contains(&code) => Codec::Jpeg2000(match code {
                _ if channels < 3 => Components::Known(ColourSpace::Rgb),
                // libvips stores YCbCr under this number and the tag RGB, and Bio-Formats stores RGB.
                LOSSY_JPEG_2000 => Components::Unknown,
                // Aperio's compression codes decide the colour space, whatever the photometric tag says.
                APERIO_YCBCR if aperio => Components::Known(ColourSpace::YCbCr),
                _ if aperio => Components::Known(ColourSpace::Rgb),
                // Bio-Formats uses the same number for RGB, and other programs copy Aperio's tiles.
                APERIO_YCBCR => Components::RgbIfTransformed,
                _ => Components::Known(tagged),
            }),
            (_, BLACK_IS_ZERO..) if WEBP.contains(&code) => Codec::WebP,
            _ => return unsupported(format!("compression {code} of {channels} channels in model {photometric}")),
        })
    }
}
