//! From a model's decisions to metrics, tables and reports.
//!
//! | What | Where |
//! |---|---|
//! | One case's JSON, and the words and pictures of its report | `diagnosis`, `case/` |
//! | A cohort's `metrics.json`, and its report | `metrics`, `assessment` and the analyses beside it |
//! | The files of a results folder, written and read back | `folder/`, `predictions`, `scored` |

pub(crate) mod added_value;
pub(crate) mod analyses;
pub(crate) mod assessment;
pub(crate) mod by_name;
pub(crate) mod case;
pub(crate) mod cautions;
pub(crate) mod cohort_table;
pub(crate) mod confounding;
pub(crate) mod coverage;
pub(crate) mod diagnosis;
pub(crate) mod doubtful_labels;
pub(crate) mod folder;
pub(crate) mod metrics;
pub(crate) mod model_card;
pub(crate) mod one_vs_rest;
pub(crate) mod optional_columns;
pub(crate) mod patients;
pub(crate) mod plots;
pub(crate) mod predictions;
pub(crate) mod regression;

pub(crate) mod publication;
pub(crate) mod readers;
pub(crate) mod scored;

pub(crate) mod tiles;
