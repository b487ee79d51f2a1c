//! DICOM whole-slide images: each file of a series is a level, or a part of one.

use std::path::{Path, PathBuf};

use lungscope_dicom::{Header, Tag, tags};

use super::dicom_frames::{Frames, tile_size};
use super::dicom_series::{is_resampled, size};
use super::limits::MAX_TILE_SIDE;
use super::{SlideContents, dicom_parts, dicom_scans};
use crate::level::{self, Level};
use crate::{Format, LevelInfo, MicronsPerPixel, SlideProblem};

const MAX_FILES: usize = 256;
const WANTED: [Tag; 23] = [
    tags::IMAGE_TYPE,
    tags::SOP_INSTANCE_UID,
    tags::PYRAMID_UID,
    tags::CONCATENATION_UID,
    tags::IN_CONCATENATION_NUMBER,
    tags::IN_CONCATENATION_TOTAL_NUMBER,
    tags::CONCATENATION_FRAME_OFFSET_NUMBER,
    tags::DIMENSION_ORGANIZATION_TYPE,
    tags::PHOTOMETRIC_INTERPRETATION,
    tags::PLANAR_CONFIGURATION,
    tags::IMAGED_VOLUME_WIDTH,
    tags::IMAGED_VOLUME_HEIGHT,
    tags::TOTAL_PIXEL_MATRIX_COLUMNS,
    tags::TOTAL_PIXEL_MATRIX_ROWS,
    tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE,
    tags::X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM,
    tags::Y_OFFSET_IN_SLIDE_COORDINATE_SYSTEM,
    tags::OPTICAL_PATH_SEQUENCE,
    tags::OBJECTIVE_LENS_POWER,
    tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE,
    tags::PIXEL_MEASURES_SEQUENCE,
    tags::PIXEL_SPACING,
    tags::PER_FRAME_FUNCTIONAL_GROUPS_SEQUENCE,
];

/// `files` are those of one series' levels, finest first.
pub(super) fn open(files: &[PathBuf]) -> Result<SlideContents, SlideProblem> {
    if files.len() > MAX_FILES {
        return Err(SlideProblem::TooLarge(format!("its series has over {MAX_FILES} files")));
    }
    // The last tag wanted is the costly one, and is read only from the files that are used.
    let header_start =
        |path: &PathBuf| Header::read_start(path, &WANTED[..WANTED.len() - 1])?.ok_or_else(SlideProblem::cut_short);
    let headers: Vec<Header> = files.iter().map(header_start).collect::<Result<_, SlideProblem>>()?;
    let scans = dicom_scans::group(&headers);
    let mut tiles = 0;
    let mut contents = open_scan(files, &headers, &scans[0], &mut tiles)?;
    for members in &scans[1..] {
        contents.add_scan(open_scan(files, &headers, members, &mut tiles))?;
    }
    Ok(contents)
}

/// The pyramid that the files with these numbers make. `tiles` counts the slide's stored tiles so far.
fn open_scan(
    files: &[PathBuf],
    headers: &[Header],
    members: &[usize],
    tiles: &mut usize,
) -> Result<SlideContents, SlideProblem> {
    let base = &headers[members[0]];
    let mut levels = Vec::<Level>::new();
    for &number in members {
        let header = &headers[number];
        let downsample = match downsample(base, header) {
            _ if levels.is_empty() => 1.0,
            // A small level is sometimes one large frame.
            Some(_) if tile_size(header).iter().any(|&side| side > MAX_TILE_SIDE) => continue,
            Some(downsample) if level::is_new(downsample, &levels) => downsample,
            _ => continue,
        };
        let [width, height] = size(&header.data);
        let mut frames = Frames::new(tile_size(header), LevelInfo { width, height, downsample }, tiles)?;
        for part in dicom_parts::of_level(headers, members, number)? {
            frames.add(&files[part], &whole_header(&files[part])?)?;
        }
        levels.push(frames.into_level()?);
    }
    levels.sort_by(|a, b| a.info.downsample.total_cmp(&b.info.downsample));
    let power = base.data.item(tags::OPTICAL_PATH_SEQUENCE).and_then(|path| path.number(tags::OBJECTIVE_LENS_POWER));
    let scale = scale(base).map_or_else(|| scale_by_imaged_volume(base), |scale| scale.map(Some));
    let contents = SlideContents::new(Format::Dicom, levels, scale);
    Ok(SlideContents { magnification: power.filter(|&power| power > 0.0), ..contents })
}

fn whole_header(path: &Path) -> Result<Header, SlideProblem> {
    Header::read(path, &WANTED)?.ok_or_else(SlideProblem::cut_short)
}

/// Levels arrive in any order, and the coarse ones make a slide of their own. Only the scanned one is not resampled.
pub(super) fn check_finest(finest: &Path) -> Result<(), SlideProblem> {
    let header = Header::read_start(finest, &[tags::IMAGE_TYPE])?;
    if header.is_some_and(|header| is_resampled(&header.data)) {
        return Err(SlideProblem::damaged("its finest level is missing"));
    }
    Ok(())
}

/// Across and down. DICOM gives millimetres, and down first.
pub(super) fn scale(header: &Header) -> Option<[MicronsPerPixel; 2]> {
    let shared = header.data.item(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE);
    let measures = shared.and_then(|groups| groups.item(tags::PIXEL_MEASURES_SEQUENCE));
    let [down, across] =
        measures.into_iter().chain([&header.data]).find_map(|data| data.numbers(tags::PIXEL_SPACING))?;
    Some([across, down].map(|millimetres| MicronsPerPixel(millimetres * 1000.0)))
}

/// The scale that the size of the scanned area in millimetres gives.
fn scale_by_imaged_volume(header: &Header) -> [Option<MicronsPerPixel>; 2] {
    [(0, tags::IMAGED_VOLUME_WIDTH), (1, tags::IMAGED_VOLUME_HEIGHT)].map(|(axis, tag)| {
        crate::scale::from_length(1000.0 * header.data.number(tag)? / f64::from(size(&header.data)[axis]))
    })
}

/// How many pixels of `base` make one of `level`, or `None` if it is not a reduction of the same picture.
pub(super) fn downsample(base: &Header, level: &Header) -> Option<f64> {
    let by_scale = scale(level).zip(scale(base)).map(|(level_mpp, base_mpp)| level_mpp[0].0 / base_mpp[0].0);
    // Bio-Formats repeats the scanned level's spacing on the reductions that it makes.
    let by_scale = by_scale.filter(|by_scale| (by_scale - 1.0).abs() > 0.01 || !is_resampled(&level.data));
    let found = level::padded_downsample(size(&base.data), size(&level.data), tile_size(level), by_scale);
    found.filter(|found| by_scale.is_none_or(|by_scale| (by_scale / found - 1.0).abs() < 0.1))
}
