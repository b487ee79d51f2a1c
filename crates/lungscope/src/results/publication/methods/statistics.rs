//! The sentences on metrics, intervals and tests. Each is there only if the report has what it describes.

use itertools::Itertools;
use lungscope_report::{AucScope, CohortReport, Methods};

use crate::base::text::counted;
use crate::heads::methods::listed;

const NADEAU_BENGIO: &str = "Nadeau and Bengio. Inference for the Generalization Error.";
const DELONG: &str = "DeLong et al. Comparing the areas under two or more correlated receiver operating \
                      characteristic curves: a nonparametric approach.";

/// `folds` is above 1 if the report's predictions are pooled over a cross-validation.
pub(super) fn describe(report: &CohortReport, folds: usize, methods: &mut Methods) {
    let cases = counted(report.overall.cases, "case");
    let patients = counted(report.overall.patients, "patient");
    methods.add(format!(
        "Metrics were computed on the {cases} ({patients}) that had a prediction and a label among the model’s \
         classes, including any that the model declined. AUCs were one-versus-rest, and macro-averaged over the classes."
    ));
    let correction = if folds > 1 {
        format!(", with Nadeau and Bengio’s correction {} for the variance of training", methods.cite(NADEAU_BENGIO))
    } else {
        String::new()
    };
    methods.add(format!(
        "The 95% confidence intervals were Wilson intervals with the variance from a patient-level bootstrap \
         stratified by class{correction}."
    ));
    describe_confounding(report, methods);
    let candidates = report.one_vs_rest.iter().flat_map(|comparison| &comparison.candidates);
    let baselines = candidates.filter(|candidate| candidate.is_baseline).map(|baseline| &baseline.name);
    let baselines = listed(baselines.unique());
    if !baselines.is_empty() {
        methods.add(format!(
            "For each clinical baseline ({baselines}), a univariable logistic regression was fitted on the training \
             patients."
        ));
    }
    if !report.ablations.is_empty() {
        let citation = methods.cite(DELONG);
        methods.add(format!(
            "Variants were compared with the model by DeLong’s test {citation}, clustered by patient, with Holm’s \
             correction."
        ));
    }
    if report.readers.iter().flat_map(|agreement| &agreement.readers).any(|reader| reader.against_model.is_some()) {
        let widened = if folds > 1 { " and the correction for the variance of training" } else { "" };
        methods.add(format!(
            "Each reader’s accuracy was compared with the model’s on the same cases by an exact sign test over \
             patients (McNemar’s test where each patient had one case), with Holm’s correction{widened}."
        ));
    }
}

fn describe_confounding(report: &CohortReport, methods: &mut Methods) {
    let has_within_site_auc =
        report.sites.as_ref().is_some_and(|sites| sites.names.len() > 1 && sites.within.is_some());
    match report.auc_scope() {
        AucScope::WithinSite => methods.add(
            "Since the site was associated with the label, the primary AUC compared only cases from the same site.",
        ),
        AucScope::PooledOverSites => methods.add(
            "The primary AUC was pooled over sites, and may be confounded by site, since too few patients of \
             different classes shared one.",
        ),
        AucScope::AllCases if has_within_site_auc => {
            methods.add("AUCs were also computed from pairs of cases from the same site only.");
        }
        AucScope::AllCases => {}
    }
    if !report.confounders.is_empty() {
        let names = listed(report.confounders.iter().map(|confounder| &confounder.name));
        methods.add(format!(
            "Possible confounders ({names}) were tested for association with the label, with Holm’s correction."
        ));
    }
}
