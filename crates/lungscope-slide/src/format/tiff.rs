//! TIFF and BigTIFF: finds the pyramid among a file's directories.

use tiff::tags::Tag;

use super::similarity::shows_other_tissue;
use super::tiff_codec::LOSSY_JPEG_2000;
use super::tiff_file::{Directory, TiffFile};
use super::{SlideContents, aperio, focal_planes, imagej, ome, plain_image};
use crate::level::{self, Level};
use crate::pixels::Pixels;
use crate::{Format, SlideProblem};

/// A further page with shorter sides than this is a thumbnail, whatever it shows.
const THUMBNAIL_SIDE: u32 = 224;

pub(super) fn open(tiff: &TiffFile) -> Result<SlideContents, SlideProblem> {
    let first = tiff.first()?;
    let descriptions = first.texts(Tag::ImageDescription)?;
    let is_aperio = descriptions.iter().any(|text| aperio::recognises(text));
    let series = match descriptions.iter().position(|text| !is_aperio && ome::recognises(text)) {
        Some(place) => ome::read_xml(&first, place)?,
        None => Vec::new(),
    };
    let scale_in_xml = ome::scale_of(&series, first.size()?);
    if let Some(contents) = ome::open(tiff, series)? {
        return Ok(contents);
    }
    let is_stack = descriptions.iter().any(|text| ome::recognises(text) || imagej::has_channels(text));
    if is_stack && first.channels()? < 3 {
        return Err(SlideProblem::Unsupported("an ImageJ stack of channels, or an OME-TIFF in several files,".into()));
    }
    let mut contents = if !first.is_tiled() {
        // A stripped first image may be only the thumbnail or label of a tiled one that follows.
        let hides_a_slide = || reduction_candidates(&first).is_ok_and(|rest| rest.iter().any(Directory::is_tiled));
        if is_aperio || hides_a_slide() {
            return Err(SlideProblem::Unsupported("a slide whose first image is not tiled".into()));
        }
        open_stripped(&first, descriptions.iter().find_map(|text| imagej::slices(text)).unwrap_or(1))?
    } else if is_aperio {
        SlideContents::new(Format::Aperio, pyramid(&first, &reduction_candidates(&first)?, true)?, first.scale()?)
    } else {
        open_tiled_scans(tiff)?
    };
    // A converter may copy a description that no longer holds, so only Aperio's own outranks the resolution tags.
    if is_aperio || contents.scale[0].is_none() {
        contents.magnification = descriptions.iter().find_map(|text| aperio::magnification(text));
        if let Some(scale) = descriptions.iter().find_map(|text| aperio::scale(text)) {
            contents.scale = [Some(scale), None];
        }
    }
    contents.scale = scale_in_xml.unwrap_or(contents.scale);
    Ok(contents)
}

/// Each scan is followed by its own reductions, unless they are in its SubIFDs.
fn open_tiled_scans(tiff: &TiffFile) -> Result<SlideContents, SlideProblem> {
    let images = tiff.images()?;
    let scan = |images: &[Directory]| {
        let base = &images[0];
        let levels = if base.has(Tag::SubIfd) {
            let planes = images.iter().filter(|image| image.has(Tag::SubIfd) && image.size().ok() == base.size().ok());
            let reductions: Vec<_> = planes.clone().map(Directory::children).collect::<Result<_, _>>()?;
            pyramid(base, planes.skip(1).chain(reductions.iter().flatten()), false)?
        } else {
            pyramid(base, &images[1..], false)?
        };
        Ok(SlideContents::new(Format::TiledTiff, levels, base.scale()?))
    };
    let mut starts: Vec<usize> = Vec::new();
    for (at, image) in images.iter().enumerate() {
        if starts.last().is_none_or(|&base| is_another_scan(&images[base], image).unwrap_or(false)) {
            starts.push(at);
        }
    }
    let ends = starts.iter().skip(1).copied().chain([images.len()]);
    let mut scans = starts.iter().zip(ends).map(|(&start, end)| scan(&images[start..end]));
    let mut contents = scans.next().unwrap_or_else(|| Err(SlideProblem::cut_short()))?;
    scans.try_for_each(|scan| contents.add_scan(scan))?;
    Ok(contents)
}

/// Whether an image shows other tissue than the `base` before it, at about its scale. Writers repeat the base's
/// resolution on its reductions, so one that has the shape of a reduction or a focal plane is compared by its pixels.
fn is_another_scan(base: &Directory, image: &Directory) -> Result<bool, SlideProblem> {
    const POSITION: [Tag; 2] = [Tag::Unknown(286), Tag::Unknown(287)];
    let by_scale = image.scale()?[0].zip(base.scale()?[0]).map(|(image_mpp, base_mpp)| image_mpp.0 / base_mpp.0);
    let is_alike = image.is_tiled() && is_page(image)? && image.channels()?.min(3) == base.channels()?.min(3);
    if !is_alike || by_scale.is_some_and(|by_scale| by_scale >= 1.5) {
        return Ok(false);
    }
    let is_moved = POSITION.into_iter().any(|tag| {
        let positions = [image, base].map(|directory| directory.ratio(tag).ok().flatten());
        matches!(positions, [Some(of_image), Some(of_base)] if of_image != of_base)
    });
    let size = base.size()?;
    let page_size = image.size()?;
    let by_shape = [level::downsample(size, page_size), level::padded_halving(size, page_size, image.tile_size()?)];
    if is_moved || by_shape == [None; 2] {
        return Ok(by_scale.is_some());
    }
    for downsample in by_shape.into_iter().flatten().filter(|&downsample| downsample >= 1.0) {
        if !shows_other_tissue(&base.level(1.0, false)?, &image.level(downsample, false)?)? {
            return Ok(false);
        }
    }
    Ok(true)
}

/// Opens a file whose first image is in strips. Its first `focal_planes` pages are one z-stack.
fn open_stripped(first: &Directory, focal_planes: usize) -> Result<SlideContents, SlideProblem> {
    let size = first.size()?;
    let mut planes = vec![first.level(1.0, false)?];
    let fits = |planes: usize| plain_image::check_stack(size, planes as u32).is_ok();
    if focal_planes > 1 && focal_planes::checked_count(focal_planes).is_ok_and(fits) {
        let pages = first.tiff.images().unwrap_or_default();
        let pages =
            pages.iter().take(focal_planes).skip(1).filter(|page| !page.is_tiled() && page.size().ok() == Some(size));
        planes.extend(pages.filter_map(|page| page.level(1.0, false).ok()));
    }
    let unread_scans = count_further_pages(first)?.saturating_sub(planes.len() - 1);
    let levels = vec![focal_planes::join(planes)?];
    Ok(SlideContents { unread_scans, ..SlideContents::new(Format::StrippedTiff, levels, first.scale()?) })
}

/// How many pages follow a picture in strips, other than thumbnails.
fn count_further_pages(first: &Directory) -> Result<usize, SlideProblem> {
    let size = first.size()?;
    let whole = first.level(1.0, false)?;
    let is_thumbnail = |page: &Directory| -> Result<bool, SlideProblem> {
        let page_size = page.size()?;
        if page_size != size && page_size.iter().all(|&side| side < THUMBNAIL_SIDE) {
            return Ok(true);
        }
        let Some(downsample) = level::downsample(size, page_size).filter(|&downsample| downsample > 1.0) else {
            return Ok(false);
        };
        let mut reduced = page.level(downsample, false)?;
        reduced.info.downsample = downsample;
        Ok(!shows_other_tissue(&whole, &reduced)?)
    };
    // The first page can be read even if a later directory is damaged, so such damage is not an error.
    let images = first.tiff.images().unwrap_or_default();
    Ok(images
        .iter()
        .skip(1)
        .filter(|page| is_page(page).unwrap_or(false) && !is_thumbnail(page).unwrap_or(false))
        .count())
}

/// Whether an image stands on its own, and is not marked as a reduction, a mask, a label or a macro image.
fn is_page(image: &Directory) -> Result<bool, SlideProblem> {
    Ok(matches!(image.number_or(Tag::NewSubfileType, 0)?, 0 | 2) && !is_label(image)?)
}

fn is_label(image: &Directory) -> Result<bool, SlideProblem> {
    let description = image.texts(Tag::ImageDescription)?.join("\n").to_ascii_lowercase();
    Ok(description.lines().any(|line| line.starts_with("label") || line.starts_with("macro")))
}

/// Where the reduced levels are: the first directory's SubIFDs if it has any, else the directories after it.
fn reduction_candidates<'a>(first: &Directory<'a>) -> Result<Vec<Directory<'a>>, SlideProblem> {
    if first.has(Tag::SubIfd) { first.children() } else { Ok(first.tiff.images()?.split_off(1)) }
}

/// `base` and those of `others` that are reductions of it, finest first. Labels, macro images, masks and thumbnails are
/// not. Images of one size and downsample are the focal planes of one level.
pub(super) fn pyramid<'a>(
    base: &Directory,
    others: impl IntoIterator<Item = &'a Directory<'a>>,
    aperio: bool,
) -> Result<Vec<Level>, SlideProblem> {
    let size = base.size()?;
    let scale = base.scale()?[0];
    let mut levels = vec![base.level(1.0, aperio)?];
    let mut further_planes = Vec::new();
    for other in others {
        // Bit 0 marks a reduced image, 1 a page, 2 a mask and 3 a macro image.
        if !other.is_tiled() || other.number_or(Tag::NewSubfileType, 0)? > 3 || is_label(other)? {
            continue;
        }
        let by_scale = other.scale()?[0].zip(scale).map(|(other_mpp, base_mpp)| other_mpp.0 / base_mpp.0);
        let Some(downsample) = level::padded_downsample(size, other.size()?, other.tile_size()?, by_scale) else {
            continue;
        };
        if level::is_new(downsample, &levels) {
            levels.push(other.level(downsample, aperio)?);
        } else if other.channels()? == base.channels()? {
            further_planes.extend(other.level(downsample, aperio).ok());
        }
    }
    levels.sort_by(|a, b| a.info.downsample.total_cmp(&b.info.downsample));
    // libvips 8.14 converts each reduction to YCbCr once more than the level before, which ruins its colours.
    if base.number_or(Tag::Compression, 1)? == LOSSY_JPEG_2000 {
        let agrees = levels.iter().take_while(|level| has_colours_of(level, &levels[0])).count();
        levels.truncate(agrees.max(1));
    }
    focal_planes::join_pyramid(levels, further_planes)
}

/// Whether a reduction has the mean colour of the `base` where the base's first tile lies.
fn has_colours_of(level: &Level, base: &Level) -> bool {
    const TOLERANCE: f64 = 20.0;
    let corner = [base.tile[0].min(base.info.width), base.tile[1].min(base.info.height)];
    let mean_colour = |level: &Level| {
        let mut tile = Pixels::default();
        level.store.decode([0, 0], 1, &mut Vec::new(), &mut tile).ok()?.ok()?;
        let [width, height] = corner.map(|side| (f64::from(side) / level.info.downsample).ceil() as usize);
        let pixels = || tile.rgb.chunks_exact(tile.width).take(height).flat_map(|row| row.iter().take(width));
        Some([0, 1, 2].map(|at| pixels().map(|pixel| f64::from(pixel[at])).sum::<f64>() / pixels().count() as f64))
    };
    let means = mean_colour(level).zip(mean_colour(base));
    means.is_some_and(|(level_mean, base_mean)| (0..3).all(|at| (level_mean[at] - base_mean[at]).abs() < TOLERANCE))
}
