//! Files that hold a whole volume. `nifti`, `nrrd` and `metaimage` each read a header, the last two through `fields`;
//! `voxels` reads the slices of all three, through `gzip` where they are so compressed. `layers` is a mask's fourth
//! axis.

mod fields;
mod gzip;
mod layers;
mod metaimage;
mod nifti;
mod nrrd;
mod voxels;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::MultiGzDecoder;

pub use nifti::write_nifti;
pub(crate) use voxels::Voxels;

use crate::Cause;
use crate::grid::VoxelGrid;
use layers::Layers;

/// Enough to tell the formats apart, and to hold a NIfTI header.
const START_BYTES: u64 = 540;
const ARCHIVE_MAGICS: [&[u8]; 4] = [b"PK\x03\x04", b"BZh", b"\xFD7zXZ", b"\x28\xB5\x2F\xFD"];

pub(crate) struct Volume {
    pub grid: VoxelGrid,
    pub voxels: Voxels,
    pub layers: Layers,
    /// The names that a 3D Slicer segmentation gives its segments.
    pub segment_names: BTreeMap<Segment, String>,
}

/// The voxels of one layer of a mask that have one value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Segment {
    /// From 0.
    pub layer: usize,
    pub label: u32,
}

impl Volume {
    /// Reads a header, whatever the file is called. Gives nothing for a folder, or a file of another format, and
    /// fails for a known format that is not read.
    pub fn open(path: &Path) -> Result<Option<Self>, Cause> {
        if !path.metadata()?.is_file() {
            return Ok(None);
        }
        let mut start = Vec::new();
        File::open(path)?.take(START_BYTES).read_to_end(&mut start)?;
        let gzipped = start.starts_with(&gzip::MAGIC);
        if gzipped {
            start.clear();
            MultiGzDecoder::new(File::open(path)?).take(START_BYTES).read_to_end(&mut start)?;
        }
        let unsupported = |format: &str| Err(Cause::Unsupported(format.into()));
        let is_dicom = start.get(128..132) == Some(b"DICM");
        let is_nrrd = start.starts_with(b"NRRD000");
        if nifti::recognises(&start) {
            nifti::read(path, &start, gzipped).map(Some)
        } else if gzipped && (is_dicom || is_nrrd || metaimage::recognises(&start)) {
            unsupported("a gzipped file other than NIfTI")
        } else if is_dicom {
            Ok(None)
        } else if is_nrrd {
            nrrd::read(path).map(Some)
        } else if metaimage::recognises(&start) {
            metaimage::read(path).map(Some)
        } else if nifti::is_detached_header(&start) {
            unsupported("Analyze or NIfTI as a .hdr and .img pair")
        } else if ARCHIVE_MAGICS.iter().any(|magic| start.starts_with(magic)) {
            unsupported("a zip, bzip2, xz or zstd archive")
        } else {
            Ok(None)
        }
    }
}
