//! A trained model: its head's ensemble, and all that is needed to apply it as it was trained.

pub(crate) mod adaptation;
pub(crate) mod baseline;
mod budget;
mod encoders;
mod file;
pub(crate) mod inference;
mod safeguards_file;
pub(crate) mod training_set;

use std::path::Path;
use std::sync::Arc;

pub(crate) use file::{FILE_NAME, FIRST_ANONYMOUS_FORMAT, FORMAT, TARGETS_FILE};
use itertools::Itertools;
use lungscope_report::TrainingRecord;
use training_set::TrainingSet;

use crate::base::text::counted;
use crate::cohort::Case;
use crate::features::foreign::ForeignProvenance;
use crate::features::provenance::FeatureSpec;
use crate::heads::{InitModel, Predictor};
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;
use crate::validate::safeguards::{FoldRules, Safeguards};

pub(crate) struct Model {
    /// Of the file that it came from.
    pub format: u64,
    /// With the labels that it was trained with, also where they came from the sheet.
    pub recipe: Recipe,
    /// Whether they did, so that any other label is a class that it lacks and not a mistake.
    pub labels_from_sheet: bool,
    /// For a numeric or survival target, only the two strata in which its folds were balanced.
    pub classes: Classes,
    /// How its features are made. For a head that trains its encoder, the encoder that it started from.
    /// Nothing if it learnt from stored features that do not say.
    pub feature_spec: Option<FeatureSpec>,
    /// What other tools' files that it learnt from said of their features.
    pub foreign: ForeignProvenance,
    pub predictor: Box<dyn Predictor>,
    /// For cases like those that it was trained on.
    pub safeguards: Safeguards,
    /// For each fold. Models before format 6 have none.
    pub fold_rules: Vec<FoldRules>,
    /// To other labs, the earliest first.
    pub adaptations: Vec<adaptation::Adaptation>,
    /// Models before format 5 have none.
    pub record: Option<TrainingRecord>,
    pub training_set: TrainingSet,
    /// Fitted on its training patients, to be set beside it in any test.
    pub baselines: Vec<baseline::Baseline>,
    /// The same for a numeric or survival target.
    pub regression_baselines: Vec<baseline::RegressionBaseline>,
    /// What to bear in mind about every result.
    pub cautions: Vec<String>,
}

impl Model {
    /// The number of features that its out-of-distribution detector reads. Unless the head has encoders of its own,
    /// that is the width of the features that the model takes.
    pub fn width(&self) -> usize {
        self.safeguards.detectors.ood.gaussian.mean().len()
    }

    /// False for a numeric or survival target.
    pub fn predicts_classes(&self) -> bool {
        self.recipe.regression_loss().is_none()
    }

    /// The names of the classes that it predicts, if any.
    pub fn class_names(&self) -> Vec<String> {
        if self.predicts_classes() { self.classes.names() } else { Vec::new() }
    }

    /// What a head may know of it, when it was given as `--init` at `path`.
    pub fn as_init_model<'a>(&'a self, path: &'a Path) -> InitModel<'a> {
        InitModel {
            path,
            recipe: &self.recipe,
            classes: &self.classes,
            feature_spec: self.feature_spec.as_ref(),
            predictor: &*self.predictor,
        }
    }

    /// Leaves the rows of a table only the columns that it learnt from, so that a training row is recognised whatever
    /// columns have joined it.
    pub fn narrow_rows(&self, cases: &mut [Case]) {
        let Some(columns) = self.predictor.table_columns() else { return };
        let names: Arc<[_]> = columns.names.clone().into();
        for case in cases {
            if let Ok(values) = columns.values(case)
                && let Some(row) = case.row_mut()
            {
                row.columns = names.clone();
                row.values = values;
            }
        }
    }

    /// How many patients its head was trained on. Each adaptation has added a training set to its lineage.
    pub fn training_patients(&self) -> usize {
        self.training_set.lineage().nth(self.adaptations.len()).map_or(0, TrainingSet::patients)
    }

    /// Names and values that describe the model.
    pub fn facts(&self) -> Vec<(String, String)> {
        let mut facts = vec![("Recipe", self.recipe.name.clone())];
        facts.extend(self.recipe.target.as_ref().map(|target| ("Predicts", target.name())));
        if self.predicts_classes() {
            facts.push(("Classes", self.classes.names().join(", ")));
        }
        if self.predictor.table_columns().is_none() {
            facts.push(("Encoder", self.describe_encoder()));
        }
        facts.extend(self.predictor.describe(self.training_patients()));
        if !self.adaptations.is_empty() {
            let dates = self.adaptations.iter().map(|adaptation| &adaptation.record.date).join(", ");
            facts.push(("Adapted", format!("to {}, on {dates}", counted(self.adaptations.len(), "other lab"))));
        }
        facts.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }

    fn describe_encoder(&self) -> String {
        match &self.feature_spec {
            Some(spec) => spec.to_string(),
            None if self.foreign != ForeignProvenance::default() => format!("{}; stored features", self.foreign),
            None => format!("unknown; stored features, {} a tile", self.width()),
        }
    }
}
