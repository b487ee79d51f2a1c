//! Validation.

pub(crate) mod decision;
pub(crate) mod ood;
pub(crate) mod tile_rules;
