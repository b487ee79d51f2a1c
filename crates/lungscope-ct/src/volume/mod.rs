//! Files that hold a whole volume. `nifti`, `nrrd` and `metaimage` each read a header, the last two through `fields`;
//! `voxels` reads the slices of all three, through `gzip` where they are so compressed.

mod fields;
mod gzip;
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
use crate::grid::Grid;

/// Enough to tell the formats apart, and to hold a NIfTI header.
const START_BYTES: u64 = 540;

pub(crate) struct Volume {
    pub grid: Grid,
    pub voxels: Voxels,
    /// The names that a 3D Slicer segmentation gives its labels.
    pub labels: BTreeMap<u32, String>,
}

impl Volume {
    /// Reads a header, whatever the file is called. Gives nothing for a folder, or a file of another format.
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
        match () {
            () if nifti::recognises(&start) => nifti::read(path, &start, gzipped).map(Some),
            () if gzipped || start.get(128..132) == Some(b"DICM") => Ok(None),
            () if start.starts_with(b"NRRD000") => nrrd::read(path).map(Some),
            () if metaimage::recognises(&start) => metaimage::read(path).map(Some),
            () => Ok(None),
        }
    }
}

/// The three sizes of a volume, which may have further axes of length one.
fn three_axes(sizes: &[f64]) -> Result<[usize; 3], Cause> {
    if !sizes.iter().all(|&size| size >= 1.0 && size.fract() == 0.0) {
        return Err(Cause::damaged("its sizes are not counts"));
    }
    match sizes.split_first_chunk() {
        Some((three, more)) if more.iter().all(|&size| size == 1.0) => Ok(three.map(|size| size as usize)),
        _ => Err(Cause::Unsupported(format!("an image of {} dimensions", sizes.len()))),
    }
}
