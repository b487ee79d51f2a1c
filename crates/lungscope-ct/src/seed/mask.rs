//! The centroid of each label of a mask.

use std::collections::BTreeMap;

use super::Seed;
use crate::grid::VoxelGrid;
use crate::volume::{Segment, Volume};
use crate::{Cause, Point};

const MAX_LABELS: usize = 255;
/// Parts of one label this far apart, each with this share of its voxels, are two lesions.
const APART_MM: f64 = 10.0;
const PART_SHARE: f64 = 0.05;

/// How many of a label's voxels lie in each column, each row and each slice.
struct Profiles([Vec<u32>; 3]);

pub(super) fn centres(mask: &Volume) -> Result<Vec<Seed>, Cause> {
    let seed = |(segment, profiles): (Segment, Profiles)| Seed {
        names: names(mask, segment),
        point: profiles.centre(&mask.grid),
    };
    Ok(segments(mask)?.into_iter().map(seed).collect())
}

/// Whether a volume's values are 0 and a few whole numbers.
pub(crate) fn has_only_labels(volume: &Volume) -> bool {
    segments(volume).is_ok()
}

fn segments(mask: &Volume) -> Result<BTreeMap<Segment, Profiles>, Cause> {
    let pixels = mask.grid.pixels();
    let [columns, rows] = mask.grid.size;
    let empty = || Profiles([columns, rows, mask.grid.slices()].map(|count| vec![0; count]));
    let mut segments = BTreeMap::new();
    for (index, slice) in mask.voxels.all()?.enumerate() {
        let slice = slice?;
        let values = (0..pixels).map(|pixel| slice.value(pixel)).enumerate();
        for (pixel, value) in values.filter(|(_, value)| *value != 0.0 && !value.is_nan()) {
            // A mask that was scaled to be stored comes back a little off.
            let label = value.round();
            if label < 0.0 || (value - label).abs() > 0.01 || segments.len() > MAX_LABELS {
                return Err(Cause::NoSeed("this is not a mask, whose values are 0 and a few whole numbers".into()));
            }
            if label > 0.0 {
                let (layer, voxel) = mask.layers.locate(index * pixels + pixel);
                let Profiles(profiles) = segments.entry(Segment { layer, label: label as u32 }).or_insert_with(empty);
                let positions = [voxel % columns, voxel / columns % rows, voxel / pixels];
                for (profile, position) in profiles.iter_mut().zip(positions) {
                    profile[position] += 1;
                }
            }
        }
    }
    Ok(segments)
}

/// Label values start again in each layer, so there a value alone may fit several segments.
fn names(mask: &Volume, segment: Segment) -> Vec<String> {
    let Segment { layer, label } = segment;
    let name = mask.segment_names.get(&segment).cloned().unwrap_or_default();
    if mask.layers.count == 1 {
        vec![label.to_string(), name]
    } else {
        vec![name, format!("layer {layer} label {label}"), label.to_string()]
    }
}

impl Profiles {
    fn centre(&self, grid: &VoxelGrid) -> Result<Point, Cause> {
        let total = f64::from(self.0[0].iter().sum::<u32>());
        let slice_step = grid.origins.get(1).map_or(Point::default(), |&next| next - grid.origins[0]);
        let mut centre = grid.origins[0];
        for (profile, step) in self.0.iter().zip([grid.steps[0], grid.steps[1], slice_step]) {
            let mut share_before = 0.0;
            let mut last = 0;
            for (position, &count) in profile.iter().enumerate().filter(|(_, count)| **count > 0) {
                let empty_mm = (position - last).saturating_sub(1) as f64 * step.length();
                if empty_mm > APART_MM && (PART_SHARE..=1.0 - PART_SHARE).contains(&share_before) {
                    return Err(Cause::NoSeed("the mask has separate parts, and its centre lies between them".into()));
                }
                let share = f64::from(count) / total;
                centre = centre + step * (position as f64 * share);
                share_before += share;
                last = position;
            }
        }
        Ok(centre)
    }
}
