//! Who was in a cohort: its size and its markers, by split and class.

use itertools::Itertools;
use lungscope_report::{ClinicalGroup, CohortReport, SplitCount};
use lungscope_stats::Quartiles;

use crate::cohort::Case;
use crate::cohort::split::{Place, Side};
use crate::recipe::Marker;
use crate::recipe::tree::{LabelTree, Node};

pub(crate) struct Entry<'a> {
    pub case: &'a Case,
    pub place: Place,
    pub label: Node,
    pub tiles: usize,
}

pub(crate) fn add_to(report: &mut CohortReport, entries: &[Entry], tree: &LabelTree, markers: &[Marker]) {
    let groups = entries.iter().into_group_map_by(|entry| (entry.place, entry.label));
    let (places, labels): (Vec<_>, Vec<_>) = groups.keys().copied().unzip();
    let cells =
        places.into_iter().sorted().dedup().cartesian_product(labels.into_iter().sorted().dedup().collect_vec());
    for (place, label) in cells {
        let entries = groups.get(&(place, label)).map_or(&[][..], Vec::as_slice);
        let (split, class) = (heading(place), tree.name(label));
        report.splits.push(SplitCount {
            split: split.clone(),
            class: class.into(),
            patients: entries.iter().map(|entry| entry.case.patient_key()).unique().count(),
            cases: entries.len(),
            tiles: Some(entries.iter().map(|entry| entry.tiles).sum()),
        });
        for (at, marker) in markers.iter().enumerate() {
            let measured = entries.iter().filter_map(|entry| Some((entry.case.patient_key(), entry.case.markers[at]?)));
            let values = measured.unique_by(|(patient, _)| patient.clone()).map(|(_, value)| value).collect_vec();
            report.clinical.push(ClinicalGroup {
                variable: format!("{} ({})", marker.name, marker.unit),
                split: split.clone(),
                class: class.into(),
                quartiles: Quartiles::of(&values),
                counts: Vec::new(),
            });
        }
    }
    let measured = report.clinical.iter().filter(|group| group.quartiles.is_some());
    let measured = measured.map(|group| group.variable.clone()).unique().collect_vec();
    report.clinical.retain(|group| measured.contains(&group.variable));
}

fn heading(place: Place) -> String {
    match place {
        Place::Fold(fold) => format!("Fold {fold}"),
        Place::Side(Side::Train) => "Training".into(),
        Place::Side(Side::Validation) => "Validation".into(),
        Place::Side(Side::Test) => "Test".into(),
    }
}
