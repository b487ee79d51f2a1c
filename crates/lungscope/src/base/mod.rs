//! What every other module needs: errors, atomic files, tables, progress and seeds.

pub(crate) mod context;
pub(crate) mod devices;
pub(crate) mod error;
pub(crate) mod files;
pub(crate) mod probability;
pub(crate) mod sampling;
pub(crate) mod seeds;
pub(crate) mod stop;
pub(crate) mod table;
pub(crate) mod text;
