//! OME-TIFF: a TIFF whose first description is XML that lists its images. Its scans are the slide.

use std::cmp::Reverse;

use tiff::tags::Tag;

use super::ome_xml::{self, Channel, OmeSeries};
use super::similarity::shows_other_tissue;
use super::stored_tile::ColourPlanes;
use super::tiff_directory::as_text;
use super::tiff_file::{Directory, TiffFile};
use super::{SlideContents, focal_planes, plain_image, tiff as container};
use crate::level::{self, Level};
use crate::pixels::Pixels;
use crate::{Format, MicronsPerPixel, SlideProblem};

const MAX_XML_MEGABYTES: u64 = 16;
/// Words in the name of a series that is not a scan.
const NOT_SCANS: [&str; 5] = ["label", "macro", "overview", "thumbnail", "preview"];
/// A series with this many µm to a pixel shows no cells, and is an overview whatever its name.
const OVERVIEW_MPP: f64 = 2.0;
/// Light that came through a section is brighter than this in some colour, nearly everywhere.
const DARK: u8 = 64;

pub(super) fn recognises(description: &str) -> bool {
    description.contains("<OME") || description.contains(":OME ")
}

/// `description` is the place of the XML among the first directory's descriptions.
pub(super) fn read_xml(first: &Directory, description: usize) -> Result<Vec<OmeSeries>, SlideProblem> {
    let xml = first.bytes(Tag::ImageDescription, (MAX_XML_MEGABYTES << 20) + 1).nth(description).transpose()?;
    let xml = xml.unwrap_or_default();
    if xml.len() as u64 > MAX_XML_MEGABYTES << 20 {
        return Err(SlideProblem::TooLarge(format!("its OME-XML is over {MAX_XML_MEGABYTES} MB")));
    }
    ome_xml::parse(&as_text(&xml))
}

/// The scale of an image of this size, if the series that have that size agree on one.
pub(super) fn scale_of(all: &[OmeSeries], size: [u32; 2]) -> Option<[Option<MicronsPerPixel>; 2]> {
    let mut scales = all.iter().filter(|series| series.size == size).map(|series| series.scale);
    scales.next().filter(|first| first[0].is_some() && scales.all(|other| other == *first))
}

/// For XML that names no directories: assigns them to the series in file order, for as long as the sizes match.
fn assign_directories_in_order(all: &mut [OmeSeries], images: &[Directory]) -> Result<(), SlideProblem> {
    let mut next = 0;
    for series in all {
        let Some(image) = images.get(next).filter(|image| image.size().ok() == Some(series.size)) else { break };
        next = next.saturating_add(series.place_from(next, image.channels()?));
    }
    Ok(())
}

/// `None` if the XML does not tell what this file holds.
pub(super) fn open(tiff: &TiffFile, mut all: Vec<OmeSeries>) -> Result<Option<SlideContents>, SlideProblem> {
    if all.iter().all(|series| series.is_elsewhere) {
        return Ok(None);
    }
    let images = tiff.images()?;
    if all.iter().all(|series| series.first_directory().is_none()) {
        assign_directories_in_order(&mut all, &images)?;
        if all.iter().any(|series| series.first_directory().is_none()) {
            return Ok(None);
        }
    }
    all.retain(|series| series.first_directory().is_some());
    let area = |&series: &usize| u64::from(all[series].size[0]) * u64::from(all[series].size[1]);
    let Some(largest) = (0..all.len()).max_by_key(area) else { return Ok(None) };
    let file = OmeFile { images, all: &all };
    let mut listed: Vec<usize> = (0..all.len()).filter(|&at| all.len() == 1 || !is_associated(&all[at])).collect();
    listed.sort_by_key(|series| Reverse(area(series)));
    let main = listed.first().copied().unwrap_or(largest);

    let (scans, unread_scans) = file.find_scans(main, &listed);
    // Where there are several scans, each is followed by its own reductions.
    let reductions = |scan: usize| {
        let follows = |series: usize| scans.iter().filter(|&&other| other < series).max() == Some(&scan);
        let belongs_to_scan =
            |&series: &usize| file.is_reduction(series, scan) && (scans.len() == 1 || follows(series));
        listed.iter().copied().filter(belongs_to_scan).collect::<Vec<_>>()
    };
    let mut contents = SlideContents { unread_scans, ..file.scan(main, &reductions(main))? };
    for &scan in &scans[1..] {
        // Each image in strips would be held in memory.
        if file.first(scan)?.is_tiled() {
            contents.add_scan(file.scan(scan, &reductions(scan)))?;
        } else {
            contents.unread_scans += 1;
        }
    }
    Ok(Some(contents))
}

struct OmeFile<'a> {
    images: Vec<Directory<'a>>,
    all: &'a [OmeSeries],
}

impl<'a> OmeFile<'a> {
    fn image(&self, number: Option<usize>) -> Result<&Directory<'a>, SlideProblem> {
        let found = number.and_then(|number| self.images.get(number));
        found.ok_or_else(|| SlideProblem::damaged("an image that its OME-XML lists is missing"))
    }

    fn first(&self, series: usize) -> Result<&Directory<'a>, SlideProblem> {
        self.image(self.all[series].first_directory())
    }

    /// `plane` is a channel and a focal plane.
    fn directory(&self, series: usize, plane: [u32; 2]) -> Result<&Directory<'a>, SlideProblem> {
        self.image(self.all[series].directory(plane, self.first(series)?.channels()?))
    }

    /// The series among `listed` that are scans, starting with `main`, and how many more might be but are not read.
    /// Older files hold each level as a series. Any other series is a scan of another part of the glass.
    fn find_scans(&self, main: usize, listed: &[usize]) -> (Vec<usize>, usize) {
        let all = self.all;
        let mut scans = vec![main];
        let mut unread_scans = 0;
        for &series in listed.iter().skip(1) {
            if scans.iter().any(|&scan| self.is_reduction(series, scan)) {
                continue;
            }
            match (all[series].scale[0], all[main].scale[0]) {
                (Some(mpp), Some(main_mpp)) if mpp.0 < OVERVIEW_MPP.max(1.5 * main_mpp.0) => scans.push(series),
                (Some(_), Some(_)) => {}
                (None, None) if all[series].size == all[main].size => scans.push(series),
                // Without a scale it may be a label, which must not be shown.
                _ => unread_scans += usize::from(self.first(series).is_ok_and(Directory::is_tiled)),
            }
        }
        (scans, unread_scans)
    }

    /// Whether `series` is a reduced level of `scan`. Some writers repeat the scan's scale on its levels, so a series
    /// with the same scale is compared by its pixels.
    fn is_reduction(&self, series: usize, scan: usize) -> bool {
        let candidate = &self.all[series];
        let base = &self.all[scan];
        let Some(downsample) = level::downsample(base.size, candidate.size) else { return false };
        if downsample <= 1.0 || candidate.colours != base.colours {
            return false;
        }
        let is_as_fine = candidate.scale[0].zip(base.scale[0]).is_some_and(|(mpp, base_mpp)| mpp.0 < 1.5 * base_mpp.0);
        let is_elsewhere = || {
            let mut reduced = self.first(series)?.level(downsample, false)?;
            reduced.info.downsample = downsample;
            shows_other_tissue(&self.first(scan)?.level(1.0, false)?, &reduced)
        };
        !is_as_fine || is_elsewhere().is_ok_and(|is_elsewhere| !is_elsewhere)
    }

    /// The levels of one `plane`, which is a channel and a focal plane, of the series with this number.
    fn plane_pyramid(
        &self,
        number: usize,
        reductions: &[usize],
        plane: [u32; 2],
        has_separate_colours: bool,
    ) -> Result<Vec<Level>, SlideProblem> {
        let [_, depth] = plane;
        let base = self.directory(number, plane)?;
        if !base.is_tiled() {
            return Ok(vec![base.level(1.0, false)?]);
        }
        if base.has(Tag::SubIfd) {
            return container::pyramid(base, &base.children()?, false);
        }
        let with_this_depth = reductions.iter().filter(|&&series| depth < self.all[series].focal_planes.max(1));
        let mut others: Vec<_> =
            with_this_depth.map(|&series| self.directory(series, plane)).collect::<Result<_, _>>()?;
        // A pyramid may also follow in directories that the XML does not list.
        if self.all.len() == 1 && !has_separate_colours && depth == 0 {
            others.extend(self.images.iter().filter(|image| image.size().ok() != base.size().ok()));
        }
        container::pyramid(base, others, false)
    }

    /// The pyramid of the series with this number.
    fn scan(&self, number: usize, reductions: &[usize]) -> Result<SlideContents, SlideProblem> {
        let series = &self.all[number];
        let base = self.first(number)?;
        let separate_colours = colour_order(series, base.channels()?)?;
        let scale = if series.scale[0].is_some() { series.scale } else { base.scale()? };
        let depths = focal_planes::checked_count(series.focal_planes.max(1) as usize)? as u32;
        if !base.is_tiled() {
            let held = depths * if separate_colours.is_some() { 3 } else { 1 };
            plain_image::check_stack(base.size()?, held)?;
        }
        let channel = |plane| self.plane_pyramid(number, reductions, plane, separate_colours.is_some());
        let focal_plane = |depth: u32| match separate_colours {
            None => channel([0, depth]),
            Some([red, green, blue]) => {
                join([channel([red, depth])?, channel([green, depth])?, channel([blue, depth])?])
            }
        };
        let first_plane = focal_plane(0)?;
        let is_in_doubt = separate_colours.is_some() || series.channels.iter().any(|channel| channel.says_fluorescence);
        if is_in_doubt && is_dark(&first_plane[first_plane.len() - 1])? {
            return Err(SlideProblem::NotBrightfield);
        }
        let further_planes: Vec<_> = (1..depths).map(focal_plane).collect::<Result<_, _>>()?;
        let levels = focal_planes::join_pyramid(first_plane, further_planes.into_iter().flatten().collect())?;
        let format = if base.is_tiled() { Format::OmeTiff } else { Format::StrippedTiff };
        Ok(SlideContents { magnification: series.magnification, ..SlideContents::new(format, levels, scale) })
    }
}

/// Whether a series is named as a label or the like. A scan is often named after its file, which may hold any word.
fn is_associated(series: &OmeSeries) -> bool {
    let mut words = series.name.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty());
    words.rfind(|&word| word != "image").is_some_and(|last| NOT_SCANS.contains(&last))
}

/// The channels that hold red, green and blue, or `None` if one directory holds all. Fails for fluorescence.
fn colour_order(series: &OmeSeries, samples: u32) -> Result<Option<[u32; 3]>, SlideProblem> {
    // Converters from Zeiss's files name a dye for a brightfield channel too.
    if series.channels.iter().any(|channel| channel.says_fluorescence && !channel.says_brightfield) {
        return Err(SlideProblem::NotBrightfield);
    }
    if samples >= 3 {
        return Ok(None);
    }
    let meanings = series.channels.iter().enumerate().map(|(place, channel)| primary(channel, place));
    let meanings: Vec<_> = if series.channels.is_empty() { (0..3).map(Some).collect() } else { meanings.collect() };
    match [0, 1, 2].map(|colour| meanings.iter().position(|&meaning| meaning == Some(colour))) {
        [Some(red), Some(green), Some(blue)] if (series.colours, samples) == (3, 1) => {
            Ok(Some([red, green, blue].map(|channel| channel as u32)))
        }
        _ => Err(SlideProblem::NotBrightfield),
    }
}

/// Which of red, green and blue a channel is. One that is named after anything else is a dye.
fn primary(channel: &Channel, place: usize) -> Option<usize> {
    let is_numbered = channel.name.trim_start_matches("channel").chars().all(|letter| !letter.is_alphabetic());
    match (channel.name.as_str(), channel.colour.map(|rgba| rgba >> 8)) {
        ("r" | "red", _) => Some(0),
        ("g" | "green", _) => Some(1),
        ("b" | "blue", _) => Some(2),
        _ if !is_numbered && !channel.says_brightfield => None,
        (_, None | Some(0xFF_FFFF)) => Some(place),
        (_, Some(rgb)) => [0xFF_0000, 0x00_FF00, 0x00_00FF].iter().position(|&primary| primary == rgb),
    }
}

/// Makes one pyramid of the red, green and blue ones.
fn join([red, green, blue]: [Vec<Level>; 3]) -> Result<Vec<Level>, SlideProblem> {
    let shapes = |levels: &[Level]| levels.iter().map(|level| (level.info, level.tile)).collect::<Vec<_>>();
    if shapes(&red) != shapes(&green) || shapes(&red) != shapes(&blue) {
        return Err(SlideProblem::damaged("its colours differ in size"));
    }
    let join = |((red, green), blue): ((Level, Level), Level)| Level {
        store: Box::new(ColourPlanes([red.store, green.store, blue.store])),
        ..red
    };
    Ok(red.into_iter().zip(green).zip(blue).map(join).collect())
}

/// Whether the central tile is mostly dark, which tells fluorescence from brightfield where the XML does not. Pure
/// black is left out, as it may be padding.
fn is_dark(level: &Level) -> Result<bool, SlideProblem> {
    let middle = [level.info.width / 2 / level.tile[0], level.info.height / 2 / level.tile[1]];
    let mut pixels = Pixels::default();
    let is_readable = level.store.decode(middle, 1, &mut Vec::new(), &mut pixels)?.is_ok();
    let brightest = || pixels.rgb.iter().map(|&[r, g, b]| r.max(g).max(b)).filter(|&value| value > 0);
    Ok(is_readable && 2 * brightest().filter(|&value| value < DARK).count() > brightest().count())
}
