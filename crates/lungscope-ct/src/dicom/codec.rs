//! Decoding a frame in each transfer syntax.

use hayro_jpeg2000::{DecodeError, DecodeSettings, DecoderContext, MarkerError};
use lungscope_dicom::tags::{BITS_ALLOCATED, BITS_STORED, HIGH_BIT, MODALITY_LUT_SEQUENCE, PIXEL_REPRESENTATION};
use lungscope_dicom::{Dataset, Header, uids};

use super::image::DicomImage;
use crate::Cause;
use crate::error::excerpt;
use crate::slice::{Slice, VoxelType, convert};

/// GE's private transfer syntax, which is implicit and little-endian but for its pixels.
const GE_BIG_ENDIAN_PIXELS: &str = "1.2.840.113619.5.2";
const HTJ2K: &str = "High-Throughput JPEG 2000 (HTJ2K)";

/// One word a pixel, and how many of its low bits hold the value.
type DecodedFrame = (Vec<u16>, u32);

/// How a header says that each pixel is stored.
pub(super) struct PixelFormat {
    bits_allocated: u32,
    bits_stored: u32,
    /// How far above the lowest bit the High Bit puts the value. It is 0 in all but old files.
    shift: u32,
    pub is_signed: bool,
}

impl PixelFormat {
    pub fn new(data: &Dataset) -> Self {
        let count = |tag| data.number(tag).map(|count| count as u32);
        let bits_allocated = count(BITS_ALLOCATED).unwrap_or(0);
        let bits_stored = count(BITS_STORED).filter(|bits| (1..=bits_allocated).contains(bits));
        let bits_stored = bits_stored.unwrap_or(bits_allocated);
        let high_bit = count(HIGH_BIT).filter(|&bit| bit < bits_allocated);
        let shift = high_bit.map_or(0, |bit| (bit + 1).saturating_sub(bits_stored));
        Self { bits_allocated, bits_stored, shift, is_signed: count(PIXEL_REPRESENTATION) == Some(1) }
    }

    /// What a pixel with these bits decodes to.
    pub fn without_unused_bits(&self, value: i32) -> i32 {
        let unused = 32 - self.bits_stored.clamp(1, 32);
        if self.is_signed {
            value << unused >> unused
        } else {
            (value.cast_unsigned() << unused >> unused).cast_signed()
        }
    }

    /// Many writers state a High Bit of 15 whatever they store, so it is followed only if the bits below are empty.
    fn aligned(&self, mut words: Vec<u16>) -> Vec<u16> {
        if self.shift > 0 && words.iter().all(|word| word.trailing_zeros() >= self.shift) {
            words.iter_mut().for_each(|word| *word >>= self.shift);
        }
        words
    }
}

enum FrameCodec {
    Uncompressed,
    Rle,
    JpegLossless,
    JpegLs,
    Jpeg2000,
}

impl FrameCodec {
    fn new(header: &Header) -> Result<Self, Cause> {
        let unsupported = |name: &str| {
            Err(Cause::Unsupported(format!("{name} (transfer syntax {})", excerpt(&header.transfer_syntax))))
        };
        match &*header.transfer_syntax {
            _ if !header.is_encapsulated() => Ok(Self::Uncompressed),
            uids::ENCAPSULATED_UNCOMPRESSED_EXPLICIT_VR_LITTLE_ENDIAN => Ok(Self::Uncompressed),
            uids::RLE_LOSSLESS => Ok(Self::Rle),
            uids::JPEG_LOSSLESS | uids::JPEG_LOSSLESS_SV1 => Ok(Self::JpegLossless),
            uids::JPEGLS_LOSSLESS | uids::JPEGLS_NEAR_LOSSLESS => Ok(Self::JpegLs),
            uids::JPEG2000_LOSSLESS | uids::JPEG2000 => Ok(Self::Jpeg2000),
            uids::HTJ2K_LOSSLESS | uids::HTJ2K_LOSSLESS_RPCL | uids::HTJ2K => unsupported(HTJ2K),
            uids::JPEG_BASELINE8_BIT | uids::JPEG_EXTENDED12_BIT => unsupported("lossy JPEG"),
            uids::JPEGXL_LOSSLESS | uids::JPEGXLJPEG_RECOMPRESSION | uids::JPEGXL => unsupported("JPEG XL"),
            _ => unsupported("its compression"),
        }
    }
}

pub(super) fn decode(image: &DicomImage) -> Result<Slice, Cause> {
    let header = &image.file.header;
    if header.data.item(MODALITY_LUT_SEQUENCE).is_some() {
        return Err(Cause::Unsupported("a Modality LUT in place of a rescale slope and intercept".into()));
    }
    let codec = FrameCodec::new(header)?;
    let format = PixelFormat::new(&header.data);
    let PixelFormat { bits_allocated: allocated, bits_stored: stored, is_signed: signed, .. } = format;
    let big_endian = header.is_big_endian() || header.transfer_syntax == GE_BIG_ENDIAN_PIXELS;
    let bytes = image.bytes()?;
    let pixels = image.size[0] * image.size[1];
    let whole = |voxel_type: VoxelType| {
        if bytes.len() == pixels * voxel_type.bytes() {
            Ok(Slice::from_bytes(&bytes, voxel_type, big_endian, image.rescale))
        } else {
            Err(wrong_size())
        }
    };

    let (words, bits) = match (codec, allocated) {
        (FrameCodec::Uncompressed, 8) => return whole(if signed { VoxelType::I8 } else { VoxelType::U8 }),
        (FrameCodec::Uncompressed, 32) => return whole(if signed { VoxelType::I32 } else { VoxelType::U32 }),
        (FrameCodec::Uncompressed, 16) => (format.aligned(convert(&bytes, big_endian, u16::from_le_bytes)), stored),
        (FrameCodec::Rle, 8 | 16) => (format.aligned(rle(&bytes, pixels, allocated as usize / 8)?), stored),
        (FrameCodec::JpegLossless, 8 | 16) => jpeg_lossless(&bytes, image.size, stored)?,
        (FrameCodec::JpegLs, 8 | 16) => jpeg_ls(&bytes, image.size, stored)?,
        (FrameCodec::Jpeg2000, 8 | 16) => jpeg_2000(&bytes, image.size)?,
        _ => return Err(Cause::Unsupported(format!("a slice of {allocated} bits a pixel"))),
    };
    if words.len() != pixels || !(1..=16).contains(&bits) {
        return Err(wrong_size());
    }
    Ok(Slice::from_words(words, bits, signed, image.rescale))
}

fn wrong_size() -> Cause {
    Cause::damaged("its pixels are not of the size that it states")
}

/// A table of offsets, then each byte of the pixels in runs, the most significant first.
fn rle(bytes: &[u8], pixels: usize, planes: usize) -> Result<Vec<u16>, Cause> {
    let table = convert(bytes.get(..64).ok_or_else(wrong_size)?, false, |word| u32::from_le_bytes(word) as usize);
    if table[0] != planes {
        return Err(wrong_size());
    }
    let mut words = vec![0u16; pixels];
    let mut plane = Vec::with_capacity(pixels);
    for index in 1..=planes {
        let end = if index == planes { bytes.len() } else { table[index + 1] };
        let mut runs = bytes.get(table[index]..end).ok_or_else(wrong_size)?;
        plane.clear();
        while plane.len() < pixels {
            let (&code, rest) = runs.split_first().ok_or_else(wrong_size)?;
            let taken = if code < 128 { usize::from(code) + 1 } else { usize::from(code > 128) };
            let (run, rest) = rest.split_at_checked(taken).ok_or_else(wrong_size)?;
            match code {
                0..=128 => plane.extend_from_slice(run),
                _ => plane.resize(plane.len() + 257 - usize::from(code), run[0]),
            }
            runs = rest;
        }
        words.iter_mut().zip(&plane).for_each(|(word, &byte)| *word = *word << 8 | u16::from(byte));
    }
    Ok(words)
}

/// The precision in a JPEG's frame header, which must have the given marker, one component and the expected size.
/// The decoders allocate what that header asks for, and decode a stream that was cut short as if it were whole.
fn jpeg_precision(bytes: &[u8], marker: u8, size: [usize; 2]) -> Result<u32, Cause> {
    check_complete(bytes)?;
    let word = |high: u8, low: u8| usize::from(u16::from_be_bytes([high, low]));
    let mut rest = bytes.get(2..).unwrap_or_default();
    while let [0xFF, kind, high, low, ref body @ ..] = *rest {
        if let [precision, a, b, c, d, 1, ..] = *body
            && kind == marker
            && [word(c, d), word(a, b)] == size
        {
            return Ok(precision.into());
        }
        let is_frame_header = matches!(kind, 0xC0..=0xC3 | 0xC5..=0xC7 | 0xC9..=0xCB | 0xCD..=0xCF | 0xF7);
        if is_frame_header && kind != marker {
            return Err(Cause::Unsupported("a kind of JPEG other than the one that its transfer syntax states".into()));
        }
        if is_frame_header {
            break;
        }
        let length = if kind == 0xFF { 1 } else { 2 + word(high, low) };
        rest = rest.get(length..).unwrap_or_default();
    }
    Err(wrong_size())
}

fn check_complete(bytes: &[u8]) -> Result<(), Cause> {
    // Writers pad after the end marker.
    let ended = bytes.windows(2).rev().take(256).any(|pair| pair == [0xFF, 0xD9]);
    if ended { Ok(()) } else { Err(Cause::damaged("its pixels end too soon")) }
}

fn jpeg_lossless(bytes: &[u8], size: [usize; 2], stored: u32) -> Result<DecodedFrame, Cause> {
    let precision = jpeg_precision(bytes, 0xC3, size)?;
    let samples = jpeg_decoder::Decoder::new(bytes).decode().map_err(|error| match error {
        jpeg_decoder::Error::Unsupported(feature) => Cause::Unsupported(format!("lossless JPEG with {feature:?}")),
        error => Cause::damaged(error),
    })?;
    let words = match precision {
        8 => samples.into_iter().map(u16::from).collect(),
        _ => convert(&samples, false, u16::from_ne_bytes),
    };
    Ok((words, precision.min(stored)))
}

fn jpeg_ls(bytes: &[u8], size: [usize; 2], stored: u32) -> Result<DecodedFrame, Cause> {
    let precision = jpeg_precision(bytes, 0xF7, size)?;
    let (words, ..) = jpegls::decode(bytes, size[0] as u32, size[1] as u32).map_err(|error| match error {
        jpegls::CodecError::Unsupported(feature) => Cause::Unsupported(format!("this kind of JPEG-LS ({feature})")),
        error => Cause::damaged(error),
    })?;
    Ok((words, precision.min(stored)))
}

fn jpeg_2000(bytes: &[u8], size: [usize; 2]) -> Result<DecodedFrame, Cause> {
    /// Where the first component's sign and depth lie in a codestream.
    const DEPTH_BYTE: usize = 42;
    /// The byte and the bit of a codestream's capabilities that announce high-throughput block coding.
    const HTJ2K_FLAG: (usize, u8) = (6, 0x40);
    check_complete(bytes)?;
    // Some writers wrap the codestream in JP2 boxes, against the standard.
    let start = bytes.windows(4).position(|start| start == [0xFF, 0x4F, 0xFF, 0x51]).ok_or_else(wrong_size)?;
    let codestream = &bytes[start..];
    let settings = DecodeSettings { strict: true, ..DecodeSettings::default() };
    let [0, 1, depth] = codestream.get(DEPTH_BYTE - 2..=DEPTH_BYTE).ok_or_else(wrong_size)? else {
        return Err(wrong_size());
    };
    if codestream[HTJ2K_FLAG.0] & HTJ2K_FLAG.1 != 0 {
        return Err(Cause::Unsupported(HTJ2K.into()));
    }
    let image = hayro_jpeg2000::Image::new(codestream, &settings).map_err(|error| match error {
        DecodeError::Marker(MarkerError::Unsupported) => Cause::Unsupported("an extension of JPEG 2000".into()),
        error => Cause::damaged(error),
    })?;
    let bits = u32::from(image.original_bit_depth());
    if [image.width() as usize, image.height() as usize] != size {
        return Err(wrong_size());
    }
    if bits > 16 {
        return Err(Cause::Unsupported(format!("JPEG 2000 of {bits} bits a pixel")));
    }
    let mut context = DecoderContext::default();
    let decoded = image.decode(&mut context).map_err(Cause::damaged)?;
    // The library shifts signed samples up as if they were unsigned.
    let shift = if depth & 0x80 == 0 { 0 } else { 1 << (bits - 1) };
    let highest = ((1u32 << bits) - 1) as f32;
    let word = |&sample: &f32| ((sample.clamp(0.0, highest) + 0.5) as u16).wrapping_sub(shift);
    Ok((decoded.components()[0].samples().iter().map(word).collect(), bits))
}
