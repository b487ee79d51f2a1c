//! Whether a numeric or survival target differs between sites, and how the model does within and beyond them.

use itertools::Itertools;
use lungscope_report::{RegressionReport, RegressionSites};
use lungscope_stats::{KruskalWallis, Loss, log_rank};

use super::{Tested, scores_of};
use crate::cohort::Case;
use crate::results::added_value::{Patients, SIGNIFICANCE};
use crate::results::assessment::INTERVAL_SEED;
use crate::results::cautions::with_interval;
use crate::results::confounding::sites::NOTABLE_FALL;

/// The test between sites is unreliable for smaller ones, which it leaves out.
const SMALLEST_TESTED: usize = 5;

/// The indices of each named site's cases.
fn by_site(cases: &[&Case]) -> Vec<Vec<usize>> {
    let named = cases.iter().positions(|case| !case.site.is_empty());
    named.into_group_map_by(|&case| &cases[case].site).into_values().sorted().collect()
}

impl<'a> Tested<'a> {
    pub(super) fn sites(&self, scores: &[(&'a Case, f64)], patients: &Patients) -> Option<RegressionSites> {
        let sites = Some(by_site(&patients.cases)).filter(|sites| sites.len() > 1)?;
        let tested = sites.iter().filter(|site| site.len() >= SMALLEST_TESTED);
        let p_value = if self.loss == Loss::Cox {
            let numbered = tested
                .enumerate()
                .flat_map(|(number, site)| site.iter().map(move |&patient| (patients.responses[patient], number)));
            let (responses, groups): (Vec<_>, Vec<_>) = numbered.unzip();
            log_rank(&responses, &groups, 0)
        } else {
            let values = tested.map(|site| site.iter().map(|&patient| patients.responses[patient].value).collect());
            KruskalWallis::of(&values.collect_vec()).map(|test| test.p_value)
        };
        let (predicted, cases) = self.predicted(scores);
        let unseen = scores_of(self.unseen_site_rows);
        Some(RegressionSites {
            count: sites.len(),
            p_value,
            within_site_c_index: predicted.concordance_within(&by_site(&cases), INTERVAL_SEED),
            unseen: (!unseen.is_empty()).then(|| self.measure("unseen sites", &unseen)),
        })
    }
}

pub(crate) fn target_differs(sites: &RegressionSites) -> bool {
    sites.p_value.is_some_and(|p| p < SIGNIFICANCE)
}

pub(super) fn cautions(report: &RegressionReport) -> Vec<String> {
    let Some(sites) = &report.sites else { return Vec::new() };
    let mut cautions = Vec::new();
    if target_differs(sites) {
        let within = with_interval(sites.within_site_c_index).unwrap_or_else(|| "undefined".into());
        cautions.push(format!(
            "The target differs between sites, so pooled metrics are confounded by site. The within-site C-index is \
             {within}."
        ));
    }
    if let Some(unseen) = sites.unseen.as_ref().map(|unseen| unseen.metrics.c_index)
        && let Some(usual) = report.overall.c_index.value
        && report.overall.c_index.low > Some(0.5)
        && unseen.value < Some(usual - NOTABLE_FALL)
    {
        let unseen = with_interval(unseen).unwrap_or_default();
        cautions.push(format!(
            "On sites that it had not seen, the model's C-index fell from {usual:.2} to {unseen}. Expect similar \
             performance at a new hospital."
        ));
    }
    cautions
}
