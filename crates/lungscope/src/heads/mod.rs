//! The kinds of head.

pub(crate) mod tilewise;
