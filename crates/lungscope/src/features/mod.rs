//! From a case to its bag of tile features: read from a feature file, taken from the cache, or encoded.

pub(crate) mod bag;
mod close_reading;
pub(crate) mod cost;
pub(crate) mod coverage;
pub(crate) mod extract;
pub(crate) mod foreign;
pub(crate) mod given;
pub(crate) mod h5;
pub(crate) mod layout;
pub(crate) mod precision;
pub(crate) mod provenance;
mod pt;
pub(crate) mod selection;
mod writer;
