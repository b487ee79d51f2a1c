//! A bag: the features of one case's tiles, read a few rows at a time so that none has to fit in memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::provenance::Origin;
use super::stated::Stated;
use super::{coords, h5, npy, pt};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::base::sampling::spread;

pub(crate) const EXTENSIONS: [&str; 4] = ["h5", "hdf5", "npy", "pt"];
pub(super) const TILE_LIMIT: u64 = 10_000_000;
const WIDTH_LIMIT: u64 = 8192;
/// The rows read at once when a bag is streamed.
const CHUNK_ROWS: usize = 512;
const FINGERPRINT_ROWS: usize = 16;

/// How one number is stored, little-endian.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Element {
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

/// No file stays open, since a cohort has more bags than a process may have open files.
pub(crate) struct Bag {
    pub path: PathBuf,
    pub tiles: usize,
    /// The features of one tile.
    pub width: usize,
    /// How the features were made, if the file says.
    pub origin: Option<Origin>,
    /// What another tool's file says instead.
    pub stated: Stated,
    /// The slide's scale as the user gave it, which places coordinates that are in µm.
    pub slide_mpp: Option<f64>,
    /// For a CT training case, its features round a seed that is moved a little.
    pub moved: Option<Box<Bag>>,
    /// How many rows at the end of its file are no part of it.
    pub(super) rows_left_out: usize,
    /// The folder of a file that is not kept.
    pub(super) scratch: Option<tempfile::TempDir>,
    storage: Storage,
}

impl Bag {
    /// Reads a feature file's header.
    pub fn open(path: &Path) -> Result<Self> {
        let size = std::fs::metadata(path).reading(path)?.len();
        let bag = match files::extension(path).as_str() {
            "npy" => npy::open(path),
            "pt" => pt::open(path),
            _ => h5::open(path),
        }?;
        if let Storage::Rows(element, offset) | Storage::Columns(element, offset) = bag.storage
            && offset.saturating_add((bag.tiles * bag.width * element.bytes()) as u64) > size
        {
            return Err(Error::file(path, "is cut short. Copy it or make it again"));
        }
        Ok(bag)
    }

    /// A plain vector is a bag of one tile, and further axes of length one, such as a batch of one, mean nothing.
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
            return Err(Error::file(
                path,
                format!("has the shape {shape:?}. Save features as tiles × features, {limits}"),
            ));
        }
        Ok(Self {
            path: path.into(),
            tiles: tiles as usize,
            width: width as usize,
            origin: None,
            stated: Stated::default(),
            slide_mpp: None,
            moved: None,
            rows_left_out: 0,
            scratch: None,
            storage,
        })
    }

    /// Of `rows` that come from the file at `path`, but are not stored there as a bag.
    pub fn in_memory(path: &Path, width: usize, rows: Vec<f32>) -> Self {
        let mut bag = Self::new(path, &[1], Storage::Memory(Vec::new())).expect("one feature is within the limits");
        (bag.tiles, bag.width, bag.storage) = (rows.len() / width, width, Storage::Memory(rows));
        bag
    }

    /// The slide's where it is known, so that a slide and its features count as one file. Otherwise a hash of
    /// sampled values, which is the same in whatever format they are saved.
    pub fn fingerprint(&self) -> Result<String> {
        if let Some(origin) = &self.origin {
            return Ok(origin.fingerprint.clone());
        }
        let mut values = vec![self.tiles as f32];
        self.gather(spread(self.tiles, FINGERPRINT_ROWS), &mut values)?;
        Ok(files::sha256(bytemuck::cast_slice::<_, u8>(&values)))
    }

    pub fn scale_assumed(&self) -> bool {
        self.origin.as_ref().is_some_and(|origin| origin.slide.scale_assumed)
    }

    pub fn bytes_in_memory(&self) -> usize {
        self.tiles * self.width * size_of::<f32>()
    }

    pub fn load(&mut self) -> Result<()> {
        let mut rows = Vec::with_capacity(self.tiles * self.width);
        self.read(std::iter::once(0..self.tiles), &mut rows)?;
        self.storage = Storage::Memory(rows);
        Ok(())
    }

    /// Whether single rows can be fetched without reading much else.
    pub fn has_random_access(&self) -> bool {
        matches!(self.storage, Storage::Memory(_) | Storage::Rows(..))
    }

    /// Shows `visit` all rows in order, a chunk at a time. It may change them.
    pub fn stream(&self, mut visit: impl FnMut(&mut [f32]) -> Result<()>) -> Result<()> {
        let mut reader = self.reader()?;
        let mut rows = Vec::new();
        for start in (0..self.tiles).step_by(CHUNK_ROWS) {
            rows.clear();
            reader(start..self.tiles.min(start + CHUNK_ROWS), &mut rows)?;
            visit(&mut rows)?;
        }
        Ok(())
    }

    /// Appends the rows of `tiles` to `out`.
    pub fn gather(&self, tiles: impl IntoIterator<Item = usize>, out: &mut Vec<f32>) -> Result<()> {
        self.read(tiles.into_iter().map(|tile| tile..tile + 1), out)
    }

    fn read(&self, mut ranges: impl Iterator<Item = Range<usize>>, out: &mut Vec<f32>) -> Result<()> {
        let mut reader = self.reader()?;
        ranges.try_for_each(|range| reader(range, out))
    }

    /// Opens the file, and gives a function that appends a range of rows.
    fn reader(&self) -> Result<RowReader<'_>> {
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

    /// Where the tiles lie, if the file says.
    pub fn positions(&self) -> Result<Option<h5::Positions>> {
        if matches!(files::extension(&self.path).as_str(), "h5" | "hdf5") { coords::positions(self) } else { Ok(None) }
    }
}

type RowReader<'a> = Box<dyn FnMut(Range<usize>, &mut Vec<f32>) -> Result<()> + 'a>;
pub(super) type RawReader<'a> = Box<dyn FnMut(Range<usize>) -> io::Result<Vec<u8>> + 'a>;

fn read_at(file: &File, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; length];
    files::read_at(file, offset, &mut bytes).map(|()| bytes)
}
