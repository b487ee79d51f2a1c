//! Whether the conformal sets kept their promise.

use itertools::Itertools;
use lungscope_report::{ClassCoverage, ConformalCoverage};
use lungscope_stats::{Conformal, Estimate};

use super::assessment::{INTERVAL_SEED, patient_numbers};
use super::predictions::{Prediction, folds_of};
use crate::base::text::counted;
use crate::recipe::tree::Classes;

/// Says which classes have too few patients for their guarantee.
pub(crate) fn unguaranteed(classes: &Classes, conformal: &Conformal) -> Option<String> {
    let names = classes.names().into_iter().zip(conformal.classes()).enumerate();
    let few = names.filter(|(class, _)| !conformal.is_guaranteed(*class));
    let few =
        few.map(|(_, (name, threshold))| format!("{name} ({})", counted(threshold.patients, "patient"))).join(", ");
    let rate = 100.0 * conformal.error_rate();
    let needed = Conformal::patients_needed(conformal.error_rate());
    (!few.is_empty()).then(|| {
        format!("The model never rules out {few}, so it gives no confident call of another class. At an error rate of {rate}%, that takes {needed} calibration patients of the class.")
    })
}

/// How often each class's answered cases had a call that held their class, or one that ruled nothing out.
///
/// A declined case has no prediction set. Counted as covered, it would give a model that declines everything 100%.
pub(crate) fn coverage(classes: &Classes, rows: &[Prediction], conformal: &Conformal) -> ConformalCoverage {
    // For each class, whether each of its cases was covered, with the case's patient.
    let mut cases_by_class = vec![Vec::new(); classes.leaves.len()];
    for (row, patient) in rows.iter().zip(patient_numbers(rows.iter().map(|row| &row.case))) {
        if let Some((class, _)) = row.outcome(classes)
            && !row.decision.is_declined()
        {
            let is_covered = row.decision.call.is_none_or(|call| classes.tree.is_within(classes.leaves[class], call));
            cases_by_class[class].push((is_covered, patient));
        }
    }
    let class = |(class, name): (usize, String)| ClassCoverage {
        name,
        patients: conformal.classes()[class].patients,
        guaranteed: conformal.is_guaranteed(class),
        covered: Estimate::proportion_over_folds(cases_by_class[class].iter().copied(), folds_of(rows), INTERVAL_SEED),
    };
    ConformalCoverage {
        error_rate: conformal.error_rate(),
        classes: classes.names().into_iter().enumerate().map(class).collect(),
    }
}
