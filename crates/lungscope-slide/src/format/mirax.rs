//! A MIRAX slide's data folder. OpenSlide reads the pixels, but cannot say whether they have all arrived.

use std::collections::HashMap;
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use positioned_io::ReadAt;

use super::companions::settings;
use super::limits::{MAX_TILES_IN_SLIDE, too_many_tiles};
use crate::SlideProblem;

/// The index opens with a version such as "01.02", and then the slide's id.
const VERSION_BYTES: u64 = 5;
/// Levels and pages of the index together.
const MAX_PAGES: usize = 200_000;

pub(super) fn data_folder(slide: &Path) -> PathBuf {
    slide.with_extension("")
}

/// Fails unless every image that the index lists for the pyramid lies within its data file.
pub(super) fn check_whole(slide: &Path) -> Result<(), SlideProblem> {
    let folder = data_folder(slide);
    let settings: HashMap<_, _> = settings(&folder.join("Slidedat.ini"))?.into_iter().collect();
    let setting =
        |key: &str| settings.get(key).ok_or_else(|| SlideProblem::damaged(format!("Slidedat.ini lacks {key}")));
    let count = |key: &str| setting(key)?.parse::<u32>().map_err(SlideProblem::damaged);
    let length =
        |file: u32| Ok(fs::metadata(folder.join(setting(&format!("FILE_{file}"))?)).map_or(0, |file| file.len()));
    let lengths: Vec<u64> = (0..count("FILE_COUNT")?).map(length).collect::<Result<_, SlideProblem>>()?;

    let index = File::open(folder.join(setting("INDEXFILE")?))?;
    let words = |offset: u64, count: usize| -> Result<Vec<u64>, SlideProblem> {
        let mut bytes = vec![[0; 4]; count];
        index.read_exact_at(offset, bytes.as_flattened_mut())?;
        Ok(bytes.into_iter().map(|word| u32::from_le_bytes(word).into()).collect())
    };
    let root = words(VERSION_BYTES + setting("SLIDE_ID")?.len() as u64, 1)?[0];
    // Each level is a chain of pages. A page is a count, the next page, and four numbers for each image.
    let mut pending = words(root, (count("HIER_0_COUNT")? as usize).min(MAX_PAGES))?;
    let mut pages = 0;
    let mut images = 0;
    while let Some(page) = pending.pop() {
        let header = words(page, 2)?;
        let image_count = header[0];
        let next_page = header[1];
        pages += 1;
        images += image_count;
        if pages > MAX_PAGES || images > MAX_TILES_IN_SLIDE as u64 {
            return Err(too_many_tiles());
        }
        for &[_, offset, length, file] in words(page + 8, 4 * image_count as usize)?.as_chunks().0 {
            if lengths.get(file as usize).is_none_or(|&held| offset + length > held) {
                return Err(SlideProblem::cut_short());
            }
        }
        if next_page > 0 {
            pending.push(next_page);
        }
    }
    Ok(())
}
