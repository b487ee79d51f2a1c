//! Whether a seed can lie in a tumour.

use crate::point::hundredths;
use crate::scan::SliceSource;
use crate::{Cause, CtError, Point, Scan};

/// The surroundings are a ball of this radius, sampled every millimetre.
const RADIUS_MM: i32 = 3;
/// Ground glass is denser than this, and aerated lung is not.
const AERATED_HU: f32 = -780.0;
/// A cavity has a wall denser than this on every side, within this reach.
const WALL_HU: f32 = -400.0;
const CAVITY_MM: u32 = 40;
/// A small cavity may open into a bronchus or a bulla. So a point also counts as a cavity if it has a wall
/// this near in at least [`SMALL_CAVITY_WALLS`] of the 26 directions.
const SMALL_CAVITY_MM: usize = 10;
const SMALL_CAVITY_WALLS: usize = 17;
/// A gap this many times the usual one, and the slices' thickness, has lost a slice.
const MISSING_SLICE_FACTOR: f64 = 1.5;

/// What lies at a seed.
#[derive(Debug, Clone, PartialEq)]
pub struct SeedCheck {
    /// The median within 3 mm.
    pub hu: f32,
    /// Why the crop may not show a tumour as it is, with the remedy.
    pub doubt: Option<String>,
    /// Why no lung tumour can have its centre there, with the remedy.
    pub off_lung: Option<String>,
}

impl Scan {
    /// Checks a seed. It warns of one in air or aerated lung, where slices are missing, or far from any lung. Ground
    /// glass and cavities pass.
    ///
    /// Messages say whether the seed would fit as RAS, which is how
    /// 3D Slicer shows it.
    ///
    /// Fails if the seed lies outside the scan, or a slice near it is damaged.
    pub fn check_seed(&self, seed: Point) -> Result<SeedCheck, CtError> {
        let gap = self.grid.gap_at(seed);
        let Some((hu, in_tissue)) = self.surroundings(seed)? else {
            return Err(Cause::SeedOutside(self.why_outside(seed)?).at(&self.path));
        };
        let doubt = match gap {
            _ if !in_tissue => {
                Some(format!("the seed {seed} lies in air or aerated lung ({hu:.0} HU); {}", self.remedy(seed)?))
            }
            Some((slices, gap)) if self.lacks_slices(slices, gap) => Some(self.missing_slices_message(seed, gap)),
            _ => None,
        };
        let off_lung = match self.off_lung(seed)? {
            Some(place) => Some(format!("the seed {seed} lies {place}; {}", self.remedy(seed)?)),
            None => None,
        };
        Ok(SeedCheck { hu, doubt, off_lung })
    }

    /// The message for a seed that has no measured values round it.
    fn why_outside(&self, seed: Point) -> Result<String, CtError> {
        if let Some((_, gap)) = self.grid.gap_at(seed)
            && self.grid.is_hole(gap)
        {
            return Ok(self.missing_slices_message(seed, gap));
        }
        let remedy = self.remedy(seed)?;
        Ok(if self.grid.locate(seed).is_some() {
            format!("the seed {seed} lies outside the scan, in the padding beyond its field of view; {remedy}")
        } else {
            format!("the seed {seed} lies outside the scan, which spans {}; {remedy}", self.span())
        })
    }

    /// The median HU round a point, and whether a tumour could be there. `None` outside the scan or in its padding.
    fn surroundings(&self, centre: Point) -> Result<Option<(f32, bool)>, CtError> {
        if self.grid.locate(centre).is_none() {
            return Ok(None);
        }
        let ball = cube_offsets(RADIUS_MM).filter(|step| step.length() <= f64::from(RADIUS_MM));
        let points: Vec<_> =
            ball.map(|step| centre + step).filter(|&point| self.grid.locate(point).is_some()).collect();
        let mut values: Vec<f32> = self.sample(points.iter().copied())?.into_iter().flatten().collect();
        let is_mostly_padding = 2 * values.len() < points.len();
        if is_mostly_padding {
            return Ok(None);
        }
        values.sort_by(f32::total_cmp);
        let hu = values[values.len() / 2];
        Ok(Some((hu, hu > AERATED_HU || self.is_in_cavity(centre)?)))
    }

    /// Whether a point in air lies in a cavity, by casting rays in 26 directions.
    fn is_in_cavity(&self, centre: Point) -> Result<bool, CtError> {
        let directions = cube_offsets(1).filter(|step| step.length() > 0.0).map(Point::unit);
        let rays = directions.flat_map(|direction| (1..=CAVITY_MM).map(move |mm| centre + direction * f64::from(mm)));
        let wall_on = |ray: &[Option<f32>]| ray.iter().position(|hu| hu.is_some_and(|hu| hu > WALL_HU));
        let walls: Vec<_> = self.sample(rays)?.chunks(CAVITY_MM as usize).map(wall_on).collect();
        let near_walls = walls.iter().flatten().filter(|&&mm| mm < SMALL_CAVITY_MM).count();
        Ok(walls.iter().all(Option::is_some) || near_walls >= SMALL_CAVITY_WALLS)
    }

    fn remedy(&self, seed: Point) -> Result<String, CtError> {
        let mirror = seed.mirrored();
        Ok(match self.surroundings(mirror)? {
            Some((hu, true)) if self.off_lung(mirror)?.is_none() => format!(
                "its mirror {mirror} lies in tissue ({hu:.0} HU), so it may be RAS, as 3D Slicer shows: negate x and y"
            ),
            _ => "its mirror (RAS for LPS) does not fit either: place it again on this scan, in LPS millimetres".into(),
        })
    }

    fn span(&self) -> String {
        let [[x, y, z], [to_x, to_y, to_z]] = self.bounds().map(<[f64; 3]>::from);
        format!("x {x:.0} to {to_x:.0}, y {y:.0} to {to_y:.0} and z {z:.0} to {to_z:.0} mm")
    }

    /// Some protocols change to thicker slices away from the lesion, and lose nothing by it.
    fn lacks_slices(&self, slices: [usize; 2], gap: f64) -> bool {
        let SliceSource::Dicom(series) = &self.source else { return false };
        gap > MISSING_SLICE_FACTOR
            * slices.into_iter().filter_map(|slice| series.thickness(slice)).fold(self.grid.median_gap, f64::max)
    }

    fn missing_slices_message(&self, seed: Point, gap: f64) -> String {
        let [gap, usual] = [gap, self.grid.median_gap].map(hundredths);
        format!(
            "slices are missing at the seed {seed} (a gap of {gap} mm, where {usual} is usual); export the whole series again"
        )
    }
}

/// Every whole step up to `reach` along each axis.
pub(super) fn cube_offsets(reach: i32) -> impl Iterator<Item = Point> {
    let steps = move || (-reach..=reach).map(f64::from);
    steps().flat_map(move |z| steps().flat_map(move |y| steps().map(move |x| Point { x, y, z })))
}
