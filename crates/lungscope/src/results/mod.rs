//! From verdicts to figures, tables and reports.

pub(crate) mod analyses;
pub(crate) mod assessment;
pub(crate) mod case_result;
pub(crate) mod cautions;
pub(crate) mod cohort_table;
mod coverage;
mod evidence;
pub(crate) mod folder;
pub(crate) mod lesion;
pub(crate) mod one_vs_rest;
pub(crate) mod patients;
pub(crate) mod patterns;
pub(crate) mod plots;
pub(crate) mod predictions;
pub(crate) mod preparation;
pub(crate) mod scored;
pub(crate) mod sites;
mod tile_checks;
pub(crate) mod tiles;

/// Writes names and values as a JSON object, in their own order.
pub(crate) fn as_object<S: serde::Serializer>(
    pairs: &[(String, impl serde::Serialize)],
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_map(pairs.iter().map(|(name, value)| (name, value)))
}
