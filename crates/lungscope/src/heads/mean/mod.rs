//! Mean pooling: for each decision of the label tree, a linear layer on the mean of a case's frozen tile features and
//! on its markers. It is the usual baseline for attention.

mod fit;
mod predict;

use lungscope_report::Methods;
use serde::{Deserialize, Serialize};

use super::casewise::{self, CasewiseConfig};
use super::methods::DescribedModel;
use super::regression::{RegressionPredictor, RegressionTrainer};
use super::shared::bags::{self, Bags};
use super::storage::{Damage, StoredHead};
use super::{CaseCache, CaseSize, Dataset, Head, InitModel, Predictor, Setup, Task, Trainer};
use crate::base::context::Progress;
use crate::base::error::Result;
use crate::cohort::split::EnsembleSize;
use crate::cohort::training::TrainingCohort;
use crate::recipe::checks::KeyRange;
use crate::recipe::tree::Classes;
use crate::recipe::{Capabilities, Recipe};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct MeanConfig {
    #[serde(flatten)]
    casewise: CasewiseConfig,
}

impl Head for MeanConfig {
    fn capabilities(&self) -> Capabilities {
        Capabilities { uses_markers: true, learns_regression: true, ..Capabilities::default() }
    }

    fn ranges(&self, recipe: &Recipe) -> Vec<KeyRange> {
        self.casewise.ranges(recipe)
    }

    fn why_unused(&self, key: &str, recipe: &Recipe) -> Option<&'static str> {
        self.casewise.why_unused(key, recipe)
    }

    fn ensemble_size(&self) -> EnsembleSize {
        self.casewise.ensemble
    }

    fn warm_start(&self, _recipe: Recipe, _init_model: &InitModel, _progress: &dyn Progress) -> Result<Recipe, String> {
        Err("cannot initialise a mean head, which has only an output layer. Leave out --init".into())
    }

    fn case_cache<'a>(&self, setup: &Setup<'a>, _classes: &'a Classes) -> Result<Option<Box<dyn CaseCache + 'a>>> {
        bags::case_cache(setup)
    }

    fn read_cases(&self, cohort: &mut TrainingCohort, setup: &Setup, _classes: &Classes) -> Result<Box<dyn Dataset>> {
        Ok(Box::new(MeanDataset { config: self.casewise.clone(), bags: Bags::read(cohort, setup)? }))
    }

    fn load(&self, stored: StoredHead) -> Result<Box<dyn Predictor>, Damage> {
        if stored.recipe.regression_loss().is_some() {
            return Ok(Box::new(RegressionPredictor::load(&stored, self.casewise.ensemble)?));
        }
        Ok(Box::new(predict::MeanPredictor::load(&stored, self.casewise.ensemble)?))
    }

    fn describe_methods(&self, model: &DescribedModel, methods: &mut Methods) {
        let features = self.casewise.describe_features(model);
        methods.begin_paragraph(format!("{features} were averaged and classified by a linear layer."));
        self.casewise.describe_training(model, 0, methods);
    }
}

struct MeanDataset {
    config: CasewiseConfig,
    bags: Bags,
}

impl Dataset for MeanDataset {
    fn sizes(&self) -> Vec<CaseSize> {
        bags::sizes(&self.bags.bags)
    }

    fn trainer<'a>(&'a self, task: &'a Task<'a>) -> Result<Box<dyn Trainer + 'a>> {
        if let Some(trainer) = RegressionTrainer::of(task, &self.bags, &self.config, None) {
            return Ok(Box::new(trainer));
        }
        let examples = casewise::examples(task, &self.bags);
        Ok(Box::new(fit::MeanTrainer { config: &self.config, task, examples, bags: self.bags.bags.clone() }))
    }
}
