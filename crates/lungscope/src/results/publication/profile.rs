//! A cohort's characteristics, as totals.

use itertools::Itertools;
use lungscope_report::{CohortProfile, Distribution, Variable};
use lungscope_stats::Quartiles;

use crate::base::table::key;
use crate::cohort::Case;
use crate::heads::shared::fusion::LOWEST_MARKER;
use crate::recipe::tree::LabelTree;
use crate::recipe::{Marker, MarkerKind};

/// A column with more values would fill the table, and may be an identifier.
const MOST_CATEGORIES: usize = 20;

pub(crate) fn of(cases: &[&Case], tree: &LabelTree, markers: &[Marker]) -> CohortProfile {
    let sites = cases.iter().map(|case| case.site.as_str()).collect_vec();
    let mut variables = vec![labels(cases, tree)];
    variables.extend(column("Site", &sites));
    let headers = cases.iter().flat_map(|case| &case.remarks.groups).map(|(header, _)| header);
    for header in headers.unique_by(|header| key(header)).filter(|header| key(header) != "label") {
        let is_marker = markers.iter().flat_map(Marker::keys).contains(&key(header));
        let is_repeated = is_marker || variables.iter().any(|variable| key(&variable.name) == key(header));
        if !is_repeated {
            variables.extend(column(header, &cases.iter().map(|case| cell(case, header)).collect_vec()));
        }
    }
    let patients = cases.iter().map(|case| case.patient_key()).unique().count();
    variables.extend(markers.iter().enumerate().filter_map(|(index, marker)| clinical(cases, patients, index, marker)));
    CohortProfile {
        cases: cases.len(),
        patients,
        sites: sites.iter().filter(|site| !site.is_empty()).unique().count(),
        variables,
    }
}

fn cell<'a>(case: &'a Case, header: &str) -> &'a str {
    case.remarks.groups.iter().find(|(name, _)| key(name) == key(header)).map_or("", |(_, value)| value)
}

/// In the order of the label tree, and then any that it lacks.
fn labels(cases: &[&Case], tree: &LabelTree) -> Variable {
    let names = cases.iter().map(|case| match tree.find(&case.label) {
        Some(label) => (label, tree.name(label)),
        None => (usize::MAX, case.label.as_str()),
    });
    let counts = names.sorted().dedup_with_count().map(|(count, (_, name))| (name.into(), count));
    Variable {
        name: "Label".into(),
        is_by_patient: false,
        distribution: Distribution::Categories(counts.collect()),
        missing: 0,
    }
}

/// From each case's cell, which is empty if unknown. Nothing if all are, or if there are too many values.
fn column(name: &str, cells: &[&str]) -> Option<Variable> {
    let known = cells.iter().filter(|cell| !cell.is_empty()).sorted_by_key(|cell| (cell.to_lowercase(), **cell));
    let counts = known.dedup_by_with_count(|a, b| a.to_lowercase() == b.to_lowercase());
    let counts = counts.map(|(count, value)| (value.to_string(), count)).collect_vec();
    (1..=MOST_CATEGORIES).contains(&counts.len()).then(|| Variable {
        name: name.into(),
        is_by_patient: false,
        distribution: Distribution::Categories(counts),
        missing: cells.iter().filter(|cell| cell.is_empty()).count(),
    })
}

/// Each patient counts once, with their first value. Nothing if no patient has one.
fn clinical(cases: &[&Case], patients: usize, index: usize, marker: &Marker) -> Option<Variable> {
    let measured = cases.iter().filter_map(|case| Some((case.patient_key(), case.markers[index]?)));
    let values = measured.unique_by(|(patient, _)| patient.clone()).map(|(_, value)| value).collect_vec();
    let quartiles = Quartiles::of(&values)?;
    let distribution = match marker.kind {
        MarkerKind::Category => {
            let count = |name: &str| values.iter().filter(|&&value| marker.category(value) == Some(name)).count();
            Distribution::Categories(marker.values.iter().map(|name| (name.clone(), count(name))).collect())
        }
        MarkerKind::Number => numbers(quartiles, &values),
        // Concentrations are skewed, and a few high ones would decide their mean.
        MarkerKind::Serum => {
            numbers(quartiles, &values.iter().map(|value| value.max(LOWEST_MARKER).ln()).collect_vec())
        }
    };
    Some(Variable { name: marker.heading(), is_by_patient: true, distribution, missing: patients - values.len() })
}

fn numbers(quartiles: Quartiles, values: &[f64]) -> Distribution {
    let count = values.len() as f64;
    let mean = values.iter().sum::<f64>() / count;
    let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
    Distribution::Numbers { quartiles, mean, variance: (values.len() > 1).then(|| squares / (count - 1.0)) }
}
