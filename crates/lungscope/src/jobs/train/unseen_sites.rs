//! The metrics on sites that were held out of training.

use std::collections::HashSet;

use itertools::Itertools;
use lungscope_report::CohortReport;

use super::fit::Run;
use crate::base::error::Result;
use crate::results::assessment;
use crate::results::confounding::sites;
use crate::results::predictions::Prediction;

impl Run<'_> {
    /// Adds the metrics of the held-out cases that `train_by_site` gives. Gives a caution if they are notably worse
    /// than those of the folds `by_patient`.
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
                "no site can be held out, for a class would be lost or an earlier model has seen it"
            } else {
                "split.by_site is off"
            };
            report.cautions.push(format!("There are no figures on unseen sites, since {reason}."));
            return Ok(None);
        }
        let rows = train_by_site()?;
        let mut unseen = assessment::overall(classes, &rows);
        let tested: HashSet<_> = rows.iter().map(|row| row.case.line).collect();
        let same_cases = assessment::overall(classes, by_patient.iter().filter(|row| tested.contains(&row.case.line)));
        let caution = sites::unseen_site_caution(&same_cases, &unseen, &assessment::statuses(classes, &rows));
        let absent = unseen.classes.iter().filter(|class| class.support == 0).map(|class| &class.name).join(", ");
        if !absent.is_empty() {
            // A mean over the easier classes would stand beside the usual one as if it were better.
            unseen.macro_auc = Default::default();
            unseen.macro_f1 = Default::default();
            unseen.balanced_accuracy = Default::default();
            report
                .cautions
                .push(format!("The figures on unseen sites have no case of {absent}, and say nothing about it."));
        }
        sites.unseen = Some(unseen);
        report.cautions.splice(0..0, caution.clone());
        Ok(caution)
    }
}
