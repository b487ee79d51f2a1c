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
    /// Nothing until the slice is read, or where it has padding.
    hu: Option<f32>,
}

impl Scan {
    /// Opens a DICOM folder or file, or a NIfTI, NRRD or MetaImage file. Where several DICOM series could serve,
    /// `series` chooses one by its number, description or UID.
    ///
    /// Fails if there is no CT in Hounsfield units, no one series is chosen, a header is damaged or has no geometry, the
    /// coding is unsupported, a compressed volume fails its checksum, or the scan has over 16,384 pixels a side, 2²³ in
    /// a slice, 20,000 slices or 2³¹ voxels.
    pub fn open(path: &Path, series: Option<&str>) -> Result<Self, CtError> {
        let (grid, source) = match Volume::open(path).map_err(|cause| cause.at(path))? {
            Some(Volume { layers, .. }) if layers.count > 1 => return Err(Cause::dimensions(4).at(path)),
            Some(Volume { grid, voxels, .. }) => (grid, Source::Volume(voxels)),
            None => Series::open(path, series).map(|(grid, series)| (grid, Source::Dicom(series)))?,
        };
        let scan = Self { path: path.to_owned(), grid, source, cache: Cache::default() };
        if matches!(scan.source, Source::Volume(_)) {
            // The first read checks a compressed volume's checksum, and what fails that is not worth reading again.
            scan.slice(scan.middle_slices()[0])?;
        }
        scan.check_hounsfield()?;
        Ok(scan)
    }

    pub(crate) fn slice(&self, index: usize) -> Result<Arc<Slice>, CtError> {
        match (self.cache.get(index), &self.source) {
            (Some(slice), _) => Ok(slice),
            (None, Source::Dicom(series)) => Ok(self.cache.keep(index, series.decode(index)?)),
            (None, Source::Volume(voxels)) => voxels.slice(index, &self.cache).map_err(|cause| cause.at(&self.path)),
        }
    }

    /// Linearly interpolated Hounsfield units, or nothing outside the scan or in its padding. The work goes slice by
    /// slice, so a section across a scan larger than the cache still decodes each slice once.
    pub(crate) fn sample(&self, points: impl Iterator<Item = Point>) -> Result<Vec<Option<f32>>, CtError> {
        let mut taps: Vec<Vec<Tap>> = (0..self.grid.slices()).map(|_| Vec::new()).collect();
        let mut point_count = 0;
        for (point, place) in points.map(|point| self.grid.place(point)).enumerate() {
            point_count += 1;
            let Some(place) = place else { continue };
            let tap = |weight| Tap { point: point as u32, column: place.column, row: place.row, weight, hu: None };
            taps[place.slice].push(tap(1.0 - place.onward));
            if place.onward > 0.0 {
                taps[place.slice + 1].push(tap(place.onward));
            }
        }

        let mut work: Vec<_> = taps.into_iter().enumerate().filter(|(_, taps)| !taps.is_empty()).collect();
        let weigh = |(index, taps): &mut (usize, Vec<Tap>)| {
            let slice = self.slice(*index)?;
            taps.iter_mut().for_each(|tap| tap.hu = slice.between(self.grid.size, tap.column, tap.row));
            Ok(())
        };
        match &self.source {
            Source::Volume(voxels) if voxels.is_compressed() => work.iter_mut().try_for_each(weigh)?,
            _ => work.par_iter_mut().try_for_each(weigh)?,
        }
        let mut sums = vec![WeightedSum::default(); point_count];
        for tap in work.iter().flat_map(|(_, taps)| taps) {
            sums[tap.point as usize].add(tap);
        }
        Ok(sums.into_iter().map(WeightedSum::mean).collect())
    }
}

/// The taps of one point, whose weights add up to one.
#[derive(Clone, Copy, Default)]
struct WeightedSum {
    hu: Option<f32>,
    padding_weight: f32,
}

impl WeightedSum {
    fn add(&mut self, tap: &Tap) {
        match tap.hu {
            Some(hu) => *self.hu.get_or_insert(0.0) += tap.weight * hu,
            None => self.padding_weight += tap.weight,
        }
    }

    /// As within a slice, a value reaches half way to padding.
    fn mean(self) -> Option<f32> {
        self.hu.filter(|_| self.padding_weight <= 0.5).map(|hu| hu / (1.0 - self.padding_weight))
    }
}
