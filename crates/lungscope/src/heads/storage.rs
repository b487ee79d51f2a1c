//! A head's part of the model file.

use lungscope_nn::{Device, Tensor, Weights};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::features::provenance::FeatureSpec;
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;

/// Why a model file cannot be used.
pub(crate) type Damage = Box<dyn std::error::Error + Send + Sync>;

/// Fails unless a condition that every saved model meets holds.
pub(crate) fn ensure(holds: bool) -> Result<(), Damage> {
    if holds { Ok(()) } else { Err("its parts do not fit together".into()) }
}

/// What a head saved, with what it must fit.
pub(crate) struct StoredHead<'a> {
    pub header: &'a serde_json::Value,
    pub tensors: &'a Weights,
    pub recipe: &'a Recipe,
    pub classes: &'a Classes,
    /// The number of features that the out-of-distribution detector reads.
    pub width: usize,
    pub device: &'a dyn Device,
}

impl StoredHead<'_> {
    pub fn header<T: DeserializeOwned>(&self) -> Result<T, Damage> {
        Ok(T::deserialize(self.header)?)
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Damage> {
        Ok(self.tensors.require(name, shape)?.to_vec())
    }

    /// The tensors whose names start with `prefix`, without it.
    pub fn tensors_under(&self, prefix: &str) -> Weights {
        let stripped = |(name, tensor): (&String, &Tensor)| Some((name.strip_prefix(prefix)?.into(), tensor.clone()));
        Weights { tensors: self.tensors.tensors.iter().filter_map(stripped).collect(), ..Weights::default() }
    }

    /// Whether an encoder's description agrees with the recipe.
    pub fn agrees_with(&self, FeatureSpec { tiles, encoder, screen }: &FeatureSpec) -> bool {
        *tiles == self.recipe.tiles
            && encoder.input == self.recipe.encoder.input
            && screen.is_some() == tiles.select.is_some()
            && screen.iter().chain([encoder]).all(|encoder| hex::decode(&encoder.sha256).is_ok())
    }
}

pub(crate) fn to_header(header: impl Serialize) -> serde_json::Value {
    serde_json::to_value(header).expect("a header is plain data")
}

pub(crate) fn add_tensor(file: &mut Weights, name: String, shape: &[usize], values: &[f32]) {
    file.tensors.insert(name, Tensor::new(shape.to_vec(), values.to_vec()));
}

pub(crate) fn add_tensors_under(file: &mut Weights, prefix: &str, weights: &Weights) {
    file.tensors.extend(weights.tensors.iter().map(|(name, tensor)| (format!("{prefix}{name}"), tensor.clone())));
}
