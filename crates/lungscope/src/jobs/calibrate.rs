//! `calibrate`: a copy of a model with another operating point.

use std::path::PathBuf;

use super::inspect::Inspection;
use super::model_folder::ModelFolder;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::base::files::{self, Lock};
use crate::model::Model;
use crate::results::folder::METRICS_FILE;
use crate::results::folder::sources::model_file;
use crate::validate::safeguards::Calibration;
use crate::validate::screen::{Screen, ScreenGoal};

/// Changes when a model makes a call, or makes it a screen. Its probabilities stay as they are.
#[derive(Clone, Debug, Default)]
pub struct Calibrate {
    /// A model file, or the folder that `train` wrote.
    pub model: PathBuf,
    /// The folder for the new model.
    pub output: PathBuf,
    /// The share of each class's patients for whom a call may rule their class out.
    pub error_rate: Option<f64>,
    /// The probability that a call needs.
    pub confidence: Option<f64>,
    /// Makes a two-class model a screen with this goal.
    pub screen: Option<ScreenGoal>,
    /// The class that the screen looks for. It may be left out if the other one is benign.
    pub positive: Option<String>,
    /// Whether a model already in `output` may be replaced.
    pub overwrite: bool,
}

impl Calibrate {
    /// Describes the new model. What is not given stays as it was.
    pub fn run(&self, context: &Context) -> Result<Inspection> {
        self.check_request()?;
        let _lock = Lock::folder(&self.output)?;
        let folder = ModelFolder { output: &self.output, overwrite: self.overwrite };
        folder.check_is_not_of(&self.model)?;
        if self.output.join(METRICS_FILE).exists() {
            let cause = "holds results that would not match the recalibrated model. Give another folder";
            return Err(Error::file(&self.output, cause));
        }
        folder.check_nothing_is_lost()?;
        let mut model = Model::open_classifier(&self.model, "calibrated", context.device)?;
        self.change(&mut model).map_err(|cause| Error::file(&model_file(&self.model), cause))?;
        files::prepare_folder(&self.output)?;
        folder.stage(&model)?;
        folder.finish()?;
        Ok(Inspection::of_model(&Model::open(&self.output, context.device)?))
    }

    fn check_request(&self) -> Result<()> {
        let goal = self.screen.map(|(ScreenGoal::Sensitivity(share) | ScreenGoal::Specificity(share))| share);
        if self.error_rate.or(self.confidence).or(goal).is_none() {
            return Err(Error::Request("give --error-rate, --confidence, --sensitivity or --specificity".into()));
        }
        if self.positive.is_some() && goal.is_none() {
            return Err(Error::Request("--positive is for a screen. Give --sensitivity or --specificity too".into()));
        }
        for (name, value, low, high) in [
            ("the error rate", self.error_rate, 0.001, 0.5),
            ("the confidence", self.confidence, 0.5, 0.999),
            ("the screen's goal", goal, 0.5, 0.999),
        ] {
            if let Some(value) = value.filter(|value| !(low..=high).contains(value)) {
                return Err(Error::Request(format!("{name} is {value}; give a share from {low} to {high}")));
            }
        }
        Ok(())
    }

    fn change(&self, model: &mut Model) -> Result<(), String> {
        if model.record.is_none() && (self.error_rate.is_some() || self.screen.is_some()) {
            return Err("is from an earlier version, which did not keep its calibration cases. Train it again".into());
        }
        let screen = self.screen.map(|goal| self.positive_class(model).map(|class| (class, goal))).transpose()?;
        let Model { recipe, classes, safeguards, adaptations, .. } = model;
        recipe.trust.error_rate = self.error_rate.unwrap_or(recipe.trust.error_rate);
        recipe.trust.confidence = self.confidence.unwrap_or(recipe.trust.confidence);
        let adapted = adaptations.iter_mut().map(|adaptation| &mut adaptation.safeguards);
        for (lab, safeguards) in std::iter::once(safeguards).chain(adapted).enumerate() {
            let cases = &safeguards.calibration.cases;
            if let Some((positive, goal)) = screen {
                let at_lab =
                    |cause| if lab == 0 { cause } else { format!("has an adaptation, number {lab}, that {cause}") };
                safeguards.screen = Some(Screen::fit(cases, classes, positive, goal).map_err(at_lab)?);
            }
            if let Some(error_rate) = self.error_rate {
                safeguards.calibration = Calibration::at_error_rate(cases.clone(), classes, error_rate);
            }
        }
        Ok(())
    }

    fn positive_class(&self, model: &Model) -> Result<usize, String> {
        let classes = &model.classes;
        let names = classes.names().join(", ");
        if classes.leaves.len() != 2 || model.recipe.patterns.is_some() {
            return Err(format!(
                "has the classes {names}, and a screen needs two. Train one with classes.merge or classes.drop"
            ));
        }
        match &self.positive {
            Some(name) => {
                let class = classes.tree.find(name).and_then(|label| classes.leaf_of(label));
                class.ok_or_else(|| format!("has no class \"{name}\". Give one of {names} as --positive"))
            }
            None if classes.has_benign_and_tumour() => Ok(usize::from(classes.is_tumour(1))),
            None => Err(format!("has no benign class. Give one of {names} as --positive")),
        }
    }
}
