//! The classical head in a paper: its part of the methods section, and the layers that give its features.

use lungscope_report::{LayerTable, Methods};
use lungscope_stats::ClassifierKind;

use super::{ClassicalConfig, ClassicalPredictor};
use crate::base::text::counted;
use crate::heads::methods::{DescribedModel, TEMPERATURE_SCALING, layer_table, listed, percent};

const LASSO: &str = "Tibshirani. Regression Shrinkage and Selection via the Lasso.";

pub(super) fn describe(config: &ClassicalConfig, model: &DescribedModel, methods: &mut Methods) {
    let mut steps = vec!["standardised".to_owned()];
    if config.variance > 0.0 {
        let variance = percent(config.variance);
        steps.push(format!("reduced to the principal components that explained {variance} of the variance"));
    }
    if config.lasso > 0.0 {
        steps.push(format!("selected by LASSO {} (alpha {})", methods.cite(LASSO), config.lasso));
    }
    let features = describe_features(config, model);
    methods.begin_paragraph(format!("{features} were {}, on the training cases alone.", listed(steps)));

    let clinical = model.recipe.markers.iter().filter(|marker| !marker.baseline);
    if model.recipe.has_markers() {
        methods.add(format!(
            "The clinical variables ({}) were standardised and concatenated with them.",
            listed(clinical.map(|marker| &marker.name))
        ));
    }
    let classifiers: Vec<_> = config.classifiers.iter().map(|&kind| describe_classifier(kind, config)).collect();
    let weighted = if model.recipe.train.class_weights { ", with balanced class weights" } else { "" };
    methods.add(format!("The model was {}{weighted}.", classifiers[0]));
    if classifiers.len() > 1 {
        methods.add(format!("It was compared with {} on the same features.", listed(&classifiers[1..])));
    }
    describe_calibration(model, methods);
}

fn describe_features(config: &ClassicalConfig, model: &DescribedModel) -> String {
    if model.predictor.table_columns().is_some() {
        return "The features, with missing values replaced by the training mean,".into();
    }
    let layer =
        if model.predictor.has_own_encoders() { format!(" of the layer {}", config.layer) } else { String::new() };
    format!("The features{layer}, averaged over each case’s {}s,", model.tile_noun())
}

fn describe_classifier(kind: ClassifierKind, config: &ClassicalConfig) -> String {
    let cost = config.cost;
    match kind {
        ClassifierKind::Knn => format!("a k-nearest-neighbours classifier (k = {})", config.neighbours),
        ClassifierKind::LinearSvm => format!("a linear support vector machine (C = {cost})"),
        ClassifierKind::RbfSvm => format!("a support vector machine with an RBF kernel (C = {cost})"),
        ClassifierKind::Forest => format!("a random forest of {}", counted(config.trees, "tree")),
        ClassifierKind::Logistic => format!("an L2-penalised logistic regression (C = {cost})"),
    }
}

fn describe_calibration(model: &DescribedModel, methods: &mut Methods) {
    let citation = methods.cite(TEMPERATURE_SCALING);
    let mut folds = model.predictor_as::<ClassicalPredictor>().into_iter().flat_map(|head| &head.folds);
    methods.add(if folds.any(|fold| fold.tested_temperature.is_some()) {
        format!(
            "Since the encoder had been trained on the training patients, the held-out predictions were not \
             calibrated; the final model was calibrated on them by temperature scaling {citation}."
        )
    } else {
        format!(
            "Probabilities were calibrated by temperature scaling {citation}, in an inner {}-fold cross-validation \
             of the training patients.",
            super::fit::INNER_FOLDS
        )
    });
}

pub(super) fn layer_table_of(config: &ClassicalConfig, model: &DescribedModel) -> Option<LayerTable> {
    if !model.predictor.has_own_encoders() {
        return model.encoder_table(None);
    }
    let encoder = model.encoder?;
    let layers = encoder.architecture.summary_up_to(encoder.input as usize, &config.layer);
    Some(layer_table(format!("Encoder: {} as far as {}", encoder.architecture, config.layer), layers))
}
