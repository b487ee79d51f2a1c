//! The sections of a recipe, with their defaults.

mod classes;
mod clinical;
mod model;
mod scan;
mod target;
mod tiles;
mod training;

pub use classes::*;
pub use clinical::*;
pub use model::*;
pub use scan::*;
pub use target::*;
pub use tiles::*;
pub use training::*;
