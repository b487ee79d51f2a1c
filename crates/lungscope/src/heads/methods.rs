//! What a head is told of a trained model when it describes itself for a paper, and the wording that heads share.

use std::any::Any;

use itertools::Itertools;
use lungscope_nn::LayerSummary;
use lungscope_report::{Layer, LayerTable, Methods};

use super::Predictor;
use super::shared::descent::{GradientDescent, Schedule};
use crate::base::text::counted;
use crate::cohort::split::EnsembleSize;
use crate::encoder::EncoderIdentity;
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;

const ADAMW: &str = "Loshchilov and Hutter. Decoupled Weight Decay Regularization.";
const BAGGING: &str = "Breiman. Bagging Predictors.";
pub(super) const TEMPERATURE_SCALING: &str = "Guo et al. On Calibration of Modern Neural Networks.";

/// A trained model, as far as its head needs to know it.
pub(crate) struct DescribedModel<'a> {
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    pub predictor: &'a dyn Predictor,
    /// Nothing for a table, or for stored features that do not say how they were made.
    pub encoder: Option<&'a EncoderIdentity>,
    /// The share of its training patients that a member validates on, if they are known to have been drawn at random.
    pub validation_share: Option<f64>,
    /// False if its cohort is known to have had one site or none.
    pub may_have_sites: bool,
}

impl DescribedModel<'_> {
    pub(super) fn predictor_as<P: Predictor>(&self) -> Option<&P> {
        (self.predictor as &dyn Any).downcast_ref()
    }

    /// What one picture of a case is called.
    pub fn tile_noun(&self) -> &'static str {
        if self.recipe.is_for_ct() { "view" } else { "tile" }
    }

    /// The encoder's layers, followed by a classifier if a number of `classes` is given.
    pub(super) fn encoder_table(&self, classes: Option<usize>) -> Option<LayerTable> {
        let EncoderIdentity { architecture, input, .. } = self.encoder?;
        // An ONNX file's layers are not known.
        if let lungscope_nn::Architecture::Onnx(_) = architecture {
            return None;
        }
        let role = if classes.is_some() { "Network" } else { "Encoder" };
        Some(layer_table(format!("{role}: {architecture}"), architecture.summary(*input as usize, classes)))
    }
}

pub(super) fn layer_table(name: String, layers: Vec<LayerSummary>) -> LayerTable {
    let row = |LayerSummary { name, operation, output, parameters }| Layer { name, operation, output, parameters };
    LayerTable { name, layers: layers.into_iter().map(row).collect() }
}

/// A share as a percentage with up to two decimals: "0.5%", "20%".
pub(crate) fn percent(share: f64) -> String {
    format!("{}%", (share * 10_000.0).round() / 100.0)
}

/// Such as "a, b and c".
pub(crate) fn listed(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = items.into_iter().map(|item| item.to_string()).collect_vec();
    match items.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// How a head runs [`GradientDescent`].
pub(super) struct Optimisation<'a> {
    pub descent: &'a GradientDescent,
    /// As it is named in a sentence, with any weight decay.
    pub optimiser: String,
    /// What a batch is made of.
    pub example: &'a str,
    /// 0 if training never stops early.
    pub patience: usize,
    /// 0 if the steps have no limit.
    pub max_steps: usize,
}

impl GradientDescent {
    /// The optimiser's name in a sentence. Without weight decay, AdamW is Adam.
    pub(super) fn describe_adamw(&self, methods: &mut Methods) -> String {
        if self.weight_decay == 0.0 {
            return "Adam".into();
        }
        format!("AdamW {} (weight decay {})", methods.cite(ADAMW), self.weight_decay)
    }
}

impl Optimisation<'_> {
    pub fn describe(&self, recipe: &Recipe, methods: &mut Methods) {
        let Self { descent, optimiser, example, patience, max_steps } = self;
        let loss = if recipe.train.class_weights { "class-weighted cross-entropy" } else { "cross-entropy" };
        let rate = match descent.schedule {
            Schedule::Constant => format!("a constant learning rate of {}", descent.rate),
            Schedule::Cosine => format!("a learning rate of {} with cosine decay", descent.rate),
        };
        let batch = counted(descent.batch, example);
        let mut length = counted(descent.epochs, "epoch");
        if *patience > 0 || *max_steps > 0 {
            length = format!("up to {length}");
        }
        if descent.min_steps_per_epoch > 1 {
            length += &format!(" of at least {} steps", descent.min_steps_per_epoch);
        }
        methods.add(format!(
            "Training minimised the {loss} with {optimiser} at {rate}, in batches of up to {batch}, for {length}."
        ));
        if *max_steps > 0 {
            methods.add(format!("Training ended with the epoch in which it reached {}.", counted(*max_steps, "step")));
        }
        if *patience > 0 {
            let epochs = counted(*patience, "epoch");
            methods.add(format!(
                "Training was stopped early after {epochs} without a lower validation loss, and the best epoch was \
                 kept."
            ));
        }
    }
}

/// Says how many members there are, whom they validate on, and how they are calibrated.
pub(super) fn describe_ensemble(ensemble: EnsembleSize, model: &DescribedModel, methods: &mut Methods) {
    let members = ensemble.members;
    let in_each_fold = if model.predictor.folds() > 1 { " in each fold" } else { "" };
    let subject = match members {
        1 => format!("The model was trained once{in_each_fold},"),
        _ => format!("An ensemble of {members} members was trained{in_each_fold}, each"),
    };
    let patients = match model.validation_share {
        _ if ensemble.bagging => format!(
            "on a bootstrap sample of the training patients {}, with those not drawn as validation patients",
            methods.cite(BAGGING)
        ),
        Some(share) => {
            let different = if members > 1 { "a different " } else { "" };
            format!("with {different}{:.0}% of the training patients set aside for validation", 100.0 * share)
        }
        None => "with validation patients that were excluded from fitting".into(),
    };
    methods.add(format!("{subject} {patients}."));
    if ensemble.bagging && members > 1 {
        methods.add("Classes were predicted by the members’ majority vote.");
    }
    let citation = methods.cite(TEMPERATURE_SCALING);
    methods.add(format!("Probabilities were calibrated by temperature scaling {citation} on the validation patients."));
}
