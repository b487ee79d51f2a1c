//! Notices a slide from another lab by its colour and texture, and says which of them differs.
//!
//! Stain normalisation, and encoders that are trained to ignore colour, hide a new lab from the distance between
//! features. The model does not become right there for that. So this detector looks at the pixels as they were scanned.
//! Each label has a Gaussian of its own, since benign tissue and tumour differ more than two labs do.

use std::ops::Range;

use itertools::{Itertools, izip};
use lungscope_slide::Appearance;
use lungscope_stats::solve_ridge;
use serde::{Deserialize, Serialize};

use super::ood::{limit_from, median};
use crate::features::bag::Bag;
use crate::recipe::tree::Node;

const VALUES: usize = 7;
const COLOUR: Range<usize> = 0..3;
/// The coarsest ratio is left out: it follows the tissue more than the optics.
const FINE_TEXTURE: Range<usize> = 3..6;
/// The unit of each value: a difference that nobody would see. It is the least standard deviation that is assumed.
const UNITS: [f32; VALUES] = [0.05, 0.005, 0.005, 0.04, 0.04, 0.04, 0.04];
/// A label with fewer tiles has no Gaussian of its own, and uses that of the whole cohort.
const FEWEST_TILES: usize = 20;
/// The 99th percentile of the distance under a Gaussian in seven dimensions.
const LEAST_LIMIT: f64 = 4.3;
/// A difference of this many standard deviations is named as a likely cause.
const MARKED: f64 = 2.0;

type Values = [f32; VALUES];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct AppearanceDetector {
    gaussians: Vec<Gaussian>,
    /// The greatest distance of a case that looks like the training cases.
    limit: f64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Gaussian {
    mean: Values,
    standard_deviation: Values,
    /// The inverse of the covariance.
    precision: [Values; VALUES],
}

/// A way in which a slide differs from the training slides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Difference {
    /// Its colour.
    Stain,
    /// Its texture is finer, as at a lower magnification.
    Scale,
    /// Its texture is softer. Blur and a higher magnification cannot be told apart by that.
    FocusOrScale,
}

impl AppearanceDetector {
    /// From training cases with their labels. Nothing if too few of them, or no validation case, record their appearance.
    pub fn fit(train: &[(&Bag, Node)], validation: &[&Bag]) -> Option<Self> {
        let labelled = train.iter().flat_map(|&(bag, label)| tiles_of(bag).map(move |tile| (label, tile)));
        let by_label = labelled.into_group_map().into_iter().sorted_by_key(|(label, _)| *label);
        let by_label = by_label.map(|(_, tiles)| tiles).collect_vec();
        let mut gaussians = by_label.iter().filter_map(|tiles| Gaussian::fit(tiles)).collect_vec();
        if gaussians.len() < by_label.len() {
            gaussians.push(Gaussian::fit(&by_label.concat())?);
        }
        let detector = Self { gaussians, limit: 1.0 };
        let distances = validation.iter().filter_map(|bag| detector.relative_distance(bag)).collect_vec();
        if detector.gaussians.is_empty() || distances.is_empty() {
            return None;
        }
        Some(Self { limit: limit_from(&distances).max(LEAST_LIMIT), ..detector })
    }

    /// The median distance of the bag's tiles, each from the label nearest to it, as a multiple of the limit.
    /// Nothing if the bag does not record its appearance.
    pub fn relative_distance(&self, bag: &Bag) -> Option<f64> {
        Some(self.median_of_nearest(bag, Gaussian::distance)? / self.limit)
    }

    /// The ways in which the bag differs markedly. Nothing if it does not record its appearance.
    pub fn differences(&self, bag: &Bag) -> Option<Vec<Difference>> {
        let colour = self.median_of_nearest(bag, |gaussian, tile| {
            gaussian.z_scores(tile, COLOUR).map(f64::abs).fold(0.0, f64::max)
        })?;
        let texture = self.median_of_nearest(bag, |gaussian, tile| {
            gaussian.z_scores(tile, FINE_TEXTURE).sum::<f64>() / FINE_TEXTURE.len() as f64
        })?;
        let all = [(Difference::Stain, colour), (Difference::Scale, texture), (Difference::FocusOrScale, -texture)];
        Some(all.into_iter().filter(|(_, size)| *size >= MARKED).map(|(difference, _)| difference).collect())
    }

    /// The median over the bag's tiles of the `measure` that is nearest to zero among the Gaussians.
    fn median_of_nearest(&self, bag: &Bag, measure: impl Fn(&Gaussian, &Values) -> f64) -> Option<f64> {
        let nearest = |tile: Values| {
            self.gaussians.iter().map(|gaussian| measure(gaussian, &tile)).min_by(|a, b| a.abs().total_cmp(&b.abs()))
        };
        let of_tiles = tiles_of(bag).filter_map(nearest).collect_vec();
        (!of_tiles.is_empty()).then(|| median(&of_tiles))
    }
}

/// In [`UNITS`].
fn tiles_of(bag: &Bag) -> impl Iterator<Item = Values> {
    bag.appearance().iter().map(|Appearance { colour, texture }| {
        let values = [&colour[..], &texture[..]].concat();
        std::array::from_fn(|at| values[at] / UNITS[at])
    })
}

impl Gaussian {
    fn fit(tiles: &[Values]) -> Option<Self> {
        if tiles.len() < FEWEST_TILES {
            return None;
        }
        let count = tiles.len() as f32;
        let mean: Values = std::array::from_fn(|at| tiles.iter().map(|tile| tile[at]).sum::<f32>() / count);
        let deviation = |tile: &Values| -> Values { std::array::from_fn(|at| (tile[at] - mean[at]) / count.sqrt()) };
        let deviations = tiles.iter().map(deviation).collect_vec();
        let variance = |at: usize| 1.0 + deviations.iter().map(|tile| tile[at].powi(2)).sum::<f32>();
        let identity: [Values; VALUES] = std::array::from_fn(|row| std::array::from_fn(|at| f32::from(row == at)));
        let precision = solve_ridge(deviations.as_flattened(), VALUES, 1.0, identity.as_flattened())?;
        Some(Self {
            mean,
            standard_deviation: std::array::from_fn(|at| variance(at).sqrt()),
            precision: precision.as_chunks().0.try_into().ok()?,
        })
    }

    /// The Mahalanobis distance.
    fn distance(&self, tile: &Values) -> f64 {
        let deviation: Values = std::array::from_fn(|at| tile[at] - self.mean[at]);
        let weighted = |row: &Values| izip!(row, deviation).map(|(weight, value)| weight * value).sum::<f32>();
        f64::from(izip!(&self.precision, deviation).map(|(row, value)| weighted(row) * value).sum::<f32>()).sqrt()
    }

    fn z_scores(&self, tile: &Values, values: Range<usize>) -> impl Iterator<Item = f64> {
        values.map(|at| f64::from((tile[at] - self.mean[at]) / self.standard_deviation[at]))
    }
}
