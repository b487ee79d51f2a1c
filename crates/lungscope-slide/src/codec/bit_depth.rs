//! Samples that are stored in 16 bits. Cameras put 10, 12 or 14 bits there, and seldom say so.

/// How many of a sample's 16 bits are used.
#[derive(Clone, Copy)]
pub(crate) struct BitDepth(u32);

impl BitDepth {
    pub const FULL: Self = Self(16);

    /// The brightest of interleaved grey or RGB samples, leaving out their alpha.
    pub fn brightest(samples: &[u16], channels: usize) -> u16 {
        let colours = if channels < 3 { 1 } else { 3 };
        samples.chunks_exact(channels).flat_map(|pixel| &pixel[..colours]).copied().max().unwrap_or(0)
    }

    /// The least of 8, 10, 12, 14 and 16 bits that holds the brightest sample. A brightfield image has glass or pale
    /// tissue at well over a quarter of its range, so that this is the camera's.
    pub fn holding(brightest: u16) -> Self {
        Self((u16::BITS - brightest.leading_zeros()).next_multiple_of(2).max(8))
    }

    pub fn to_8_bits(self, sample: u16) -> u8 {
        let white = (1 << self.0) - 1;
        ((u32::from(sample).min(white) * 255 + white / 2) / white) as u8
    }
}
