//! A scan of any format, and its values at any points.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rayon::prelude::*;

use crate::cache::Cache;
use crate::dicom::Series;
use crate::grid::VoxelGrid;
use crate::slice::Slice;
use crate::volume::{Volume, Voxels};
use crate::{Cause, CtError, Point};

pub(crate) enum SliceSource {
    Dicom(Series),
    Volume(Voxels),
}

/// One CT series. Slices are decoded when first needed, and up to 512 MB of them are kept.
pub struct Scan {
    pub(crate) path: PathBuf,
    pub(crate) grid: VoxelGrid,
    pub(crate) source: SliceSource,
    cache: Cache,
}

/// One slice's term in the interpolation of one point.
struct InterpolationTerm {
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
    /// Fails if there is no CT in Hounsfield units, no one series is chosen, a header is damaged or has no geometry,
    /// the coding is unsupported, a compressed volume fails its checksum, or the scan has over 16,384 pixels a side,
    /// 2²³ in a slice, 20,000 slices or 2³¹ voxels.
    pub fn open(path: &Path, series: Option<&str>) -> Result<Self, CtError> {
        let scan = match Volume::open(path).map_err(|cause| cause.at(path))? {
            Some(Volume { layers, .. }) if layers.count > 1 => return Err(Cause::dimensions(4).at(path)),
            Some(volume) => Self::of_volume(path, volume),
            None => {
                let (grid, series) = Series::open(path, series)?;
                Self { path: path.to_owned(), grid, source: SliceSource::Dicom(series), cache: Cache::default() }
            }
        };
        if matches!(scan.source, SliceSource::Volume(_)) {
            // The first read checks a compressed volume's checksum, and what fails that is not worth reading again.
            scan.slice(scan.middle_slices()[0])?;
        }
        scan.check_hounsfield()?;
        Ok(scan)
    }

    pub(crate) fn of_volume(path: &Path, Volume { grid, voxels, .. }: Volume) -> Self {
        Self { path: path.to_owned(), grid, source: SliceSource::Volume(voxels), cache: Cache::default() }
    }

    pub(crate) fn slice(&self, index: usize) -> Result<Arc<Slice>, CtError> {
        match (self.cache.get(index), &self.source) {
            (Some(slice), _) => Ok(slice),
            (None, SliceSource::Dicom(series)) => Ok(self.cache.insert(index, series.decode(index)?)),
            (None, SliceSource::Volume(voxels)) => {
                voxels.slice(index, &self.cache).map_err(|cause| cause.at(&self.path))
            }
        }
    }

    /// Linearly interpolated Hounsfield units, or nothing outside the scan or in its padding. The work goes slice by
    /// slice, so a section across a scan larger than the cache still decodes each slice once.
    pub(crate) fn sample(&self, points: impl Iterator<Item = Point>) -> Result<Vec<Option<f32>>, CtError> {
        let mut terms: Vec<Vec<InterpolationTerm>> = (0..self.grid.slices()).map(|_| Vec::new()).collect();
        let mut point_count = 0;
        for (point, position) in points.map(|point| self.grid.locate(point)).enumerate() {
            point_count += 1;
            let Some(position) = position else { continue };
            let term = |weight| InterpolationTerm {
                point: point as u32,
                column: position.column,
                row: position.row,
                weight,
                hu: None,
            };
            terms[position.slice].push(term(1.0 - position.next_weight));
            if position.next_weight > 0.0 {
                terms[position.slice + 1].push(term(position.next_weight));
            }
        }

        let mut work: Vec<_> = terms.into_iter().enumerate().filter(|(_, terms)| !terms.is_empty()).collect();
        let read_terms = |(index, terms): &mut (usize, Vec<InterpolationTerm>)| {
            let slice = self.slice(*index)?;
            terms.iter_mut().for_each(|term| term.hu = slice.interpolate(self.grid.size, term.column, term.row));
            Ok(())
        };
        match &self.source {
            SliceSource::Volume(voxels) if voxels.is_compressed() => work.iter_mut().try_for_each(read_terms)?,
            _ => work.par_iter_mut().try_for_each(read_terms)?,
        }
        let mut sums = vec![WeightedSum::default(); point_count];
        for term in work.iter().flat_map(|(_, terms)| terms) {
            sums[term.point as usize].add(term);
        }
        Ok(sums.into_iter().map(WeightedSum::mean).collect())
    }
}

/// The terms of one point, whose weights add up to one.
#[derive(Clone, Copy, Default)]
struct WeightedSum {
    hu: Option<f32>,
    padding_weight: f32,
}

impl WeightedSum {
    fn add(&mut self, term: &InterpolationTerm) {
        match term.hu {
            Some(hu) => *self.hu.get_or_insert(0.0) += term.weight * hu,
            None => self.padding_weight += term.weight,
        }
    }

    /// Padding is left out of the mean. A point that is nearer to padding than to a measured value has none.
    fn mean(self) -> Option<f32> {
        if self.padding_weight <= 0.5 { self.hu.map(|hu| hu / (1.0 - self.padding_weight)) } else { None }
    }
}
