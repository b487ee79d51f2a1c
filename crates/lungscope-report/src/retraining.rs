//! What training again, on other splits, labels or settings, showed.

use serde::{Deserialize, Serialize};

/// The results of the further trainings that were asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Retraining {}
