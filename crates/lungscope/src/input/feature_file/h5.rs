//! HDF5 feature files: a `features` or `feats` dataset, and whatever attributes the tool that wrote it adds.

use std::io;
use std::path::Path;

use hdf5_pure::{Dataset, Datatype, DatatypeByteOrder, File, Layout};

use super::FeatureFile;
use super::coords::{Attributes, count_corners};
use super::matrix::{Element, FeatureMatrix, RawReader, Storage};
use crate::base::error::{Error, FileContext, Result};

/// The root attribute that holds our provenance as JSON.
pub(crate) const PROVENANCE_ATTRIBUTE: &str = "lungscope";
/// Deflate's highest possible ratio, which bounds how many values a file of some size can hold.
const MOST_VALUES_A_BYTE: u64 = 1032;

fn features(file: &File, path: &Path) -> Result<Dataset> {
    file.dataset("features").or_else(|_| file.dataset("feats")).map_err(|_| {
        Error::file(path, "has no `features` dataset. If it holds only coordinates, run `lungscope embed` on the slide")
    })
}

pub(super) fn open(path: &Path) -> Result<FeatureFile> {
    let file = File::open_streaming(path).reading(path)?;
    let features = features(&file, path)?;
    let element = match features.datatype().reading(path)? {
        Datatype::FloatingPoint(float) if float.byte_order() == DatatypeByteOrder::LittleEndian => {
            [Element::F16, Element::F32, Element::F64]
                .into_iter()
                .find(|known| known.bytes() == float.size().get() as usize)
        }
        _ => None,
    };
    let element = element.ok_or_else(|| Error::file(path, "does not hold floats. Save the features as float32"))?;
    let shape = features.shape().reading(path)?;
    let storage = match features.layout().reading(path)? {
        Layout::Contiguous { address: Some(offset), .. } => Storage::Rows(element, offset),
        _ => Storage::Chunks(element),
    };
    let mut opened = FeatureFile::without_metadata(FeatureMatrix::new(path, &shape, storage)?);
    let root = Attributes(file.root().attrs().reading(path)?);
    if let Some(json) = root.text(PROVENANCE_ATTRIBUTE) {
        opened.provenance_json = Some(json.into());
    } else {
        let attributes = Attributes(features.attrs().unwrap_or_default());
        opened.encoder = attributes.text("encoder").or(root.text("extractor")).map(String::from);
        opened.tile_microns = root.stamp_side().or_else(|| trident_tile_microns(&file));
    }
    Ok(opened)
}

/// A dataset of float32 rows that lungscope wrote beside the features, if the file has it whole.
pub(crate) fn other_matrix(file: &File, name: &str, path: &Path) -> Option<FeatureMatrix> {
    let dataset = file.dataset(name).ok()?;
    let Layout::Contiguous { address: Some(offset), .. } = dataset.layout().ok()? else { return None };
    FeatureMatrix::new(path, &dataset.shape().ok()?, Storage::Rows(Element::F32, offset)).ok()
}

/// Reads the rows of a bag of so many `tiles`, whichever axis counts them.
pub(super) fn chunk_reader(path: &Path, tiles: usize) -> Result<RawReader<'static>> {
    let features = features(&File::open_streaming(path).reading(path)?, path)?;
    check_chunks(&features, path)?;
    let shape = features.shape().reading(path)?;
    let tile_axis = shape.iter().position(|&side| side == tiles as u64);
    Ok(Box::new(move |rows| {
        let mut start = vec![0; shape.len()];
        let mut count = shape.clone();
        // A plain vector has no such axis, and is one row.
        if let Some(axis) = tile_axis {
            start[axis] = rows.start as u64;
            count[axis] = rows.len() as u64;
        }
        features.read_raw_region(&start, &count).map_err(io::Error::other)
    }))
}

/// The library allocates what a chunk claims before it reads it, and gives zeros for one that was never written.
pub(super) fn check_chunks(dataset: &Dataset, path: &Path) -> Result<()> {
    let Layout::Chunked { chunk_shape, .. } = dataset.layout().reading(path)? else { return Ok(()) };
    let size = std::fs::metadata(path).reading(path)?.len();
    let shape = dataset.shape().reading(path)?;
    let across = shape.iter().zip(&chunk_shape).map(|(whole, &part)| whole.div_ceil(part.max(1)));
    let needed = across.fold(1, u64::saturating_mul);
    let values = chunk_shape.iter().copied().fold(1, u64::saturating_mul);
    let damaged = || Error::file(path, "is damaged or was never finished. Copy it or make it again");
    // These claims are checked before the chunks are listed, which would itself take too much memory.
    if needed > size || values > size.saturating_mul(MOST_VALUES_A_BYTE) {
        return Err(damaged());
    }
    let chunks = dataset.chunks().reading(path)?;
    let are_within_file = chunks.iter().all(|chunk| chunk.address.saturating_add(chunk.storage_size) <= size);
    if (chunks.len() as u64) < needed || !are_within_file {
        return Err(damaged());
    }
    Ok(())
}

/// TRIDENT states a magnification and no scale. A magnification of 10× is 1 µm/px.
fn trident_tile_microns(file: &File) -> Option<f64> {
    let coords = Attributes(file.dataset("coords").ok()?.attrs().ok()?);
    Some(coords.number("patch_size")? * 10.0 / coords.number("target_magnification")?)
}

/// How many tiles a file lists, if it has their coordinates and no features.
pub(crate) fn coordinates_only(path: &Path) -> Option<u64> {
    let file = File::open_streaming(path).ok().filter(|file| features(file, path).is_err())?;
    count_corners(&file.dataset("coords").ok()?.shape().ok()?)
}
