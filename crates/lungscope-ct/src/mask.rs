//! A segmentation, to be drawn over a scan's sections.

use std::path::Path;

use crate::volume::Volume;
use crate::{Cause, CtError, Scan, Section, View};

/// A volume of labels, in the patient's coordinates.
pub struct Mask(Scan);

impl Mask {
    /// Nothing if the file is no volume, as a list of points is not.
    ///
    /// Fails if it is damaged or has several layers.
    pub fn open(path: &Path) -> Result<Option<Self>, CtError> {
        match Volume::open(path).map_err(|cause| cause.at(path))? {
            Some(Volume { layers, .. }) if layers.count > 1 => Err(Cause::dimensions(4).at(path)),
            volume => Ok(volume.map(|volume| Self(Scan::of_volume(path, volume)))),
        }
    }

    /// The indices of the pixels of a `section` that lie in any label.
    pub fn pixels_in(&self, section: &Section, view: &View) -> Result<Vec<usize>, CtError> {
        let pixels =
            (0..section.hu.len()).map(|pixel| [pixel % section.width, pixel / section.width].map(|index| index as f64));
        let values = self.0.sample(pixels.map(|pixel| view.point(pixel)))?;
        // Values are interpolated, so the edge lies half way to the label, which is 1 or more.
        let edge = 0.5;
        Ok((0..values.len()).filter(|&pixel| values[pixel].is_some_and(|value| value >= edge)).collect())
    }
}
