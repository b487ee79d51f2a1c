//! The pixels that an image marks as padding: those beyond the scanner's field of view.

use lungscope_dicom::Dataset;
use lungscope_dicom::tags::{PIXEL_PADDING_RANGE_LIMIT, PIXEL_PADDING_VALUE};

use super::codec::PixelFormat;
use super::image::DicomImage;
use crate::slice::Slice;

/// The ends of the usual twelve-bit scale.
const LOWEST_HU: f32 = -1024.0;
const HIGHEST_HU: f32 = 3071.0;

/// For each pixel, whether it is padding. Gives nothing for an image that states no padding value.
pub(super) fn find(image: &DicomImage, slice: &Slice) -> Option<Vec<bool>> {
    let [first, last] = stored_limits(&image.file.header.data)?.map(|stored| image.rescale.apply(stored));
    let low = first.min(last);
    let high = first.max(last);
    let rounding = image.rescale.slope.abs() / 2.0;
    let [columns, rows] = image.size;
    let matches = (0..columns * rows).map(|pixel| (low - rounding..high + rounding).contains(&slice.value(pixel)));
    // The standard says that no pixel of the patient has the padding value. But converters leave a value that after
    // rescaling means water, and scanners state one that clipped air or metal also has. Such a value is padding only
    // where it is connected to the image's edge, or holes would be cut in the patient.
    let patient_can_match = low <= HIGHEST_HU && high >= LOWEST_HU;
    Some(if patient_can_match { connected_to_edge(matches.collect(), image.size) } else { matches.collect() })
}

/// The two ends of the padding's range, in either order, as stored values.
fn stored_limits(data: &Dataset) -> Option<[f32; 2]> {
    let format = PixelFormat::new(data);
    // An implicit transfer syntax does not say whether these are signed, and explicit ones often say it wrongly.
    let limit = |tag| {
        let number = data.number(tag)? as i32;
        Some(if format.is_signed { i32::from(number as i16) } else { number })
    };
    let value = limit(PIXEL_PADDING_VALUE)?;
    let limits = match limit(PIXEL_PADDING_RANGE_LIMIT) {
        Some(other) if other != value => [value, other],
        // A value that does not fit the stored bits loses the same high bits as the pixels do.
        _ => [format.without_unused_bits(value); 2],
    };
    Some(limits.map(|limit| limit as f32))
}

/// A flood fill of the `candidates` from the image's edge.
fn connected_to_edge(mut candidates: Vec<bool>, [columns, rows]: [usize; 2]) -> Vec<bool> {
    let mut connected = vec![false; candidates.len()];
    let top_and_bottom = (0..columns).flat_map(|column| [[column, 0], [column, rows - 1]]);
    let sides = (0..rows).flat_map(|row| [[0, row], [columns - 1, row]]);
    let mut pending: Vec<[usize; 2]> = Vec::new();
    let mut visit = |[column, row]: [usize; 2], pending: &mut Vec<_>| {
        if column < columns && row < rows && std::mem::take(&mut candidates[row * columns + column]) {
            connected[row * columns + column] = true;
            pending.push([column, row]);
        }
    };
    for place in top_and_bottom.chain(sides) {
        visit(place, &mut pending);
    }
    while let Some([column, row]) = pending.pop() {
        let left = column.saturating_sub(1);
        let above = row.saturating_sub(1);
        for neighbour in [[left, row], [column + 1, row], [column, above], [column, row + 1]] {
            visit(neighbour, &mut pending);
        }
    }
    connected
}
