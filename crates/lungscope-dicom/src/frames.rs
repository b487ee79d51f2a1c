//! Where each frame's bytes lie.

use std::io;
use std::ops::Range;
use std::path::Path;

use dicom_core::Tag;
use dicom_dictionary_std::tags;

use crate::parser::{ElementEncoding, ITEM, SEQUENCE_END};
use crate::stream::Stream;
use crate::{Header, damaged};

pub(crate) const FRAME_TAGS: [Tag; 5] =
    [tags::NUMBER_OF_FRAMES, tags::ROWS, tags::COLUMNS, tags::SAMPLES_PER_PIXEL, tags::BITS_ALLOCATED];
pub(crate) const MAX_FRAGMENTS: usize = 2_500_000;
const MAX_FRAME_BYTES: u64 = 128 << 20;
/// An item's tag as it is stored, before its length.
const ITEM_BYTES: [u8; 4] = [0xFE, 0xFF, 0x00, 0xE0];

impl Header {
    /// The bytes that each frame spans in the file at `path`, which this header came from. Those of an encapsulated
    /// frame are for [`join_fragments`].
    ///
    /// Fails if the pixels are missing or cut short, are not as many frames as stated, or are in over 2,500,000 pieces.
    pub fn spans(&self, path: &Path) -> io::Result<Vec<Range<u64>>> {
        let pixels = self.pixels.ok_or_else(|| damaged("it has no pixels"))?;
        let [count, rows, columns, samples, bits] = FRAME_TAGS.map(|tag| self.data.number(tag).unwrap_or(1.0));
        if !(1.0..=MAX_FRAGMENTS as f64).contains(&count) {
            return Err(damaged(format!("it states {count} frames, and the limit is {MAX_FRAGMENTS}")));
        }
        let mut stream = self.stream_at(path, pixels.start)?;
        let Some(length) = pixels.length else {
            let offsets = self.offsets(path, &mut stream, count as usize)?;
            return encapsulated(&mut stream, &offsets, count as usize);
        };
        let count = count as u64;
        let each = (rows * columns * samples * bits / 8.0).ceil() as u64;
        if each == 0 || each.saturating_mul(count) > u64::from(length).min(stream.end() - pixels.start) {
            return Err(damaged("it has fewer pixels than it states"));
        }
        if self.deflated_from.is_some() {
            check_deflated_end(&mut stream, length)?;
        }
        Ok((0..count).map(|index| pixels.start + index * each..pixels.start + (index + 1) * each).collect())
    }

    /// Each frame's offset, from the Basic Offset Table or else the Extended Offset Table. It is empty if neither is
    /// valid. Leaves `stream` after the basic table.
    fn offsets(&self, path: &Path, stream: &mut Stream, count: usize) -> io::Result<Vec<u64>> {
        let mut table = Vec::new();
        let table_bytes = next_fragment(stream)?.unwrap_or(0);
        let offsets: Vec<u64> = if table_bytes == 4 * count as u64 {
            stream.append(table_bytes, &mut table)?;
            table.as_chunks().0.iter().map(|&word| u32::from_le_bytes(word).into()).collect()
        } else {
            stream.skip(table_bytes)?;
            if let Some((start, length)) = self.pixels.and_then(|pixels| pixels.extended_table)
                && u64::from(length) == 8 * count as u64
            {
                self.stream_at(path, start)?.append(length.into(), &mut table)?;
            }
            table.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect()
        };
        // A basic table wraps round in a file of over 4 GB.
        let is_valid = offsets.first() == Some(&0) && offsets.is_sorted_by(|a, b| a < b);
        Ok(if is_valid { offsets } else { Vec::new() })
    }

    /// The bytes of one of [`Self::spans`]. Fails if the file has changed, or the frame has over 128 MB.
    pub fn read_frame(&self, path: &Path, span: &Range<u64>) -> io::Result<Vec<u8>> {
        if span.end - span.start > MAX_FRAME_BYTES {
            return Err(damaged("a frame is implausibly large"));
        }
        let mut bytes = Vec::new();
        self.stream_at(path, span.start)?.append(span.end - span.start, &mut bytes)?;
        if self.is_encapsulated() {
            let length = join_fragments(&mut bytes)?;
            bytes.truncate(length);
        }
        Ok(bytes)
    }

    fn stream_at(&self, path: &Path, position: u64) -> io::Result<Stream> {
        let mut stream = Stream::open(path)?;
        if let Some(start) = self.deflated_from {
            stream.skip(start)?;
            stream = stream.inflated();
        }
        stream.skip(position - stream.position())?;
        Ok(stream)
    }
}

/// A deflated data set has no checksum. Most damage breaks the stream or changes its length, which shows only at its
/// end. `stream` is at the pixels, which have `length` bytes.
fn check_deflated_end(stream: &mut Stream, length: u32) -> io::Result<()> {
    stream.skip(length.into())?;
    let end_of_pixels = stream.position();
    let is_element = |[low, high, _, _, vr @ ..]: [u8; 6]| {
        u16::from_le_bytes([low, high]) >= tags::PIXEL_DATA.group() && vr.iter().all(u8::is_ascii_uppercase)
    };
    let has_more_elements = stream.peek()?.is_some_and(is_element);
    io::copy(stream, &mut io::sink())?;
    if has_more_elements || stream.position() == end_of_pixels {
        Ok(())
    } else {
        Err(damaged("its pixels inflate to more bytes than it states"))
    }
}

/// Moves an encapsulated frame's fragments together at the start of its span's bytes, and gives their length.
///
/// Fails if the bytes are not whole fragments.
pub fn join_fragments(span: &mut [u8]) -> io::Result<usize> {
    let mut read = 0;
    let mut joined = 0;
    while read < span.len() {
        let length = match span[read..].as_chunks().0 {
            [ITEM_BYTES, length, ..] => Some(u32::from_le_bytes(*length) as usize),
            _ => None,
        };
        let length = length.filter(|&length| length <= span.len() - read - 8);
        let length = length.ok_or_else(|| damaged("a frame is not a list of fragments"))?;
        span.copy_within(read + 8..read + 8 + length, joined);
        read += 8 + length;
        joined += length;
    }
    Ok(joined)
}

/// The length of the next fragment, or `None` after the last.
fn next_fragment(stream: &mut Stream) -> io::Result<Option<u64>> {
    if stream.position() == stream.end() {
        return Ok(None);
    }
    let item = ElementEncoding::Explicit.element(stream)?;
    match (item.tag, item.len.get()) {
        (ITEM, Some(length)) => Ok(Some(length.into())),
        (SEQUENCE_END, _) => Ok(None),
        _ => Err(damaged("its pixels are not a list of fragments")),
    }
}

/// `stream` is at the first fragment.
fn encapsulated(stream: &mut Stream, offsets: &[u64], count: usize) -> io::Result<Vec<Range<u64>>> {
    // With a table only the last frame is parsed, so that opening a slide does not read all through its file.
    let first = stream.position();
    stream.skip(offsets.last().copied().unwrap_or(0))?;
    // Where each fragment starts, and whether it has a JPEG or JPEG 2000 start marker.
    let mut fragments = Vec::new();
    let mut end = stream.position();
    while let Some(length) = next_fragment(stream)? {
        if fragments.len() == MAX_FRAGMENTS {
            return Err(damaged(format!("its pixels are in over {MAX_FRAGMENTS} pieces")));
        }
        let opens = matches!(stream.peek()?, Some([0xFF, 0xD8, 0xFF, _] | [0xFF, 0x4F, 0xFF, 0x51]));
        fragments.push((end, opens || fragments.is_empty()));
        stream.skip(length)?;
        end = stream.position();
    }
    let starts: Vec<u64> = if fragments.is_empty() || offsets.is_empty() {
        let one_each = fragments.len() == count;
        fragments.iter().filter(|fragment| one_each || fragment.1).map(|fragment| fragment.0).take(count).collect()
    } else {
        offsets.iter().map(|offset| first + offset).collect()
    };
    if starts.len() != count {
        return Err(damaged(format!("it states {count} frames and has {}", starts.len())));
    }
    Ok(starts.iter().zip(starts[1..].iter().chain([&end])).map(|(&start, &end)| start..end).collect())
}
