//! What stands between a head's probabilities and a call, and how both are tested on held-out patients.

pub(crate) mod appearance;
pub(crate) mod auc;
pub(crate) mod cross_validation;
pub(crate) mod decision;
pub(crate) mod ood;
pub(crate) mod permutation;
pub(crate) mod safeguards;
pub(crate) mod screen;
pub(crate) mod search;
pub(crate) mod tile_rules;
pub(crate) mod tumour_area;
