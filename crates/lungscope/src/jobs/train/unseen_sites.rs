//! The metrics on sites that were held out of training.

use std::collections::HashSet;

use itertools::Itertools;
use lungscope_report::{AucScope, CohortReport, Status, StatusCounts};
use lungscope_stats::Estimate;

use super::fit::Run;
use crate::base::error::Result;
use crate::base::text::counted;
use crate::results::assessment::{self, INTERVAL_SEED};
use crate::results::cautions::with_interval;
use crate::results::confounding::{sites, strata};
use crate::results::predictions::Prediction;

impl Run<'_> {
    /// Adds the metrics of the held-out cases that `train_by_site` gives. Gives a caution if they are notably worse
    /// than those of the folds `by_patient`, or if the site predicts the label.
    pub fn add_unseen_sites(
        &self,
        report: &mut CohortReport,
        by_patient: &[Prediction],
        train_by_site: impl FnOnce() -> Result<Vec<Prediction>>,
    ) -> Result<Option<String>> {
        let classes = &self.plan.classes;
        let Some(sites) = report.sites.as_mut().filter(|sites| sites.names.len() > 1) else { return Ok(None) };
        if self.plan.site_folds.is_empty() || !self.setup.recipe.split.by_site {
            let reason = if self.plan.site_folds.is_empty() {
                "no site can be held out, because a class would be lost from training or the initial model may have \
                 seen every site"
            } else {
                "split.by_site is off"
            };
            report.cautions.push(format!("There are no metrics on unseen sites, since {reason}."));
            return Ok(within_site_caution(report));
        }
        let rows = train_by_site()?;
        let tested: HashSet<_> = rows.iter().map(|row| row.case.line).collect();
        let same_cases = by_patient.iter().filter(|row| tested.contains(&row.case.line));
        let stratified = strata::by_site(classes, &rows);
        let mut unseen = assessment::overall(classes, &rows);
        sites.unseen_pooled_auc = unseen.macro_auc;
        sites.unseen_by_site = sites::each_site(classes, &rows);
        // Each site is scored by another model, which has learnt the other sites' mix of labels. Pairs across sites
        // would compare those models, so they are avoided even where the site does not predict the label.
        let usual = if strata::is_matched(&stratified) {
            sites.unseen_scope = AucScope::WithinSite;
            unseen = stratified.summary(INTERVAL_SEED);
            strata::by_site(classes, same_cases).macro_auc(INTERVAL_SEED)
        } else {
            sites.unseen_scope = AucScope::PooledOverSites;
            assessment::overall(classes, same_cases).macro_auc
        };
        let statuses = assessment::statuses(classes, &rows);
        let caution = caution(usual, unseen.macro_auc, sites.unseen_scope, sites.scope, &statuses);
        let absent = unseen.classes.iter().filter(|class| class.support == 0).map(|class| &class.name).join(", ");
        if !absent.is_empty() {
            // A mean over the easier classes would stand beside the usual one as if it were better.
            unseen.macro_auc = Default::default();
            unseen.macro_f1 = Default::default();
            unseen.balanced_accuracy = Default::default();
            report
                .cautions
                .push(format!("The metrics on unseen sites have no case of {absent}, and say nothing about it."));
        }
        sites.unseen = Some(unseen);
        report.cautions.splice(0..0, caution.clone());
        Ok(caution)
    }
}

/// What to expect at a new hospital, unless the report's `headline` says that already. `usual` is the AUC of the same
/// cases in the folds by patient; it and `unseen` compare the pairs of cases in `scope`.
fn caution(
    usual: Estimate,
    unseen: Estimate,
    scope: AucScope,
    headline: AucScope,
    statuses: &StatusCounts,
) -> Option<String> {
    let usual = usual.value?;
    let auc = with_interval(unseen)?;
    let change = if usual - unseen.value? > sites::NOTABLE_FALL {
        format!("fell from {usual:.2} to {auc}")
    } else if headline == AucScope::WithinSite {
        format!("was {auc}")
    } else {
        return None;
    };
    let name = if scope == AucScope::WithinSite { "AUC within a site" } else { "AUC, pooled over sites," };
    let chance = if unseen.low? <= 0.5 { ", which is not significantly better than chance" } else { "" };
    let confident = statuses.counts.iter().find(|(status, _)| *status == Status::Confident)?.1;
    let right = statuses.confident_accuracy.value.map_or(String::new(), |accuracy| {
        format!(" It was right in {:.0}% of its {}.", 100.0 * accuracy, counted(confident, "confident call"))
    });
    Some(format!(
        "On sites that it had not seen, the model's {name} {change}{chance}.{right} Expect similar performance at a \
         new hospital."
    ))
}

/// For a model that was tested on no unseen site, the nearest guide to a new hospital. The report has it already.
fn within_site_caution(report: &CohortReport) -> Option<String> {
    if report.auc_scope() != AucScope::WithinSite {
        return None;
    }
    let auc = with_interval(report.headline_auc())?;
    Some(format!(
        "The class distribution differed between the model's training sites. Its within-site AUC was {auc}; expect no \
         more at a new hospital."
    ))
}
