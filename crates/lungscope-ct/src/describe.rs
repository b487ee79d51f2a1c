//! A scan's format, geometry and content hash. Nothing here identifies the patient.

use serde::Serialize;
use sha2::{Digest, Sha256};

use crate::scan::SliceSource;
use crate::slice::AIR_HU;
use crate::{Point, Scan};

/// Positions are stored as rounded text, so gaps that differ by this share are even.
const EVEN_WITHIN: f64 = 0.05;
/// Some files store a huge value in place of NaN. From this size up, [`Scan::identity`] counts a value as air.
const NAN_SUBSTITUTE: f32 = 1e9;

/// A scan's format and geometry, to three decimals. It holds no name, id, date, UID or free text.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct ScanDescription {
    /// `DICOM`, `NIfTI`, `NRRD` or `MetaImage`.
    pub format: &'static str,
    /// Columns and rows of a slice.
    pub size: [usize; 2],
    /// How many slices there are.
    pub slices: usize,
    /// Between columns, between rows, and the median between slices.
    pub spacing_mm: [f64; 3],
    /// The narrowest and the widest gap between slices.
    pub gaps_mm: [f64; 2],
    /// Whether those two agree.
    pub even: bool,
    /// The gantry tilt: the angle between the stack's direction and its slices' normal.
    pub tilt_degrees: f64,
    /// The size of [`Scan::bounds`] along x, y and z.
    pub extent_mm: [f64; 3],
    /// DICOM files that were passed over because they are damaged.
    pub damaged_files: usize,
}

impl Scan {
    /// The format and geometry.
    pub fn description(&self) -> ScanDescription {
        let grid = &self.grid;
        let [low, high] = self.bounds();
        let gaps_mm = [f64::min, f64::max].map(|extreme| grid.gaps().fold(grid.median_gap, extreme));
        let first_to_last = grid.origins[grid.slices() - 1] - grid.origins[0];
        let tilt = first_to_last.cross(grid.normal).length().atan2(first_to_last.dot(grid.normal).abs());
        let thousandths = |value: f64| (value * 1000.0).round() / 1000.0;
        let (format, damaged_files) = match &self.source {
            SliceSource::Dicom(series) => ("DICOM", series.damaged_files),
            SliceSource::Volume(voxels) => (voxels.format(), 0),
        };
        ScanDescription {
            format,
            size: grid.size,
            slices: grid.slices(),
            spacing_mm: [grid.steps[0].length(), grid.steps[1].length(), grid.median_gap].map(thousandths),
            gaps_mm: gaps_mm.map(thousandths),
            even: gaps_mm[1] - gaps_mm[0] <= EVEN_WITHIN * grid.median_gap,
            tilt_degrees: thousandths(tilt.to_degrees()),
            extent_mm: <[f64; 3]>::from(high - low).map(thousandths),
            damaged_files,
        }
    }

    /// The lowest and the highest corner of the box that holds every voxel.
    pub fn bounds(&self) -> [Point; 2] {
        self.grid.bounds()
    }

    /// The z of each axial section worth showing, from feet to head: the slices themselves where they are near axial.
    pub fn slice_positions(&self) -> Vec<f64> {
        let grid = &self.grid;
        let centre = grid.size.map(|count| (count - 1) as f64 / 2.0);
        let z_component = |axis: usize| grid.steps[axis].unit().z.abs();
        let vertical_axis = usize::from(z_component(1) > z_component(0));
        let mut positions: Vec<f64> = if grid.normal.z.abs() >= z_component(vertical_axis) {
            (0..grid.slices()).map(|slice| grid.point(slice, centre).z).collect()
        } else {
            let first = grid.point(grid.slices() / 2, centre) - grid.steps[vertical_axis] * centre[vertical_axis];
            (0..grid.size[vertical_axis]).map(|line| first.z + grid.steps[vertical_axis].z * line as f64).collect()
        };
        positions.sort_by(f64::total_cmp);
        positions
    }

    /// A hash of the values in four slices about the middle, as hexadecimal text. It stays the same when the scan is
    /// renamed, anonymised, flipped, or converted without loss. Slices that cannot be read are left out.
    pub fn identity(&self) -> String {
        let last = self.grid.slices() - 1;
        let mut counts = vec![0u32; 1 << 16];
        for index in self.middle_slices() {
            let Ok(slice) = self.slice(index) else { continue };
            for pixel in 0..self.grid.pixels() {
                // Padding counts as its value, since that is all that a converted copy keeps of it.
                let value = slice.value(pixel);
                let value = if value.abs() < NAN_SUBSTITUTE { value } else { AIR_HU };
                counts[usize::from((value.round() as i16).cast_unsigned())] += 1;
            }
        }
        let bytes: Vec<u8> = counts.iter().flat_map(|count| count.to_le_bytes()).collect();
        let hash = Sha256::new().chain_update((last as u64).to_le_bytes()).chain_update(bytes).finalize();
        hash.iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Four slices about the middle, in order. They are the same whichever way the stack runs.
    pub(crate) fn middle_slices(&self) -> [usize; 4] {
        let last = self.grid.slices() - 1;
        [last * 3 / 8, last / 2, last - last / 2, last - last * 3 / 8]
    }
}
