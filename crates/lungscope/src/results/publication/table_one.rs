//! Table 1: one cohort's characteristics, or two cohorts' side by side.

use itertools::Itertools;
use lungscope_report::{CohortProfile, Distribution, TableOne, TableOneCell, TableOneRow, Variable};

use crate::base::table::key;

/// Each cohort comes with its heading.
pub(crate) fn of(cohorts: &[(&str, &CohortProfile)]) -> TableOne {
    let profiles = cohorts.iter().map(|(_, profile)| *profile).collect_vec();
    let mut rows = vec![
        total("Patients", profiles.iter().map(|profile| profile.patients)),
        total("Cases", profiles.iter().map(|profile| profile.cases)),
    ];
    if profiles.iter().any(|profile| profile.sites > 0) {
        rows.push(total("Sites", profiles.iter().map(|profile| profile.sites)));
    }
    let identity = |variable: &Variable| (key(&variable.name), variable.is_by_patient);
    for variable in profiles.iter().flat_map(|profile| &profile.variables).unique_by(|variable| identity(variable)) {
        let same = |other: &&Variable| identity(other) == identity(variable);
        let in_cohorts = profiles.iter().map(|profile| profile.variables.iter().find(same)).collect_vec();
        rows.extend(rows_of(variable, &in_cohorts));
    }
    TableOne { cohorts: cohorts.iter().map(|(heading, _)| (*heading).into()).collect(), rows }
}

/// A count of zero means that the cohort does not record it.
fn total(name: &str, counts: impl Iterator<Item = usize>) -> TableOneRow {
    let cells = counts.map(|count| (count > 0).then(|| TableOneCell { count, ..TableOneCell::default() }));
    row(name, "", cells.collect(), None)
}

fn row(variable: &str, category: &str, cells: Vec<Option<TableOneCell>>, difference: Option<f64>) -> TableOneRow {
    TableOneRow { variable: variable.into(), category: category.into(), cells, standardised_difference: difference }
}

/// `in_cohorts` has the same variable in each cohort that records it.
fn rows_of(variable: &Variable, in_cohorts: &[Option<&Variable>]) -> Vec<TableOneRow> {
    let unit = if variable.is_by_patient { "patients" } else { "cases" };
    let cells = |cell: &dyn Fn(&Variable) -> TableOneCell| in_cohorts.iter().map(|found| found.map(cell)).collect_vec();
    let mut rows = Vec::new();
    let heading = match variable.distribution {
        Distribution::Categories(_) => format!("{}, {unit} (%)", variable.name),
        Distribution::Numbers { .. } => format!("{}, median (quartiles)", variable.name),
    };
    if let Distribution::Numbers { .. } = variable.distribution {
        let moments = in_cohorts.iter().map(|found| moments((*found)?));
        rows.push(row(&heading, "", cells(&measurement), standardised_difference(moments)));
    }
    let names = in_cohorts.iter().flatten().flat_map(|found| categories(found)).map(|(name, _)| name);
    for name in names.unique_by(|name| name.to_lowercase()) {
        let cells = cells(&|found| category(found, name));
        let moments = cells.iter().map(|cell| (*cell)?.share.map(|share| (share, share * (1.0 - share))));
        let difference = standardised_difference(moments);
        rows.push(row(&heading, name, cells, difference));
    }
    if in_cohorts.iter().flatten().any(|found| found.missing > 0) {
        rows.push(row(&heading, "Missing", cells(&missing), None));
    }
    rows
}

fn categories(variable: &Variable) -> &[(String, usize)] {
    match &variable.distribution {
        Distribution::Categories(counts) => counts,
        Distribution::Numbers { .. } => &[],
    }
}

fn known(variable: &Variable) -> usize {
    match &variable.distribution {
        Distribution::Categories(counts) => counts.iter().map(|(_, count)| count).sum(),
        Distribution::Numbers { quartiles, .. } => quartiles.count,
    }
}

fn share_of(count: usize, whole: usize) -> TableOneCell {
    TableOneCell { count, share: (whole > 0).then(|| count as f64 / whole as f64), quartiles: None }
}

fn category(variable: &Variable, name: &str) -> TableOneCell {
    let matching = categories(variable).iter().filter(|(other, _)| other.to_lowercase() == name.to_lowercase());
    share_of(matching.map(|(_, count)| count).sum(), known(variable))
}

fn missing(variable: &Variable) -> TableOneCell {
    share_of(variable.missing, variable.missing + known(variable))
}

fn measurement(variable: &Variable) -> TableOneCell {
    let quartiles = match variable.distribution {
        Distribution::Numbers { quartiles, .. } => Some(quartiles),
        Distribution::Categories(_) => None,
    };
    TableOneCell { count: known(variable), share: None, quartiles }
}

/// The mean and the variance of a measurement.
fn moments(variable: &Variable) -> Option<(f64, f64)> {
    match variable.distribution {
        Distribution::Numbers { mean, variance, .. } => Some((mean, variance?)),
        Distribution::Categories(_) => None,
    }
}

/// The difference of the means over the root of the mean variance, from two cohorts' means and variances. Nothing if
/// neither varies.
fn standardised_difference(moments: impl Iterator<Item = Option<(f64, f64)>>) -> Option<f64> {
    let (first, second) = moments.collect_tuple()?;
    let (first_mean, first_variance) = first?;
    let (second_mean, second_variance) = second?;
    let variance = (first_variance + second_variance) / 2.0;
    (variance > 1e-20).then(|| (second_mean - first_mean) / variance.sqrt())
}
