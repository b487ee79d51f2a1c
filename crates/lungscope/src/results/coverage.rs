//! Whether the conformal sets kept their promise.

use itertools::Itertools;
use lungscope_report::{ClassCoverage, ConformalCoverage};
use lungscope_stats::{Conformal, Estimate};

use super::assessment::{INTERVAL_SEED, patient_numbers};
use super::predictions::{Prediction, folds_of};
use crate::base::text::counted;
use crate::heads::methods::percent;
use crate::recipe::tree::Classes;

/// Says which classes have too few patients for the error rate, and what follows from that.
pub(crate) fn cautions(classes: &Classes, conformal: &Conformal) -> Vec<String> {
    let uncalibrated = (0..classes.leaves.len()).filter(|&class| conformal.error_rate_of(class).is_none());
    let uncalibrated = uncalibrated.collect_vec();
    let without_rate = uncalibrated.first().map(|&first| {
        let names = uncalibrated.iter().map(|&class| with_patients(classes, conformal, class)).join(", ");
        let allows_calls = conformal.is_relaxed(first) && classes.leaves.len() - uncalibrated.len() >= 2;
        let consequence = if allows_calls {
            "Calls are made among the other classes and list the classes not ruled out, so a case of such a class may \
             be called as another class"
        } else {
            "That prevents confident calls of other classes"
        };
        format!("The model had too few calibration patients to guarantee any error rate for {names}. {consequence}.")
    });
    higher_error_rates(classes, conformal).into_iter().chain(without_rate).collect()
}

/// Names the classes that are ruled out at a higher error rate than was asked for.
pub(crate) fn higher_error_rates(classes: &Classes, conformal: &Conformal) -> Option<String> {
    let small = (0..classes.leaves.len()).filter(|&class| !conformal.is_guaranteed(class));
    let rate = |class| {
        let rate = conformal.error_rate_of(class)?;
        Some(format!("{:.1}% for {}", 100.0 * rate, with_patients(classes, conformal, class)))
    };
    let rates = small.filter_map(rate).join(", ");
    let asked = percent(conformal.error_rate());
    let needed = Conformal::patients_needed(conformal.error_rate());
    (!rates.is_empty()).then(|| {
        format!(
            "The error rate of calls is {rates}. A rate of {asked} requires {needed} calibration patients per class."
        )
    })
}

fn with_patients(classes: &Classes, conformal: &Conformal, class: usize) -> String {
    format!("{} ({})", classes.names()[class], counted(conformal.classes()[class].patients, "patient"))
}

/// The thresholds of the fold whose smallest class had the fewest patients. Held-out calls are only as safe as those.
pub(crate) fn weakest<'a>(folds: impl Iterator<Item = &'a Conformal>) -> Option<&'a Conformal> {
    folds.min_by_key(|fold| fold.classes().iter().map(|class| class.patients).sorted().collect_vec())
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
        error_rate: conformal.error_rate_of(class),
        covered: Estimate::proportion_over_folds(cases_by_class[class].iter().copied(), folds_of(rows), INTERVAL_SEED),
    };
    ConformalCoverage {
        error_rate: conformal.error_rate(),
        classes: classes.names().into_iter().enumerate().map(class).collect(),
    }
}
