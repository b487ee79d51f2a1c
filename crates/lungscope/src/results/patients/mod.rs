//! Patients with several cases: their label, their probabilities, and metrics that count each of them once.

pub(crate) mod answer;
pub(crate) mod reports;
pub(crate) mod table;

use itertools::Itertools;

use super::predictions::Prediction;
use crate::base::error::some_of;
use crate::recipe::tree::{Classes, Node};
use crate::validate::decision::Decision;

/// One row for each patient.
pub(crate) struct ByPatient {
    pub rows: Vec<Prediction>,
    /// Lists the patients who were left out because their labels conflict.
    pub caution: Option<String>,
}

/// Nothing if every patient has one case.
pub(crate) fn by_patient(classes: &Classes, rows: &[Prediction]) -> Option<ByPatient> {
    let usable = rows.iter().filter(|row| row.label.is_some() && !row.decision.probabilities.is_empty());
    let patients = usable.into_group_map_by(|row| row.case.cluster_key());
    if patients.values().all(|cases| cases.len() == 1) {
        return None;
    }
    let mut by_patient = Vec::new();
    let mut conflicts = Vec::new();
    for (_, cases) in patients.iter().sorted_by_key(|(patient, _)| *patient) {
        let Some(label) = label(classes, cases.iter().filter_map(|row| row.label)) else {
            conflicts.push(&cases[0].case.patient);
            continue;
        };
        let probabilities =
            merge_probabilities(classes, &cases.iter().map(|row| &row.decision.probabilities[..]).collect_vec());
        let flagged = cases.iter().find(|row| row.decision.screen == Some(true));
        let prediction = flagged.and_then(|row| row.decision.prediction).unwrap_or(classes.predict(&probabilities));
        let decision = Decision { prediction: Some(prediction), probabilities, ..Decision::default() };
        by_patient.push(Prediction { label: Some(label), decision, has_status: false, ..cases[0].clone() });
    }
    let caution = (!conflicts.is_empty()).then(|| {
        format!(
            "These patients have conflicting labels, and are not in the metrics by patient: {}.",
            some_of(conflicts)
        )
    });
    Some(ByPatient { rows: by_patient, caution })
}

/// A patient's label: the tumour's, in its finest form. Nothing if there are two different tumours.
pub(super) fn label(classes: &Classes, labels: impl Iterator<Item = Node>) -> Option<Node> {
    let tree = &classes.tree;
    let (benign, tumours): (Vec<_>, Vec<_>) = labels.partition(|&label| tree.is_benign(label));
    let labels = if tumours.is_empty() { benign } else { tumours };
    labels.iter().copied().find(|&finest| labels.iter().all(|&other| tree.is_within(finest, other)))
}

/// A patient's probabilities. That of benign is the lowest among their cases, so that normal slides cannot outvote a
/// tumour. The tumour classes share the rest in proportion to their means.
fn merge_probabilities(classes: &Classes, cases: &[&[f64]]) -> Vec<f64> {
    let is_benign = |class: &usize| !classes.is_tumour(*class);
    let benign_share = |values: &[f64]| (0..values.len()).filter(is_benign).map(|class| values[class]).sum::<f64>();
    let mean =
        (0..classes.leaves.len()).map(|class| cases.iter().map(|case| case[class]).sum::<f64>() / cases.len() as f64);
    let mean = mean.collect_vec();
    let lowest_benign = cases.iter().map(|case| benign_share(case)).fold(1.0, f64::min);
    let mean_benign = benign_share(&mean);
    if lowest_benign >= mean_benign {
        return mean;
    }
    let rescale = |(class, value): (usize, &f64)| {
        if is_benign(&class) {
            value * lowest_benign / mean_benign
        } else {
            value * (1.0 - lowest_benign) / (1.0 - mean_benign)
        }
    };
    mean.iter().enumerate().map(rescale).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patient_has_the_label_of_their_tumour() {
        let classes = Classes::of_biopsy();
        let of = |names: &[&str]| {
            label(&classes, names.iter().map(|name| classes.tree.find(name).unwrap()))
                .map(|node| classes.tree.name(node))
        };
        assert_eq!(of(&["benign", "NSCLC", "ADC"]), Some("ADC"));
        assert_eq!(of(&["benign", "benign"]), Some("benign"));
        assert_eq!(of(&["ADC", "SCC"]), None);
    }

    #[test]
    fn normal_slides_do_not_outvote_a_tumour() {
        let merged =
            merge_probabilities(&Classes::of_biopsy(), &[&[0.98, 0.01, 0.01], &[0.98, 0.01, 0.01], &[0.1, 0.1, 0.8]]);
        assert_eq!(Classes::of_biopsy().predict(&merged), 2);
        assert!((merged[0] - 0.1).abs() < 1e-12 && (merged.iter().sum::<f64>() - 1.0).abs() < 1e-12);
    }
}
