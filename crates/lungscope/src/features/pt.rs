//! One bare tensor saved by `torch.save`, as CLAM writes it.
//!
//! The libraries for this format read only dictionaries of tensors. A bare tensor's pickle is a flat list of names
//! and numbers, so it is scanned as data; nothing in it is ever run.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use itertools::Itertools;
use zip::{CompressionMethod, ZipArchive};

use super::bag::{Bag, Element, Storage};
use crate::error::{Error, FileContext, Result};

const PICKLE_LIMIT: u64 = 4096;

pub(super) fn open(path: &Path) -> Result<Bag> {
    let file = File::open(path).reading(path)?;
    let (shape, storage) = locate(file).ok_or_else(|| {
        let remedy = "Save it with torch.save(features.contiguous(), path) in PyTorch 1.6 or later";
        Error::file(path, format!("is not one whole tensor of floats. {remedy}"))
    })?;
    Bag::new(path, &shape, storage)
}

fn locate(file: File) -> Option<(Vec<u64>, Storage)> {
    let mut archive = ZipArchive::new(file).ok()?;
    let mut find = |is_wanted: fn(&Path) -> bool| {
        let entries = 0..archive.len();
        let name = |entry| Some(String::from_utf8_lossy(archive.by_index_raw(entry).ok()?.name_raw()).into_owned());
        entries.map(name).position(|name| name.is_some_and(|name| is_wanted(name.as_ref())))
    };
    let pickle_entry = find(|name| name.ends_with("data.pkl"))?;
    // Older versions name the one storage after its address, and newer ones 0.
    let data_entry =
        find(|name| name.iter().count() == 3 && name.iter().nth(1).is_some_and(|folder| folder == "data"))?;
    let mut pickle = Vec::new();
    archive.by_index(pickle_entry).ok()?.take(PICKLE_LIMIT).read_to_end(&mut pickle).ok()?;
    let (names, numbers) = scan(&pickle)?;
    let ["_rebuild_tensor_v2", storage, "OrderedDict"] = names[..] else { return None };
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

/// The global names and the integers of a protocol-2 pickle, in order. Any opcode that a tensor lacks ends the scan.
fn scan(mut pickle: &[u8]) -> Option<(Vec<&str>, Vec<u64>)> {
    fn integer(pickle: &mut &[u8], bytes: usize) -> Option<u64> {
        Some(pickle.split_off(..bytes)?.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }
    fn line<'a>(pickle: &mut &'a [u8]) -> Option<&'a str> {
        let end = pickle.iter().position(|&byte| byte == b'\n')?;
        str::from_utf8(pickle.split_off(..=end)?).ok().map(str::trim_end)
    }
    let (mut names, mut numbers) = (Vec::new(), Vec::new());
    loop {
        match *pickle.split_off_first()? {
            b'.' => return Some((names, numbers)),
            b'c' => names.push(line(&mut pickle).and(line(&mut pickle))?),
            b'K' => numbers.push(integer(&mut pickle, 1)?),
            b'M' => numbers.push(integer(&mut pickle, 2)?),
            b'J' => numbers.push(integer(&mut pickle, 4)?),
            // Text: the storage's key and device.
            b'X' => {
                let length = integer(&mut pickle, 4)?;
                pickle.split_off(..length as usize)?;
            }
            // The protocol's number, and memo slots.
            0x80 | b'q' => drop(pickle.split_off_first()?),
            // Marks, tuples, the storage reference, calls and booleans.
            b'(' | b')' | b't' | 0x85..=0x89 | b'Q' | b'R' => {}
            _ => return None,
        }
    }
}
