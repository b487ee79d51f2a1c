//! Keeps a head from learning the hospital.
//!
//! A site's stain and scanner move all of its features one way. Sites that share a label show which ways those are.
//! Moving each training case at random along them leaves a head nothing to gain from them.

use itertools::Itertools;
use rand::Rng;
use rand_distr::StandardNormal;

use super::Example;
use crate::model::scaling::Scaling;

/// A site of this many patients counts half. A small site's mean shows its few patients more than the site.
const HALF_WEIGHT_PATIENTS: f32 = 20.0;

pub(super) struct SiteShift {
    /// How each site differs from all sites with the same branch, weighted.
    directions: Vec<Vec<f32>>,
}

impl SiteShift {
    pub fn measure(cases: &[(&Example, usize)], scaling: &Scaling, strength: f64) -> Self {
        let sited = cases.iter().filter(|_| strength > 0.0);
        let cells = sited.filter_map(|&(case, branch)| Some(((branch, case.subject.site?), case))).into_group_map();
        let cells = cells.into_iter().sorted_by_key(|(cell, _)| *cell).map(|((branch, _), cases)| {
            let mut mean = weighted_mean(cases.iter().map(|case| (1.0, &case.moments.mean)));
            scaling.apply(&mut mean);
            let patients = cases.iter().map(|case| case.subject.group).unique().count() as f32;
            (branch, patients / (patients + HALF_WEIGHT_PATIENTS), mean)
        });
        let cells = cells.collect_vec();
        let total: f32 = cells.iter().map(|(_, weight, _)| weight).sum();
        let directions = cells.chunk_by(|a, b| a.0 == b.0).filter(|sites| sites.len() > 1).flat_map(|sites| {
            let centre = weighted_mean(sites.iter().map(|(_, weight, mean)| (*weight, mean)));
            sites.iter().map(move |(_, weight, mean)| {
                let size = strength as f32 * (weight / total).sqrt();
                mean.iter().zip(&centre).map(|(mean, centre)| size * (mean - centre)).collect()
            })
        });
        Self { directions: directions.collect() }
    }

    /// Draws a shift whose covariance is that between the sites, times the strength squared.
    pub fn draw(&self, random: &mut impl Rng, shift: &mut [f32]) {
        shift.fill(0.0);
        for direction in &self.directions {
            let amount: f32 = random.sample(StandardNormal);
            shift.iter_mut().zip(direction).for_each(|(shift, direction)| *shift += amount * direction);
        }
    }
}

fn weighted_mean<'a>(rows: impl Iterator<Item = (f32, &'a Vec<f32>)>) -> Vec<f32> {
    let (mut sums, mut total) = (Vec::new(), 0.0);
    for (weight, row) in rows {
        sums.resize(row.len(), 0.0);
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += weight * value);
        total += weight;
    }
    sums.into_iter().map(|sum| sum / total).collect()
}
