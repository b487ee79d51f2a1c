//! Whether the site predicts the label, and what that does to the metrics.

use std::hash::Hash;

use itertools::Itertools;
use lungscope_report::{AucScope, SiteMetrics, Sites};
use lungscope_stats::{Estimate, SiteTest, Summary};

use super::strata;
use crate::base::error::some_of;
use crate::cohort::Case;
use crate::recipe::tree::{Classes, Node};
use crate::results::assessment::{INTERVAL_SEED, overall};
use crate::results::cautions::{beats_commonest, with_interval};
use crate::results::patients;
use crate::results::predictions::Prediction;

pub(super) const SIGNIFICANT: f64 = 0.05;
/// A smaller fall in AUC is within the noise of most cohorts.
pub(crate) const NOTABLE_FALL: f64 = 0.02;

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
        ..Sites::default()
    })
}

/// Whether the mix of labels differs between the sites by more than chance.
pub(crate) fn predicts_label(sites: &Sites) -> bool {
    sites.test.is_some_and(|test| test.p_value < SIGNIFICANT)
}

/// Adds the metrics of `rows` within sites and at each, and decides which AUC is the headline.
pub(super) fn add_within(sites: &mut Sites, classes: &Classes, rows: &[Prediction]) {
    let stratified = strata::by_site(classes, rows);
    sites.by_site = each_site(classes, rows);
    sites.within = strata::has_pairs(&stratified).then(|| stratified.summary(INTERVAL_SEED));
    let names = |pair: [usize; 2]| pair.map(|class| sites.classes[class].clone());
    sites.unmatched_classes = stratified.unmatched_classes().into_iter().map(names).collect();
    let has_auc = sites.within.as_ref().is_some_and(|within| within.macro_auc.value.is_some());
    // A cohort with one patient at each site passes the site test, which has nothing to go on.
    let is_never_compared = sites.within.is_none() && !sites.unmatched_classes.is_empty();
    sites.scope = if predicts_label(sites) && has_auc && sites.unmatched_classes.is_empty() {
        AucScope::WithinSite
    } else if predicts_label(sites) || is_never_compared {
        AucScope::PooledOverSites
    } else {
        AucScope::AllCases
    };
}

/// The main metrics of each site's `rows`, in order of name.
pub(crate) fn each_site(classes: &Classes, rows: &[Prediction]) -> Vec<SiteMetrics> {
    let scored = rows.iter().filter(|row| row.outcome(classes).is_some());
    let by_site = scored.filter_map(|row| Some((strata::site_of(row)?, row))).into_group_map();
    let metrics = |(name, rows): (&str, Vec<&Prediction>)| {
        let Summary { cases, patients, accuracy, balanced_accuracy, macro_auc, .. } = overall(classes, rows);
        SiteMetrics { name: name.into(), cases, patients, accuracy, balanced_accuracy, macro_auc }
    };
    by_site.into_iter().sorted_by_key(|(name, _)| *name).map(metrics).collect()
}

/// `pooled` is the macro AUC of all cases.
pub(super) fn cautions(sites: &Sites, pooled: Estimate) -> Vec<String> {
    if let [only] = &sites.names[..] {
        return vec![format!("All cases come from one site, {only}. The metrics may not hold anywhere else.")];
    }
    let sentences = [association(sites), consequence(sites, pooled)].into_iter().flatten().join(" ");
    let from_one_site = sites.classes.iter().enumerate().filter_map(|(class, name)| {
        let site = sites.patients.iter().positions(|patients| patients[class] > 0).exactly_one().ok()?;
        let is_alone = sites.patients[site].iter().sum::<usize>() == sites.patients[site][class];
        let site = &sites.names[site];
        let outcome = if is_alone {
            "the effects of class and site cannot be separated"
        } else {
            "its detection at other sites is untested"
        };
        Some(format!("{name} is confounded with the site: all its patients come from {site}, so {outcome}."))
    });
    Some(sentences).filter(|sentences| !sentences.is_empty()).into_iter().chain(from_one_site).collect()
}

/// The mix of labels can differ between sites that all have the same commonest class. The site alone is then no more
/// accurate than that class, though it still raises an AUC.
fn association(sites: &Sites) -> Option<String> {
    let test = sites.test.filter(|test| test.p_value < SIGNIFICANT)?;
    Some(match beats_commonest(test.site_accuracy, test.commonest_accuracy) {
        Some(accuracies) => format!("Site predicts the label: the site alone is {accuracies}."),
        None => format!(
            "The class distribution differs between sites: Cramér’s V is {:.2}, where chance would give {:.2}.",
            test.cramers_v, test.chance_v
        ),
    })
}

/// What the sites mean for the metrics.
fn consequence(sites: &Sites, pooled: Estimate) -> Option<String> {
    const RISK: &str = "A model can score well here by recognising the hospital.";
    let within = sites.within.as_ref().map(|within| with_interval(within.macro_auc));
    Some(match (sites.scope, within) {
        (AucScope::AllCases, _) => return None,
        (AucScope::WithinSite, within) => format!(
            "{RISK} The within-site AUC is {}; pooled over sites it is {:.2}. Accuracy and the other metrics are \
             pooled.",
            within.flatten()?,
            pooled.value?
        ),
        (AucScope::PooledOverSites, None) => {
            format!("{RISK} Every site has one class among the cases tested, so the results are pooled over sites.")
        }
        (AucScope::PooledOverSites, Some(None)) => format!("{RISK} The results are pooled over sites."),
        (AucScope::PooledOverSites, Some(Some(within))) => {
            let pairs = some_of(sites.unmatched_classes.iter().map(|[first, second]| format!("{first} with {second}")));
            format!(
                "{RISK} Too few patients share a site to compare {pairs}, so the results are pooled over sites. The \
                 pairs that do share one give an AUC of {within}."
            )
        }
    })
}
