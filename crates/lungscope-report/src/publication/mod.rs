//! What a paper needs beside the metrics.

mod cohorts;
mod flow;
mod methods;

pub use cohorts::{CohortProfile, Distribution, TableOne, TableOneCell, TableOneRow, Variable};
pub use flow::{CaseFlow, FlowGroup, FlowStep};
use lungscope_stats::{KruskalWallis, Quartiles, Summary};
pub use methods::Methods;
use serde::{Deserialize, Serialize};

use crate::AucScope;

/// The parts of a report that are written for a paper. A part that is empty or `None` is left off the page.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Publication {
    /// A hash of the model file that these results belong to.
    pub model_content: String,
    /// The methods section.
    pub methods: Methods,
    /// What became of each row of the sheet.
    pub flow: CaseFlow,
    /// Who was in this cohort.
    pub cohort: CohortProfile,
    /// The same as a table, in an external test beside the development cohort.
    pub table_one: TableOne,
    /// In an external test, the model's own validation.
    pub internal: Option<InternalValidation>,
    /// In an external test, why the development cohort and that validation are not shown.
    pub development_note: Option<String>,
    /// The layers of each network.
    pub networks: Vec<LayerTable>,
    /// How the probability of each class is distributed within each label.
    pub probability_by_label: Vec<ProbabilityByLabel>,
}

/// What `train` measured of the model that is now tested.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct InternalValidation {
    /// Over its held-out cases, with the AUCs of its own headline.
    pub summary: Summary,
    /// Which pairs of cases those AUCs compare.
    pub scope: AucScope,
}

/// The layers of one network.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LayerTable {
    /// Which network it is.
    pub name: String,
    /// In the order in which they run.
    pub layers: Vec<Layer>,
}

/// One row of a [`LayerTable`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Layer {
    /// Its name in the weights file, if it has weights.
    pub name: String,
    /// What it does.
    pub operation: String,
    /// The shape of its output, with the channels last.
    pub output: Vec<usize>,
    /// How many weights and biases it has.
    pub parameters: usize,
}

/// One class's probability by the true label, with each patient counted once in each of their labels.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProbabilityByLabel {
    /// The class.
    pub class: String,
    /// Each label, with its patients' probabilities.
    pub labels: Vec<(String, Quartiles)>,
    /// Whether the labels differ. Predictions that are pooled over folds are not independent, and have no test.
    pub test: Option<KruskalWallis>,
}
