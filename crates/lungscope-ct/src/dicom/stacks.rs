//! Sorting images into stacks: one patient, series, geometry and pass each.

use std::collections::BTreeMap;
use std::path::Path;

use lungscope_dicom::tags::SERIES_INSTANCE_UID;
use rayon::prelude::*;

use super::image::{DicomImage, Study};
use crate::{Cause, CtError, Point};

/// Slices closer than this are at the same position.
const SAME_POSITION_MM: f64 = 0.01;
/// Steps between pixels that differ by less than this share are the same step, rounded differently.
const SAME_STEP: f64 = 1e-3;

/// Images in order along their normal. There is at least one.
pub(super) struct Stack {
    pub images: Vec<DicomImage>,
    normal: Point,
}

pub(super) fn sort(images: Vec<DicomImage>) -> Vec<Stack> {
    let series = |image: &DicomImage| {
        (
            Study::new(&image.file.header.data),
            image.file.header.data.text(SERIES_INSTANCE_UID).map(str::to_owned),
            image.size,
        )
    };
    group(images, series)
        .into_iter()
        .flat_map(split_by_geometry)
        .map(Stack::new)
        .flat_map(Stack::split_by_pass)
        .collect()
}

fn group<K: Ord>(images: Vec<DicomImage>, key: impl Fn(&DicomImage) -> K) -> Vec<Vec<DicomImage>> {
    let mut groups: BTreeMap<K, Vec<DicomImage>> = BTreeMap::new();
    images.into_iter().for_each(|image| groups.entry(key(&image)).or_default().push(image));
    groups.into_values().collect()
}

fn split_by_geometry(images: Vec<DicomImage>) -> Vec<Vec<DicomImage>> {
    // A rotating view has a geometry for each image, so only the latest are searched.
    const SEARCHED: usize = 64;
    let mut groups: Vec<Vec<DicomImage>> = Vec::new();
    for image in images {
        let alike = |(a, b): (Point, Point)| (a - b).length() <= SAME_STEP * a.length();
        let mut latest = groups.iter_mut().rev().take(SEARCHED);
        match latest.find(|group| group[0].steps.into_iter().zip(image.steps).all(alike)) {
            Some(group) => group.push(image),
            None => groups.push(vec![image]),
        }
    }
    groups
}

impl Stack {
    fn new(mut images: Vec<DicomImage>) -> Self {
        let normal = images[0].steps[0].cross(images[0].steps[1]).unit();
        images.sort_by(|a, b| a.origin.dot(normal).total_cmp(&b.origin.dot(normal)));
        Self { images, normal }
    }

    fn gap(&self, from: &DicomImage, to: &DicomImage) -> f64 {
        (to.origin - from.origin).dot(self.normal)
    }

    /// The gaps between the positions that have a slice.
    pub fn gaps(&self) -> impl Iterator<Item = f64> {
        self.images.windows(2).map(|pair| self.gap(&pair[0], &pair[1])).filter(|&gap| gap >= SAME_POSITION_MM)
    }

    /// Separates phases and reconstructions that share a series. A scanner that steps along the patient also numbers
    /// each step as an acquisition; those follow one another, and stay together.
    fn split_by_pass(self) -> Vec<Self> {
        let Some(pass) = (0..self.images[0].passes.len()).find(|&pass| self.passes_overlap(pass)) else {
            return vec![self];
        };
        // Hashes have no useful order, so the passes keep that of their first files.
        let mut passes = group(self.images, |image| image.passes[pass]);
        passes.sort_by_cached_key(|images| images.iter().map(DicomImage::export_order).min());
        passes.into_iter().map(Self::new).flat_map(Self::split_by_pass).collect()
    }

    /// Whether one pass covers most of another.
    fn passes_overlap(&self, pass: usize) -> bool {
        let mut spans: BTreeMap<u64, [f64; 2]> = BTreeMap::new();
        for image in &self.images {
            let height = self.gap(&self.images[0], image);
            spans.entry(image.passes[pass]).or_insert([height; 2])[1] = height;
        }
        let mut spans: Vec<_> = spans.into_values().filter(|[start, end]| end - start >= SAME_POSITION_MM).collect();
        spans.sort_by(|a, b| a[0].total_cmp(&b[0]));
        spans.windows(2).any(|pair| {
            let [start, end] = pair[0];
            let [next_start, next_end] = pair[1];
            end.min(next_end) - next_start > (end - start).min(next_end - next_start) / 2.0
        })
    }

    /// Keeps one image at each position. Fails, naming the `export`, if the others there are not copies of it.
    pub fn without_duplicates(self, export: &Path) -> Result<Vec<DicomImage>, CtError> {
        let mut kept = Vec::<DicomImage>::new();
        let mut repeats = Vec::new();
        for image in self.images {
            match kept.last() {
                Some(last) if (image.origin - last.origin).dot(self.normal) < SAME_POSITION_MM => {
                    repeats.push((kept.len() - 1, image));
                }
                _ => kept.push(image),
            }
        }
        let check = |image: &DicomImage, repeat: &DicomImage| {
            if image.has_same_values(repeat)? {
                return Ok(());
            }
            let [a, b] = [image, repeat].map(|image| image.file.path.display());
            Err(Cause::Mixed(format!("two different slices lie at {} ({a} and {b})", repeat.origin)).at(export))
        };
        let first_error = repeats.par_iter().find_map_first(|(index, repeat)| check(&kept[*index], repeat).err());
        first_error.map_or(Ok(kept), Err)
    }
}
