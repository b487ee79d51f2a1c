//! Out-of-distribution detection, by the Mahalanobis distance of a case's tiles from the training tiles.
//!
//! A case is in scope if its median distance is within the limit. The detector also knows how many tiles are adequate.

use itertools::Itertools;
use lungscope_stats::{ShrunkGaussian, quantile};

use crate::base::error::{Error, Result};
use crate::base::sampling::{scatter, spread};
use crate::features::bag::Bag;

/// About so many training tiles fit the Gaussian.
const FITTED_TILES: usize = 8192;
/// The tiles of a case whose distances are measured.
const MEASURED_TILES: usize = 128;
/// The limit is this quantile of the validation cases' distances, widened by the margin.
const LIMIT_QUANTILE: f64 = 0.99;
const MARGIN: f64 = 1.1;
/// No relative distance is given as greater than this.
const FARTHEST: f64 = 1e6;
/// A single tile is unfamiliar beyond this multiple of the limit for cases, or further if validation tiles lie there.
const TILE_MARGIN: f64 = 1.15;
/// Fewer unfamiliar tiles than this are ignored, however small the case.
const FEWEST_UNFAMILIAR: usize = 3;
/// A case is inadequate if it has fewer tiles than this share of the training cases' 5th percentile.
const ADEQUATE_SHARE: f64 = 0.25;
/// This many tiles are always enough, so that a model trained on resections still reads a biopsy.
const ALWAYS_ADEQUATE: usize = 16;

pub(crate) struct OodDetector {
    pub gaussian: ShrunkGaussian,
    /// The greatest distance of a case that is in scope.
    pub limit: f64,
    /// The median distance of the validation cases.
    pub typical: f64,
    /// The limit's quantile of single validation tiles' distances, or 0 if they were not measured.
    pub tile_quantile: f64,
    pub fewest_tiles: usize,
}

impl OodDetector {
    /// The limit comes from `validation`, as the cases that were fitted lie closer than new ones will.
    pub fn fit<'a>(train: &[&'a Bag], validation: &[&'a Bag]) -> Result<Self> {
        // A scan counts a second time with its seed point moved, since users will not click the same voxel.
        let with_moved =
            |bags: &[&'a Bag]| bags.iter().flat_map(|&bag| [Some(bag), bag.moved.as_deref()]).flatten().collect_vec();
        let train = &with_moved(train);
        let validation = &with_moved(validation);
        let mut rows = Vec::new();
        for case in spread(train.len(), FITTED_TILES) {
            train[case].gather(spread(train[case].tiles, FITTED_TILES.div_ceil(train.len())), &mut rows)?;
        }
        let gaussian = ShrunkGaussian::fit(&rows, train.first().map_or(1, |bag| bag.width)).map_err(|cause| {
            Error::Request(format!("nothing can be learnt from the training cases: {cause}. Add different cases"))
        })?;
        let sizes = train.iter().map(|bag| bag.tiles as f64).collect_vec();
        let fewest_tiles = (quantile(&sizes, 0.05).unwrap_or(0.0) * ADEQUATE_SHARE) as usize;
        let mut detector = Self {
            gaussian,
            limit: 0.0,
            typical: 0.0,
            tile_quantile: 0.0,
            fewest_tiles: fewest_tiles.clamp(1, ALWAYS_ADEQUATE),
        };

        let measured = if validation.is_empty() { train } else { validation };
        let of_tiles: Vec<_> = measured.iter().map(|bag| detector.distances(bag)).try_collect()?;
        detector.tile_quantile = quantile(&of_tiles.concat(), LIMIT_QUANTILE).unwrap_or(0.0);
        let of_cases = of_tiles.iter().map(|tiles| median(tiles)).collect_vec();
        detector.limit = limit_from(&of_cases);
        detector.typical = median(&of_cases).min(detector.limit);
        Ok(detector)
    }

    /// The Mahalanobis distances from the training tiles of a sample of the bag's.
    pub fn distances(&self, bag: &Bag) -> Result<Vec<f64>> {
        self.distances_of(bag, scatter(bag.tiles, MEASURED_TILES))
    }

    fn distances_of(&self, bag: &Bag, tiles: impl Iterator<Item = usize>) -> Result<Vec<f64>> {
        let mut rows = Vec::new();
        bag.gather(tiles, &mut rows)?;
        Ok(self.gaussian.distances(&rows).into_iter().map(f64::from).collect())
    }

    /// The distance of a case whose tiles have these `distances`, as a multiple of the limit. Above 1 it is out of scope.
    pub fn relative_distance(&self, distances: &[f64]) -> f64 {
        // This also turns NaN and infinity into a number that JSON can hold.
        (median(distances) / self.limit).min(FARTHEST)
    }

    /// The share of tiles with these `distances` that are unlike the training tiles.
    pub fn unfamiliar_share(&self, distances: &[f64]) -> f64 {
        let unfamiliar = distances.iter().filter(|&&distance| distance > self.tile_limit()).count();
        if unfamiliar < FEWEST_UNFAMILIAR { 0.0 } else { unfamiliar as f64 / distances.len() as f64 }
    }

    /// Whether most of these `tiles` of the bag are unlike the training tiles.
    pub fn is_mostly_unfamiliar(&self, bag: &Bag, tiles: &[usize]) -> Result<bool> {
        let distances = self.distances_of(bag, scatter(tiles.len(), MEASURED_TILES).map(|index| tiles[index]))?;
        Ok(!tiles.is_empty() && median(&distances) > self.tile_limit())
    }

    fn tile_limit(&self) -> f64 {
        self.tile_quantile.max(TILE_MARGIN * self.limit)
    }
}

/// The limit for new cases, from the `distances` of validation cases.
pub(super) fn limit_from(distances: &[f64]) -> f64 {
    // The largest of a few distances understates the largest of many.
    let allowance = 1.0 + 2.0 / distances.len() as f64;
    quantile(distances, LIMIT_QUANTILE).unwrap_or(0.0) * MARGIN * allowance
}

pub(super) fn median(distances: &[f64]) -> f64 {
    quantile(distances, 0.5).unwrap_or(f64::INFINITY)
}
