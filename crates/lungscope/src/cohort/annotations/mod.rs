//! A case's annotated regions, and the labels that they give its tiles.

pub(crate) mod labels;
pub(crate) mod regions;
