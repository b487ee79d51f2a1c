//! A file's bytes in order, inflated where its transfer syntax says so.

use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use flate2::bufread::DeflateDecoder;

const PREAMBLE: usize = 128;
/// A deflated data set cannot be skipped through, so its size bounds the time that it may take.
const MAX_INFLATED: u64 = 512 << 20;

enum ByteSource {
    Stored(BufReader<File>),
    Inflated(Box<dyn Read>),
}

pub(crate) struct Stream {
    bytes: ByteSource,
    /// Bytes that were peeked at, and come next.
    ahead: Vec<u8>,
    position: u64,
    /// No byte lies at or past this position.
    end: u64,
}

impl Stream {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        let end = file.metadata()?.len();
        Ok(Self { bytes: ByteSource::Stored(BufReader::new(file)), ahead: Vec::new(), position: 0, end })
    }

    /// The rest of the file, inflated. Positions carry on from here.
    pub fn inflated(self) -> Self {
        let ByteSource::Stored(file) = self.bytes else { return self };
        let bytes = ByteSource::Inflated(Box::new(BufReader::new(DeflateDecoder::new(file).take(MAX_INFLATED))));
        Self { bytes, end: self.position + MAX_INFLATED, ..self }
    }

    pub fn position(&self) -> u64 {
        self.position
    }

    pub fn end(&self) -> u64 {
        self.end
    }

    /// Moves to the first element, and says whether the file looks like DICOM.
    pub fn skip_preamble(&mut self) -> io::Result<bool> {
        let Some(start) = self.peek::<{ PREAMBLE + 4 }>()? else { return Ok(false) };
        if start.ends_with(b"DICM") {
            return self.skip(start.len() as u64).map(|()| true);
        }
        // Older archives leave the preamble out, and begin with an early element of group 2 or 8.
        Ok(matches!(start, [2 | 8, 0, 0..=0x20, 0, ..]))
    }

    /// The next bytes, unless the file ends among them.
    pub fn peek<const N: usize>(&mut self) -> io::Result<Option<[u8; N]>> {
        let mut next = [0; N];
        match self.read_exact(&mut next) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(None),
            other => other?,
        }
        self.position -= N as u64;
        match &mut self.bytes {
            ByteSource::Stored(file) => file.seek_relative(-(N as i64))?,
            ByteSource::Inflated(_) => drop(self.ahead.splice(..0, next)),
        }
        Ok(Some(next))
    }

    pub fn skip(&mut self, count: u64) -> io::Result<()> {
        let target = self.position.checked_add(count).filter(|&target| target <= self.end);
        let target = target.ok_or(io::ErrorKind::UnexpectedEof)?;
        if let ByteSource::Stored(file) = &mut self.bytes {
            self.position = target;
            return file.seek_relative(count as i64);
        }
        while self.position < target {
            let count = (target - self.position).min(512) as usize;
            self.read_exact(&mut [0; 512][..count])?;
        }
        Ok(())
    }

    /// Appends the next `count` bytes. Memory is taken only for as many as the file can hold.
    pub fn append(&mut self, count: u64, to: &mut Vec<u8>) -> io::Result<()> {
        if count > self.end.saturating_sub(self.position) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let start = to.len();
        to.resize(start + count as usize, 0);
        self.read_exact(&mut to[start..])
    }
}

impl Read for Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = match &mut self.bytes {
            ByteSource::Stored(file) => file.read(buffer)?,
            ByteSource::Inflated(rest) if self.ahead.is_empty() => rest.read(buffer)?,
            ByteSource::Inflated(_) => {
                let count = self.ahead.as_slice().read(buffer)?;
                self.ahead.drain(..count);
                count
            }
        };
        self.position += count as u64;
        Ok(count)
    }
}
