//! The flow diagram of cases.

use serde::{Deserialize, Serialize};

/// From the rows of the sheet to the cases in the metrics.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CaseFlow {
    /// Each has the cases of the one before, less those that it left out.
    pub steps: Vec<FlowStep>,
}

/// One box of the diagram.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowStep {
    /// Its name and its size.
    #[serde(flatten)]
    pub total: FlowGroup,
    /// Its cases by split or by status, if they are divided. They add up to the total.
    pub parts: Vec<FlowGroup>,
    /// Its cases that do not reach the next step, by the reason.
    pub left_out: Vec<FlowGroup>,
}

/// Some cases.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FlowGroup {
    /// What they have in common.
    pub name: String,
    /// How many they are.
    pub cases: usize,
    /// How many patients they come from, where that was counted.
    pub patients: Option<usize>,
}
