//! Which encoder made some features. Feature files and models record it.

use lungscope_nn::Architecture;
use serde::{Deserialize, Serialize};

/// Exactly which network made the features.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct EncoderIdentity {
    pub name: String,
    pub architecture: Architecture,
    /// Of the weights file.
    pub sha256: String,
    /// The side in pixels of what it sees.
    pub input: u32,
}

impl EncoderIdentity {
    /// Whether its weights come from a seed, and so from no training.
    pub fn is_seeded(&self) -> bool {
        self.name.split(' ').next() == Some(super::SEEDED)
    }
}
