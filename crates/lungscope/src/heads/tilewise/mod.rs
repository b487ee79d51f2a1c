//! Stored training tiles.

pub(crate) mod overlap;
pub(crate) mod store;
