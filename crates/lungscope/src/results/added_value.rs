//! Whether the images say more about a target than the clinical variables and the site do.

use itertools::{Itertools, izip};
use lungscope_report::{AddedValue, Adjustment, CohortReport};
use lungscope_stats::{Coefficient, Loss, Response};

use super::predictions::{Prediction, folds_of};
use crate::cohort::Case;
use crate::heads::methods::listed;
use crate::heads::shared::fusion::Fusion;
use crate::heads::shared::scaling::mean_and_variance;
use crate::model::baseline::inputs;
use crate::recipe::tree::Classes;
use crate::recipe::{Marker, Recipe};

pub(super) const SIGNIFICANCE: f64 = 0.05;
/// Smaller sites are joined, as each would cost a coefficient.
const SMALLEST_SITE: usize = 10;
pub(super) const SITE: &str = "site";

/// One row for each patient.
pub(super) struct Patients<'a> {
    /// The first case of each.
    pub cases: Vec<&'a Case>,
    /// The means over their cases.
    pub scores: Vec<f64>,
    pub responses: Vec<Response>,
    pub folds: usize,
}

impl<'a> Patients<'a> {
    /// From cases with their scores and responses. Copies of one image under two ids count as one patient.
    pub fn of(cases: impl Iterator<Item = (&'a Case, f64, Response)>, folds: usize) -> Self {
        let mut patients = Self { cases: Vec::new(), scores: Vec::new(), responses: Vec::new(), folds };
        let groups = cases.into_group_map_by(|(case, ..)| case.cluster_key()).into_values();
        for cases in groups.sorted_by_key(|cases| cases[0].0.line) {
            let (first, _, response) = cases[0];
            let is_shared = cases.iter().all(|(.., other)| *other == response);
            let value = if is_shared {
                response.value
            } else {
                mean_and_variance(cases.iter().map(|(.., other)| other.value)).0
            };
            patients.cases.push(first);
            patients.scores.push(mean_and_variance(cases.iter().map(|(_, score, _)| *score)).0);
            patients.responses.push(Response { value, ..response });
        }
        patients
    }

    /// The coefficient of `column` in a regression with these `covariates`.
    pub fn coefficient(&self, loss: Loss, column: &[f64], covariates: &[&Covariates]) -> Option<Coefficient> {
        let row = |(patient, &value): (usize, &f64)| {
            [value].into_iter().chain(covariates.iter().flat_map(|group| group.rows[patient].iter().copied())).collect()
        };
        Coefficient::of_first_column(
            loss,
            &column.iter().enumerate().map(row).collect_vec(),
            &self.responses,
            self.folds,
        )
    }

    /// The scores in standard deviations.
    pub fn standard_scores(&self) -> Vec<f64> {
        let (mean, variance) = mean_and_variance(self.scores.iter().copied());
        self.scores.iter().map(|score| (score - mean) / variance.sqrt().max(f64::MIN_POSITIVE)).collect()
    }

    /// Those of `markers` that vary. A blank counts as the mean.
    pub fn clinical(&self, markers: &[Marker]) -> Option<Covariates> {
        let values = self.cases.iter().map(|case| &case.markers).collect_vec();
        let fusion = Fusion::fit(markers.iter().enumerate(), &values, 1.0);
        let names = fusion.markers().dedup().map(|marker| markers[marker].name.clone()).collect_vec();
        (!names.is_empty())
            .then(|| Covariates { names, rows: values.iter().map(|values| inputs(&fusion, values)).collect() })
    }

    /// An indicator for each site, if there are several.
    pub fn sites(&self) -> Option<Covariates> {
        let sizes = self.cases.iter().counts_by(|case| &case.site);
        let large =
            sizes.iter().filter(|(_, size)| **size >= SMALLEST_SITE).map(|(site, _)| *site).sorted().collect_vec();
        let rows = self.cases.iter().map(|case| large.iter().map(|&site| f64::from(*site == case.site)).collect());
        (sizes.len() > 1 && !large.is_empty()).then(|| Covariates { names: vec![SITE.into()], rows: rows.collect() })
    }
}

/// Variables to adjust for, with a row for each patient.
pub(super) struct Covariates {
    names: Vec<String>,
    rows: Vec<Vec<f64>>,
}

/// The score's effect alone, with the clinical variables, and with the site too. The last of these decides.
pub(super) fn of(patients: &Patients, loss: Loss, markers: &[Marker]) -> AddedValue {
    let clinical = patients.clinical(markers);
    let sites = patients.sites();
    let covariates = clinical.iter().chain(&sites).collect_vec();
    let scores = patients.standard_scores();
    let adjustment = |count: usize| {
        let names = covariates[..count].iter().flat_map(|group| &group.names);
        let adjusted_for = if count == 0 { "nothing".into() } else { listed(names) };
        Some(Adjustment { adjusted_for, coefficient: patients.coefficient(loss, &scores, &covariates[..count])? })
    };
    let adjustments = (0..=covariates.len()).map_while(adjustment).collect_vec();
    let mut conclusion = match &adjustments[..] {
        [_, .., Adjustment { adjusted_for, coefficient }] => {
            let p =
                if coefficient.p_value < 0.001 { "< 0.001".into() } else { format!("= {:.3}", coefficient.p_value) };
            let finding = if coefficient.is_positive && coefficient.p_value < SIGNIFICANCE {
                "add"
            } else {
                "do not add significant"
            };
            format!("The images {finding} information beyond {adjusted_for} (p {p}).")
        }
        _ if covariates.is_empty() => String::new(),
        _ => "There are too few patients to tell whether the images add anything.".into(),
    };
    if clinical.is_none() {
        conclusion += " No clinical variable was given to compare with; name some in clinical.baselines.";
    }
    let effect = match loss {
        Loss::Squared => "Change in the target",
        Loss::Logistic => "Odds ratio",
        Loss::Cox => "Hazard ratio",
    };
    AddedValue { effect: effect.into(), adjustments, conclusion: conclusion.trim().into() }
}

/// For a `--label` target, adds the test of its rarest class against the rest, and the count of `blank` cases.
pub(crate) fn add_to(report: &mut CohortReport, recipe: &Recipe, classes: &Classes, rows: &[Prediction], blank: usize) {
    if recipe.target.is_none() {
        return;
    }
    let scored = rows.iter().filter_map(|row| Some((row, row.outcome(classes)?.0))).collect_vec();
    let sizes = scored.iter().counts_by(|(_, truth)| *truth);
    let class = sizes.into_iter().min_by_key(|&(class, size)| (size, class)).map_or(0, |(class, _)| class);
    let log_odds = scored
        .iter()
        .map(|(row, _)| row.decision.probabilities[class].clamp(1e-6, 1.0 - 1e-6))
        .map(|p| (p / (1.0 - p)).ln());
    let cases = izip!(&scored, log_odds)
        .map(|((row, truth), score)| (&row.case, score, Response::observed(f64::from(*truth == class))));
    let mut added = of(&Patients::of(cases, folds_of(rows)), Loss::Logistic, &recipe.markers);
    added.effect += &format!(" of {}", classes.names()[class]);
    report.added_value = Some(added);
    report.blank_targets = Some(blank);
    report.facts.push(("Cases with a blank target".into(), blank.to_string()));
}
