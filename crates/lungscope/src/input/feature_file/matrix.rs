//! A matrix of tiles × features, read a few rows at a time so that none has to fit in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::h5;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::base::sampling::spread;

pub(crate) const TILE_LIMIT: u64 = 10_000_000;
const WIDTH_LIMIT: u64 = 8192;
const FINGERPRINT_ROWS: usize = 16;

/// How one number is stored, little-endian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Element {
    F16,
    Bf16,
    F32,
    F64,
}

impl Element {
    pub fn bytes(self) -> usize {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }

    fn decode(self, bytes: &[u8], out: &mut Vec<f32>) {
        fn each<const N: usize>(bytes: &[u8], out: &mut Vec<f32>, convert: impl Fn([u8; N]) -> f32) {
            out.extend(bytes.as_chunks().0.iter().map(|&number| convert(number)));
        }
        match self {
            Self::F16 => each(bytes, out, |number| half::f16::from_le_bytes(number).into()),
            Self::Bf16 => each(bytes, out, |number| half::bf16::from_le_bytes(number).into()),
            Self::F32 => each(bytes, out, f32::from_le_bytes),
            Self::F64 => each(bytes, out, |number| f64::from_le_bytes(number) as f32),
        }
    }
}

pub(super) enum Storage {
    Memory(Vec<f32>),
    /// Row after row, from this offset in the file.
    Rows(Element, u64),
    /// Column after column, as NumPy and PyTorch save a transposed array.
    Columns(Element, u64),
    /// In chunks that only the HDF5 library can find.
    Chunks(Element),
    /// In a form that can only be decoded whole. The function gives the file's values, row after row.
    Whole(Element, fn(&Path) -> Result<Vec<u8>>),
}

/// No file stays open, since a cohort has more feature files than a process may have open.
pub(crate) struct FeatureMatrix {
    path: PathBuf,
    pub tiles: usize,
    /// The number of features of one tile.
    pub width: usize,
    storage: Storage,
}

impl FeatureMatrix {
    /// A plain vector is one tile, and further axes of length one, such as a batch of one, are ignored.
    pub(super) fn new(path: &Path, shape: &[u64], storage: Storage) -> Result<Self> {
        let (tiles, width) = match *shape {
            [width] => (1, width),
            [tiles, width] | [1, tiles, width] => (tiles, width),
            _ => match shape.iter().filter(|&&side| side != 1).collect::<Vec<_>>()[..] {
                [&width] => (1, width),
                [&tiles, &width] => (tiles, width),
                _ => (0, 0),
            },
        };
        if tiles > TILE_LIMIT || !(1..=WIDTH_LIMIT).contains(&width) {
            let limits = format!("up to {TILE_LIMIT} × {WIDTH_LIMIT}");
            let cause = format!("has the shape {shape:?}. Save features as tiles × features, {limits}");
            return Err(Error::file(path, cause));
        }
        Ok(Self { path: path.into(), tiles: tiles as usize, width: width as usize, storage })
    }

    /// `path` is where the `rows` came from.
    pub fn in_memory(path: &Path, width: usize, rows: Vec<f32>) -> Self {
        Self { path: path.into(), tiles: rows.len() / width, width, storage: Storage::Memory(rows) }
    }

    /// Fails if the values would end beyond a file of this size.
    pub(super) fn check_is_within(&self, file_size: u64) -> Result<()> {
        if let Storage::Rows(element, offset) | Storage::Columns(element, offset) = self.storage
            && offset.saturating_add((self.tiles * self.width * element.bytes()) as u64) > file_size
        {
            return Err(Error::file(&self.path, "is cut short. Copy it or make it again"));
        }
        Ok(())
    }

    /// A hash of sampled rows, which is the same in whatever format they are saved.
    pub fn fingerprint(&self) -> Result<String> {
        let mut values = vec![self.tiles as f32];
        self.gather(spread(self.tiles, FINGERPRINT_ROWS), &mut values)?;
        Ok(files::sha256(bytemuck::cast_slice::<_, u8>(&values)))
    }

    /// Whether single rows can be fetched without reading much else.
    pub fn has_random_access(&self) -> bool {
        matches!(self.storage, Storage::Memory(_) | Storage::Rows(..))
    }

    /// Appends the rows of `tiles` to `out`.
    pub fn gather(&self, tiles: impl IntoIterator<Item = usize>, out: &mut Vec<f32>) -> Result<()> {
        let mut read = self.reader()?;
        tiles.into_iter().try_for_each(|tile| read(tile..tile + 1, out))
    }

    /// Opens the file, and gives a function that appends a range of rows.
    pub fn reader(&self) -> Result<RowReader<'_>> {
        let path = &self.path;
        let width = self.width;
        let (element, mut raw): (_, RawReader) = match self.storage {
            Storage::Memory(ref rows) => {
                return Ok(Box::new(move |range, out| {
                    out.extend_from_slice(&rows[range.start * width..range.end * width]);
                    Ok(())
                }));
            }
            Storage::Chunks(element) => (element, h5::chunk_reader(path, self.tiles)?),
            Storage::Whole(element, decode) => {
                let values = decode(path)?;
                let row = width * element.bytes();
                let rows = move |range: Range<usize>| {
                    let rows = values.get(range.start * row..range.end * row);
                    rows.map(Vec::from).ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
                };
                (element, Box::new(rows))
            }
            Storage::Rows(element, offset) => {
                let file = File::open(path).reading(path)?;
                let row = width * element.bytes();
                (element, Box::new(move |range| read_at(&file, offset + (range.start * row) as u64, range.len() * row)))
            }
            Storage::Columns(element, offset) => {
                let file = File::open(path).reading(path)?;
                (element, Box::new(move |range| self.read_transposed(&file, offset, element.bytes(), range)))
            }
        };
        Ok(Box::new(move |range, out| {
            let start = out.len();
            element.decode(&raw(range).reading(path)?, out);
            // Beyond this, squares overflow and every probability would be NaN.
            if !out[start..].iter().fold(true, |sound, value| sound & (value.abs() < 1e12)) {
                return Err(Error::file(path, "holds NaN or infinite features. Make them again"));
            }
            Ok(())
        }))
    }

    fn read_transposed(&self, file: &File, offset: u64, size: usize, range: Range<usize>) -> io::Result<Vec<u8>> {
        let mut rows = vec![0; range.len() * self.width * size];
        for column in 0..self.width {
            let values =
                read_at(file, offset + ((column * self.tiles + range.start) * size) as u64, range.len() * size)?;
            for (row, value) in rows.chunks_mut(self.width * size).zip(values.chunks(size)) {
                row[column * size..][..size].copy_from_slice(value);
            }
        }
        Ok(rows)
    }
}

type RowReader<'a> = Box<dyn FnMut(Range<usize>, &mut Vec<f32>) -> Result<()> + 'a>;
pub(super) type RawReader<'a> = Box<dyn FnMut(Range<usize>) -> io::Result<Vec<u8>> + 'a>;

fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    files::read_at(file, offset, &mut bytes).map(|()| bytes)
}
