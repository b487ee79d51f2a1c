//! Recognises the vendor formats that OpenSlide reads, and those that are unsupported. Many are valid TIFF or JPEG, and
//! reading them as such would silently give a thumbnail, the label, one fluorescence channel or misplaced tiles.

use std::path::Path;

use tiff::tags::Tag;

use super::tiff_file::TiffFile;
use crate::{Format, SlideProblem};

/// A format for OpenSlide, or the name of one to refuse.
type VendorFormat = Result<Format, &'static str>;

/// Formats whose main file is an ordinary picture, an index or a TIFF that breaks the rules.
const BY_EXTENSION: &[(&str, VendorFormat)] = &[
    ("mrxs", Ok(Format::Mirax)),
    ("vms", Ok(Format::Hamamatsu)),
    ("vmu", Ok(Format::Hamamatsu)),
    ("ndpi", Ok(Format::Hamamatsu)),
    ("svslide", Ok(Format::Sakura)),
    ("vsi", Err("Olympus VSI")),
    ("isyntax", Err("Philips iSyntax")),
];
const XMP: Tag = Tag::Unknown(700);
const NDPI_FLAG: Tag = Tag::Unknown(65420);
const BY_TIFF_TEXT: &[(Tag, &str, VendorFormat)] = &[
    (Tag::Software, "Philips", Ok(Format::Philips)),
    (Tag::Software, "MedScan", Ok(Format::Trestle)),
    (Tag::ImageDescription, "leica-microsystems.com/scn", Ok(Format::Leica)),
    (Tag::ImageDescription, "PerkinElmer-QPI", Err("Akoya QPTIFF")),
    (XMP, "iScan", Ok(Format::Ventana)),
];

/// The file's format, if it is one for OpenSlide. Fails for a format that is known and not read.
pub(super) fn recognise(path: &Path, head: &[u8], tiff: Option<&TiffFile>) -> Result<Option<Format>, SlideProblem> {
    let format = identify(path, head, tiff)?.transpose();
    format.map_err(|name| SlideProblem::Unsupported(format!("the {name} format")))
}

fn identify(path: &Path, head: &[u8], tiff: Option<&TiffFile>) -> Result<Option<VendorFormat>, SlideProblem> {
    let extension = path.extension().unwrap_or_default();
    if let Some(known) = BY_EXTENSION.iter().find(|known| extension.eq_ignore_ascii_case(known.0)) {
        return Ok(Some(known.1));
    }
    let Some(tiff) = tiff else { return Ok(head.starts_with(b"ZISRAWFILE").then_some(Ok(Format::Zeiss))) };
    let first = tiff.first()?;
    // An OME-TIFF may quote the header of the file that it was made from.
    if first.texts(Tag::ImageDescription)?.iter().any(|text| super::ome::recognises(text)) {
        return Ok(None);
    }
    for &(tag, mark, format) in BY_TIFF_TEXT {
        if first.texts(tag)?.iter().any(|text| text.contains(mark)) {
            return Ok(Some(format));
        }
    }
    Ok(first.has(NDPI_FLAG).then_some(Ok(Format::Hamamatsu)))
}
