//! What else, beside the tissue, could explain a cohort's labels.
//!
//! | What | Where |
//! |---|---|
//! | Whether the site predicts the label, and the metrics within sites | `sites` |
//! | Frozen against fixed slides | `preparation` |
//! | Every other column, and the properties of the files | `variables`, `confounders` |
//! | Predictions divided by site or by any other variable | `strata` |

mod confounders;
mod preparation;
pub(crate) mod sites;
pub(crate) mod strata;
mod variables;

use lungscope_report::CohortReport;

use super::cautions;
use super::predictions::Prediction;
use crate::cohort::Case;
use crate::recipe::tree::{Classes, Node};

/// Adds the tests of the `whole` cohort's labels against its possible confounders, and the metrics of `rows` within
/// their strata. The cautions go before the report's others, as they bear on what its metrics mean.
pub(super) fn add<'a>(
    report: &mut CohortReport,
    classes: &Classes,
    rows: &[Prediction],
    whole: impl Iterator<Item = (&'a Case, Option<Node>)> + Clone,
) {
    let others = std::mem::take(&mut report.cautions);
    report.sites = sites::describe(classes, whole.clone());
    if let Some(sites) = &mut report.sites {
        sites::add_within(sites, classes, rows);
    }
    report.cautions.extend(cautions::of_declined(rows));
    report.cautions.extend(cautions::of_chance(report.headline_auc(), report.auc_scope()));
    report.cautions.extend(report.sites.iter().flat_map(|sites| sites::cautions(sites, report.overall.macro_auc)));
    preparation::add(report, classes, whole.clone());
    confounders::add(report, classes, rows, whole);
    report.cautions.extend(others);
}
