//! The results for a numeric or survival target, as `train` and `evaluate` both report them.

mod methods;
mod publish;
mod risk_groups;
pub(crate) mod sites;

use std::collections::{BTreeMap, HashMap};

use itertools::{Itertools, izip};
use lungscope_report::{LeftOut, NamedRegression, RegressionReport};
use lungscope_stats::{Estimate, Loss, Predicted};
pub(crate) use methods::describe_methods;
pub(crate) use publish::{publish, write_table};

use super::added_value::{self, Patients};
use super::assessment::{INTERVAL_SEED, patient_numbers};
use super::cautions::{self, with_interval};
use super::predictions::{Prediction, folds_of};
use crate::cohort::Case;
use crate::model::baseline::RegressionBaseline;
use crate::recipe::{Recipe, Target};

/// A column with more values than this gets no metrics by value.
const MOST_SUBGROUPS: usize = 20;

/// A baseline's name, a case and its score.
pub(crate) type BaselineScore<'a> = (String, (&'a Case, f64));

/// Everything that is tested on one set of cases.
pub(crate) struct Tested<'a> {
    pub recipe: &'a Recipe,
    pub loss: Loss,
    pub rows: &'a [Prediction],
    /// From folds that hold out whole sites, if there were any.
    pub unseen_site_rows: &'a [Prediction],
    pub baselines: Vec<BaselineScore<'a>>,
    /// How many cases have a blank target.
    pub blank: usize,
}

/// Each baseline's scores for the `tested` cases, unless most of the `cohort` lack its variable.
///
/// Risks become ranks within the cohort, for the reason given at
/// [`baseline_predictions`](super::one_vs_rest::baseline_predictions).
pub(crate) fn baseline_scores<'a>(
    baselines: &[RegressionBaseline],
    tested: &[&'a Case],
    cohort: &[&Case],
    loss: Loss,
) -> Vec<BaselineScore<'a>> {
    let mut scores = Vec::new();
    for baseline in baselines
        .iter()
        .filter(|baseline| 2 * cohort.iter().filter(|case| baseline.applies_to(case)).count() >= cohort.len())
    {
        let sorted = cohort.iter().map(|case| baseline.score(case)).sorted_by(f64::total_cmp).collect_vec();
        let score = |case: &Case| match loss {
            Loss::Cox => super::one_vs_rest::doubled_mid_rank(baseline.score(case), &sorted),
            _ => baseline.score(case),
        };
        scores.extend(tested.iter().map(|&case| (baseline.name.clone(), (case, score(case)))));
    }
    scores
}

fn scores_of<'a>(rows: impl IntoIterator<Item = &'a Prediction>) -> Vec<(&'a Case, f64)> {
    rows.into_iter().filter_map(|row| Some((&row.case, row.decision.estimate?.value))).collect()
}

impl<'a> Tested<'a> {
    fn patients(&self, scores: &[(&'a Case, f64)]) -> Patients<'a> {
        Patients::of(
            scores.iter().filter_map(|&(case, score)| Some((case, score, case.response?))),
            folds_of(self.rows),
        )
    }

    /// Survival belongs to a patient, and a number to a case. Also gives the case of each row.
    fn predicted(&self, scores: &[(&'a Case, f64)]) -> (Predicted, Vec<&'a Case>) {
        let is_survival = self.loss == Loss::Cox;
        let (cases, scores, responses): (Vec<_>, _, _) = if is_survival {
            let Patients { cases, scores, responses, .. } = self.patients(scores);
            (cases, scores, responses)
        } else {
            scores.iter().filter_map(|&(case, score)| Some((case, score, case.response?))).multiunzip()
        };
        let patients = patient_numbers(cases.iter().copied());
        (Predicted { is_survival, scores, responses, patients, folds: folds_of(self.rows) }, cases)
    }

    fn measure(&self, name: &str, scores: &[(&'a Case, f64)]) -> NamedRegression {
        let (predicted, _) = self.predicted(scores);
        NamedRegression {
            name: name.into(),
            patients: predicted.patients.iter().unique().count(),
            metrics: predicted.metrics(INTERVAL_SEED),
        }
    }

    /// The report, without its headings, facts and methods.
    pub fn assess(&self) -> RegressionReport {
        let scores = scores_of(self.rows);
        let patients = self.patients(&scores);
        let is_survival = self.loss == Loss::Cox;
        let without_estimate = self.rows.iter().filter(|row| row.decision.estimate.is_none());
        let left_out = |row: &Prediction| LeftOut {
            case: row.case.id.clone(),
            reason: row.decision.why_empty.clone().unwrap_or_default(),
        };
        let by_name: HashMap<_, _> = self.baselines.iter().cloned().into_group_map();
        let baseline_names = self.baselines.iter().map(|(name, _)| name).unique();
        let mut report = RegressionReport {
            target: self.recipe.target.as_ref().map(Target::name).unwrap_or_default(),
            cases: scores.len(),
            patients: patients.cases.len(),
            events: is_survival.then(|| patients.responses.iter().filter(|response| !response.is_censored).count()),
            blank_targets: self.blank,
            overall: self.measure("", &scores).metrics,
            interval_coverage: self.interval_coverage(),
            risk_groups: is_survival.then(|| risk_groups::of(&patients, &self.recipe.markers)),
            sites: self.sites(&scores, &patients),
            baselines: baseline_names.map(|name| self.measure(name, &by_name[name])).collect(),
            added_value: added_value::of(&patients, self.loss, &self.recipe.markers),
            subgroups: self.subgroups(),
            statuses: self.rows.iter().counts_by(|row| row.decision.status).into_iter().collect(),
            left_out: without_estimate.map(left_out).collect(),
            synthetic_model: self.recipe.synthetic,
            ..RegressionReport::default()
        };
        if !is_survival {
            report.points = scores.iter().filter_map(|(case, score)| Some([case.response?.value, *score])).collect();
        }
        let confounders = patients.sites().filter(|_| report.sites.as_ref().is_some_and(sites::target_differs));
        let association = patients.coefficient(self.loss, &patients.standard_scores(), &Vec::from_iter(&confounders));
        // A score that runs the wrong way is no finding, however small its two-sided p-value.
        report.p_value = association.map(|test| if test.is_positive { test.p_value } else { 1.0 });
        report.cautions = self.cautions(&report);
        report
    }

    fn interval_coverage(&self) -> Option<Estimate> {
        let covered = self.rows.iter().filter_map(|row| {
            let [low, high] = row.decision.estimate?.interval?;
            Some(((low..=high).contains(&row.case.response?.value), &row.case))
        });
        let (is_covered, cases): (Vec<_>, Vec<_>) = covered.unzip();
        let patients = patient_numbers(cases.into_iter());
        (!patients.is_empty())
            .then(|| Estimate::proportion_over_folds(izip!(is_covered, patients), folds_of(self.rows), INTERVAL_SEED))
    }

    fn subgroups(&self) -> Vec<NamedRegression> {
        let mut columns = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for row in self.rows {
            for (column, value) in row.case.remarks.groups.iter().filter(|(_, value)| !value.is_empty()) {
                columns.entry(column).or_default().entry(value.to_lowercase()).or_default().push(row);
            }
        }
        let columns = columns.into_iter().filter(|(_, groups)| groups.len() <= MOST_SUBGROUPS);
        let groups = columns.flat_map(|(column, groups)| {
            groups.into_iter().map(move |(value, rows)| (format!("{column}: {value}"), scores_of(rows)))
        });
        groups.filter(|(_, scores)| !scores.is_empty()).map(|(name, scores)| self.measure(&name, &scores)).collect()
    }

    fn cautions(&self, report: &RegressionReport) -> Vec<String> {
        let mut found = Vec::new();
        let c_index = report.overall.c_index;
        if c_index.low.is_none_or(|low| low <= 0.5) {
            let measured = with_interval(c_index).unwrap_or_else(|| "undefined".into());
            found.push(format!("The model is not significantly better than chance: its C-index is {measured}."));
        }
        found.extend(sites::cautions(report));
        let unbeaten = report.baselines.iter().filter(|baseline| baseline.metrics.c_index.value >= c_index.low);
        let unbeaten = unbeaten.map(|baseline| &baseline.name).join(", or ");
        if !unbeaten.is_empty() {
            found.push(format!("These results do not show that the model outperforms {unbeaten}."));
        }
        if let Some(coverage) = report.interval_coverage
            && coverage.high < Some(1.0 - self.recipe.trust.error_rate)
        {
            let share = 100.0 * coverage.value.unwrap_or_default();
            found.push(format!(
                "The prediction intervals are too narrow for these patients: they contained only {share:.0}% of the \
                 true values."
            ));
        }
        found.extend(cautions::of_declined(self.rows));
        found
    }
}
