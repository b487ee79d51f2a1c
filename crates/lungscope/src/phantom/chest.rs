//! A cartoon of a chest CT with one nodule.

use std::path::Path;

use lungscope_ct::Point;
use rand::Rng;

use crate::base::error::Result;
use crate::base::seeds::Seed;

const SIZE: [usize; 3] = [160, 112, 28];
const SPACING: [f64; 3] = [1.8, 1.8, 2.5];
const AIR: f32 = -1000.0;
const LUNG: f32 = -850.0;
const SOFT_TISSUE: f32 = 40.0;
const BONE: f32 = 500.0;

#[derive(Clone, Copy)]
pub(crate) enum Nodule {
    /// A small solid core that fades into ground glass.
    Hazy,
    /// A larger mass with a sharp edge.
    Solid,
}

/// Writes the scan, and gives the nodule's centre.
pub(crate) fn write(path: &Path, nodule: Nodule, patient: u64) -> Result<Point> {
    let mut random = Seed(patient).and("chest").generator();
    let side = if random.random() { 1.0 } else { -1.0 };
    let centre: [f32; 3] =
        [side * random.random_range(55.0..75.0), random.random_range(-20.0..20.0), random.random_range(-5.0..5.0)];
    let (radius, haze): (f32, f32) = match nodule {
        Nodule::Hazy => (random.random_range(4.0..8.0), random.random_range(8.0..13.0)),
        Nodule::Solid => (random.random_range(9.0..15.0), random.random_range(1.0..3.0)),
    };
    let origin: [f64; 3] = std::array::from_fn(|axis| -SPACING[axis] * (SIZE[axis] - 1) as f64 / 2.0);
    let voxels = itertools::iproduct!(0..SIZE[2], 0..SIZE[1], 0..SIZE[0]).map(|(slice, row, column)| {
        let [x, y, z] =
            [(0, column), (1, row), (2, slice)].map(|(axis, at)| (origin[axis] + SPACING[axis] * at as f64) as f32);
        let within = |[x, y]: [f32; 2], [wide, deep]: [f32; 2]| (x / wide).powi(2) + (y / deep).powi(2) < 1.0;
        let hu = if within([x.abs() - 66.0, y], [50.0 - 0.1 * z, 66.0]) {
            let distance = ((x - centre[0]).powi(2) + (y - centre[1]).powi(2) + (z - centre[2]).powi(2)).sqrt();
            LUNG + (SOFT_TISSUE - LUNG) * (1.0 - (distance - radius) / haze).clamp(0.0, 1.0).powi(2)
        } else if within([x, y - 58.0], [16.0, 15.0]) {
            BONE
        } else if within([x, y], [136.0, 92.0]) {
            SOFT_TISSUE
        } else {
            return AIR as i16;
        };
        (hu + 16.0 * f32::from(random.random_range(-2_i8..=2))) as i16
    });
    let [origin, centre] = [origin, centre.map(f64::from)].map(|[x, y, z]| Point { x, y, z });
    lungscope_ct::write_nifti(path, SIZE, SPACING, origin, &voxels.collect::<Vec<_>>())?;
    Ok(centre)
}
