//! Which files of a DICOM series show the same part of the glass. A scanner may scan each piece of tissue on its own.

use lungscope_dicom::{Header, tags};

use super::dicom::{downsample, scale};
use super::dicom_series::{is_resampled, size};
use crate::level;

/// Files whose corners are within this many µm show the same place.
const SAME_PLACE: u64 = 50;
/// The same for a level and its reduction, whose corner moves with its pixel size and its padding.
const SAME_PLACE_REDUCED: u64 = 1000;

/// The numbers of each scan's files, given all the headers with the largest first. The same order is kept.
pub(super) fn group(headers: &[Header]) -> Vec<Vec<usize>> {
    let mut scans: Vec<Vec<usize>> = Vec::new();
    for (number, header) in headers.iter().enumerate() {
        let fit = |(scan, files): (usize, &Vec<usize>)| Some((mismatch(&headers[files[0]], header)?, scan));
        let mut fits: Vec<_> = scans.iter().enumerate().filter_map(fit).collect();
        fits.sort_unstable();
        match fits[..] {
            [] if number == 0 || starts_new_scan(&headers[0], header) => scans.push(vec![number]),
            [] => {}
            // Another scan's reduction would show glass where this one has tissue, so a doubtful one is not used.
            [(best, _), (next, _), ..] if best == next => {}
            [(_, scan), ..] => scans[scan].push(number),
        }
    }
    scans
}

/// The evidence against a file being a level of some scan, the strongest first. The scan with the least is chosen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Mismatch {
    is_other_pyramid: bool,
    microns_apart: u64,
    is_padded: bool,
}

/// How badly a file fits the scan whose finest level is `base`, or `None` if it is no part of that scan.
fn mismatch(base: &Header, file: &Header) -> Option<Mismatch> {
    let pyramids = base.data.text(tags::PYRAMID_UID).zip(file.data.text(tags::PYRAMID_UID));
    let is_other_pyramid = pyramids.is_some_and(|(base_uid, file_uid)| base_uid != file_uid);
    let distance = microns_apart(base, file);
    let fits = if size(&base.data) == size(&file.data) && !is_coarser(base, file) {
        distance.map_or(!is_other_pyramid, |distance| distance <= SAME_PLACE)
    } else {
        let is_elsewhere = distance.is_some_and(|distance| distance > SAME_PLACE_REDUCED) && !is_resampled(&file.data);
        downsample(base, file).is_some_and(|downsample| downsample > 1.1) && !is_elsewhere
    };
    let is_padded = level::downsample(size(&base.data), size(&file.data)).is_none();
    fits.then_some(Mismatch { is_other_pyramid, microns_apart: distance.unwrap_or(0), is_padded })
}

/// Whether a file that fits no scan so far starts a new one, and is not some odd reduction of the `first`.
fn starts_new_scan(first: &Header, file: &Header) -> bool {
    let is_elsewhere = microns_apart(first, file).is_some_and(|distance| distance > SAME_PLACE_REDUCED);
    let is_as_fine = scale(file).is_some() && !is_coarser(first, file);
    is_as_fine || (!is_resampled(&file.data) && (is_elsewhere || scale(file).is_none()))
}

fn is_coarser(base: &Header, file: &Header) -> bool {
    scale(base).zip(scale(file)).is_some_and(|(base_mpp, file_mpp)| file_mpp[0].0 >= 1.5 * base_mpp[0].0)
}

/// The distance on the glass between two files' top left corners, if both state theirs.
fn microns_apart(a: &Header, b: &Header) -> Option<u64> {
    let corner = |file: &Header| {
        let origin = file.data.item(tags::TOTAL_PIXEL_MATRIX_ORIGIN_SEQUENCE)?;
        let offsets = [tags::X_OFFSET_IN_SLIDE_COORDINATE_SYSTEM, tags::Y_OFFSET_IN_SLIDE_COORDINATE_SYSTEM];
        Some(offsets.map(|tag| origin.number(tag).unwrap_or(0.0)))
    };
    let a = corner(a)?;
    let b = corner(b)?;
    Some((1000.0 * (a[0] - b[0]).hypot(a[1] - b[1])) as u64)
}
