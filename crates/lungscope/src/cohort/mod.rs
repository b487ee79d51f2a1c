//! Cases, from a sheet or from files and folders, and how they are split by patient.

pub(crate) mod annotations;
mod case;
pub(crate) mod checks;
mod clinical;
mod columns;
mod duplicates;
pub(crate) mod groups;
mod inputs;
pub(crate) mod leakage;
pub(crate) mod markers;
mod names;
pub(crate) mod near_duplicates;
pub(crate) mod other_columns;
pub(crate) mod remarks;
pub(crate) mod scans;
mod sheet;
pub(crate) mod split;
mod stratify;
mod supplements;
pub(crate) mod targets;
pub(crate) mod tcga;
pub(crate) mod training;

pub(crate) use case::{Case, patient_key};
pub(crate) use inputs::{PREVIEW_SUFFIX, gather, gather_slides};
pub(crate) use names::{assign_ids, numbered, with_folder};
pub(crate) use sheet::{Sheet, merge_site_spellings, site_of};
pub use supplements::Supplements;
pub(crate) use supplements::check_groups;
