//! Keeps a head from learning the hospital, or the patient.
//!
//! A site's stain and scanner move all of its features one way. Sites that share a label show which ways those are.
//! Moving each training case at random along them leaves a head little to gain from them.

use itertools::{Itertools, izip};
use rand::Rng;
use rand::seq::IndexedRandom;
use rand_distr::StandardNormal;

use super::{CasewiseConfig, Example, Labelled};
use crate::heads::shared::scaling::Scaling;

/// A site of this many patients counts half. A small site's mean shows its few patients more than the site.
const HALF_WEIGHT_PATIENTS: f32 = 50.0;
/// The standard deviation of a random signed byte. Bytes are far quicker to draw than normal values.
const BYTE_DEVIATION: f32 = 73.9;

/// Draws one shift for all the tiles of a case, in standardised features.
pub(in crate::heads) struct Shift {
    /// How each site differs from all sites with the same branch, weighted.
    sites: Vec<Vec<f32>>,
    /// How each case differs from all cases with the same branch.
    cases: Vec<Vec<f32>>,
    case_strength: f32,
    noise: Vec<i8>,
    shift: Vec<f32>,
}

impl Shift {
    pub fn measure(cases: &[Labelled], scaling: &Scaling, settings: &CasewiseConfig) -> Self {
        let sites = if settings.site_shift > 0.0 { site_means(cases, scaling) } else { Vec::new() };
        let total: f32 = sites.iter().map(|site| site.weight).sum();
        let cases = if settings.case_shift > 0.0 { case_means(cases, scaling) } else { Vec::new() };
        Self {
            sites: differences(&sites, |weight| settings.site_shift as f32 * (weight / total).sqrt()),
            cases: differences(&cases, |_| settings.case_shift as f32),
            case_strength: settings.case_shift as f32,
            noise: vec![0; scaling.mean.len()],
            shift: vec![0.0; scaling.mean.len()],
        }
    }

    /// The directions in which sites differ, each as long as the standard deviation of the shifts along it.
    pub fn site_directions(&self) -> &[Vec<f32>] {
        &self.sites
    }

    /// Its covariance is the sum of that between sites, that between cases, and plain noise for the ways in which
    /// a new site differs from all the known ones, each times its strength squared.
    pub fn draw(&mut self, random: &mut impl Rng) -> &[f32] {
        random.fill(&mut self.noise[..]);
        let step = self.case_strength / BYTE_DEVIATION;
        izip!(&mut self.shift, &self.noise).for_each(|(shift, &noise)| *shift = step * (f32::from(noise) + 0.5));
        for direction in self.sites.iter().chain(self.cases.choose(random)) {
            let amount: f32 = random.sample(StandardNormal);
            izip!(&mut self.shift, direction).for_each(|(shift, direction)| *shift += amount * direction);
        }
        &self.shift
    }
}

/// A site or a case.
struct Group {
    branch: usize,
    weight: f32,
    mean: Vec<f32>,
}

/// The mean standardised features of each site's cases of each branch.
fn site_means(cases: &[Labelled], scaling: &Scaling) -> Vec<Group> {
    let by_site =
        cases.iter().filter_map(|&(case, branch)| Some(((branch, case.subject.site?), case))).into_group_map();
    let group = |((branch, _), cases): ((usize, usize), Vec<&Example>)| {
        let patients = cases.iter().map(|case| case.subject.group).unique().count() as f32;
        Group { branch, weight: patients / (patients + HALF_WEIGHT_PATIENTS), mean: scaled_mean(&cases, scaling) }
    };
    by_site.into_iter().sorted_by_key(|(site, _)| *site).map(group).collect()
}

fn case_means(cases: &[Labelled], scaling: &Scaling) -> Vec<Group> {
    let cases = cases.iter().sorted_by_key(|(_, branch)| *branch);
    cases.map(|&(case, branch)| Group { branch, weight: 1.0, mean: scaled_mean(&[case], scaling) }).collect()
}

fn scaled_mean(cases: &[&Example], scaling: &Scaling) -> Vec<f32> {
    let mut mean = weighted_mean(cases.iter().map(|case| (1.0, &case.moments.mean)));
    scaling.apply(&mut mean);
    mean
}

/// Each group's difference from the centre of its branch, times `size` of its weight. Groups come sorted by branch.
fn differences(groups: &[Group], size: impl Fn(f32) -> f32) -> Vec<Vec<f32>> {
    let mut differences = Vec::new();
    for groups in groups.chunk_by(|a, b| a.branch == b.branch).filter(|groups| groups.len() > 1) {
        let centre = weighted_mean(groups.iter().map(|group| (group.weight, &group.mean)));
        for Group { weight, mean, .. } in groups {
            differences.push(izip!(mean, &centre).map(|(mean, centre)| size(*weight) * (mean - centre)).collect());
        }
    }
    differences
}

fn weighted_mean<'a>(rows: impl Iterator<Item = (f32, &'a Vec<f32>)>) -> Vec<f32> {
    let mut sums = Vec::new();
    let mut total = 0.0;
    for (weight, row) in rows {
        sums.resize(row.len(), 0.0);
        izip!(&mut sums, row).for_each(|(sum, value)| *sum += weight * value);
        total += weight;
    }
    sums.into_iter().map(|sum| sum / total).collect()
}
