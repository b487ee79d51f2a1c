//! From a case to its bag of tile features: read from a feature file, taken from the cache, or encoded.

pub(crate) mod bag;
mod coords;
pub(crate) mod cost;
pub(crate) mod coverage;
mod encoding;
pub(crate) mod extract;
pub(crate) mod given;
pub(crate) mod h5;
pub(crate) mod layout;
mod npy;
mod pickle;
pub(crate) mod provenance;
mod pt;
pub(crate) mod stated;
