//! Regularised linear discriminant analysis (LDA) of the cases' mean features.
//!
//! A cohort has too few cases to show in which directions features vary without meaning. But each case has many tiles
//! under one label, so their differences show just that. The covariance is therefore the sum of that between the cases
//! of a branch and that between the tiles of a case.

use itertools::{Itertools, izip};
use lungscope_stats::solve_ridge;

use super::linear_layer::{LinearLayer, dot};
use super::scaling::Scaling;
use crate::base::error::Result;
use crate::base::sampling::scatter;
use crate::features::bag::Bag;

/// About so many tiles in all give the covariance within cases.
const SAMPLED_TILES: usize = 3072;
/// Added to the diagonal, as a share of the mean variance.
const RIDGE: f32 = 0.15;
/// An image of one tile shows no variation within it. This much more of a ridge stands in for that.
const SINGLE_TILE_RIDGE: f32 = 0.85;
/// The root mean square of the training cases' logits. It only has to be within reach of temperature scaling.
const LOGIT_SIZE: f64 = 3.0;

pub(crate) struct DiscriminantCase<'a> {
    pub bag: &'a Bag,
    /// Of its tiles, before scaling.
    pub mean: &'a [f32],
    pub branch: usize,
}

/// A layer from scaled features to uncalibrated logits, with equal priors. It learns to ignore each of the `nuisances`
/// too, which are directions in scaled features with the length of their standard deviation.
///
/// The layer is zero unless each of the `branches` has a case, and the cases differ.
pub(crate) fn fit_discriminant(
    cases: &[DiscriminantCase],
    branches: usize,
    scaling: &Scaling,
    nuisances: &[Vec<f32>],
) -> Result<LinearLayer> {
    let width = scaling.mean.len();
    let zeros = LinearLayer::zeros(branches, width);
    let mut means = cases.iter().flat_map(|case| case.mean).copied().collect_vec();
    scaling.apply(&mut means);
    let means = means.chunks(width).collect_vec();
    let of_branch = |branch| izip!(cases, &means).filter(move |(case, _)| case.branch == branch).map(|(_, mean)| *mean);
    let Some(centres) = (0..branches).map(|branch| centre(of_branch(branch))).collect::<Option<Vec<_>>>() else {
        return Ok(zeros);
    };

    // The rows of D, where DᵀD is the covariance.
    let mut deviations = Vec::new();
    let case_weight = 1.0 / cases.len() as f32;
    for (case, mean) in izip!(cases, &means) {
        deviations.extend(weighted_difference(mean, &centres[case.branch], case_weight));
        if case.bag.tiles > 1 {
            let mut tiles = Vec::new();
            case.bag.gather(scatter(case.bag.tiles, SAMPLED_TILES.div_ceil(cases.len())), &mut tiles)?;
            scaling.apply(&mut tiles);
            let tile_weight = case_weight / (tiles.len() / width) as f32;
            deviations.extend(tiles.chunks(width).flat_map(|tile| weighted_difference(tile, mean, tile_weight)));
        }
    }
    let mean_variance = dot(&deviations, &deviations) / width as f32;
    let single_tile_share = case_weight * cases.iter().filter(|case| case.bag.tiles == 1).count() as f32;
    let ridge = mean_variance * (RIDGE + SINGLE_TILE_RIDGE * single_tile_share);
    deviations.extend(nuisances.iter().flatten());

    let middle = centre(centres.iter().map(Vec::as_slice)).unwrap_or_default();
    let targets = centres.iter().flat_map(|centre| weighted_difference(centre, &middle, 1.0)).collect_vec();
    let Some(matrix) = solve_ridge(&deviations, width, ridge, &targets) else { return Ok(zeros) };
    let bias = izip!(matrix.chunks(width), &centres).map(|(row, centre)| -(dot(row, centre) + dot(row, &middle)) / 2.0);
    let layer = LinearLayer::new(bias.collect(), matrix);
    let size = logit_size(&means.iter().map(|mean| layer.logits(mean)).collect_vec());
    Ok(if size.is_normal() { layer.times(LOGIT_SIZE / size) } else { zeros })
}

/// The root mean square of the logits' differences from the mean of their row.
pub(crate) fn logit_size(rows: &[Vec<f64>]) -> f64 {
    let variance = |row: &Vec<f64>| super::scaling::mean_and_variance(row.iter().copied()).1;
    (rows.iter().map(variance).sum::<f64>() / rows.len() as f64).sqrt()
}

/// Nothing if there are no rows.
fn centre<'a>(mut rows: impl Iterator<Item = &'a [f32]>) -> Option<Vec<f32>> {
    let mut sums = rows.next()?.to_vec();
    let mut count = 1.0;
    for row in rows {
        izip!(&mut sums, row).for_each(|(sum, value)| *sum += value);
        count += 1.0;
    }
    Some(sums.into_iter().map(|sum| sum / count).collect())
}

/// Scaled so that its square has this `weight`.
fn weighted_difference(row: &[f32], centre: &[f32], weight: f32) -> impl Iterator<Item = f32> {
    let scale = weight.sqrt();
    izip!(row, centre).map(move |(value, centre)| scale * (value - centre))
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use rand::Rng;
    use rand_distr::StandardNormal;

    use super::*;
    use crate::base::seeds::Seed;
    use crate::heads::shared::scaling::Moments;

    #[test]
    fn a_feature_that_varies_within_cases_counts_for_less() {
        // Both features tell the cases' means apart equally well.
        let random = &mut Seed(0).generator();
        let bag = |case: usize| {
            let centre = (case % 2) as f32 + 0.1 * random.sample::<f32, _>(StandardNormal);
            Bag::in_memory(Path::new(""), 2, vec![centre, centre - 3.0, centre, centre + 3.0])
        };
        let bags = (0..20).map(bag).collect_vec();
        let moments = bags.iter().map(|bag| Moments::of(bag).unwrap()).collect_vec();
        let cases = izip!(0.., &bags, &moments)
            .map(|(case, bag, moments)| DiscriminantCase { bag, mean: &moments.mean, branch: case % 2 })
            .collect_vec();
        let unscaled = Scaling::fit(&moments.iter().collect_vec(), false);
        let layer = fit_discriminant(&cases, 2, &unscaled, &[]).unwrap();
        let lean = |features: [f32; 2]| layer.logits(&features)[1] - layer.logits(&features)[0];
        assert!(lean([0.0, 0.0]) < -4.0 && lean([1.0, 1.0]) > 4.0);
        assert!(lean([1.0, 0.0]) > 3.0 && lean([0.0, 1.0]) < -3.0);
        assert_eq!(fit_discriminant(&cases, 3, &unscaled, &[]).unwrap().logits(&[1.0, 1.0]), [0.0; 3]);
    }
}
