//! TIFF and BigTIFF: finds the pyramid among a file's directories.

use std::fs::File;
use std::io::BufReader;
use std::sync::Arc;

use tiff::Directory;
use tiff::decoder::ifd::Value;
use tiff::decoder::{Decoder, Limits};
use tiff::tags::{IfdPointer, Tag};

use super::tiff_directory::Tags;
use super::{Contents, aperio, others, plain};
use crate::level::{self, Level};
use crate::{Format, Problem};

const MAX_DIRECTORIES: usize = 256;
const MAX_STORED_TILES: usize = 2_500_000;

type Reader = Decoder<BufReader<File>>;

pub(super) fn open(file: File) -> Result<Contents, Problem> {
    let mut limits = Limits::default();
    limits.decoding_buffer_size = MAX_STORED_TILES * size_of::<Value>();
    let mut reader = Decoder::new(BufReader::new(file.try_clone()?))?.with_limits(limits);
    let pointer = reader.ifd_pointer().ok_or_else(|| Problem::damaged("it holds no image"))?;
    let first = reader.read_directory(pointer)?;
    let mut tags = Tags(reader.read_directory_tags(&first));
    others::refuse_tiff(&mut tags)?;
    let (size, description) = (tags.size()?, tags.text(Tag::ImageDescription)?);
    let (mpp, mpp_y) = (tags.scale(Tag::XResolution)?, tags.scale(Tag::YResolution)?);
    let is_aperio = aperio::wrote(&description);
    if !tags.has(Tag::TileWidth) {
        if is_aperio || hides_a_slide(&mut reader, &first) {
            return Err(Problem::Unsupported("a slide whose first image is not tiled".into()));
        }
        return plain::contents(file, Format::StrippedTiff, size, [mpp, mpp_y]);
    }

    let file = Arc::new(file);
    let mut levels = vec![tags.level(&file, 1.0, is_aperio)?];
    for directory in further_directories(&mut reader, &first)? {
        let mut tags = Tags(reader.read_directory_tags(&directory));
        if let Some(downsample) = reduction(&mut tags, size, &levels)? {
            levels.push(tags.level(&file, downsample, is_aperio)?);
        }
    }
    levels.sort_by(|a, b| a.info.downsample.total_cmp(&b.info.downsample));
    Ok(if is_aperio {
        aperio::contents(&description, levels)
    } else {
        Contents { format: Format::TiledTiff, levels, mpp, mpp_y, magnification: None }
    })
}

/// Whether a stripped first image is only the thumbnail or label of a tiled one that follows.
fn hides_a_slide(reader: &mut Reader, first: &Directory) -> bool {
    further_directories(reader, first).is_ok_and(|rest| rest.iter().any(|directory| directory.contains(Tag::TileWidth)))
}

/// Where the reduced levels are: the first directory's SubIFDs if it has any, else the directories after it.
fn further_directories(reader: &mut Reader, first: &Directory) -> Result<Vec<Directory>, Problem> {
    let children = reader.read_directory_tags(first).find_tag(Tag::SubIfd)?.map(Value::into_ifd_vec).transpose()?;
    let mut pending: Vec<IfdPointer> = children.unwrap_or_else(|| first.next().into_iter().collect());
    let (mut seen, mut directories) = (Vec::new(), Vec::new());
    while let Some(pointer) = pending.pop() {
        if seen.contains(&pointer) {
            continue;
        }
        if seen.len() == MAX_DIRECTORIES {
            return Err(Problem::TooLarge(format!("it holds over {MAX_DIRECTORIES} images")));
        }
        let directory = reader.read_directory(pointer)?;
        seen.push(pointer);
        pending.extend(directory.next());
        directories.push(directory);
    }
    Ok(directories)
}

/// The downsample of a directory that is a new level of the pyramid. Labels, macro images, masks, thumbnails and
/// further focal planes are not.
fn reduction(tags: &mut Tags, base: [u32; 2], levels: &[Level]) -> Result<Option<f64>, Problem> {
    // Bit 0 marks a reduced image, 1 a page, 2 a mask and 3 a macro image.
    if !tags.has(Tag::TileWidth) || tags.number_or(Tag::NewSubfileType, 0)? > 3 {
        return Ok(None);
    }
    let description = tags.text(Tag::ImageDescription)?.to_lowercase();
    if description.lines().any(|line| line.starts_with("label") || line.starts_with("macro")) {
        return Ok(None);
    }
    let distinct = |downsample: f64| levels.iter().all(|level| (downsample / level.info.downsample).ln().abs() > 0.1);
    Ok(level::downsample(base, tags.size()?).filter(|&downsample| downsample > 1.0 && distinct(downsample)))
}
