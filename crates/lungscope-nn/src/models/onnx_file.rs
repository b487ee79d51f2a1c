//! An encoder that comes as an ONNX file. The engine cannot run it, and knows only what goes in and what comes out.

use std::hash::{Hash, Hasher};

use serde::{Deserialize, Serialize};

use super::Preprocessing;
use crate::Error;
use crate::error::check_range;

/// All that decides the features of an ONNX file, but for the file.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OnnxInterface {
    /// What is done to a tile first. A file that takes bytes normalises them itself.
    pub preprocessing: Preprocessing,
    /// Numbers for each tile.
    pub features: usize,
}

impl OnnxInterface {
    /// Fails if a size is beyond its limits.
    pub fn check(&self) -> Result<(), Error> {
        check_range("the number of features", self.features, 1..=16_384)?;
        self.preprocessing.check(16..=1024)
    }
}

// No number in one that has passed its check is NaN.
impl Eq for OnnxInterface {}

impl Hash for OnnxInterface {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.features.hash(state);
    }
}
