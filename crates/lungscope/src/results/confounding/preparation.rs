//! Whether the way a slide was prepared, such as frozen or fixed, predicts the label.

use lungscope_report::CohortReport;

use super::sites::{self, SIGNIFICANT};
use crate::cohort::Case;
use crate::cohort::tcga::Barcode;
use crate::recipe::tree::{Classes, Node};

/// The sheet's word for it, or else what a TCGA barcode in the case's name says.
fn preparation_of(case: &Case) -> Option<String> {
    let given = case.remarks.preparation().filter(|given| !given.is_empty());
    given.or_else(|| Barcode::within(&case.id)?.preparation).map(str::to_lowercase)
}

/// Adds the test that sites get, if the cohort's cases were prepared in more than one way.
pub(crate) fn add<'a>(
    report: &mut CohortReport,
    classes: &Classes,
    cases: impl Iterator<Item = (&'a Case, Option<Node>)>,
) {
    let prepared = cases.filter_map(|(case, label)| Some((preparation_of(case)?, case, label?)));
    report.preparations = sites::tabulate(classes, prepared).filter(|found| found.names.len() > 1);
    let Some(found) = &report.preparations else { return };
    if found.test.as_ref().is_some_and(|test| test.p_value < SIGNIFICANT) {
        report.cautions.push(format!(
            "The class distribution differs between preparations ({}). A model can score well here by recognising how \
             a slide was made; train and test on one kind.",
            found.names.join(", ")
        ));
    }
}
