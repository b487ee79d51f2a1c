//! Uncompressed, LZW, deflate, zstd and PackBits tiles.

use std::io::Read;

use weezl::{BitOrder, LzwStatus};

use super::BitDepth;
use crate::level::Decoded;
use crate::pixels::Pixels;

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    None,
    Lzw,
    Deflate,
    Zstd,
    PackBits,
}

impl Compression {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "uncompressed",
            Self::Lzw => "LZW",
            Self::Deflate => "deflate",
            Self::Zstd => "zstd",
            Self::PackBits => "PackBits",
        }
    }

    /// Fills `samples`, or returns `None` if `bytes` are broken or too few.
    fn expand(self, mut bytes: &[u8], mut samples: &mut [u8]) -> Option<()> {
        match self {
            Self::None => bytes.read_exact(samples).ok(),
            Self::Deflate => read_all(flate2::bufread::ZlibDecoder::new(bytes), samples),
            Self::Zstd => read_all(ruzstd::decoding::StreamingDecoder::new(bytes).ok()?, samples),
            Self::PackBits => unpack_bits(bytes, samples),
            Self::Lzw => {
                let mut decoder = weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8);
                while !samples.is_empty() {
                    let step = decoder.decode_bytes(bytes, samples);
                    bytes = &bytes[step.consumed_in..];
                    samples = &mut samples[step.consumed_out..];
                    if !matches!(step.status, Ok(LzwStatus::Ok)) {
                        break;
                    }
                }
                samples.is_empty().then_some(())
            }
        }
    }
}

fn read_all(mut decoder: impl Read, samples: &mut [u8]) -> Option<()> {
    // The decoder verifies the checksum only when it is read to the end of the stream.
    decoder.read_exact(samples).and_then(|()| decoder.read(&mut [0])).ok().map(drop)
}

/// Decodes PackBits, since the `tiff` crate does not export its decoder.
fn unpack_bits(mut bytes: &[u8], mut samples: &mut [u8]) -> Option<()> {
    while !samples.is_empty() {
        let code = *bytes.split_off_first()? as i8;
        let length = usize::from(code.unsigned_abs()) + 1;
        match code {
            0.. => samples.split_off_mut(..length)?.copy_from_slice(bytes.split_off(..length)?),
            i8::MIN => {}
            _ => samples.split_off_mut(..length)?.fill(*bytes.split_off_first()?),
        }
    }
    Some(())
}

/// How interleaved samples are stored.
#[derive(Clone)]
pub(crate) struct Lossless {
    pub compression: Compression,
    pub channels: usize,
    /// `None` for samples of one byte.
    pub words: Option<WordFormat>,
    /// Each sample is stored as its difference from the one to its left.
    pub differenced: bool,
    /// Zero is white.
    pub inverted: bool,
    pub premultiplied: bool,
    /// The last sample has no stated meaning, and is no alpha.
    pub has_filler: bool,
}

/// Samples of two bytes.
#[derive(Clone, Copy)]
pub(crate) struct WordFormat {
    pub big_endian: bool,
    pub depth: BitDepth,
}

impl Lossless {
    pub const RAW_RGB: Self = Self {
        compression: Compression::None,
        channels: 3,
        words: None,
        differenced: false,
        inverted: false,
        premultiplied: false,
        has_filler: false,
    };

    pub(super) fn decode(&self, bytes: &[u8], size: [usize; 2], out: &mut Pixels) -> Decoded {
        let mut samples = match self.words {
            Some(words) => {
                let samples = self.expand_words(bytes, size, words)?;
                samples.into_iter().map(|sample| words.depth.to_8_bits(sample)).collect()
            }
            None => {
                let mut samples = self.expand(bytes, size, 1)?;
                self.undo_differences(&mut samples, size[0], u8::wrapping_add);
                samples
            }
        };
        if self.inverted {
            samples.iter_mut().for_each(|sample| *sample = !*sample);
        }
        if self.has_filler {
            samples.chunks_exact_mut(self.channels).for_each(|pixel| pixel[self.channels - 1] = u8::MAX);
        }
        out.set_samples(size[0], size[1], &samples, self.channels, self.premultiplied);
        Ok(())
    }

    /// The brightest colour sample of a tile whose samples have two bytes.
    pub fn brightest_word(&self, bytes: &[u8], size: [usize; 2]) -> Option<u16> {
        let samples = self.expand_words(bytes, size, self.words?).ok()?;
        Some(BitDepth::brightest(&samples, self.channels))
    }

    fn expand(&self, bytes: &[u8], [width, height]: [usize; 2], sample_bytes: usize) -> Result<Vec<u8>, String> {
        let mut samples = vec![0; width * height * self.channels * sample_bytes];
        self.compression.expand(bytes, &mut samples).ok_or("a stored tile is broken or cut short")?;
        Ok(samples)
    }

    fn expand_words(&self, bytes: &[u8], size: [usize; 2], words: WordFormat) -> Result<Vec<u16>, String> {
        let from_bytes = if words.big_endian { u16::from_be_bytes } else { u16::from_le_bytes };
        let mut samples: Vec<u16> =
            self.expand(bytes, size, 2)?.as_chunks().0.iter().map(|&word| from_bytes(word)).collect();
        self.undo_differences(&mut samples, size[0], u16::wrapping_add);
        Ok(samples)
    }

    fn undo_differences<T: Copy>(&self, samples: &mut [T], width: usize, add: impl Fn(T, T) -> T) {
        if self.differenced {
            for row in samples.chunks_exact_mut(width * self.channels) {
                for at in self.channels..row.len() {
                    row[at] = add(row[at], row[at - self.channels]);
                }
            }
        }
    }
}
