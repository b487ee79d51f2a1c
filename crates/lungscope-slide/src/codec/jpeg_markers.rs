//! The marker segments at the start of a JPEG file, and the colour space that they state.

use std::ops::Range;

use super::ColourSpace;

pub(super) const START: [u8; 2] = [0xFF, 0xD8];
const START_OF_FRAME: [u8; 6] = [0xC0, 0xC1, 0xC2, 0xC3, 0xC9, 0xCA];
const START_OF_SCAN: u8 = 0xDA;
const APP0: u8 = 0xE0;
const APP1: u8 = 0xE1;
const APP14: u8 = 0xEE;
const COMMENT: u8 = 0xFE;
/// An Adobe segment, whose last byte is the colour transform.
const ADOBE: &[u8] = b"\xFF\xEE\x00\x0EAdobe\x00\x64\x00\x00\x00\x00\x00";
const PREAMBLE_END: usize = START.len() + ADOBE.len();

/// What a JPEG file says of its three components.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum StatedColourSpace {
    Certain(ColourSpace),
    /// JFIF means YCbCr, but some encoders write it whatever they were given.
    Jfif,
    Nothing,
}

/// What replaces a stored tile's start marker to make it a whole JPEG file: a place to state its colour space, and the
/// tables that a TIFF's tiles share.
pub(super) fn preamble(shared_tables: &[u8]) -> Vec<u8> {
    let tables = shared_tables.get(2..shared_tables.len().saturating_sub(2)).unwrap_or_default();
    [&START, ADOBE, tables].concat()
}

/// The marker and the place of the body of the segment that starts `at`, unless the pixels start there.
fn segment(file: &[u8], at: usize) -> Option<(u8, Range<usize>)> {
    let fill = file.get(at + 1..)?.iter().take_while(|&&byte| byte == 0xFF).count();
    let at = at + fill;
    let &[0xFF, marker, high, low] = file[at..].first_chunk()? else { return None };
    let body = at + 4..at + 2 + usize::from(u16::from_be_bytes([high, low]));
    (marker != START_OF_SCAN && file.get(body.clone()).is_some()).then_some((marker, body))
}

fn segments(file: &[u8], from: usize) -> impl Iterator<Item = (u8, Range<usize>)> {
    std::iter::successors(segment(file, from), |(_, body)| segment(file, body.end))
}

/// Where the EXIF data starts, which has the form of a TIFF.
pub(crate) fn exif_start(file: &[u8]) -> Option<usize> {
    const NAME: &[u8] = b"Exif\0\0";
    let is_exif = |(marker, body): &(u8, Range<usize>)| *marker == APP1 && file[body.clone()].starts_with(NAME);
    segments(file, START.len()).find(is_exif).map(|(_, body)| body.start + NAME.len())
}

/// `file` starts with a [`preamble`].
pub(super) fn stated_colour_space(file: &[u8]) -> StatedColourSpace {
    let mut stated = StatedColourSpace::Nothing;
    let mut is_subsampled = false;
    for (marker, body) in segments(file, PREAMBLE_END) {
        match (marker, &file[body]) {
            (APP0, [b'J', b'F', b'I', b'F', ..]) if stated == StatedColourSpace::Nothing => {
                stated = StatedColourSpace::Jfif
            }
            (APP14, [b'A', b'd', b'o', b'b', b'e', _, _, _, _, _, _, transform, ..]) => {
                stated =
                    StatedColourSpace::Certain(if *transform == 0 { ColourSpace::Rgb } else { ColourSpace::YCbCr });
            }
            (_, [_, _, _, _, _, 3, components @ ..]) if START_OF_FRAME.contains(&marker) => {
                // Each component has a name, its sampling factors and a table.
                match components {
                    [b'R', _, _, b'G', _, _, b'B', _, _] => return StatedColourSpace::Certain(ColourSpace::Rgb),
                    [_, first, _, _, second, _, _, third, _] => is_subsampled = first != second || first != third,
                    _ => {}
                }
            }
            _ => {}
        }
    }
    if is_subsampled { StatedColourSpace::Certain(ColourSpace::YCbCr) } else { stated }
}

/// Makes a file that starts with a [`preamble`] state this colour space and no other, to any decoder.
pub(super) fn restate(file: &mut [u8], colour_space: ColourSpace) {
    file[PREAMBLE_END - 1] = u8::from(colour_space == ColourSpace::YCbCr);
    let mut at = PREAMBLE_END;
    while let Some((marker, body)) = segment(file, at) {
        if marker == APP14 || (marker == APP0 && file[body.clone()].starts_with(b"JFIF")) {
            file[body.start - 3] = COMMENT;
        }
        at = body.end;
    }
}
