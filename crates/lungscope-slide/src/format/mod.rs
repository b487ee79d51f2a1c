//! Recognises a file by its content and finds its levels and scale. One file here for each vendor or container.

mod aperio;
mod companions;
mod dicom;
mod dicom_frames;
mod dicom_parts;
mod dicom_scans;
mod dicom_series;
mod focal_planes;
mod imagej;
pub(crate) mod limits;
mod mirax;
mod ome;
mod ome_xml;
mod openslide;
mod openslide_library;
mod plain_image;
mod similarity;
mod stored_tile;
mod tiff;
mod tiff_codec;
mod tiff_directory;
mod tiff_file;
mod tiff_tiles;
mod vendors;

use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::sync::Arc;

pub use companions::{one_per_slide, slide_files};
pub use dicom_series::is_dicom_slide;
pub use openslide_library::openslide_version;
use tiff_file::TiffFile;

use crate::level::Level;
use crate::{Format, MicronsPerPixel, ScanInfo, SlideProblem};

/// The file extensions of the formats that are read, in lower case. DICOM files have any name: see
/// [`is_dicom_slide`].
pub const EXTENSIONS: &[&str] = &[
    "svs", "tif", "tiff", "btf", "tf2", "tf8", "ndpi", "vms", "vmu", "mrxs", "scn", "bif", "svslide", "czi", "png",
    "jpg", "jpeg",
];
/// Enough of a file's start for every signature.
const HEAD_BYTES: u64 = 132;

/// What a format's reader found.
pub(crate) struct SlideContents {
    pub format: Format,
    /// Finest first; never empty.
    pub levels: Vec<Level>,
    /// Across and down.
    pub scale: [Option<MicronsPerPixel>; 2],
    pub magnification: Option<f64>,
    pub origin: [u32; 2],
    /// Scans of other parts of the glass, until they are joined to this one.
    pub other_scans: Vec<SlideContents>,
    /// The position of each scan, once they are joined.
    pub scans: Vec<ScanInfo>,
    pub unread_scans: usize,
}

impl SlideContents {
    pub fn new(format: Format, levels: Vec<Level>, scale: [Option<MicronsPerPixel>; 2]) -> Self {
        let other_scans = Vec::new();
        let scans = Vec::new();
        Self { format, levels, scale, magnification: None, origin: [0; 2], other_scans, scans, unread_scans: 0 }
    }

    /// Of level 0.
    pub fn size(&self) -> [u32; 2] {
        [self.levels[0].info.width, self.levels[0].info.height]
    }

    /// An unsupported scan is counted as unread. A damaged one fails the whole slide, which may still be being copied.
    fn add_scan(&mut self, scan: Result<Self, SlideProblem>) -> Result<(), SlideProblem> {
        match scan {
            Ok(scan) => self.other_scans.push(scan),
            Err(SlideProblem::Unsupported(_) | SlideProblem::NotBrightfield | SlideProblem::TooLarge(_)) => {
                self.unread_scans += 1
            }
            Err(problem) => return Err(problem),
        }
        Ok(())
    }
}

/// A file's start, and the file as a TIFF if it is one.
fn peek(path: &Path) -> Result<(Vec<u8>, Option<TiffFile>), SlideProblem> {
    let file = Arc::new(File::open(path)?);
    let mut head = Vec::new();
    (&*file).take(HEAD_BYTES).read_to_end(&mut head)?;
    (&*file).rewind()?;
    let tiff = TiffFile::new(&file, file.metadata()?.len(), &head);
    Ok((head, tiff))
}

pub(crate) fn open(path: &Path) -> Result<SlideContents, SlideProblem> {
    // Opening a pipe would wait for ever.
    let is_file = path.metadata()?.is_file();
    if let Some(levels) = dicom_series::levels_of(path)? {
        return dicom::open(&levels);
    } else if !is_file {
        return Err(SlideProblem::NotASlide);
    }
    let (head, tiff) = peek(path)?;
    if let Some(format) = vendors::recognise(path, &head, tiff.as_ref())? {
        return openslide::open(path, format);
    }
    match (tiff, &head[..]) {
        (Some(tiff), _) => tiff::open(&tiff),
        (_, [0x89, b'P', b'N', b'G', ..]) => plain_image::open_png(File::open(path)?),
        (_, [0xFF, 0xD8, 0xFF, ..]) => plain_image::open_jpeg(File::open(path)?),
        _ => Err(SlideProblem::NotASlide),
    }
}

pub(crate) fn check_whole(path: &Path) -> Result<(), SlideProblem> {
    let SlideContents { format, levels, other_scans, .. } = open(path)?;
    let other_levels = other_scans.into_iter().flat_map(|scan| scan.levels);
    levels.into_iter().chain(other_levels).try_for_each(|level| level.store.check_whole())?;
    match format {
        Format::Mirax => mirax::check_whole(path),
        Format::Dicom => dicom::check_finest(&slide_files(path)[0]),
        // NDPI is not a true TIFF. Its directories follow their pixels, and OpenSlide has read them all.
        Format::Hamamatsu => Ok(()),
        _ => peek(path)?.1.map_or(Ok(()), |tiff| tiff.check_whole()),
    }
}
