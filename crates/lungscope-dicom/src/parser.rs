//! Parses data elements and sequences, with limits on their number, size and nesting.

use std::io;

use dicom_core::dictionary::DataDictionary;
use dicom_core::header::DataElementHeader;
use dicom_core::{Tag, VR};
use dicom_dictionary_std::{StandardDataDictionary, tags};
use dicom_encoding::decode::Decode;
use dicom_encoding::decode::explicit_be::ExplicitVRBigEndianDecoder;
use dicom_encoding::decode::explicit_le::ExplicitVRLittleEndianDecoder;
use dicom_encoding::decode::implicit_le::StandardImplicitVRLittleEndianDecoder;
use dicom_encoding::text::SpecificCharacterSet;

use crate::damaged;
use crate::dataset::{Dataset, Value};
use crate::frames::{FRAME_TAGS, MAX_FRAGMENTS};
use crate::stream::Stream;

const MAX_DEPTH: usize = 32;
/// An enhanced scan has up to two hundred for each frame.
const MAX_ELEMENTS: usize = 5_000_000;
/// The extra elements that a slide is allowed for each frame whose position it lists.
const ELEMENTS_PER_POSITION: usize = 40;
const MAX_KEPT_BYTES: u64 = 64 << 20;
const MAX_VALUE_BYTES: u32 = 1 << 20;
/// What keeping an element or an item costs beside its value.
const OVERHEAD_BYTES: u64 = 64;

pub(crate) const ITEM: Tag = Tag(0xFFFE, 0xE000);
const ITEM_END: Tag = Tag(0xFFFE, 0xE00D);
pub(crate) const SEQUENCE_END: Tag = Tag(0xFFFE, 0xE0DD);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ElementEncoding {
    Implicit,
    Explicit,
    BigEndian,
}

impl ElementEncoding {
    pub fn element(self, stream: &mut Stream) -> io::Result<DataElementHeader> {
        let decoded = match self {
            Self::Implicit => StandardImplicitVRLittleEndianDecoder::default().decode_header(stream),
            Self::Explicit => ExplicitVRLittleEndianDecoder::default().decode_header(stream),
            Self::BigEndian => ExplicitVRBigEndianDecoder::default().decode_header(stream),
        };
        Ok(decoded.map_err(|_| io::ErrorKind::UnexpectedEof)?.0)
    }
}

/// Where the pixels start, and their length unless they are encapsulated.
#[derive(Debug, Clone, Copy)]
pub(crate) struct PixelData {
    pub start: u64,
    pub length: Option<u32>,
    /// The start and the length of the extended offset table.
    pub extended_table: Option<(u64, u32)>,
}

pub(crate) struct Parser<'a> {
    stream: &'a mut Stream,
    wanted: &'a [Tag],
    characters: SpecificCharacterSet,
    elements: usize,
    kept_bytes: u64,
    pub positions: Vec<[i32; 2]>,
    in_frame_groups: bool,
}

impl<'a> Parser<'a> {
    pub fn new(stream: &'a mut Stream, wanted: &'a [Tag]) -> Self {
        let characters = SpecificCharacterSet::default();
        let positions = Vec::new();
        Self { stream, wanted, characters, elements: 0, kept_bytes: 0, positions, in_frame_groups: false }
    }

    /// Group 2, which is read to its last element because its stated length is often wrong.
    pub fn file_meta(mut self) -> io::Result<Dataset> {
        let mut kept = Vec::new();
        while self.stream.peek()? == Some([2, 0]) {
            let element = self.next(ElementEncoding::Explicit)?;
            self.value(element, ElementEncoding::Explicit, 0, Some(&mut kept))?;
        }
        Ok(Dataset { elements: kept.into() })
    }

    pub fn up_to_pixels(
        &mut self,
        encoding: ElementEncoding,
        stop_after: Tag,
    ) -> io::Result<(Dataset, Option<PixelData>)> {
        let mut kept = Vec::new();
        let mut pixels = None;
        let mut last = Tag(0, 0);
        let mut extended_table = None;
        let mut is_slide = false;
        while pixels.is_none() && self.stream.peek::<1>()?.is_some() {
            let element = self.next(encoding)?;
            if element.tag == tags::EXTENDED_OFFSET_TABLE {
                extended_table = element.len.get().map(|length| (self.stream.position(), length));
            }
            is_slide |= element.tag == tags::TOTAL_PIXEL_MATRIX_COLUMNS;
            match element.tag {
                tag if tag > stop_after => break,
                tag @ tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE if is_slide && self.wanted.contains(&tag) => {
                    self.in_frame_groups = true;
                    self.value(element, encoding, 0, None)?;
                    self.in_frame_groups = false;
                }
                tags::PIXEL_DATA => {
                    pixels =
                        Some(PixelData { start: self.stream.position(), length: element.len.get(), extended_table })
                }
                // A stretch of zeros, as an interrupted copy leaves, would otherwise read as millions of elements.
                tag if tag == last && tag == Tag(0, 0) => return Err(damaged("its header runs into zeros")),
                _ => self.value(element, encoding, 0, Some(&mut kept))?,
            }
            last = element.tag;
        }
        Ok((Dataset { elements: kept.into() }, pixels))
    }

    fn next(&mut self, encoding: ElementEncoding) -> io::Result<DataElementHeader> {
        self.elements += 1;
        if self.elements > MAX_ELEMENTS + ELEMENTS_PER_POSITION * self.positions.len() {
            return Err(damaged(format!("its header has over {MAX_ELEMENTS} elements")));
        }
        encoding.element(self.stream)
    }

    fn count_kept_bytes(&mut self, bytes: u32) -> io::Result<()> {
        self.kept_bytes += OVERHEAD_BYTES + u64::from(bytes);
        if bytes > MAX_VALUE_BYTES || self.kept_bytes > MAX_KEPT_BYTES {
            return Err(damaged("its header is implausibly large"));
        }
        Ok(())
    }

    /// Reads or passes over an element's value, and adds it to `kept` if it is wanted.
    fn value(
        &mut self,
        DataElementHeader { tag, vr, len }: DataElementHeader,
        encoding: ElementEncoding,
        depth: usize,
        kept: Option<&mut Vec<(Tag, Value)>>,
    ) -> io::Result<()> {
        let wanted = self.wanted.contains(&tag) || FRAME_TAGS.contains(&tag) || tag == tags::SPECIFIC_CHARACTER_SET;
        // Only the first of a repeated element is kept, which also bounds the size of a data set.
        let kept = kept.filter(|kept| wanted && kept.iter().all(|element| element.0 != tag));
        // The standard says that a value whose VR is UN is encoded as implicit VR little endian.
        let encoding = if vr == VR::UN { ElementEncoding::Implicit } else { encoding };
        let Some(kept) = kept else {
            return match len.get() {
                Some(length) if self.in_frame_groups => self.frame_value(tag, length, encoding, depth),
                Some(length) => self.stream.skip(length.into()),
                None => self.items(None, encoding, depth + 1, false).map(drop),
            };
        };
        let known = || StandardDataDictionary.by_tag(tag).map_or(VR::UN, |entry| entry.vr.relaxed());
        let value = match (if vr == VR::UN { known() } else { vr }, len.get()) {
            (VR::SQ, length) | (_, length @ None) => {
                Value::Items(self.items(length, encoding, depth + 1, true)?.into())
            }
            (vr, Some(length)) => {
                self.count_kept_bytes(length)?;
                let mut bytes = Vec::new();
                self.stream.append(length.into(), &mut bytes)?;
                Value::decode(&bytes, vr, encoding == ElementEncoding::BigEndian, &self.characters)
            }
        };
        if let (tags::SPECIFIC_CHARACTER_SET, Value::Text(codes)) = (tag, &value) {
            self.characters = codes.rsplit('\\').find_map(SpecificCharacterSet::from_code).unwrap_or_default();
        }
        kept.push((tag, value));
        Ok(())
    }

    /// Passes over a value among the per-frame groups, unless it holds a frame's position.
    fn frame_value(&mut self, tag: Tag, length: u32, encoding: ElementEncoding, depth: usize) -> io::Result<()> {
        match (tag, length) {
            (tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE | tags::PLANE_POSITION_SLIDE_SEQUENCE, _) => {
                self.items(Some(length), encoding, depth + 1, false).map(drop)
            }
            (tags::COLUMN_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX, 4) => {
                if self.positions.len() == MAX_FRAGMENTS {
                    return Err(damaged(format!("it lists over {MAX_FRAGMENTS} frames")));
                }
                let column = self.read_i32()?;
                self.positions.push([column, 0]);
                Ok(())
            }
            (tags::ROW_POSITION_IN_TOTAL_IMAGE_PIXEL_MATRIX, 4) => {
                let row = self.read_i32()?;
                if let Some(last) = self.positions.last_mut() {
                    last[1] = row;
                }
                Ok(())
            }
            _ => self.stream.skip(length.into()),
        }
    }

    fn read_i32(&mut self) -> io::Result<i32> {
        let mut word = [0; 4];
        io::Read::read_exact(self.stream, &mut word).map(|()| i32::from_le_bytes(word))
    }

    /// The items of a sequence, or none unless told to `keep` them.
    fn items(
        &mut self,
        length: Option<u32>,
        encoding: ElementEncoding,
        depth: usize,
        keep: bool,
    ) -> io::Result<Vec<Dataset>> {
        if depth > MAX_DEPTH {
            return Err(damaged(format!("its sequences nest over {MAX_DEPTH} deep")));
        }
        let mut items = Vec::new();
        let end = self.end_after(length);
        while self.stream.position() < end {
            let item = self.next(encoding)?;
            match (item.tag, item.len.get()) {
                (SEQUENCE_END, _) => break,
                (ITEM, Some(length)) if !keep && !self.in_frame_groups => self.stream.skip(length.into())?,
                (ITEM, length) if !keep => drop(self.item(length, encoding, depth, false)?),
                (ITEM, length) => {
                    self.count_kept_bytes(0)?;
                    items.push(self.item(length, encoding, depth, true)?);
                }
                (tag, _) => return Err(damaged(format!("{tag} stands where an item should"))),
            }
        }
        Ok(items)
    }

    fn item(
        &mut self,
        length: Option<u32>,
        encoding: ElementEncoding,
        depth: usize,
        keep: bool,
    ) -> io::Result<Dataset> {
        let mut kept = Vec::new();
        let end = self.end_after(length);
        while self.stream.position() < end {
            let element = self.next(encoding)?;
            match element.tag {
                ITEM_END => break,
                Tag(0, 0) => return Err(damaged("its header runs into zeros")),
                _ => self.value(element, encoding, depth, keep.then_some(&mut kept))?,
            }
        }
        Ok(Dataset { elements: kept.into() })
    }

    fn end_after(&self, length: Option<u32>) -> u64 {
        length.map_or(u64::MAX, |length| self.stream.position() + u64::from(length))
    }
}
