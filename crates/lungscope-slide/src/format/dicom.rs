//! DICOM whole-slide images: each file of a series is a level, or a part of one.

use std::path::{Path, PathBuf};

use lungscope_dicom::{Header, Tag, tags};

use super::dicom_frames::{Frames, tile_size};
use super::dicom_series::{image_type, size};
use super::limits::MAX_TILE_SIDE;
use super::{Contents, dicom_scans};
use crate::level::{self, Level};
use crate::{Format, LevelInfo, MicronsPerPixel, Problem};

const MAX_FILES: usize = 256;
const WANTED: [Tag; 20] = [
    tags::IMAGE_TYPE,
    tags::SOP_INSTANCE_UID,
    tags::PYRAMID_UID,
    tags::CONCATENATION_UID,
    tags::IN_CONCATENATION_TOTAL_NUMBER,
    tags::CONCATENATION_FRAME_OFFSET_NUMBER,
    tags::DIMENSION_ORGANIZATION_TYPE,
    tags::PHOTOMETRIC_INTERPRETATION,
    tags::PLANAR_CONFIGURATION,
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
pub(super) fn open(files: &[PathBuf]) -> Result<Contents, Problem> {
    if files.len() > MAX_FILES {
        return Err(Problem::TooLarge(format!("its series has over {MAX_FILES} files")));
    }
    // The last tag wanted is the costly one, and is read only from the files that are used.
    let outline =
        |path: &PathBuf| Header::read_start(path, &WANTED[..WANTED.len() - 1])?.ok_or_else(Problem::cut_short);
    let headers: Vec<Header> = files.iter().map(outline).collect::<Result<_, Problem>>()?;
    let (scans, mut tiles) = (dicom_scans::group(&headers), 0);
    let mut contents = scan(files, &headers, &scans[0], &mut tiles)?;
    for members in &scans[1..] {
        contents.add_scan(scan(files, &headers, members, &mut tiles))?;
    }
    Ok(contents)
}

/// The pyramid that the files with these numbers make. `tiles` counts the slide's stored tiles so far.
fn scan(files: &[PathBuf], headers: &[Header], members: &[usize], tiles: &mut usize) -> Result<Contents, Problem> {
    let (base, mut levels) = (&headers[members[0]], Vec::<Level>::new());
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
        let mut frames = Frames::new(header, LevelInfo { width, height, downsample }, tiles)?;
        for part in parts(headers, members, number)? {
            frames.add(&files[part], &whole_header(&files[part])?)?;
        }
        levels.push(frames.into_level()?);
    }
    levels.sort_by(|a, b| a.info.downsample.total_cmp(&b.info.downsample));
    let power = base.data.item(tags::OPTICAL_PATH_SEQUENCE).and_then(|path| path.number(tags::OBJECTIVE_LENS_POWER));
    let contents = Contents::new(Format::Dicom, levels, scale(base).map_or([None; 2], |scale| scale.map(Some)));
    Ok(Contents { magnification: power.filter(|&power| power > 0.0), ..contents })
}

fn whole_header(path: &Path) -> Result<Header, Problem> {
    Header::read(path, &WANTED)?.ok_or_else(Problem::cut_short)
}

/// Levels arrive in any order, and the coarse ones make a slide of their own. Only the scanned one is not resampled.
pub(super) fn check_finest(finest: &Path) -> Result<(), Problem> {
    let header = Header::read_start(finest, &[tags::IMAGE_TYPE])?;
    if header.is_some_and(|header| image_type(&header.data, 3) == Some("RESAMPLED")) {
        return Err(Problem::damaged("its finest level is missing"));
    }
    Ok(())
}

/// The files among which a level is split, by their numbers. Usually that is the one file.
fn parts(headers: &[Header], scan: &[usize], member: usize) -> Result<Vec<usize>, Problem> {
    let text = |number: usize, tag: Tag| headers[number].data.text(tag);
    let Some(whole) = text(member, tags::CONCATENATION_UID) else {
        // Sparse files need no concatenation to share a level, as each says where its tiles lie.
        let layout = |number: usize| {
            let header = &headers[number];
            let coding = (&header.transfer_syntax, text(number, tags::PHOTOMETRIC_INTERPRETATION));
            (size(&header.data), tile_size(header), coding, text(number, tags::DIMENSION_ORGANIZATION_TYPE))
        };
        let is_full = text(member, tags::DIMENSION_ORGANIZATION_TYPE) == Some("TILED_FULL");
        let is_part = |&other: &usize| other == member || (!is_full && layout(other) == layout(member));
        return Ok(scan.iter().copied().filter(is_part).collect());
    };
    let mut parts: Vec<_> =
        (0..headers.len()).filter(|&part| text(part, tags::CONCATENATION_UID) == Some(whole)).collect();
    parts.sort_by_key(|&part| headers[part].data.number(tags::CONCATENATION_FRAME_OFFSET_NUMBER).map(|at| at as u64));
    parts.dedup_by_key(|part| text(*part, tags::SOP_INSTANCE_UID));
    let stated = headers[member].data.number(tags::IN_CONCATENATION_TOTAL_NUMBER);
    if stated.is_some_and(|stated| stated > parts.len() as f64) {
        return Err(Problem::damaged("a level lacks some of its files"));
    }
    Ok(parts)
}

/// Across and down. DICOM gives millimetres, and down first.
pub(super) fn scale(header: &Header) -> Option<[MicronsPerPixel; 2]> {
    let measures = header.data.item(tags::SHARED_FUNCTIONAL_GROUPS_SEQUENCE)?.item(tags::PIXEL_MEASURES_SEQUENCE)?;
    let [down, across] = measures.numbers(tags::PIXEL_SPACING)?;
    Some([across, down].map(|millimetres| MicronsPerPixel(millimetres * 1000.0)))
}

/// How many pixels of `base` make one of `level`, or `None` if it is not a reduction of the same picture.
pub(super) fn downsample(base: &Header, level: &Header) -> Option<f64> {
    let (full, reduced, tile) = (size(&base.data), size(&level.data), tile_size(level));
    let by_size = level::downsample(full, reduced).filter(|downsample| downsample.is_finite());
    let Some(by_scale) = scale(level).zip(scale(base)).map(|(own, base)| own[0].0 / base[0].0) else { return by_size };
    // Some scanners pad each level to whole tiles, so that only the spacing tells.
    let whole = by_scale.round();
    let covers =
        |axis: usize| (f64::from(full[axis]) / whole - f64::from(reduced[axis])).abs() <= f64::from(tile[axis]);
    if whole > 1.0 && (by_scale / whole - 1.0).abs() < 0.005 && (0..2).all(covers) {
        return Some(whole);
    }
    by_size.filter(|by_size| (by_scale / by_size - 1.0).abs() < 0.1)
}
