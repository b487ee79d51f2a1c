//! Who was in a cohort: its size and its clinical values by split and class, and whether the splits are alike.

use itertools::Itertools;
use lungscope_report::{ClinicalGroup, CohortReport, SplitCount};
use lungscope_stats::{Balance, Quartiles};

use super::assessment::INTERVAL_SEED;
use crate::cohort::Case;
use crate::cohort::split::{Partition, SplitAssignment};
use crate::recipe::tree::{LabelTree, Node};
use crate::recipe::{Marker, MarkerKind};

/// One case, as the tables of the cohort count it.
pub(crate) struct CohortCase<'a> {
    pub case: &'a Case,
    pub split: SplitAssignment,
    pub label: Node,
    pub tiles: usize,
}

/// Adds the size of each class in each split, its clinical values, and tests of whether the splits differ in those.
pub(crate) fn add_to(report: &mut CohortReport, cases: &[CohortCase], tree: &LabelTree, markers: &[Marker]) {
    let is_measured = |(index, _): &(usize, _)| cases.iter().any(|listed| listed.case.markers[*index].is_some());
    let markers = markers.iter().enumerate().filter(is_measured).collect_vec();
    let groups = cases.iter().into_group_map_by(|listed| (listed.split, listed.label));
    let splits = groups.keys().map(|(split, _)| *split).sorted().dedup().collect_vec();
    let labels = groups.keys().map(|(_, label)| *label).sorted().dedup().collect_vec();
    for (&split, &label) in splits.iter().cartesian_product(&labels) {
        let cases = groups.get(&(split, label)).map_or(&[][..], Vec::as_slice);
        let split_name = heading(split);
        let class = tree.name(label);
        report.splits.push(SplitCount {
            split: split_name.clone(),
            class: class.into(),
            patients: cases.iter().map(|listed| listed.case.patient_key()).unique().count(),
            cases: cases.len(),
            tiles: Some(cases.iter().map(|listed| listed.tiles).sum()),
        });
        for &(index, marker) in &markers {
            let values = values(cases.iter().copied(), index);
            report.clinical.push(ClinicalGroup {
                variable: marker.heading(),
                split: split_name.clone(),
                class: class.into(),
                quartiles: if marker.kind == MarkerKind::Category { None } else { Quartiles::of(&values) },
                counts: marker.values.iter().cloned().zip(counts(&values, marker)).collect(),
            });
        }
    }
    for (index, marker) in markers {
        let by_split = splits.iter().map(|&split| values(cases.iter().filter(|listed| listed.split == split), index));
        let balance = match marker.kind {
            MarkerKind::Category => {
                Balance::of_counts(&by_split.map(|values| counts(&values, marker)).collect_vec(), INTERVAL_SEED)
            }
            _ => Balance::of_values(&by_split.collect_vec()),
        };
        report.balance.extend(balance.map(|balance| (marker.heading(), balance)));
    }
}

/// One value for each patient who has the marker with this index.
fn values<'a>(cases: impl Iterator<Item = &'a CohortCase<'a>>, marker: usize) -> Vec<f64> {
    let measured = cases.filter_map(|listed| Some((listed.case, listed.case.markers[marker]?)));
    measured.unique_by(|(case, _)| case.patient_key()).map(|(_, value)| value).collect()
}

/// How many have each of a category's values.
fn counts(values: &[f64], marker: &Marker) -> Vec<usize> {
    (0..marker.values.len())
        .map(|category| values.iter().filter(|&&value| value as usize == category).count())
        .collect()
}

pub(super) fn heading(split: SplitAssignment) -> String {
    match split {
        SplitAssignment::Fold(fold) => format!("Fold {fold}"),
        SplitAssignment::Partition(Partition::Train) => "Training".into(),
        SplitAssignment::Partition(Partition::Validation) => "Validation".into(),
        SplitAssignment::Partition(Partition::Test) => "Test".into(),
    }
}
