//! The crate's tests, in one program because linking is slower than running them.

mod classical;
mod cohort;
mod comparison;
mod confidence;
mod conformal;
mod probabilities;
mod ranks;
mod representatives;
mod summary;
