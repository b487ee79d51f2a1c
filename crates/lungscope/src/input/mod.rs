//! The kinds of input, and how each gives its tiles.

pub(crate) mod cut;
pub(crate) mod scans;
