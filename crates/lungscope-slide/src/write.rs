//! Writes Aperio slides, for phantoms and tests.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::Path;

use jpeg_encoder::{ColorType, Encoder, SamplingFactor};
use rayon::prelude::*;
use tiff::TiffResult;
use tiff::encoder::{DirectoryEncoder, TiffEncoder, TiffKindBig};
use tiff::tags::{CompressionMethod, PhotometricInterpretation, Tag};

use crate::pixels::{Pixels, WHITE};
use crate::{MicronsPerPixel, SlideError, SlideProblem};

/// The side of the tiles that [`write_svs`] has painted.
pub const SVS_TILE_SIDE: u32 = 256;
const SIDE: usize = SVS_TILE_SIDE as usize;
/// Each level is this many times smaller than the last.
const STEP: usize = 4;
const QUALITY: u8 = 85;

type DirectoryWriter<'a, 'b> = DirectoryEncoder<'a, &'b mut BufWriter<File>, TiffKindBig>;

struct PendingLevel {
    size: [u32; 2],
    /// The row of tiles being filled from the level below.
    row: Vec<Pixels>,
    offsets: Vec<u64>,
    lengths: Vec<u64>,
}

/// Writes a pyramidal Aperio JPEG slide, one row of tiles at a time. `paint(x, y, rgb)` fills the 256 × 256 tile whose
/// top left is that level-0 pixel; it starts white, and tiles are painted in parallel.
///
/// Fails if a side is zero or the file cannot be written, and then leaves nothing at `path`.
pub fn write_svs(
    path: &Path,
    width: u32,
    height: u32,
    mpp: MicronsPerPixel,
    paint: impl Fn(u32, u32, &mut [u8]) + Sync,
) -> Result<(), SlideError> {
    let partial = path.with_added_extension("part");
    let write = || -> Result<(), SlideProblem> {
        if width == 0 || height == 0 {
            return Err(SlideProblem::Io(io::Error::other("a slide needs at least one pixel")));
        }
        let mut file = BufWriter::new(File::create(&partial)?);
        write_pyramid(&mut file, [width, height], mpp, &paint)?;
        file.flush()?;
        drop(file);
        Ok(fs::rename(&partial, path)?)
    };
    write().map_err(|problem| problem.at(path))
}

fn write_pyramid(
    file: &mut BufWriter<File>,
    size: [u32; 2],
    mpp: MicronsPerPixel,
    paint: &(dyn Fn(u32, u32, &mut [u8]) + Sync),
) -> TiffResult<()> {
    let smaller = |size: &[u32; 2]| {
        (size[0].max(size[1]) > 1024 && size[0].min(size[1]) >= 64).then(|| size.map(|side| side / STEP as u32))
    };
    let mut levels: Vec<_> = std::iter::successors(Some(size), smaller)
        .map(|size| PendingLevel { size, row: Vec::new(), offsets: Vec::new(), lengths: Vec::new() })
        .collect();
    let mut encoder = TiffEncoder::new_big(file)?;
    let mut first = encoder.image_directory()?;
    for y in (0..size[1]).step_by(SIDE) {
        let painted = (0..size[0].div_ceil(SVS_TILE_SIDE)).into_par_iter().map(|column| {
            let mut tile = white_tile();
            paint(column * SVS_TILE_SIDE, y, tile.rgb.as_flattened_mut());
            encode(tile)
        });
        write_row(&mut first, &mut levels, y / SVS_TILE_SIDE, painted.collect())?;
    }
    let [width, height] = size;
    let description = format!(
        "Aperio Image Library (written by lungscope)\r\n{width}x{height} ({SIDE}x{SIDE}) JPEG/YCC Q={QUALITY}\
         |AppMag = {:.0}|MPP = {}",
        10.0 / mpp.0,
        mpp.0
    );
    describe(first, &levels[0], &description)?;
    levels[1..].iter().try_for_each(|level| describe(encoder.image_directory()?, level, "Aperio Image Library"))
}

fn white_tile() -> Pixels {
    let mut tile = Pixels::default();
    tile.fill(SIDE, SIDE, WHITE);
    tile
}

/// A tile as JPEG, and shrunk for the next level.
fn encode(mut tile: Pixels) -> (Vec<u8>, Pixels) {
    let mut jpeg = Vec::new();
    let mut encoder = Encoder::new(&mut jpeg, QUALITY);
    encoder.set_sampling_factor(SamplingFactor::F_2_2);
    encoder.encode(tile.rgb.as_flattened(), SIDE as u16, SIDE as u16, ColorType::Rgb).expect("the buffer is one tile");
    tile.shrink(STEP);
    tile.rgb.shrink_to_fit();
    (jpeg, tile)
}

/// Writes a row of the first of `levels`, and any rows of coarser levels that it completes.
fn write_row(
    file: &mut DirectoryWriter,
    levels: &mut [PendingLevel],
    row: u32,
    tiles: Vec<(Vec<u8>, Pixels)>,
) -> TiffResult<()> {
    let (level, coarser) = levels.split_first_mut().expect("there is a level to write");
    for (jpeg, _) in &tiles {
        level.offsets.push(file.write_data(jpeg.as_slice())?);
        level.lengths.push(jpeg.len() as u64);
    }
    let next_row = row / STEP as u32;
    let Some(next) = coarser.first_mut().filter(|next| next_row * SVS_TILE_SIDE < next.size[1]) else { return Ok(()) };
    next.row.resize_with(next.size[0].div_ceil(SVS_TILE_SIDE) as usize, white_tile);
    for (parent, children) in next.row.iter_mut().zip(tiles.chunks(STEP)) {
        for (column, (_, child)) in children.iter().enumerate() {
            parent.paste([column, row as usize % STEP].map(|at| at * SIDE / STEP), child, [0, 0], [SIDE / STEP; 2]);
        }
    }
    if row as usize % STEP == STEP - 1 || (row + 1) * SVS_TILE_SIDE >= level.size[1] {
        let tiles = std::mem::take(&mut next.row).into_par_iter().map(encode).collect();
        write_row(file, coarser, next_row, tiles)?;
    }
    Ok(())
}

fn describe(mut directory: DirectoryWriter, level: &PendingLevel, description: &str) -> TiffResult<()> {
    directory.write_tag(Tag::ImageWidth, level.size[0])?;
    directory.write_tag(Tag::ImageLength, level.size[1])?;
    directory.write_tag(Tag::BitsPerSample, &[8u16; 3][..])?;
    directory.write_tag(Tag::Compression, CompressionMethod::ModernJPEG.to_u16())?;
    directory.write_tag(Tag::PhotometricInterpretation, PhotometricInterpretation::YCbCr.to_u16())?;
    directory.write_tag(Tag::ImageDescription, description)?;
    directory.write_tag(Tag::SamplesPerPixel, 3u16)?;
    directory.write_tag(Tag::PlanarConfiguration, 1u16)?;
    directory.write_tag(Tag::TileWidth, SVS_TILE_SIDE)?;
    directory.write_tag(Tag::TileLength, SVS_TILE_SIDE)?;
    directory.write_tag(Tag::TileOffsets, &level.offsets[..])?;
    directory.write_tag(Tag::TileByteCounts, &level.lengths[..])?;
    directory.write_tag(Tag::ChromaSubsampling, &[2u16; 2][..])?;
    directory.finish()
}
