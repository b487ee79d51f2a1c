//! The container of TIFF and BigTIFF: directories of tagged values.
//!
//! The `tiff` crate keeps the last of two duplicate tags where scanners mean the first, takes 32 bytes for each tile's
//! offset, and opens only files whose first image it could decode.

use std::cell::Cell;
use std::collections::VecDeque;
use std::fs::File;
use std::sync::Arc;

use positioned_io::ReadAt;
use tiff::tags::Tag;

use super::limits::{MAX_TILES_IN_SLIDE, too_many_tiles};
use crate::SlideProblem;

/// No compressed tile ends in so many zero bytes.
const BLANK_END: u64 = 16;
const UNCOMPRESSED: u32 = 1;
const MAX_DIRECTORIES: usize = 1024;
const MAX_TAGS: u64 = 1024;
const SHORT: u64 = 3;
const LONG: u64 = 4;
const RATIONAL: u64 = 5;
const FLOAT: u64 = 11;
const DOUBLE: u64 = 12;

pub(super) struct TiffFile {
    pub file: Arc<File>,
    /// Where the TIFF starts in the file. That of EXIF data is inside a JPEG.
    base: u64,
    length: u64,
    pub big_endian: bool,
    /// Bytes in an offset: 4, or 8 in BigTIFF.
    word: usize,
    /// How many more numbers may be read from lists, as a small file can name one long list many times.
    allowance: Cell<u64>,
}

/// One image's tags.
pub(super) struct Directory<'a> {
    pub tiff: &'a TiffFile,
    entries: Vec<TagEntry>,
    offset: u64,
    next: u64,
}

struct TagEntry {
    tag: u16,
    kind: u64,
    count: u64,
    /// Where the values are in the file.
    offset: u64,
}

/// The bytes in one value of a type, or 0 for an unknown type.
fn width(kind: u64) -> u64 {
    match kind {
        1 | 2 | 6 | 7 => 1,
        3 | 8 => 2,
        4 | 9 | 11 | 13 => 4,
        5 | 10 | 12 | 16..=18 => 8,
        _ => 0,
    }
}

impl TiffFile {
    /// `head` is the file's start. `None` if it is not that of a TIFF.
    pub fn new(file: &Arc<File>, length: u64, head: &[u8]) -> Option<Self> {
        let (big_endian, version) = match *head {
            [b'I', b'I', version @ (42 | 43), 0, ..] => (false, version),
            [b'M', b'M', 0, version @ (42 | 43), ..] => (true, version),
            _ => return None,
        };
        let word = if version == 42 { 4 } else { 8 };
        let allowance = Cell::new(2 * MAX_TILES_IN_SLIDE as u64);
        Some(Self { file: Arc::clone(file), base: 0, length, big_endian, word, allowance })
    }

    /// The TIFF that starts at `base` in the file's `head`, for its tags only.
    pub fn embedded(file: &Arc<File>, head: &[u8], base: usize) -> Option<Self> {
        let tiff = &head[base..];
        Some(Self { base: base as u64, ..Self::new(file, tiff.len() as u64, tiff)? })
    }

    /// Fails unless the file reaches to the end of these bytes.
    pub fn check_range(&self, offset: u64, length: u64) -> Result<(), SlideProblem> {
        if offset.saturating_add(length) <= self.length { Ok(()) } else { Err(SlideProblem::cut_short()) }
    }

    fn read(&self, offset: u64, length: u64) -> Result<Vec<u8>, SlideProblem> {
        self.check_range(offset, length)?;
        let mut bytes = vec![0; length as usize];
        self.file.read_exact_at(self.base + offset, &mut bytes)?;
        Ok(bytes)
    }

    fn unsigned(&self, bytes: &[u8]) -> u64 {
        let append = |number: u64, &byte: &u8| number << 8 | u64::from(byte);
        if self.big_endian { bytes.iter().fold(0, append) } else { bytes.iter().rfold(0, append) }
    }

    fn directory(&self, offset: u64) -> Result<Directory<'_>, SlideProblem> {
        let word = self.word;
        let counter = if self.word == 4 { 2 } else { 8 };
        let count = self.unsigned(&self.read(offset, counter)?);
        if !(1..=MAX_TAGS).contains(&count) {
            return Err(SlideProblem::damaged(format!("an image has {count} tags, and must have 1 to {MAX_TAGS}")));
        }
        let start = offset + counter;
        let stride = 4 + 2 * word;
        let bytes = self.read(start, count * stride as u64 + word as u64)?;
        let entry = |(at, bytes): (u64, &[u8])| {
            let kind = self.unsigned(&bytes[2..4]);
            let count = self.unsigned(&bytes[4..4 + word]);
            let is_inline = count.saturating_mul(width(kind)) <= word as u64;
            let offset = if is_inline { at + 4 + word as u64 } else { self.unsigned(&bytes[4 + word..]) };
            TagEntry { tag: self.unsigned(&bytes[..2]) as u16, kind, count, offset }
        };
        let entries = (start..).step_by(stride).zip(bytes.chunks_exact(stride)).map(entry);
        let entries = entries.filter(|entry| width(entry.kind) > 0).collect();
        Ok(Directory { tiff: self, entries, offset, next: self.unsigned(&bytes[bytes.len() - word..]) })
    }

    fn start(&self) -> Result<u64, SlideProblem> {
        match self.unsigned(&self.read(self.word as u64, self.word as u64)?) {
            0 => Err(SlideProblem::damaged("it holds no image")),
            offset => Ok(offset),
        }
    }

    pub fn first(&self) -> Result<Directory<'_>, SlideProblem> {
        self.directory(self.start()?)
    }

    /// The file's images in order, without their SubIFDs.
    pub fn images(&self) -> Result<Vec<Directory<'_>>, SlideProblem> {
        self.follow(vec![self.start()?])
    }

    /// These directories and those that they lead on to, each once.
    fn follow(&self, offsets: Vec<u64>) -> Result<Vec<Directory<'_>>, SlideProblem> {
        let mut pending = VecDeque::from(offsets);
        let mut seen = vec![0];
        let mut directories = Vec::new();
        while let Some(offset) = pending.pop_front() {
            if !seen.contains(&offset) {
                check_count(seen.len())?;
                let directory = self.directory(offset)?;
                seen.push(offset);
                pending.push_back(directory.next);
                directories.push(directory);
            }
        }
        Ok(directories)
    }

    /// Fails unless every directory, every value and every tile or strip is within the file.
    pub fn check_whole(&self) -> Result<(), SlideProblem> {
        let mut directories = self.images()?;
        for image in 0..directories.len() {
            directories.extend(directories[image].children()?);
            check_count(directories.len())?;
        }
        for directory in directories {
            for entry in &directory.entries {
                self.check_range(entry.offset, entry.count.saturating_mul(width(entry.kind)))?;
            }
            for tags in [[Tag::TileOffsets, Tag::TileByteCounts], [Tag::StripOffsets, Tag::StripByteCounts]] {
                let offsets = directory.numbers(tags[0])?;
                let lengths = directory.numbers(tags[1])?;
                let tiles = || offsets.iter().copied().zip(lengths.iter().copied());
                tiles().try_for_each(|(offset, length)| self.check_range(offset, length))?;
                // A file may be given its size before its bytes, and a JPEG decoder takes zeros for pixels.
                if let Some((offset, length)) = tiles().filter(|&(_, length)| length >= BLANK_END).max()
                    && directory.number_or(Tag::Compression, UNCOMPRESSED)? != UNCOMPRESSED
                    && self.read(offset + length - BLANK_END, BLANK_END)?.iter().all(|&byte| byte == 0)
                {
                    return Err(SlideProblem::damaged("its last tile ends in zeros"));
                }
            }
        }
        Ok(())
    }
}

fn check_count(directories: usize) -> Result<(), SlideProblem> {
    if directories > MAX_DIRECTORIES {
        return Err(SlideProblem::TooLarge(format!("it holds over {MAX_DIRECTORIES} images")));
    }
    Ok(())
}

impl<'a> Directory<'a> {
    fn entries(&self, tag: Tag) -> impl Iterator<Item = &TagEntry> {
        self.entries.iter().filter(move |entry| entry.tag == tag.to_u16())
    }

    pub fn is_first(&self) -> bool {
        self.tiff.start().is_ok_and(|start| start == self.offset)
    }

    /// How many values the tag has; 0 if it is absent.
    pub fn count(&self, tag: Tag) -> u64 {
        self.entries(tag).next().map_or(0, |entry| entry.count)
    }

    pub fn has(&self, tag: Tag) -> bool {
        self.count(tag) > 0
    }

    /// Up to `limit` of the tag's values, a rational counting as two.
    fn first_numbers(&self, tag: Tag, limit: u64) -> Result<Vec<u64>, SlideProblem> {
        let Some(entry) = self.entries(tag).next() else { return Ok(Vec::new()) };
        let (width, count) = match entry.kind {
            1 | 3 | 4 | 13 | 16 | 18 => (width(entry.kind), entry.count),
            RATIONAL => (4, entry.count.saturating_mul(2)),
            _ => return Err(SlideProblem::damaged(format!("tag {} is not a whole number", entry.tag))),
        };
        let bytes = self.tiff.read(entry.offset, count.min(limit) * width)?;
        Ok(bytes.chunks_exact(width as usize).map(|bytes| self.tiff.unsigned(bytes)).collect())
    }

    pub fn numbers(&self, tag: Tag) -> Result<Vec<u64>, SlideProblem> {
        let count = self.count(tag);
        let allowance = &self.tiff.allowance;
        if count > allowance.get() || count > MAX_TILES_IN_SLIDE as u64 {
            return Err(too_many_tiles());
        }
        allowance.set(allowance.get() - count);
        self.first_numbers(tag, count)
    }

    /// The tag's first value.
    pub fn number_or(&self, tag: Tag, default: u32) -> Result<u32, SlideProblem> {
        let first = self.first_numbers(tag, 1)?.pop();
        Ok(first.map_or(default, |number| number.try_into().unwrap_or(u32::MAX)))
    }

    /// The tag's value, if it is one number. It should be a rational, and some writers use other types.
    pub fn ratio(&self, tag: Tag) -> Result<Option<f64>, SlideProblem> {
        let Some(entry) = self.entries(tag).next().filter(|entry| entry.count == 1) else { return Ok(None) };
        let bits = || self.tiff.read(entry.offset, width(entry.kind)).map(|bytes| self.tiff.unsigned(&bytes));
        Ok(match entry.kind {
            RATIONAL => self.first_numbers(tag, 2).map(|parts| Some(parts[0] as f64 / parts[1] as f64))?,
            SHORT | LONG => Some(bits()? as f64),
            FLOAT => Some(f32::from_bits(bits()? as u32).into()),
            DOUBLE => Some(f64::from_bits(bits()?)),
            _ => None,
        })
    }

    /// The first `limit` bytes of each of the tag's entries.
    pub fn bytes(&self, tag: Tag, limit: u64) -> impl Iterator<Item = Result<Vec<u8>, SlideProblem>> {
        self.entries(tag).map(move |entry| self.tiff.read(entry.offset, entry.count.min(limit)))
    }

    /// Its SubIFDs.
    pub fn children(&self) -> Result<Vec<Directory<'a>>, SlideProblem> {
        self.tiff.follow(self.first_numbers(Tag::SubIfd, MAX_DIRECTORIES as u64 + 1)?)
    }
}
