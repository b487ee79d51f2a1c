//! Flat sections through the patient, as radiologists view them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::slice::AIR_HU;
use crate::{Cause, CtError, Point, Scan};

const MAX_SIDE: usize = 2048;

/// A plane of the patient, whatever the slices' own.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Plane {
    /// Seen from the feet: the front is at the top, and the patient's left on the right.
    Axial,
    /// Seen from the front: the head is at the top, and the patient's left on the right.
    Coronal,
    /// Seen from the patient's left: the head is at the top, and the front on the left.
    Sagittal,
}

impl Plane {
    /// The directions of a picture's right and of its foot.
    fn axes(self) -> [Point; 2] {
        match self {
            Self::Axial => [Point::X, Point::Y],
            Self::Coronal => [Point::X, Point::Z * -1.0],
            Self::Sagittal => [Point::Y, Point::Z * -1.0],
        }
    }
}

impl fmt::Display for Plane {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(out)
    }
}

/// A square to cut from a scan.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Crop {
    /// Pixel `i` of a row or a column lies `(i - (side - 1) / 2) * spacing_mm` from here.
    pub centre: Point,
    /// The plane of the square.
    pub plane: Plane,
    /// In pixels.
    pub side: usize,
    /// Between pixels.
    pub spacing_mm: f64,
}

/// Hounsfield units in a plane.
#[derive(Debug, Clone, PartialEq)]
pub struct Section {
    /// In pixels.
    pub width: usize,
    /// In pixels.
    pub height: usize,
    /// Row by row from the top.
    pub hu: Vec<f32>,
    /// The share of pixels that lie beyond the scan or in its padding. They read -1000, as air does.
    pub outside: f32,
}

impl Section {
    /// One byte a pixel: black at `low_hu` and below, white at `high_hu` and above.
    pub fn grey(&self, low_hu: f32, high_hu: f32) -> Vec<u8> {
        self.hu.iter().map(|hu| ((hu - low_hu) / (high_hu - low_hu) * 255.0).round() as u8).collect()
    }
}

/// Where a section's pixels lie in the patient. Whole coordinates are the centres of pixels.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct View {
    /// The centre of the top left pixel.
    pub origin: Point,
    /// The step to the next pixel of a row.
    pub right: Point,
    /// The step to the next row.
    pub down: Point,
}

impl View {
    /// The place that a column and a row show.
    pub fn point(&self, [column, row]: [f64; 2]) -> Point {
        self.origin + self.right * column + self.down * row
    }

    /// The column and the row nearest to a place.
    pub fn pixel(&self, point: Point) -> [f64; 2] {
        [self.right, self.down].map(|step| (point - self.origin).dot(step) / step.dot(step))
    }

    /// The distance between pixels.
    pub fn spacing_mm(&self) -> f64 {
        self.right.length()
    }
}

impl Scan {
    /// Cuts a square by linear interpolation, decoding only the slices that it touches.
    ///
    /// Fails if one of them is damaged, the side is not 1 to 2,048 pixels, or the spacing is not positive.
    pub fn crop(&self, crop: &Crop) -> Result<Section, CtError> {
        Ok(self.section(crop.plane, crop.centre, [crop.side; 2], crop.spacing_mm)?.0)
    }

    /// The scan's whole extent in the plane that passes `through` a point, with square pixels. Fails as a crop does.
    pub fn overview(&self, plane: Plane, through: Point, longest_side: usize) -> Result<(Section, View), CtError> {
        let [low, high] = self.bounds();
        let axes = plane.axes();
        let to_middle = (low + high) * 0.5 - through;
        let centre = axes.iter().fold(through, |centre, &axis| centre + axis * axis.dot(to_middle));
        let extent = axes.map(|axis| axis.dot(high - low).abs());
        let spacing_mm = extent[0].max(extent[1]) / longest_side as f64;
        self.section(plane, centre, extent.map(|mm| ((mm / spacing_mm).round() as usize).max(1)), spacing_mm)
    }

    fn section(
        &self,
        plane: Plane,
        centre: Point,
        size: [usize; 2],
        spacing_mm: f64,
    ) -> Result<(Section, View), CtError> {
        let [width, height] = size;
        if !(size.iter().all(|side| (1..=MAX_SIDE).contains(side)) && spacing_mm.is_finite() && spacing_mm > 0.0) {
            let asked =
                format!("{width} by {height} pixels of {spacing_mm} mm cannot be cut (a side has 1 to {MAX_SIDE})");
            return Err(Cause::BadCrop(asked).at(&self.path));
        }
        let [right, down] = plane.axes().map(|axis| axis * spacing_mm);
        let origin = centre - right * ((width - 1) as f64 / 2.0) - down * ((height - 1) as f64 / 2.0);
        let view = View { origin, right, down };
        let pixels = (0..height).flat_map(|row| (0..width).map(move |column| [column as f64, row as f64]));
        let values = self.sample(pixels.map(|pixel| view.point(pixel)))?;
        let outside = values.iter().filter(|value| value.is_none()).count() as f32 / values.len() as f32;
        Ok((Section { width, height, hu: values.iter().map(|value| value.unwrap_or(AIR_HU)).collect(), outside }, view))
    }
}
