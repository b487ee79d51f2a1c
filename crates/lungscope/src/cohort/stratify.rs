//! Stratified group assignment: whole patients or sites go to parts, so that each part has its share of each label.

use itertools::Itertools;
use rand::seq::SliceRandom;

use super::split::Subject;
use crate::base::seeds::Seed;
use crate::recipe::tree::Node;

/// Cases that stay together.
struct Unit {
    cases: Vec<usize>,
    /// For each of its labels, its share of the patients with that label.
    label_shares: Vec<(Node, f64)>,
}

impl Unit {
    fn largest_share(&self) -> f64 {
        self.label_shares.iter().map(|(_, share)| *share).fold(0.0, f64::max)
    }
}

/// Gives each subject a part. The parts' sizes are as `shares`, and subjects with the same `unit` stay together.
///
/// It is greedy. Units that hold most of a label go first, each to the part that has least of its labels so far.
pub(super) fn stratify(
    subjects: &[Subject],
    unit: impl Fn(&Subject) -> usize,
    shares: &[f64],
    seed: Seed,
) -> Vec<usize> {
    let patients_by_label = |cases: &[usize]| {
        let patients = cases.iter().map(|&case| (subjects[case].group, subjects[case].label)).unique();
        patients.counts_by(|(_, label)| label)
    };
    let totals = patients_by_label(&(0..subjects.len()).collect_vec());
    let by_unit = (0..subjects.len()).into_group_map_by(|&case| unit(&subjects[case]));
    let units = by_unit.into_iter().sorted().map(|(_, cases)| {
        let counts = patients_by_label(&cases).into_iter().sorted();
        Unit {
            cases,
            label_shares: counts.map(|(label, count)| (label, count as f64 / totals[&label] as f64)).collect(),
        }
    });
    let mut units = units.collect_vec();
    units.shuffle(&mut seed.generator());
    units.sort_by(|a, b| b.largest_share().total_cmp(&a.largest_share()));

    let labels = totals.keys().max().map_or(0, |last| last + 1);
    // Each part's share of each label so far.
    let mut filled = vec![vec![0.0; labels]; shares.len()];
    let mut sizes = vec![0; shares.len()];
    let mut parts = vec![0; subjects.len()];
    for Unit { cases, label_shares } in units {
        // How much the unit adds to the sum of the squared shares. A tie goes to the smaller part.
        let cost = |part: usize| {
            let added = label_shares.iter().map(|&(label, share)| share * (filled[part][label] + share / 2.0));
            (added.sum::<f64>() / shares[part], sizes[part] as f64 / shares[part])
        };
        let part = (0..shares.len()).map(cost).position_min_by(|a, b| a.0.total_cmp(&b.0).then(a.1.total_cmp(&b.1)));
        let part = part.expect("there is at least one part");
        label_shares.iter().for_each(|&(label, share)| filled[part][label] += share);
        sizes[part] += cases.len();
        cases.iter().for_each(|&case| parts[case] = part);
    }
    parts
}
