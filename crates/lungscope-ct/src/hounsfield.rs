//! Whether a scan's values can be the Hounsfield units of a chest.
//!
//! A volume file does not name its modality, and a DICOM series may have lost its rescaling or had it applied twice.
//! So the values themselves are checked, by the fractions that fall in the ranges of air, lung, soft tissue and bone.

use std::ops::Range;

use crate::slice::Slice;
use crate::{Cause, CtError, Scan};

/// How many slices are pooled where those about the middle do not settle it.
const SAMPLED_SLICES: usize = 16;
const AIR_OR_LUNG_HU: Range<f32> = -1100.0..-250.0;
/// The range starts above -1,000 and -1,024. Resampling fills a volume's corners with those whatever its modality, so
/// they are no evidence of CT.
const LUNG_OR_FAT_HU: Range<f32> = -950.0..-50.0;
const SOFT_TISSUE_HU: Range<f32> = -250.0..300.0;
/// Soft tissue lies above this until the rescale intercept is added.
const DENSE_BONE_HU: f32 = 800.0;
/// Noise takes few pixels this far below air.
const BELOW_AIR_HU: f32 = -1200.0;
/// Padding varies by no more than this from one pixel to the next, even after lossy compression.
const FLAT_HU: f32 = 2.0;

impl Scan {
    /// Fails for masks, MR, PET, and CT that was normalised, windowed to soft tissue or wrongly rescaled.
    pub(crate) fn check_hounsfield(&self) -> Result<(), CtError> {
        // The scan's identity needs these slices too, so nothing more is decoded for nearly every scan.
        if self.tissue_counts(self.middle_slices()).is_ok_and(|counts| counts.can_be_chest()) {
            return Ok(());
        }
        let slices = self.grid.slices();
        let counts = self.tissue_counts((0..slices).step_by(slices.div_ceil(SAMPLED_SLICES)))?;
        if counts.can_be_chest() { Ok(()) } else { Err(Cause::NotCt(counts.summary()).at(&self.path)) }
    }

    /// Fails only if none of the slices can be read, since a damaged slice far from the seed does no harm.
    fn tissue_counts(&self, indices: impl IntoIterator<Item = usize>) -> Result<TissueCounts, CtError> {
        let mut counts = TissueCounts::default();
        let mut first_error = None;
        for index in indices {
            match self.slice(index) {
                Ok(slice) => counts.add(&slice, self.grid.pixels()),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        match first_error {
            Some(error) if counts.range.is_none() => Err(error),
            _ => Ok(counts),
        }
    }
}

/// Numbers of pixels. The kinds overlap, and none holds padding.
#[derive(Default)]
struct TissueCounts {
    total: usize,
    air_or_lung: usize,
    lung_or_fat: usize,
    soft_tissue: usize,
    /// Whatever is denser than soft tissue.
    bone: usize,
    dense_bone: usize,
    /// Lighter than air, and too uneven for padding.
    below_air: usize,
    /// The lowest and the highest value, padding included.
    range: Option<(f32, f32)>,
}

impl TissueCounts {
    fn add(&mut self, slice: &Slice, pixels: usize) {
        let (mut low, mut high) = self.range.unwrap_or((f32::MAX, f32::MIN));
        let mut previous = 0.0;
        for pixel in 0..pixels {
            let value = slice.value(pixel);
            low = low.min(value);
            high = high.max(value);
            let is_uneven_below_air = value.max(previous) < BELOW_AIR_HU && (value - previous).abs() > FLAT_HU;
            previous = value;
            if is_uneven_below_air && !slice.is_stated_padding(pixel) {
                self.total += 1;
                self.below_air += 1;
            } else if let Some(hu) = slice.hu(pixel) {
                self.total += 1;
                self.air_or_lung += usize::from(AIR_OR_LUNG_HU.contains(&hu));
                self.lung_or_fat += usize::from(LUNG_OR_FAT_HU.contains(&hu));
                self.soft_tissue += usize::from(SOFT_TISSUE_HU.contains(&hu));
                self.bone += usize::from(hu >= SOFT_TISSUE_HU.end);
                self.dense_bone += usize::from(hu >= DENSE_BONE_HU);
            }
        }
        self.range = Some((low, high));
    }

    fn can_be_chest(&self) -> bool {
        let has_air = self.air_or_lung * 1000 > self.total;
        let is_too_dense = self.bone > 2 * self.soft_tissue || self.dense_bone > 4 * self.lung_or_fat;
        let is_inverted = self.bone * 10 > self.total && self.bone > 4 * self.air_or_lung;
        let is_too_light = self.below_air > self.soft_tissue || self.below_air * 10 > self.total;
        has_air && !is_too_dense && !is_inverted && !is_too_light
    }

    fn summary(&self) -> String {
        match self.range.filter(|(low, high)| low <= high) {
            Some((low, high)) => {
                format!("it has values from {low:.0} to {high:.0}, where air would be -1000 and soft tissue about 40")
            }
            None => "it has no values".into(),
        }
    }
}
