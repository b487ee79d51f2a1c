//! Predictions divided into strata, such as their sites.

use std::collections::HashMap;
use std::hash::Hash;

use itertools::Itertools;
use lungscope_stats::Stratified;

use crate::recipe::tree::Classes;
use crate::results::assessment::outcomes;
use crate::results::predictions::Prediction;

/// The outcomes of the `rows` that have a stratum.
pub(crate) fn stratify<'a, Stratum: Eq + Hash>(
    classes: &Classes,
    rows: impl IntoIterator<Item = &'a Prediction>,
    stratum_of: impl Fn(&'a Prediction) -> Option<Stratum>,
) -> Stratified {
    let scored = rows.into_iter().filter(|row| row.outcome(classes).is_some());
    let (rows, strata): (Vec<_>, Vec<_>) = scored.filter_map(|row| Some((row, stratum_of(row)?))).unzip();
    Stratified { outcomes: outcomes(classes, rows), strata: numbered(strata) }
}

/// The outcomes of the `rows` that have a site. Nothing says that two cases without one come from the same place.
pub(crate) fn by_site<'a>(classes: &Classes, rows: impl IntoIterator<Item = &'a Prediction>) -> Stratified {
    stratify(classes, rows, site_of)
}

pub(crate) fn site_of(row: &Prediction) -> Option<&str> {
    Some(row.case.site.as_str()).filter(|site| !site.is_empty())
}

/// Numbers the different values in the order of first mention.
pub(crate) fn numbered<Value: Eq + Hash>(values: impl IntoIterator<Item = Value>) -> Vec<usize> {
    let mut numbers = HashMap::new();
    let number = |value| {
        let next = numbers.len();
        *numbers.entry(value).or_insert(next)
    };
    values.into_iter().map(number).collect()
}

/// Whether any stratum has several classes.
pub(crate) fn has_pairs(stratified: &Stratified) -> bool {
    !stratified.strata.iter().zip(&stratified.outcomes.truth).unique().map(|(stratum, _)| stratum).all_unique()
}

/// Whether every two classes share enough strata for the stratified AUC to stand in for the pooled one.
pub(crate) fn is_matched(stratified: &Stratified) -> bool {
    has_pairs(stratified) && stratified.unmatched_classes().is_empty()
}
