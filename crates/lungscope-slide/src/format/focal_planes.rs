//! A level that was scanned at several depths of focus. A section is not flat, so each stored tile comes from the plane
//! in which it is sharpest.

use super::similarity::tiles_are_alike;
use crate::SlideProblem;
use crate::level::{Decoded, Level, TileStore};
use crate::pixels::Pixels;

const MAX_PLANES: usize = 128;
/// Shrunk this much, all planes look alike.
const SHRINK_THAT_HIDES_BLUR: u32 = 8;
/// Sharpness is measured between pixels this far apart, as neighbours differ mostly by noise.
const REACH: usize = 2;

pub(super) fn checked_count(planes: usize) -> Result<usize, SlideProblem> {
    if planes > MAX_PLANES {
        return Err(SlideProblem::TooLarge(format!("it has over {MAX_PLANES} focal planes")));
    }
    Ok(planes)
}

/// One level of one or more planes that have the same size and tiles.
pub(super) fn join(mut planes: Vec<Level>) -> Result<Level, SlideProblem> {
    let first = planes.remove(0);
    if planes.is_empty() {
        return Ok(first);
    }
    checked_count(1 + planes.len())?;
    let stores = [first.store].into_iter().chain(planes.into_iter().map(|plane| plane.store));
    Ok(Level { store: Box::new(FocalPlanes(stores.collect())), ..first })
}

/// Joins each level with those of `further_planes` that have its size, downsample and tiles.
pub(super) fn join_pyramid(levels: Vec<Level>, mut further_planes: Vec<Level>) -> Result<Vec<Level>, SlideProblem> {
    let with_planes = |level: Level| {
        let shape = (level.info, level.tile);
        let planes = further_planes.extract_if(.., |plane| (plane.info, plane.tile) == shape);
        join([level].into_iter().chain(planes).collect())
    };
    levels.into_iter().map(with_planes).collect()
}

struct FocalPlanes(Vec<Box<dyn TileStore>>);

impl TileStore for FocalPlanes {
    fn codec(&self) -> &'static str {
        self.0[0].codec()
    }

    fn decode(
        &self,
        at: [u32; 2],
        shrink: u32,
        scratch: &mut Vec<u8>,
        out: &mut Pixels,
    ) -> Result<Decoded, SlideProblem> {
        let mut planes = self.0.iter().filter(|plane| !plane.is_empty(at));
        let first = planes.next().unwrap_or(&self.0[0]);
        let mut decoded = first.decode(at, shrink, scratch, out)?;
        if decoded.is_ok() && shrink >= SHRINK_THAT_HIDES_BLUR {
            return Ok(decoded);
        }
        let mut best_sharpness = if decoded.is_ok() { sharpness(out) } else { 0 };
        let mut other = Pixels::default();
        for plane in planes {
            if plane.decode(at, shrink, scratch, &mut other)?.is_err() {
                continue;
            }
            let plane_sharpness = sharpness(&other);
            // Files do not always say whether another image of the same size is a focal plane, or another stain or a
            // mask.
            if decoded.is_err() || (plane_sharpness > best_sharpness && tiles_are_alike(out, &other)) {
                std::mem::swap(out, &mut other);
                decoded = Ok(());
                best_sharpness = plane_sharpness;
            }
        }
        Ok(decoded)
    }

    fn is_empty(&self, at: [u32; 2]) -> bool {
        self.0.iter().all(|plane| plane.is_empty(at))
    }

    fn check_whole(&self) -> Result<(), SlideProblem> {
        self.0.iter().try_for_each(|plane| plane.check_whole())
    }
}

/// Brenner's focus measure on the green channel: the sum of squared differences across and down.
fn sharpness(tile: &Pixels) -> u64 {
    let energy = |step: usize| {
        let pairs = tile.rgb.iter().zip(tile.rgb.get(step..).unwrap_or_default());
        pairs.map(|(a, b)| u64::from(a[1].abs_diff(b[1])).pow(2)).sum::<u64>()
    };
    energy(REACH) + energy(REACH * tile.width)
}
