//! Formats that are recognised only to be refused. Many are valid TIFF or JPEG, and reading them as such would give
//! a thumbnail, the label, one fluorescence channel or misplaced tiles without any error.

use std::path::Path;

use tiff::tags::Tag;

use super::tiff_directory::Tags;
use crate::Problem;

/// Enough of a file's start for every signature.
pub(super) const HEAD_BYTES: u64 = 132;

/// Formats whose main file is an ordinary picture or an index, with the slide in files beside it.
const BY_EXTENSION: &[(&str, &str)] = &[
    ("mrxs", "MIRAX"),
    ("vsi", "Olympus VSI"),
    ("vms", "Hamamatsu VMS"),
    ("vmu", "Hamamatsu VMU"),
    ("ndpi", "Hamamatsu NDPI"),
    ("isyntax", "Philips iSyntax"),
    ("svslide", "Sakura"),
];
const BY_SIGNATURE: &[(usize, &[u8], &str)] = &[(128, b"DICM", "DICOM"), (0, b"ZISRAWFILE", "Zeiss CZI")];
const XMP: Tag = Tag::Unknown(700);
const NDPI_FLAG: Tag = Tag::Unknown(65420);
const BY_TIFF_TEXT: &[(Tag, &str, &str)] = &[
    (Tag::Software, "Philips", "Philips TIFF"),
    (Tag::Software, "MedScan", "Trestle"),
    (Tag::ImageDescription, "leica-microsystems.com/scn", "Leica SCN"),
    (Tag::ImageDescription, "PerkinElmer-QPI", "Akoya QPTIFF"),
    (XMP, "iScan", "Ventana BIF"),
];

fn refuse(format: Option<&str>) -> Result<(), Problem> {
    format.map_or(Ok(()), |name| Err(Problem::Unsupported(format!("the {name} format"))))
}

pub(super) fn refuse_file(path: &Path, head: &[u8]) -> Result<(), Problem> {
    let extension = path.extension().unwrap_or_default();
    refuse(BY_EXTENSION.iter().find(|known| extension.eq_ignore_ascii_case(known.0)).map(|known| known.1))?;
    let signed = |at: usize, signature: &[u8]| head.get(at..).is_some_and(|rest| rest.starts_with(signature));
    refuse(BY_SIGNATURE.iter().find(|known| signed(known.0, known.1)).map(|known| known.2))
}

/// Judges a TIFF by its first directory.
pub(super) fn refuse_tiff(tags: &mut Tags) -> Result<(), Problem> {
    refuse(tags.has(NDPI_FLAG).then_some("Hamamatsu NDPI"))?;
    for &(tag, mark, name) in BY_TIFF_TEXT {
        refuse(tags.text(tag)?.contains(mark).then_some(name))?;
    }
    let description = tags.text(Tag::ImageDescription)?;
    let stack = description.contains("<OME") || description.contains("\nchannels=");
    refuse((stack && tags.number_or(Tag::SamplesPerPixel, 1)? < 3).then_some("channel-by-channel OME or ImageJ TIFF"))
}
