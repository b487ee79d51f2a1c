//! Tests each other column of the sheet, and each property of the files, against the label.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use lungscope_report::{AucScope, CohortReport, Confounder, ConfounderSource};
use lungscope_stats::{Balance, Estimate, SiteTest, holm_p_values};
use rand::seq::IndexedRandom;

use super::sites::{NOTABLE_FALL, SIGNIFICANT};
use super::strata;
use super::variables::{self, Strata, Variable};
use crate::base::error::some_of;
use crate::base::seeds::Seed;
use crate::base::table::key;
use crate::cohort::Case;
use crate::cohort::remarks::PREPARATION;
use crate::input::properties::Value;
use crate::recipe::tree::{Classes, Node};
use crate::results::assessment::INTERVAL_SEED;
use crate::results::cautions::{beats_commonest, with_interval};
use crate::results::predictions::Prediction;

/// The grave confounders beyond these share one caution.
const CAUTIONS: usize = 3;

/// The cases that have a class, and the predictions for those that were tested.
struct Cohort<'a> {
    classes: &'a Classes,
    class_of_case: Vec<usize>,
    /// The cases that the tests count.
    sample: Vec<usize>,
    /// The patients' and the cases' ids, in lower case.
    ids: HashSet<String>,
    rows: &'a [Prediction],
    /// The index of each case, by its row in the table. Ids may repeat in one that is given to `score`.
    places: HashMap<u64, usize>,
    scope: AucScope,
}

/// Adds every variable that can be tested, the most strongly associated first, and cautions for those that are.
pub(super) fn add<'a>(
    report: &mut CohortReport,
    classes: &Classes,
    rows: &[Prediction],
    whole: impl Iterator<Item = (&'a Case, Option<Node>)>,
) {
    let (cases, class_of_case): (Vec<_>, Vec<_>) =
        whole.filter_map(|(case, label)| Some((case, classes.leaf_of(label?)?))).unzip();
    let files = variables::of_files(&cases);
    let mut variables = files.into_iter().chain(variables::of_columns(&cases)).peekable();
    if variables.peek().is_none() {
        return;
    }
    let cohort = Cohort {
        classes,
        sample: one_case_each(&cases, &class_of_case),
        ids: cases.iter().flat_map(|case| [case.patient_key(), case.id.to_lowercase()]).collect(),
        places: cases.iter().map(|case| case.line).zip(0..).collect(),
        class_of_case,
        rows,
        scope: report.auc_scope(),
    };
    let mut file_divisions = HashSet::new();
    let mut confounders = Vec::new();
    for variable in variables.filter(|variable| !cohort.restates_label(variable)) {
        let Some(strata) = variable.strata(&cohort.sample, &cohort.ids) else { continue };
        // The compression and the scanner often follow from the format, and would repeat its caution.
        if variable.source == ConfounderSource::File && !file_divisions.insert(strata::numbered(&strata.of_case)) {
            continue;
        }
        confounders.extend(cohort.test(&variable, &strata));
    }
    let corrected = holm_p_values(&confounders.iter().map(|confounder| confounder.p_value).collect_vec());
    for (confounder, holm_p_value) in confounders.iter_mut().zip(corrected) {
        confounder.holm_p_value = holm_p_value;
        confounder.is_associated = holm_p_value < SIGNIFICANT;
    }
    confounders.sort_by(|a, b| b.is_associated.cmp(&a.is_associated).then(b.cramers_v.total_cmp(&a.cramers_v)));
    report.cautions.extend(cautions(&confounders, report.headline_auc(), cohort.scope));
    report.confounders = confounders;
}

/// One case for each patient and class, since a patient's cases are not independent. It is drawn at random: a sheet
/// may list each patient's cases in the same order, such as by stain.
fn one_case_each(cases: &[&Case], class_of_case: &[usize]) -> Vec<usize> {
    let by_id = (0..cases.len()).sorted_by_key(|&case| &cases[case].id);
    let groups = by_id.into_group_map_by(|&case| (cases[case].patient_key(), class_of_case[case]));
    let draw = |((patient, _), group): (&(String, usize), &Vec<usize>)| {
        group.choose(&mut Seed(INTERVAL_SEED).and(patient).generator()).copied()
    };
    groups.iter().sorted().filter_map(draw).collect()
}

impl Cohort<'_> {
    /// Whether a column's values are all names of labels, as in a second opinion or "tumour" and "normal".
    fn restates_label(&self, variable: &Variable) -> bool {
        let is_label = |value: &Value| matches!(value, Value::Category(text) if self.classes.tree.find(text).is_some());
        variable.source == ConfounderSource::Column && variable.values.iter().flatten().all(is_label)
    }

    /// Nothing unless the patients who have a value are of two classes and in two strata.
    fn test(&self, variable: &Variable, strata: &Strata) -> Option<Confounder> {
        let class_count = self.classes.leaves.len();
        let mut table = vec![vec![0; class_count]; strata.names.len()];
        let mut numbers = vec![Vec::new(); class_count];
        for &case in &self.sample {
            let class = self.class_of_case[case];
            numbers[class].extend(variable.number(case));
            if let Some(stratum) = strata.of_case[case] {
                table[stratum][class] += 1;
            }
        }
        let association = SiteTest::of(&table, INTERVAL_SEED)?;
        let test =
            if strata.are_quantiles { Balance::of_values(&numbers) } else { Balance::of_counts(&table, INTERVAL_SEED) };
        let occupied = strata.names.iter().cloned().zip(table).filter(|(_, counts)| counts.iter().sum::<usize>() > 0);
        let (names, patients) = occupied.unzip();
        Some(Confounder {
            name: variable.name.clone(),
            source: variable.source,
            strata: names,
            classes: self.classes.names(),
            patients,
            cramers_v: association.cramers_v,
            accuracy: association.site_accuracy,
            commonest_accuracy: association.commonest_accuracy,
            p_value: test?.p_value,
            auc_within: self.auc_within(strata),
            ..Confounder::default()
        })
    }

    /// If the site confounds the label, a stratum is one value at one site. Otherwise the site would come back in, and
    /// every variable would seem to leave the model more than the headline does.
    fn auc_within(&self, strata: &Strata) -> Estimate {
        let stratified = strata::stratify(self.classes, self.rows, |row| {
            let site = if self.scope == AucScope::WithinSite { strata::site_of(row)? } else { "" };
            Some((site, strata.of_case[*self.places.get(&row.case.line)?]?))
        });
        if strata::is_matched(&stratified) { stratified.macro_auc(INTERVAL_SEED) } else { Estimate::default() }
    }
}

fn cautions(confounders: &[Confounder], headline: Estimate, scope: AucScope) -> Vec<String> {
    // The preparation has a caution of its own.
    let is_new = |confounder: &&Confounder| !PREPARATION.contains(&key(&confounder.name).as_str());
    // The gravest leaves the model the lowest AUC, or none at all.
    let auc_left = |confounder: &Confounder| confounder.auc_within.value.unwrap_or(0.0);
    let associated = confounders.iter().filter(|confounder| confounder.is_associated).filter(is_new);
    let associated = associated.sorted_by(|a, b| auc_left(a).total_cmp(&auc_left(b)));
    // Sex or a mutation often goes with the diagnosis. A caution for each would crowd out those that matter.
    let is_grave = |confounder: &&Confounder| {
        confounder.source == ConfounderSource::File
            || headline.value.is_none_or(|headline| headline - auc_left(confounder) > NOTABLE_FALL)
    };
    let (grave, slight): (Vec<_>, Vec<_>) = associated.partition(is_grave);
    let mut cautions = grave.iter().take(CAUTIONS).map(|first| caution(first, headline, scope)).collect_vec();
    if grave.len() > CAUTIONS {
        let others = some_of(grave[CAUTIONS..].iter().map(|confounder| &confounder.name));
        cautions.push(format!("The label is also associated with {others}."));
    }
    if let Some((lowest, headline)) = slight.first().zip(headline.value) {
        cautions.push(format!(
            "The label is associated with {}. Within the strata of each, the AUC is at least {:.2}, against \
             {headline:.2} overall.",
            some_of(slight.iter().map(|confounder| &confounder.name)),
            auc_left(lowest)
        ));
    }
    cautions
}

fn caution(confounder: &Confounder, headline: Estimate, scope: AucScope) -> String {
    let Confounder { name, accuracy, commonest_accuracy, holm_p_value, .. } = confounder;
    let subject = match confounder.source {
        ConfounderSource::Column => format!("The column “{name}”"),
        ConfounderSource::File => format!("The {name}"),
    };
    let p_value = if *holm_p_value < 0.001 { "< 0.001".into() } else { format!("= {holm_p_value:.3}") };
    let finding = match beats_commonest(*accuracy, *commonest_accuracy) {
        Some(accuracies) => format!("{subject} predicts the label: alone it is {accuracies}"),
        None => format!("{subject} is associated with the label"),
    };
    let consequence = match (with_interval(confounder.auc_within), headline.value) {
        (Some(within), Some(headline)) => {
            let of_site = if scope == AucScope::WithinSite { " from the same site and" } else { "" };
            format!(
                "Comparing patients{of_site} within its strata, the AUC is {within}, against {headline:.2} overall."
            )
        }
        (None, Some(_)) => {
            "Too few patients of different classes share any of its strata to show that the model has learnt anything \
             else."
                .into()
        }
        (_, None) => "A model can score well here by recognising it.".into(),
    };
    format!("{finding} (corrected p {p_value}). {consequence}")
}
