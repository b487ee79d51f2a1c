//! From verdicts to figures, tables and reports.

pub(crate) mod analyses;
pub(crate) mod assessment;
pub(crate) mod case_report;
pub(crate) mod cautions;
pub(crate) mod census;
mod evidence;
pub(crate) mod patients;
pub(crate) mod predictions;
pub(crate) mod scored;
pub(crate) mod sites;
pub(crate) mod tiles;
