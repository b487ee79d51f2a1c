//! Reads the members of a gzip file in turn.
//!
//! flate2's `MultiGzDecoder` gives the same error for a harmless line end after the last member as for a checksum that
//! was cut off, so one could not be allowed without the other.

use std::io::{self, BufRead, Read};

use flate2::bufread::GzDecoder;

pub(super) const MAGIC: [u8; 2] = [0x1F, 0x8B];

/// It ends only after a member whose checksum was right.
pub(super) struct GzipMembers<R>(Option<GzDecoder<R>>);

impl<R: BufRead> GzipMembers<R> {
    pub fn new(file: R) -> Self {
        Self(Some(GzDecoder::new(file)))
    }
}

impl<R: BufRead> Read for GzipMembers<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(member) = &mut self.0 {
            let count = member.read(buffer)?;
            if count > 0 || buffer.is_empty() {
                return Ok(count);
            }
            let has_another = member.get_mut().fill_buf()?.first() == MAGIC.first();
            if has_another {
                self.0 = self.0.take().map(|member| GzDecoder::new(member.into_inner()));
            } else {
                self.0 = None;
            }
        }
        Ok(0)
    }
}
