//! A classical model in the model file: all in the header but the weights of its networks.

use std::sync::Arc;

use lungscope_nn::Weights;
use serde::{Deserialize, Serialize};

use super::ClassicalConfig;
use super::predict::{ClassicalPredictor, FoldModel};
use crate::features::provenance::FeatureSpec;
use crate::heads::shared::columns::Columns;
use crate::heads::shared::ood_encoder;
use crate::heads::storage::{Damage, StoredHead, add_tensors_under, ensure, to_header};
use crate::heads::tilewise::{NetworkEncoder, network_prefix};

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Header {
    Classical { members: Vec<FoldModel>, layers: Vec<FeatureSpec>, columns: Option<Columns> },
}

pub(super) fn save(predictor: &ClassicalPredictor, tensors: &mut Weights) -> serde_json::Value {
    for (number, network) in predictor.networks.iter().enumerate() {
        if let Some(weights) = &network.weights {
            add_tensors_under(tensors, &network_prefix(number), weights);
        }
    }
    let layers = predictor.networks.iter().map(|network| network.spec.clone()).collect();
    to_header(Header::Classical { members: predictor.folds.clone(), layers, columns: predictor.columns.clone() })
}

pub(super) fn load(stored: &StoredHead, config: &ClassicalConfig) -> Result<ClassicalPredictor, Damage> {
    let Header::Classical { members: folds, layers, columns } = stored.header()?;
    ensure(!folds.is_empty() && columns.iter().all(|columns| columns.is_sound(stored.width)))?;
    for model in &folds {
        // A layer's width is known only once the network has run, so `accepts` checks that.
        if layers.is_empty() {
            model.selection.check(stored.width)?;
        }
        ensure(model.fusion.markers().all(|marker| marker < stored.recipe.markers.len()))?;
        model.classifier.check(model.selection.kept() + model.fusion.width(), stored.classes.leaves.len())?;
        if let Some(classifier) = &model.tile_classifier {
            classifier.check(model.selection.kept(), stored.classes.leaves.len())?;
        }
        ensure(model.temperature > 0.0 && model.network < layers.len().max(1))?;
    }
    let mut networks = Vec::new();
    for (number, spec) in layers.into_iter().enumerate() {
        ensure(stored.agrees_with(&spec) && stored.width == ood_encoder::ARCHITECTURE.features() && columns.is_none())?;
        let weights = stored.tensors_under(&network_prefix(number));
        networks.push(NetworkEncoder { spec, weights: (!weights.tensors.is_empty()).then(|| Arc::new(weights)) });
    }
    Ok(ClassicalPredictor::new(folds, networks, columns, config, stored.recipe))
}
