//! Uncompressed, LZW and deflate tiles.

use std::io::Read;

use weezl::{BitOrder, LzwStatus};

use crate::level::Decoded;
use crate::pixels::Pixels;

#[derive(Clone, Copy)]
pub(crate) enum Compression {
    None,
    Lzw,
    Deflate,
}

impl Compression {
    pub fn name(self) -> &'static str {
        match self {
            Self::None => "uncompressed",
            Self::Lzw => "LZW",
            Self::Deflate => "deflate",
        }
    }

    /// Fills `samples`, or returns `None` if `bytes` are broken or too few.
    fn expand(self, mut bytes: &[u8], mut samples: &mut [u8]) -> Option<()> {
        match self {
            Self::None => bytes.read_exact(samples).ok(),
            Self::Deflate => {
                let mut decoder = flate2::bufread::ZlibDecoder::new(bytes);
                // Reading on to the end checks the sum.
                decoder.read_exact(samples).and_then(|()| decoder.read(&mut [0])).ok().map(drop)
            }
            Self::Lzw => {
                let mut decoder = weezl::decode::Decoder::with_tiff_size_switch(BitOrder::Msb, 8);
                while !samples.is_empty() {
                    let step = decoder.decode_bytes(bytes, samples);
                    (bytes, samples) = (&bytes[step.consumed_in..], &mut samples[step.consumed_out..]);
                    if !matches!(step.status, Ok(LzwStatus::Ok)) {
                        break;
                    }
                }
                samples.is_empty().then_some(())
            }
        }
    }
}

/// How 8-bit interleaved samples are stored.
pub(crate) struct Lossless {
    pub compression: Compression,
    pub channels: usize,
    /// Each sample is stored as its difference from the one to its left.
    pub differenced: bool,
    /// Zero is white.
    pub inverted: bool,
    pub premultiplied: bool,
}

impl Lossless {
    pub(super) fn decode(&self, bytes: &[u8], [width, height]: [usize; 2], out: &mut Pixels) -> Decoded {
        let mut samples = vec![0; width * height * self.channels];
        self.compression.expand(bytes, &mut samples).ok_or("a stored tile is broken or cut short")?;
        if self.differenced {
            for row in samples.chunks_exact_mut(width * self.channels) {
                for at in self.channels..row.len() {
                    row[at] = row[at].wrapping_add(row[at - self.channels]);
                }
            }
        }
        if self.inverted {
            samples.iter_mut().for_each(|sample| *sample = !*sample);
        }
        out.set_samples(width, height, &samples, self.channels, self.premultiplied);
        Ok(())
    }
}
