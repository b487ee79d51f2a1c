//! NumPy's `.npy` files.

use std::fs::File;
use std::io::{BufReader, Seek};
use std::path::Path;

use npyz::{NpyHeader, Order};

use super::FeatureFile;
use super::matrix::{Element, FeatureMatrix, Storage};
use crate::base::error::{Error, FileContext, Result};

pub(super) fn open(path: &Path) -> Result<FeatureFile> {
    let mut file = BufReader::new(File::open(path).reading(path)?);
    let header = NpyHeader::from_reader(&mut file).reading(path)?;
    let element = match header.dtype().descr().trim_matches('\'') {
        "<f2" => Element::F16,
        "<f4" => Element::F32,
        "<f8" => Element::F64,
        other => return Err(Error::file(path, format!("holds {other} values. Save the features as float32"))),
    };
    let offset = file.stream_position().reading(path)?;
    let storage = match header.order() {
        Order::C => Storage::Rows(element, offset),
        Order::Fortran => Storage::Columns(element, offset),
    };
    FeatureMatrix::new(path, header.shape(), storage).map(FeatureFile::without_metadata)
}
