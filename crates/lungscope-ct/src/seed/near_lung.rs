//! Whether a seed lies where the centre of a lung tumour can: near aerated lung, or in a mass that reaches it.

use super::check::cube_offsets;
use crate::{CtError, Point, Scan};

/// A seed this near to aerated lung passes whatever lies round it, as ground glass and cavities must.
const NEAR_MM: f64 = 22.0;
/// The centre of a large mass may be this far from aerated lung.
const FARTHEST_MM: f64 = 40.0;
const PLANE_STEP_MM: f64 = 4.0;
/// A mass is of this density, with or without contrast. Fat is below it and bone above.
const SOFT_TISSUE_HU: std::ops::Range<f32> = -30.0..250.0;
/// What is below this holds some air, as ground glass and patchy consolidation do, and counts as part of a mass.
const LIGHTEST_FAT_HU: f32 = -200.0;
/// What is below this is air, which a mass may hold, and counts neither way.
const CAVITY_HU: f32 = -700.0;
/// The least share of soft tissue in a mass. The muscles of the chest wall lie between planes of fat and bone.
const SOLID_SHARE: f64 = 0.85;
/// Each value is a mean over this distance along each axis, since the noise of thin slices would pass for fat.
const SMOOTHING_MM: f64 = 1.5;

impl Scan {
    /// Where the seed lies, in words, unless a lung tumour can have its centre there.
    pub(super) fn off_lung(&self, seed: Point) -> Result<Option<String>, CtError> {
        let distance = self.distance_to_lung(seed)?;
        Ok(if distance > FARTHEST_MM {
            Some(format!("far from any lung (there is no aerated lung within {FARTHEST_MM} mm)"))
        } else if distance > NEAR_MM && !self.is_solid(seed, 0.6 * distance)? {
            Some(format!("outside the lung ({distance:.0} mm from aerated lung, among fat or bone and not in a mass)"))
        } else {
            None
        })
    }

    /// Exact only between [`NEAR_MM`] and [`FARTHEST_MM`], so that for most tumours one plane is enough.
    fn distance_to_lung(&self, seed: Point) -> Result<f64, CtError> {
        let depths = (1..=(FARTHEST_MM / PLANE_STEP_MM) as u32).map(|step| f64::from(step) * PLANE_STEP_MM);
        let mut nearest = f64::INFINITY;
        for depth in [0.0].into_iter().chain(depths.flat_map(|depth| [depth, -depth])) {
            if nearest <= NEAR_MM.max(depth.abs()) {
                break;
            }
            let lung = self.lung_in_plane(seed + Point::Z * depth)?;
            nearest = lung.into_iter().map(|point| (point - seed).length()).fold(nearest, f64::min);
        }
        Ok(nearest)
    }

    /// Whether the tissue in a ball is nearly free of fat and bone.
    fn is_solid(&self, centre: Point, radius_mm: f64) -> Result<bool, CtError> {
        const STEPS: i32 = 5;
        let ball = |steps: i32| cube_offsets(steps).filter(move |step| step.length() <= f64::from(steps));
        let places = ball(STEPS).map(|step| centre + step * (radius_mm / f64::from(STEPS)));
        let values = self.sample(places.flat_map(|place| ball(1).map(move |step| place + step * SMOOTHING_MM)))?;
        let is_mass = |values: &[Option<f32>]| {
            let mean = values.iter().copied().sum::<Option<f32>>()? / values.len() as f32;
            let holds_air = values.iter().flatten().any(|&hu| hu < LIGHTEST_FAT_HU);
            (mean > CAVITY_HU).then_some(holds_air || SOFT_TISSUE_HU.contains(&mean))
        };
        let tissue: Vec<bool> = values.chunks(ball(1).count()).filter_map(is_mass).collect();
        let soft = tissue.iter().filter(|&&is_mass| is_mass).count();
        Ok(soft as f64 > SOLID_SHARE * tissue.len() as f64)
    }
}
