//! Whether the site predicts the label, and what that does to the metrics.

use std::hash::Hash;

use itertools::Itertools;
use lungscope_report::{Sites, Status, StatusCounts};
use lungscope_stats::{SiteTest, Summary};

use crate::cohort::Case;
use crate::recipe::tree::{Classes, Node};
use crate::results::assessment::INTERVAL_SEED;
use crate::results::patients;

pub(super) const SIGNIFICANT: f64 = 0.05;
/// A smaller fall in AUC at unseen sites is within the noise of most cohorts.
const NOTABLE_FALL: f64 = 0.02;

/// Patients by site and class, and the test, if any case has a site. Each patient counts once at a site.
pub(crate) fn describe<'a>(classes: &Classes, cases: impl Iterator<Item = (&'a Case, Option<Node>)>) -> Option<Sites> {
    let with_site = cases.filter(|(case, _)| !case.site.is_empty());
    tabulate(classes, with_site.filter_map(|(case, label)| Some((case.site.as_str(), case, label?))))
}

/// The same for any grouping of cases, each given after its group's name.
pub(super) fn tabulate<'a, Name: Ord + Hash + ToString>(
    classes: &Classes,
    cases: impl Iterator<Item = (Name, &'a Case, Node)>,
) -> Option<Sites> {
    let labels = cases.map(|(site, case, label)| ((site, case.patient_key()), label)).into_group_map();
    let names = labels.keys().map(|(site, _)| site).unique().sorted().collect_vec();
    let mut patients = vec![vec![0; classes.leaves.len()]; names.len()];
    for ((site, _), labels) in &labels {
        if let Some(class) = patients::label(classes, labels.iter().copied()).and_then(|label| classes.leaf_of(label)) {
            patients[names.partition_point(|name| *name < site)][class] += 1;
        }
    }
    (!names.is_empty()).then(|| Sites {
        names: names.into_iter().map(Name::to_string).collect(),
        classes: classes.names(),
        test: SiteTest::of(&patients, INTERVAL_SEED),
        patients,
        unseen: None,
    })
}

pub(crate) fn cautions(sites: &Sites) -> Vec<String> {
    if let [only] = &sites.names[..] {
        return vec![format!("All cases come from one site, {only}. The metrics may not hold anywhere else.")];
    }
    let predicts = sites.test.iter().filter(|test| test.p_value < SIGNIFICANT).map(|test| {
        format!(
            "Site predicts the label: the site alone is right for {:.0}% of patients, where the commonest class gives \
             {:.0}%. A model can score well here by recognising the hospital.",
            100.0 * test.site_accuracy,
            100.0 * test.commonest_accuracy
        )
    });
    let confounded = sites.classes.iter().enumerate().filter_map(|(class, name)| {
        let site = sites.patients.iter().positions(|patients| patients[class] > 0).exactly_one().ok()?;
        let site = &sites.names[site];
        Some(format!(
            "{name} is confounded with the site: all its patients come from {site}, so the two cannot be told apart."
        ))
    });
    predicts.chain(confounded).collect()
}

/// Says so if the model did notably worse on sites that it had not seen.
pub(crate) fn unseen_site_caution(usual: &Summary, unseen: &Summary, statuses: &StatusCounts) -> Option<String> {
    let usual = usual.macro_auc.value?;
    let unseen = unseen.macro_auc.value?;
    let confident = statuses.counts.iter().find(|(status, _)| *status == Status::Confident)?.1;
    let right = statuses.confident_accuracy.value.map_or(String::new(), |accuracy| {
        format!(", and {:.0}% of its {confident} confident calls were right", 100.0 * accuracy)
    });
    (usual - unseen > NOTABLE_FALL).then(|| {
        format!("On sites that it had not seen, the model's AUC fell from {usual:.2} to {unseen:.2}{right}. Expect that at a new hospital.")
    })
}
