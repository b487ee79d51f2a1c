//! A tile model's networks in the model file. Of those that share a trained encoder, only the first holds its weights.

use std::collections::HashSet;
use std::sync::Arc;

use lungscope_nn::Weights;
use serde::{Deserialize, Serialize};

use super::predict::{Network, NetworkEncoder, TilePredictor};
use super::slide_rule::SlideRule;
use crate::cohort::split::EnsembleSize;
use crate::features::provenance::FeatureSpec;
use crate::heads::Predictor;
use crate::heads::shared::linear_layer::LinearLayer;
use crate::heads::shared::ood_encoder;
use crate::heads::storage::{Damage, StoredHead, add_tensors_under, ensure, to_header};

#[derive(Serialize, Deserialize)]
struct Header {
    networks: Vec<NetworkHeader>,
}

#[derive(Serialize, Deserialize)]
struct NetworkHeader {
    method: FeatureSpec,
    temperature: f64,
    rule: SlideRule,
}

pub(crate) fn network_prefix(number: usize) -> String {
    format!("network.{number}.")
}

pub(super) fn save(predictor: &TilePredictor, tensors: &mut Weights) -> serde_json::Value {
    let mut networks = Vec::new();
    let mut saved_encoders = HashSet::new();
    for (number, Network { encoder, layer, temperature, rule }) in predictor.networks.iter().enumerate() {
        if let Some(weights) = &encoder.weights
            && saved_encoders.insert(encoder.id())
        {
            add_tensors_under(tensors, &network_prefix(number), weights);
        }
        add_tensors_under(tensors, &network_prefix(number), &layer.to_weights());
        networks.push(NetworkHeader { method: encoder.spec.clone(), temperature: *temperature, rule: *rule });
    }
    to_header(Header { networks })
}

pub(crate) fn load(stored: &StoredHead, ensemble: EnsembleSize) -> Result<Box<dyn Predictor>, Damage> {
    let Header { networks: headers } = stored.header()?;
    ensure(headers.len() >= ensemble.members && stored.width == ood_encoder::ARCHITECTURE.features())?;
    let mut networks: Vec<Network> = Vec::new();
    for (number, NetworkHeader { method: spec, temperature, rule }) in headers.into_iter().enumerate() {
        ensure(stored.agrees_with(&spec) && temperature > 0.0 && rule.is_sound())?;
        let weights = stored.tensors_under(&network_prefix(number));
        let layer = LinearLayer::of(&weights, stored.classes.leaves.len(), spec.encoder.architecture.features())?;
        let encoder = match networks.iter().find(|earlier| earlier.encoder.id() == spec.encoder.sha256) {
            Some(earlier) => ensure(earlier.encoder.spec == spec).map(|()| earlier.encoder.clone())?,
            None if LinearLayer::is_all_of(&weights) => Arc::new(NetworkEncoder { spec, weights: None }),
            None => Arc::new(NetworkEncoder { spec, weights: Some(Arc::new(weights)) }),
        };
        networks.push(Network { encoder, layer, temperature, rule });
    }
    Ok(Box::new(TilePredictor::new(networks, ensemble, stored.recipe, stored.classes)))
}
