//! The slices of a volume file, stored as they are or in one compressed stream.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use flate2::bufread::ZlibDecoder;

use super::gzip::GzipMembers;
use super::layers::Layers;
use crate::Cause;
use crate::cache::Cache;
use crate::grid::VoxelGrid;
use crate::slice::{Rescale, Slice, VoxelType};

/// Deflate's highest possible compression ratio.
const MAX_RATIO: u64 = 1032;
const MAX_SKIPPED_BYTES: u64 = 64 << 20;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Compression {
    None,
    Gzip,
    Zlib,
}

/// Where and how the voxels are stored, as a header states it.
pub(super) struct VoxelStorage {
    pub format: &'static str,
    pub file: PathBuf,
    /// Where the voxels or their compressed stream start. With none, they end the file.
    pub start: Option<u64>,
    pub compression: Compression,
    /// Bytes of the stream, once inflated, that come before the voxels.
    pub skipped: u64,
    pub voxel_type: VoxelType,
    pub big_endian: bool,
    pub rescale: Rescale,
}

pub(crate) struct Voxels {
    storage: VoxelStorage,
    start: u64,
    /// Those of every layer.
    slices: usize,
    slice_bytes: usize,
    /// A compressed stream as the last read left it. There is none until it has been read to its end and its checksum
    /// verified.
    paused: Mutex<Option<Reader>>,
}

struct Reader {
    bytes: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    next: usize,
}

impl Voxels {
    /// Fails if the file is too short to hold the grid, so a header alone never causes a large allocation.
    pub(super) fn new(storage: VoxelStorage, grid: &VoxelGrid, layers: Layers) -> Result<Self, Cause> {
        if storage.start.is_none() && storage.compression != Compression::None {
            return Err(Cause::Unsupported("compressed data with a byte skip of -1".into()));
        }
        let slices = grid.slices() * layers.count;
        let length = storage.file.metadata()?.len();
        let slice_bytes = grid.pixels() * storage.voxel_type.bytes();
        let needed = slice_bytes as u64 * slices as u64;
        let start = storage.start.unwrap_or(length.saturating_sub(needed));
        let ratio = if storage.compression == Compression::None { 1 } else { MAX_RATIO };
        if storage.skipped > MAX_SKIPPED_BYTES
            || length.saturating_sub(start).saturating_mul(ratio) < storage.skipped + needed
        {
            return Err(Cause::damaged("it has fewer voxels than it states"));
        }
        Ok(Self { storage, start, slices, slice_bytes, paused: Mutex::default() })
    }

    pub fn format(&self) -> &'static str {
        self.storage.format
    }

    pub fn is_compressed(&self) -> bool {
        self.storage.compression != Compression::None
    }

    /// Reads a slice into the cache. A compressed stream cannot be entered midway, so the slices on the way go there
    /// too. Its checksum is at its end, so the first read goes all the way: no slice is given out unchecked.
    pub fn slice(&self, index: usize, cache: &Cache) -> Result<Arc<Slice>, Cause> {
        if !self.is_compressed() {
            return Ok(cache.insert(index, self.read(&mut self.reader(index)?)?));
        }
        let mut paused = self.paused.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(slice) = cache.get(index) {
            return Ok(slice);
        }
        let end = if paused.is_some() { index + 1 } else { self.slices };
        let mut wanted = None;
        let mut reader = paused.take().filter(|reader| reader.next <= index).map_or_else(|| self.reader(0), Ok)?;
        for next in reader.next..end {
            let slice = cache.insert(next, self.read(&mut reader).inspect_err(|_| cache.clear())?);
            if next == index {
                wanted = Some(slice);
            }
        }
        *paused = Some(reader);
        Ok(wanted.expect("the range holds the index"))
    }

    /// Every value in the file's order, a slice's worth at a time, keeping none.
    pub fn all(&self) -> Result<impl Iterator<Item = Result<Slice, Cause>>, Cause> {
        let mut reader = self.reader(0)?;
        Ok((0..self.slices).map(move |_| self.read(&mut reader)))
    }

    /// A reader at slice `first`, which for a compressed stream is 0.
    fn reader(&self, first: usize) -> Result<Reader, Cause> {
        let mut file = File::open(&self.storage.file)?;
        file.seek(SeekFrom::Start(self.start + first as u64 * self.slice_bytes as u64))?;
        let buffered = |file| BufReader::with_capacity(1 << 18, file);
        let mut bytes: Box<dyn Read + Send> = match self.storage.compression {
            Compression::None => Box::new(file),
            Compression::Gzip => Box::new(GzipMembers::new(buffered(file))),
            Compression::Zlib => Box::new(ZlibDecoder::new(buffered(file))),
        };
        io::copy(&mut bytes.by_ref().take(self.storage.skipped), &mut io::sink())?;
        Ok(Reader { bytes, buffer: vec![0; self.slice_bytes], next: first })
    }

    fn read(&self, reader: &mut Reader) -> Result<Slice, Cause> {
        reader.bytes.read_exact(&mut reader.buffer)?;
        reader.next += 1;
        if reader.next == self.slices && self.is_compressed() {
            // Reading to the stream's end makes the decoder compare its checksum.
            let surplus = io::copy(&mut reader.bytes.by_ref().take(MAX_SKIPPED_BYTES), &mut io::sink())?;
            if surplus == MAX_SKIPPED_BYTES {
                return Err(Cause::damaged("it has far more voxels than it states"));
            }
        }
        let VoxelStorage { voxel_type, big_endian, rescale, .. } = self.storage;
        Ok(Slice::from_bytes(&reader.buffer, voxel_type, big_endian, rescale))
    }
}
