//! What else, beside the tissue, could explain a cohort's labels.

mod preparation;
pub(crate) mod sites;

use lungscope_report::CohortReport;

use super::predictions::Prediction;
use crate::cohort::Case;
use crate::recipe::tree::{Classes, Node};

/// Adds the tests of the `whole` cohort's labels against its sites and preparations, with their cautions.
pub(super) fn add<'a>(
    report: &mut CohortReport,
    classes: &Classes,
    _rows: &[Prediction],
    whole: impl Iterator<Item = (&'a Case, Option<Node>)> + Clone,
) {
    report.sites = sites::describe(classes, whole.clone());
    report.cautions.extend(report.sites.iter().flat_map(sites::cautions));
    preparation::add(report, classes, whole);
}
