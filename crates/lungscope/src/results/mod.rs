//! From verdicts to figures, tables and reports.

pub(crate) mod assessment;
pub(crate) mod case_report;
mod cautions;
pub(crate) mod census;
mod patients;
pub(crate) mod predictions;
pub(crate) mod sites;
