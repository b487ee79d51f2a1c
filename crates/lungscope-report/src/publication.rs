//! What a paper needs beside the metrics.

use serde::{Deserialize, Serialize};

/// The parts of a report that are written for a paper.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Publication {}
