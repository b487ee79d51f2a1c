//! What a model predicts, if that is not the sheet's `label`.

use lungscope_stats::Loss;
use serde::{Deserialize, Serialize};

use crate::base::error::{Error, Result};
use crate::base::table::key;
use crate::recipe::Recipe;

/// Set beside a target's result, if the recipe names no baselines and a table has these columns.
const USUAL_BASELINES: [&str; 3] = ["stage|overall stage|pathologic stage|ajcc pathologic stage", "age", "sex|gender"];

/// Columns of the sheet or of the clinical table.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Target {
    /// The classes that this column has, whatever the recipe's labels.
    Label(String),
    /// A number.
    Value(String),
    /// The time of follow-up, and whether it ended in the event.
    Survival([String; 2]),
}

impl Target {
    /// The targets that the options of `train` name. Fails unless each of `survival` is `TIME,EVENT`.
    pub fn of_options(labels: Vec<String>, values: Vec<String>, survival: Vec<String>) -> Result<Vec<Self>> {
        let mut targets =
            Vec::from_iter(labels.into_iter().map(Self::Label).chain(values.into_iter().map(Self::Value)));
        for pair in survival {
            let columns = pair.split(',').map(|name| name.trim().to_owned()).collect::<Vec<_>>().try_into();
            let refusal = format!("--survival {pair}: give two columns as TIME,EVENT, such as days,died");
            targets.push(Self::Survival(columns.map_err(|_| Error::Request(refusal))?));
        }
        Ok(targets)
    }

    /// Its columns' headers. The first is its name.
    pub fn columns(&self) -> &[String] {
        match self {
            Self::Label(column) | Self::Value(column) => std::slice::from_ref(column),
            Self::Survival(columns) => columns,
        }
    }

    /// What reports call it.
    pub fn name(&self) -> String {
        match self {
            Self::Label(column) | Self::Value(column) => column.clone(),
            Self::Survival([time, event]) => format!("survival ({time}, {event})"),
        }
    }

    pub(crate) fn has_column(&self, header: &str) -> bool {
        self.columns().iter().any(|column| key(column) == key(header))
    }
}

impl Recipe {
    /// The same method for another target.
    pub fn with_target(&self, target: Target) -> Self {
        Self { target: Some(target), ..self.clone() }
    }

    /// How a numeric or survival target is learnt. Nothing if the model predicts classes.
    pub(crate) fn regression_loss(&self) -> Option<Loss> {
        match self.target.as_ref()? {
            Target::Label(_) => None,
            Target::Value(_) => Some(Loss::Squared),
            Target::Survival(_) => Some(Loss::Cox),
        }
    }

    /// Whether this column is a target of the job, and so neither a feature nor a confounder.
    pub(crate) fn is_target_column(&self, header: &str) -> bool {
        self.target.iter().chain(&self.other_targets).any(|target| target.has_column(header))
    }

    /// Without all that belongs to the recipe's label tree, if it has a target. Fails if the model is given its target.
    pub(crate) fn fitted_to_target(mut self) -> Result<Self> {
        let Some(target) = self.target.clone() else { return Ok(self) };
        let markers = self.markers.iter().filter(|marker| !marker.baseline).flat_map(|marker| marker.keys());
        if let Some(input) = markers.chain(self.clinical.columns.clone()).find(|name| target.has_column(name)) {
            return Err(Error::Request(format!(
                "\"{input}\" is both the target and an input. Remove it from the recipe's markers or clinical.columns"
            )));
        }
        self.labels.clear();
        self.patterns = None;
        self.outlines.enabled = false;
        self.outlines.rest.clear();
        self.clinical.decisions.clear();
        self.markers.iter_mut().for_each(|marker| marker.decisions.clear());
        if self.clinical.baselines.is_empty() {
            self.clinical.baselines = USUAL_BASELINES.map(String::from).into();
        }
        self.clinical.baselines.retain(|names| !names.split('|').any(|name| target.has_column(name)));
        self.markers.retain(|marker| !marker.keys().any(|name| target.has_column(&name)));
        Ok(self)
    }
}
