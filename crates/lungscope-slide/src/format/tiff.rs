//! TIFF and BigTIFF: finds the pyramid among a file's directories.

use tiff::tags::Tag;

use super::tiff_file::{Directory, TiffFile};
use super::{Contents, aperio, ome, plain};
use crate::level::{self, Level};
use crate::{Format, MicronsPerPixel, Problem};

pub(super) fn open(tiff: &TiffFile) -> Result<Contents, Problem> {
    let first = tiff.first()?;
    let descriptions = first.texts(Tag::ImageDescription)?;
    let aperio = descriptions.iter().find(|text| aperio::wrote(text));
    if let Some(place) = descriptions.iter().position(|text| aperio.is_none() && ome::wrote(text))
        && let Some(contents) = ome::open(tiff, &first, place)?
    {
        return Ok(contents);
    }
    let is_stack = descriptions.iter().any(|text| ome::wrote(text) || text.contains("\nchannels="));
    if is_stack && first.channels()? < 3 {
        return Err(Problem::Unsupported("an ImageJ stack of channels, or an OME-TIFF in several files,".into()));
    }
    if !first.is_tiled() {
        // A stripped first image may be only the thumbnail or label of a tiled one that follows.
        let hides_a_slide = || further(&first).is_ok_and(|rest| rest.iter().any(Directory::is_tiled));
        if aperio.is_some() || hides_a_slide() {
            return Err(Problem::Unsupported("a slide whose first image is not tiled".into()));
        }
        let unread_scans = further_pages(&first)?;
        return Ok(Contents { unread_scans, ..picture(&first, first.scale()?)? });
    }
    match aperio {
        Some(description) => Ok(aperio::contents(description, pyramid(&first, &further(&first)?, true)?)),
        None => tiled_scans(tiff, &first),
    }
}

/// Each scan is followed by its own reductions, unless they are in its SubIFDs.
fn tiled_scans(tiff: &TiffFile, first: &Directory) -> Result<Contents, Problem> {
    let images = tiff.images()?;
    let scan = |images: &[Directory]| {
        let base = &images[0];
        let levels = match base.has(Tag::SubIfd) {
            true => pyramid(base, &base.children()?, false)?,
            false => pyramid(base, &images[1..], false)?,
        };
        Ok(Contents::new(Format::TiledTiff, levels, base.scale()?))
    };
    let mut scans = images.chunk_by(|_, next| !is_another_scan(first, next).unwrap_or(false)).map(scan);
    let mut contents = scans.next().unwrap_or_else(|| Err(Problem::cut_short()))?;
    scans.try_for_each(|scan| contents.add_scan(scan))?;
    Ok(contents)
}

/// Whether an image has the scale of the `first` and shows another place. One of the same size is taken for a focal
/// plane unless it states another position.
fn is_another_scan(first: &Directory, image: &Directory) -> Result<bool, Problem> {
    const POSITION: [Tag; 2] = [Tag::Unknown(286), Tag::Unknown(287)];
    let is_as_fine = image.scale()?[0].zip(first.scale()?[0]).is_some_and(|(own, first)| own.0 < 1.5 * first.0);
    let position = |image: &Directory| POSITION.map(|tag| image.ratio(tag).ok().flatten());
    // Some writers repeat the first level's resolution on the reduced ones.
    let is_elsewhere = level::downsample(first.size()?, image.size()?).is_none() || position(image) != position(first);
    Ok(image.is_tiled() && is_page(image)? && is_as_fine && is_elsewhere)
}

/// How many pages follow a picture in strips, other than thumbnails. They are not read.
fn further_pages(first: &Directory) -> Result<usize, Problem> {
    let size = first.size()?;
    let is_reduction = |page: &Directory| {
        page.size().is_ok_and(|page| level::downsample(size, page).is_some_and(|downsample| downsample > 1.0))
    };
    // The first page is whole, whatever follows it.
    let images = first.tiff.images().unwrap_or_default();
    Ok(images.iter().skip(1).filter(|page| is_page(page).unwrap_or(false) && !is_reduction(page)).count())
}

/// Whether an image stands on its own, and is not marked as a reduction, a mask, a label or a macro image.
fn is_page(image: &Directory) -> Result<bool, Problem> {
    Ok(matches!(image.number_or(Tag::NewSubfileType, 0)?, 0 | 2) && !is_label(image)?)
}

fn is_label(image: &Directory) -> Result<bool, Problem> {
    let description = image.texts(Tag::ImageDescription)?.join("\n").to_ascii_lowercase();
    Ok(description.lines().any(|line| line.starts_with("label") || line.starts_with("macro")))
}

/// A file's first image, which is in strips.
pub(super) fn picture(first: &Directory, scale: [Option<MicronsPerPixel>; 2]) -> Result<Contents, Problem> {
    plain::contents(first.tiff.file.try_clone()?, Format::StrippedTiff, first.size()?, scale)
}

/// Where the reduced levels are: the first directory's SubIFDs if it has any, else the directories after it.
fn further<'a>(first: &Directory<'a>) -> Result<Vec<Directory<'a>>, Problem> {
    if first.has(Tag::SubIfd) { first.children() } else { Ok(first.tiff.images()?.split_off(1)) }
}

/// `base` and those of `others` that are reductions of it, finest first. Labels, macro images, masks, thumbnails and
/// further focal planes are not.
pub(super) fn pyramid<'a>(
    base: &Directory,
    others: impl IntoIterator<Item = &'a Directory<'a>>,
    aperio: bool,
) -> Result<Vec<Level>, Problem> {
    let (size, mut levels) = (base.size()?, vec![base.level(1.0, aperio)?]);
    for other in others {
        // Bit 0 marks a reduced image, 1 a page, 2 a mask and 3 a macro image.
        if !other.is_tiled() || other.number_or(Tag::NewSubfileType, 0)? > 3 || is_label(other)? {
            continue;
        }
        if let Some(downsample) = level::downsample(size, other.size()?)
            && level::is_new(downsample, &levels)
        {
            levels.push(other.level(downsample, aperio)?);
        }
    }
    levels.sort_by(|a, b| a.info.downsample.total_cmp(&b.info.downsample));
    Ok(levels)
}
