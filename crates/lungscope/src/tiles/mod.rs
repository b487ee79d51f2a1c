//! A case's tiles as pixels: cut from the slide, labelled by outlines, and stored for training.

pub(crate) mod cut;
pub(crate) mod labels;
pub(crate) mod overlap;
pub(crate) mod regions;
pub(crate) mod store;
