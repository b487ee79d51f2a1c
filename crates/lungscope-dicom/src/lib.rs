//! DICOM files, for scans and slides alike.
//!
//! [`Header::read`] reads a file up to its pixels, and keeps the elements asked for in a [`Dataset`].
//! [`Header::spans`] then says where each frame's bytes lie. What they mean is the caller's business.
//!
//! dicom-rs decodes each element's header. The parser of data sets is ours, since its readers allocate whatever length
//! and follow whatever nesting a damaged file states. Damage is reported as [`std::io::ErrorKind::InvalidData`], or
//! as [`std::io::ErrorKind::UnexpectedEof`].

mod dataset;
mod frames;
mod parser;
mod stream;

use std::io;
use std::path::Path;

pub use dataset::Dataset;
pub use dicom_core::Tag;
pub use dicom_dictionary_std::{tags, uids};
pub use frames::join_fragments;

use parser::{ElementEncoding, Parser, PixelData};
use stream::Stream;

/// Retired from the standard, and still found in archives.
const EXPLICIT_VR_BIG_ENDIAN: &str = "1.2.840.10008.1.2.2";

/// What a file says before its pixels.
#[derive(Debug)]
pub struct Header {
    /// The UID of the coding of elements and pixels.
    pub transfer_syntax: String,
    /// The elements asked for, and those that give the size and number of frames.
    pub data: Dataset,
    /// The column and row of each frame of a slide, if its per-frame functional groups were wanted. There may be
    /// millions, so they are not kept in `data`.
    pub positions: Vec<[i32; 2]>,
    pixels: Option<PixelData>,
    /// Where the deflated part of the file starts, if it has one.
    deflated_from: Option<u64>,
}

impl Header {
    /// Reads the `wanted` elements, at whatever depth; one within a sequence needs the sequence to be wanted too.
    /// Gives `None` for a file that is not DICOM.
    ///
    /// Fails if the header is damaged, nests over 32 deep, or has over 64 MB of wanted elements or 5,000,000 in all,
    /// leaving aside a slide's list of frames.
    pub fn read(path: &Path, wanted: &[Tag]) -> io::Result<Option<Self>> {
        Self::read_until(path, wanted, Tag(u16::MAX, u16::MAX))
    }

    /// As [`Self::read`], but stops after the greatest wanted tag, and so finds no frames.
    pub fn read_start(path: &Path, wanted: &[Tag]) -> io::Result<Option<Self>> {
        Self::read_until(path, wanted, wanted.iter().copied().max().unwrap_or(Tag(0, 0)))
    }

    fn read_until(path: &Path, wanted: &[Tag], last: Tag) -> io::Result<Option<Self>> {
        let mut stream = Stream::open(path)?;
        if !stream.skip_preamble()? {
            return Ok(None);
        }
        let stated = Parser::new(&mut stream, &[tags::TRANSFER_SYNTAX_UID]).file_meta()?;
        let stated = stated.text(tags::TRANSFER_SYNTAX_UID);
        let deflated_from = (stated == Some(uids::DEFLATED_EXPLICIT_VR_LITTLE_ENDIAN)).then(|| stream.position());
        if deflated_from.is_some() {
            stream = stream.inflated();
        }
        // Some writers state one little-endian coding and use the other, and bare data sets state none.
        let explicit = stream.peek::<6>()?.is_some_and(|start| start[4..].iter().all(u8::is_ascii_uppercase));
        let (encoding, unstated) = match stated {
            Some(EXPLICIT_VR_BIG_ENDIAN) => (ElementEncoding::BigEndian, EXPLICIT_VR_BIG_ENDIAN),
            _ if explicit => (ElementEncoding::Explicit, uids::EXPLICIT_VR_LITTLE_ENDIAN),
            _ => (ElementEncoding::Implicit, uids::IMPLICIT_VR_LITTLE_ENDIAN),
        };
        let mut parser = Parser::new(&mut stream, wanted);
        let (data, pixels) = parser.up_to_pixels(encoding, last)?;
        let transfer_syntax = stated.unwrap_or(unstated).to_owned();
        let positions = parser.positions;
        Ok(Some(Self { transfer_syntax, data, positions, pixels, deflated_from }))
    }

    /// Whether native pixels have their most significant byte first.
    pub fn is_big_endian(&self) -> bool {
        self.transfer_syntax == EXPLICIT_VR_BIG_ENDIAN
    }

    /// Whether the pixels are coded by the transfer syntax's codec, and not stored as they are.
    pub fn is_encapsulated(&self) -> bool {
        self.pixels.is_some_and(|pixels| pixels.length.is_none())
    }
}

fn damaged(cause: impl ToString) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}
