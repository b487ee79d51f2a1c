//! One bare tensor or NumPy array saved by `torch.save`, as CLAM and TRIDENT write them.
//!
//! The libraries for this format read only dictionaries of tensors.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use itertools::Itertools;
use zip::{CompressionMethod, ZipArchive};

use super::FeatureFile;
use super::matrix::{Element, FeatureMatrix, Storage};
use super::pickle::{self, ArrayValues, Contents};
use crate::base::error::{Error, FileContext, Result};

const PICKLE_LIMIT: u64 = 4096;
/// The few opcodes that follow an array's values take less. More would be a second array.
const ARRAY_ENDING_LIMIT: u64 = 32;
/// The entry that holds our provenance as JSON, which PyTorch ignores.
pub(crate) const PROVENANCE_ENTRY: &str = "archive/lungscope.json";
const PROVENANCE_LIMIT: u64 = 1 << 20;

pub(super) fn open(path: &Path) -> Result<FeatureFile> {
    let unreadable = || {
        let remedy = "Save it with torch.save(features.contiguous(), path) in PyTorch 1.6 or later";
        Error::file(path, format!("is not one whole tensor or array of floats. {remedy}"))
    };
    let mut archive = ZipArchive::new(File::open(path).reading(path)?).map_err(|_| unreadable())?;
    let located = locate_tensor(&mut archive).or_else(|| Array::locate(&mut archive).map(Array::into_stored));
    let (shape, storage) = located.ok_or_else(unreadable)?;
    let mut file = FeatureFile::without_metadata(FeatureMatrix::new(path, &shape, storage)?);
    if let Ok(entry) = archive.by_name(PROVENANCE_ENTRY) {
        let mut json = Vec::new();
        entry.take(PROVENANCE_LIMIT).read_to_end(&mut json).reading(path)?;
        file.provenance_json = Some(json);
    }
    Ok(file)
}

/// The pickle's entry, and enough of it to hold all but an array's values.
fn pickle_opening(archive: &mut ZipArchive<File>) -> Option<(usize, Vec<u8>)> {
    let entry = find_entry(archive, |name| name.ends_with("data.pkl"))?;
    let mut opening = Vec::new();
    archive.by_index(entry).ok()?.take(PICKLE_LIMIT).read_to_end(&mut opening).ok()?;
    Some((entry, opening))
}

fn locate_tensor(archive: &mut ZipArchive<File>) -> Option<(Vec<u64>, Storage)> {
    // Older versions name the one storage after its address, and newer ones 0.
    let is_data = |name: &Path| name.iter().count() == 3 && name.iter().nth(1).is_some_and(|folder| folder == "data");
    let data_entry = find_entry(archive, is_data)?;
    let (_, opening) = pickle_opening(archive)?;
    let Contents { words, numbers, has_repeats: false, .. } = pickle::scan(&opening)? else { return None };
    let ["_rebuild_tensor_v2", "storage", storage, _key, _device, "OrderedDict"] = words[..] else { return None };
    let element = match storage {
        "HalfStorage" => Element::F16,
        "BFloat16Storage" => Element::Bf16,
        "FloatStorage" => Element::F32,
        "DoubleStorage" => Element::F64,
        _ => return None,
    };
    let [_stored, first, ref dimensions @ ..] = numbers[..] else { return None };
    let (shape, strides) = dimensions.split_at(dimensions.len() / 2);
    let data = archive.by_index_raw(data_entry).ok().filter(|data| data.compression() == CompressionMethod::Stored)?;
    let count = shape.iter().try_fold(1, |count: u64, &side| count.checked_mul(side))?;
    if count.checked_add(first)?.checked_mul(element.bytes() as u64)? > data.size() {
        return None;
    }
    let offset = data.data_start()? + first * element.bytes() as u64;
    let sides = shape.iter().zip(strides).filter(|(side, _)| **side > 1).map(|(&side, &stride)| (side, stride));
    let storage = match sides.collect_vec()[..] {
        [] | [(_, 1)] => Storage::Rows(element, offset),
        [(_, stride), (width, 1)] if stride == width => Storage::Rows(element, offset),
        [(tiles, 1), (_, stride)] if stride == tiles => Storage::Columns(element, offset),
        _ => return None,
    };
    Some((shape.to_vec(), storage))
}

fn find_entry(archive: &mut ZipArchive<File>, is_wanted: fn(&Path) -> bool) -> Option<usize> {
    let entries = 0..archive.len();
    let name = |entry| Some(String::from_utf8_lossy(archive.by_index_raw(entry).ok()?.name_raw()).into_owned());
    entries.map(name).position(|name| name.is_some_and(|name| is_wanted(name.as_ref())))
}

/// A NumPy array, whose values lie within the pickle.
struct Array {
    shape: Vec<u64>,
    element: Element,
    /// Their start is counted from that of the file.
    values: ArrayValues,
}

impl Array {
    fn locate(archive: &mut ZipArchive<File>) -> Option<Self> {
        let (entry, opening) = pickle_opening(archive)?;
        let Contents { words, numbers, values, .. } = pickle::scan(&opening)?;
        if !words.contains(&"ndarray") {
            return None;
        }
        let dtype = words.iter().position(|&word| word == "dtype")?;
        let element = match words[dtype + 1..] {
            ["f2", "<", ..] => Element::F16,
            ["f4", "<", ..] => Element::F32,
            ["f8", "<", ..] => Element::F64,
            _ => return None,
        };
        // An empty array and a version come first, and the dtype's state last.
        let [0, 1, ref shape @ .., _, _, _, _] = numbers[..] else { return None };
        let entry =
            archive.by_index_raw(entry).ok().filter(|entry| entry.compression() == CompressionMethod::Stored)?;
        let values = values?;
        let count = shape.iter().try_fold(element.bytes() as u64, |count, &side| count.checked_mul(side))?;
        let is_alone = entry.size().checked_sub(values.start + values.length)? <= ARRAY_ENDING_LIMIT;
        let values = ArrayValues { start: entry.data_start()? + values.start, ..values };
        (is_alone && count <= values.length).then(|| Self { shape: shape.to_vec(), element, values })
    }

    fn into_stored(self) -> (Vec<u64>, Storage) {
        let storage = match self.values {
            ArrayValues { is_text: true, .. } => Storage::Whole(self.element, Self::read_text),
            ArrayValues { is_fortran_order: true, start, .. } => Storage::Columns(self.element, start),
            ArrayValues { start, .. } => Storage::Rows(self.element, start),
        };
        (self.shape, storage)
    }

    /// The rows of an array whose bytes are stored as characters.
    fn read_text(path: &Path) -> Result<Vec<u8>> {
        let damaged = || Error::file(path, "is damaged. Copy it or make it again");
        let mut archive = ZipArchive::new(File::open(path).reading(path)?).reading(path)?;
        let Self { shape, element, values } = Self::locate(&mut archive).ok_or_else(damaged)?;
        let mut file = archive.into_inner();
        let mut text = String::new();
        file.seek(SeekFrom::Start(values.start)).reading(path)?;
        file.take(values.length).read_to_string(&mut text).map_err(|_| damaged())?;
        let bytes: Vec<u8> = text.chars().map(u8::try_from).try_collect().map_err(|_| damaged())?;
        if bytes.len() as u64 != shape.iter().product::<u64>() * element.bytes() as u64 {
            return Err(damaged());
        }
        if !values.is_fortran_order {
            return Ok(bytes);
        }
        let tiles = shape.into_iter().find(|&side| side > 1).unwrap_or(1) as usize;
        let rows = (0..tiles).flat_map(|tile| bytes.chunks(element.bytes()).skip(tile).step_by(tiles));
        Ok(rows.flatten().copied().collect())
    }
}
