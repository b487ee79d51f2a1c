//! A scan of any format, and its values at any points.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use crate::cache::Cache;
use crate::dicom::Series;
use crate::grid::Grid;
use crate::slice::Slice;
use crate::volume::{Volume, Voxels};
use crate::{Cause, CtError, Point};

pub(crate) enum Source {
    Dicom(Series),
    Volume(Voxels),
}

/// One CT series. Slices are decoded when first needed, and up to 512 MB of them are kept.
pub struct Scan {
    pub(crate) path: PathBuf,
    pub(crate) grid: Grid,
    pub(crate) source: Source,
    cache: Cache,
}

/// What one slice adds to one point's value.
struct Tap {
    point: u32,
    column: f32,
    row: f32,
    weight: f32,
}

impl Scan {
    /// Opens a DICOM folder or file, or a NIfTI, NRRD or MetaImage file. Where several DICOM series could serve,
    /// `series` chooses one by its number, description or UID.
    ///
    /// Fails if there is no CT, no one series is chosen, a header is damaged or has no geometry, a compressed volume
    /// fails its checksum, or the scan has over 16,384 pixels a side, 2²³ in a slice, 20,000 slices or 2³¹ voxels.
    pub fn open(path: &Path, series: Option<&str>) -> Result<Self, CtError> {
        let (grid, source) = match Volume::open(path).map_err(|cause| cause.at(path))? {
            Some(Volume { grid, voxels, .. }) => (grid, Source::Volume(voxels)),
            None => Series::open(path, series).map(|(grid, series)| (grid, Source::Dicom(series)))?,
        };
        let cache = Cache::default();
        if let Source::Volume(voxels) = &source {
            check_hounsfield(&grid, voxels, &cache).map_err(|cause| cause.at(path))?;
        }
        Ok(Self { path: path.to_owned(), grid, source, cache })
    }

    pub(crate) fn slice(&self, index: usize) -> Result<Arc<Slice>, CtError> {
        match (self.cache.get(index), &self.source) {
            (Some(slice), _) => Ok(slice),
            (None, Source::Dicom(series)) => Ok(self.cache.keep(index, series.decode(index)?)),
            (None, Source::Volume(voxels)) => voxels.slice(index, &self.cache).map_err(|cause| cause.at(&self.path)),
        }
    }

    /// Linearly interpolated Hounsfield units, or nothing outside the scan. The work goes slice by slice, so a section
    /// across a scan larger than the cache still decodes each slice once.
    pub(crate) fn sample(&self, points: impl Iterator<Item = Point>) -> Result<Vec<Option<f32>>, CtError> {
        let mut taps: Vec<Vec<Tap>> = (0..self.grid.slices()).map(|_| Vec::new()).collect();
        let mut values = Vec::new();
        for (point, place) in points.map(|point| self.grid.place(point)).enumerate() {
            values.push(place.is_some().then_some(0.0));
            let Some(place) = place else { continue };
            let tap = |weight| Tap { point: point as u32, column: place.column, row: place.row, weight };
            taps[place.slice].push(tap(1.0 - place.onward));
            if place.onward > 0.0 {
                taps[place.slice + 1].push(tap(place.onward));
            }
        }

        let mut work: Vec<_> = taps.into_iter().enumerate().filter(|(_, taps)| !taps.is_empty()).collect();
        let weigh = |(index, taps): &mut (usize, Vec<Tap>)| {
            let slice = self.slice(*index)?;
            taps.iter_mut().for_each(|tap| tap.weight *= slice.between(self.grid.size, tap.column, tap.row));
            Ok(())
        };
        match &self.source {
            Source::Volume(voxels) if voxels.is_compressed() => work.iter_mut().try_for_each(weigh)?,
            _ => work.par_iter_mut().try_for_each(weigh)?,
        }
        for tap in work.iter().flat_map(|(_, taps)| taps) {
            *values[tap.point as usize].get_or_insert(0.0) += tap.weight;
        }
        Ok(values)
    }
}

/// A volume file does not name its modality. CT has air, lung or fat well below zero, and little above bone; masks, MR,
/// PET and normalised copies do not. The first slice nearly always settles it, so no other is kept for this.
fn check_hounsfield(grid: &Grid, voxels: &Voxels, cache: &Cache) -> Result<(), Cause> {
    const LOOKS: usize = 16;
    let (mut low, mut high, pixels) = (f32::MAX, f32::MIN, grid.pixels());
    let mut is_ct = |slice: &Slice| {
        let (mut light, mut beyond_bone) = (0, 0);
        for value in (0..pixels).map(|pixel| slice.value(pixel)) {
            light += usize::from((-1100.0..-50.0).contains(&value));
            beyond_bone += usize::from(value > 3100.0);
            (low, high) = (low.min(value), high.max(value));
        }
        light * 1000 >= pixels && beyond_bone * 20 < pixels
    };
    if is_ct(&*voxels.slice(0, cache)?) {
        return Ok(());
    }
    for (index, slice) in voxels.all()?.enumerate() {
        let slice = slice?;
        if index.is_multiple_of(grid.slices().div_ceil(LOOKS)) && is_ct(&slice) {
            return Ok(());
        }
    }
    let range = if low <= high { format!("values from {low:.0} to {high:.0}") } else { "no values".into() };
    Err(Cause::NotCt(format!("it has {range}, where air would be -1000")))
}
