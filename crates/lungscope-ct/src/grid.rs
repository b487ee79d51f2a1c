//! Where a stack's pixels lie in the patient.

use crate::{Cause, Point};

const MAX_SIDE: usize = 16_384;
const MAX_SLICE_PIXELS: usize = 1 << 23;
pub(crate) const MAX_SLICES: usize = 20_000;
const MAX_VOXELS: u64 = 1 << 31;
/// No patient is this far from a scanner's origin, and no voxel this small or large.
const MAX_MM: f64 = 100_000.0;
const VOXEL_MM: std::ops::RangeInclusive<f64> = 0.001..=100.0;
/// A gap of this width, and several times the usual one, has lost too much to interpolate across.
const HOLE_MM: f64 = 20.0;

/// Parallel slices of one size, each with its own origin: the gaps may be uneven and the gantry may be tilted.
#[derive(Debug)]
pub(crate) struct VoxelGrid {
    /// Columns and rows.
    pub size: [usize; 2],
    /// The steps to the next column and to the next row.
    pub steps: [Point; 2],
    /// The centre of each slice's first pixel.
    pub origins: Vec<Point>,
    /// The unit normal, along which the slices ascend.
    pub normal: Point,
    /// The median gap, or the thickness of a lone slice.
    pub median_gap: f64,
    /// Each slice's position along the normal.
    heights: Vec<f64>,
    /// The dual basis of `steps`: an offset's dot products with these are its column and row, even if the grid is
    /// sheared.
    duals: [Point; 2],
}

/// A point in voxel coordinates.
pub(crate) struct VoxelPosition {
    pub column: f32,
    pub row: f32,
    /// The slice at or before the point.
    pub slice: usize,
    /// The interpolation weight of the next slice.
    pub next_weight: f32,
}

impl VoxelGrid {
    pub fn check_size([columns, rows, slices]: [usize; 3]) -> Result<(), Cause> {
        let pixels = columns.saturating_mul(rows);
        if pixels == 0 || slices == 0 {
            Err(Cause::damaged("it has no voxels"))
        } else if pixels > MAX_SLICE_PIXELS {
            Err(Cause::TooLarge(format!("{MAX_SLICE_PIXELS} pixels in a slice")))
        } else if columns.max(rows) > MAX_SIDE {
            Err(Cause::TooLarge(format!("{MAX_SIDE} pixels a side")))
        } else if slices > MAX_SLICES {
            Err(Cause::TooLarge(format!("{MAX_SLICES} slices")))
        } else if pixels as u64 * slices as u64 > MAX_VOXELS {
            Err(Cause::TooLarge(format!("{MAX_VOXELS} voxels")))
        } else {
            Ok(())
        }
    }

    /// An evenly spaced stack, from the step along each of its axes.
    pub fn even(size: [usize; 3], origin: Point, [across, down, slice_step]: [Point; 3]) -> Result<Self, Cause> {
        Self::check_size(size)?;
        let origins = (0..size[2]).map(|slice| origin + slice_step * slice as f64).collect();
        Self::new([size[0], size[1]], [across, down], origins, slice_step.length())
    }

    /// A stack whose `origins` are in order, either way. `thickness` stands for the gap if there is only one.
    pub fn new(size: [usize; 2], steps: [Point; 2], origins: Vec<Point>, thickness: f64) -> Result<Self, Cause> {
        Self::check_size([size[0], size[1], origins.len()])?;
        let [across, down] = steps;
        let area = across.cross(down);
        let backwards = (origins[origins.len() - 1] - origins[0]).dot(area) < 0.0;
        let normal = area.unit() * if backwards { -1.0 } else { 1.0 };
        let heights: Vec<f64> = origins.iter().map(|origin| origin.dot(normal)).collect();
        let mut gaps: Vec<f64> = heights.windows(2).map(|pair| pair[1] - pair[0]).collect();
        gaps.sort_by(f64::total_cmp);
        let median_gap = gaps.get(gaps.len().saturating_sub(1) / 2).copied().unwrap_or(thickness);

        let sides = [across.length(), down.length(), median_gap, gaps.first().copied().unwrap_or(median_gap)];
        if !sides.iter().all(|side| VOXEL_MM.contains(side)) || area.length() < 0.1 * sides[0] * sides[1] {
            return Err(Cause::NoGeometry("its voxels have no plausible size".into()));
        }
        if !origins.iter().all(|origin| origin.length() < MAX_MM) {
            return Err(Cause::NoGeometry("its origin is implausible".into()));
        }
        let duals = [down.cross(area), area.cross(across)].map(|dual| dual * area.dot(area).recip());
        Ok(Self { size, steps, origins, normal, median_gap, heights, duals })
    }

    pub fn slices(&self) -> usize {
        self.origins.len()
    }

    pub fn pixels(&self) -> usize {
        self.size[0] * self.size[1]
    }

    pub fn gaps(&self) -> impl Iterator<Item = f64> {
        self.heights.windows(2).map(|pair| pair[1] - pair[0])
    }

    /// The first of the two slices nearest to a point, and the gap between them.
    fn slab(&self, height: f64) -> (usize, f64) {
        let before = self.heights.partition_point(|&slice| slice <= height).saturating_sub(1);
        let first = before.min(self.slices().saturating_sub(2));
        (first, self.heights.get(first + 1).map_or(self.median_gap, |next| next - self.heights[first]))
    }

    /// The two slices that a point lies between, and their gap.
    pub fn gap_at(&self, point: Point) -> Option<([usize; 2], f64)> {
        let height = point.dot(self.normal);
        let (first, gap) = self.slab(height);
        (self.heights[first] < height && height < *self.heights.get(first + 1)?).then_some(([first, first + 1], gap))
    }

    pub fn is_hole(&self, gap: f64) -> bool {
        gap > HOLE_MM.max(3.0 * self.median_gap)
    }

    /// A point's voxel coordinates, or `None` outside the scan. The outermost voxels reach half a step beyond their
    /// centres.
    pub fn locate(&self, point: Point) -> Option<VoxelPosition> {
        let height = point.dot(self.normal);
        let (first, gap) = self.slab(height);
        let next_weight = (height - self.heights[first]) / gap;
        let next = self.origins.get(first + 1);
        let hole = self.is_hole(gap);
        let inside = match next {
            Some(_) if hole => next_weight.abs().min((1.0 - next_weight).abs()) * gap <= self.median_gap / 2.0,
            Some(_) => (-0.5..1.5).contains(&next_weight),
            None => (-0.5..0.5).contains(&next_weight),
        };
        let origin = self.origins[first];
        let offset = point - next.map_or(origin, |&next| origin + (next - origin) * next_weight);
        let [column, row] = self.duals.map(|dual| dual.dot(offset));
        let within = |index: f64, count: usize| (-0.5..count as f64 - 0.5).contains(&index);
        if !(inside && within(column, self.size[0]) && within(row, self.size[1])) {
            return None;
        }
        // Snapping spares the decoding of a slice whose weight is only rounding error.
        let (slice, next_weight) = match if hole { next_weight.round() } else { next_weight } {
            next_weight if next_weight < 1e-6 || next.is_none() => (first, 0.0),
            next_weight if next_weight > 1.0 - 1e-6 => (first + 1, 0.0),
            next_weight => (first, next_weight as f32),
        };
        Some(VoxelPosition { column: column as f32, row: row as f32, slice, next_weight })
    }

    pub fn point(&self, slice: usize, [column, row]: [f64; 2]) -> Point {
        self.origins[slice] + self.steps[0] * column + self.steps[1] * row
    }

    /// The lowest and the highest corner of the box that holds every voxel.
    pub fn bounds(&self) -> [Point; 2] {
        let [right, bottom] = self.size.map(|count| count as f64 - 0.5);
        let reach = (self.normal * (self.median_gap / 2.0)).zip(Point::default(), |part, _| part.abs());
        let corners = [[-0.5, -0.5], [right, -0.5], [-0.5, bottom], [right, bottom]];
        let corners = (0..self.slices()).flat_map(|slice| corners.map(|corner| self.point(slice, corner)));
        let [low, high] = corners
            .fold([self.origins[0]; 2], |[low, high], corner| [low.zip(corner, f64::min), high.zip(corner, f64::max)]);
        [low - reach, high + reach]
    }
}
