//! A network that was trained on tiles: an encoder of its own, one linear layer, and a rule for the whole slide.

use itertools::Itertools;
use lungscope_nn::{Architecture, Weights};

use super::slide_rule::SlideRule;
use super::{mean, softmax};
use crate::context::Context;
use crate::error::Result;
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::Method;
use crate::features::weights;
use crate::recipe::tree::Classes;

pub(super) const SENTINEL: Architecture = Architecture::Tiny;

/// The last layer of a network.
pub(crate) struct Classifier {
    /// Classes × features.
    matrix: Vec<f32>,
    bias: Vec<f32>,
}

impl Classifier {
    /// Fails unless a trained network's `weights` have a last layer of this size.
    pub fn of(weights: &Weights, classes: usize, features: usize) -> Result<Self, lungscope_nn::Error> {
        let matrix = weights.require("classifier.weight", &[classes, features])?.to_vec();
        Ok(Self { matrix, bias: weights.require("classifier.bias", &[classes])?.to_vec() })
    }

    pub fn logits(&self, features: &[f32]) -> impl Iterator<Item = f64> {
        let dot = move |row: &[f32]| row.iter().zip(features).map(|(&a, &b)| f64::from(a * b)).sum::<f64>();
        self.matrix.chunks(features.len()).zip(&self.bias).map(move |(row, &bias)| dot(row) + f64::from(bias))
    }
}

pub(crate) struct Network {
    /// Names these weights by their hash, so that their features are cached like any others.
    pub method: Method,
    pub weights: Weights,
    pub classifier: Classifier,
    /// Calibrates each tile's probabilities.
    pub temperature: f64,
    pub rule: SlideRule,
}

impl Network {
    pub fn extractor<'a>(&self, context: &'a Context) -> Result<Extractor<'a>> {
        let encoder = weights::prepare(&self.method.encoder, context, || Ok(&self.weights))?;
        Extractor::new(self.method.clone(), encoder, context)
    }

    /// Tiles × classes, from rows that its own extractor made.
    pub fn probabilities_of(&self, rows: &[f32]) -> Vec<f64> {
        let logits = rows
            .chunks(self.method.encoder.architecture.features())
            .map(|row| self.classifier.logits(row).collect_vec());
        logits.flat_map(|logits| softmax(logits.iter().map(|logit| logit / self.temperature))).collect()
    }

    /// The same for a whole bag.
    pub fn tile_probabilities(&self, bag: &Bag) -> Result<Vec<f64>> {
        let mut probabilities = Vec::new();
        bag.stream(|rows| {
            probabilities.extend(self.probabilities_of(rows));
            Ok(())
        })?;
        Ok(probabilities)
    }
}

/// Makes the features in which a tile model's scope is judged. A trained network keeps only what tells its classes
/// apart, so to it skin looks like lung; an untrained one keeps colour and texture.
pub(crate) fn sentinel<'a>(method: &Method, context: &'a Context) -> Result<Extractor<'a>> {
    let encoder = weights::seeded(weights::SEEDED, SENTINEL, method.encoder.input);
    let loaded = weights::load(&encoder, context)?;
    Extractor::new(Method { tiles: method.tiles.clone(), encoder }, loaded, context)
}

/// The networks' mean class probabilities for the case, and for each tile. Each network comes with its own bag.
pub(crate) fn read<'a>(
    networks: impl Iterator<Item = (&'a Network, &'a Bag)>,
    classes: &Classes,
) -> Result<[Vec<f64>; 2]> {
    let of_each = networks.map(|(network, bag)| {
        network.tile_probabilities(bag).map(|tiles| (network.rule.probabilities(&tiles, classes), tiles))
    });
    let (cases, tiles): (Vec<_>, Vec<_>) = of_each.collect::<Result<_>>()?;
    Ok([cases, tiles].map(|rows| mean(rows.into_iter())))
}
