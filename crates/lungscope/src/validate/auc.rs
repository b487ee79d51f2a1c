//! The macro AUC without an interval, for comparing many trainings.

use itertools::{Either, Itertools};
use lungscope_stats::RankSum;

use crate::recipe::tree::{Classes, Node};

/// From each case's label and class probabilities. Nothing unless two classes have a case.
pub(crate) fn macro_auc<'a>(cases: impl Iterator<Item = (Node, &'a [f64])>, classes: &Classes) -> Option<f64> {
    let cases = cases.filter_map(|(label, probabilities)| Some((classes.leaf_of(label)?, probabilities))).collect_vec();
    let auc_of = |class: usize| {
        let (positives, negatives): (Vec<_>, Vec<_>) = cases.iter().partition_map(|(truth, probabilities)| {
            if *truth == class { Either::Left(probabilities[class]) } else { Either::Right(probabilities[class]) }
        });
        RankSum::of(&positives, &negatives).map(|test| test.auc)
    };
    let aucs = (0..classes.leaves.len()).filter_map(auc_of).collect_vec();
    (!aucs.is_empty()).then(|| aucs.iter().sum::<f64>() / aucs.len() as f64)
}
