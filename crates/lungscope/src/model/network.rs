//! A tile model's networks: each an encoder, one linear layer, and a rule for the whole slide.

use itertools::Itertools;
use lungscope_nn::{Architecture, Tensor, Weights};

use super::slide_rule::SlideRule;
use super::{mean, softmax};
use crate::base::context::Context;
use crate::base::error::Result;
use crate::encoder;
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;
use crate::validate::decision::{Scores, vote};

pub(super) const SENTINEL: Architecture = Architecture::Tiny;
/// In smaller tiles the sentinel loses the texture that tells one organ from another.
pub(super) const SENTINEL_INPUT: u32 = 224;
const MATRIX: &str = "classifier.weight";
const BIAS: &str = "classifier.bias";

/// The last layer of a network.
pub(crate) struct Classifier {
    /// Classes × features.
    pub matrix: Vec<f32>,
    pub bias: Vec<f32>,
}

impl Classifier {
    /// Fails unless a trained network's `weights` have a last layer of this size.
    pub fn of(weights: &Weights, classes: usize, features: usize) -> Result<Self, lungscope_nn::Error> {
        Ok(Self {
            matrix: weights.require(MATRIX, &[classes, features])?.to_vec(),
            bias: weights.require(BIAS, &[classes])?.to_vec(),
        })
    }

    /// Makes it the last layer of `weights`.
    pub fn put_in(self, weights: &mut Weights) {
        let classes = self.bias.len();
        weights.tensors.insert(MATRIX.into(), Tensor::new(vec![classes, self.matrix.len() / classes], self.matrix));
        weights.tensors.insert(BIAS.into(), Tensor::new(vec![classes], self.bias));
    }

    pub fn logits(&self, features: &[f32]) -> Vec<f64> {
        let logit = |(row, bias): (&[f32], &f32)| f64::from(dot(row, features) + bias);
        self.matrix.chunks(features.len()).zip(&self.bias).map(logit).collect()
    }
}

/// In separate sums, which the compiler can make one vector.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let (a, rest_of_a) = a.as_chunks::<16>();
    let (b, rest_of_b) = b.as_chunks::<16>();
    let sums = a.iter().zip(b).fold([0.0; 16], |sums, (a, b)| std::array::from_fn(|at| sums[at] + a[at] * b[at]));
    sums.into_iter().chain(rest_of_a.iter().zip(rest_of_b).map(|(a, b)| a * b)).sum()
}

pub(crate) struct Network {
    /// Names its encoder by the weights' hash, so that features are cached like any others.
    pub method: FeatureSpec,
    /// Only the last layer, if the encoder is public or an earlier network has it too.
    pub weights: Weights,
    pub classifier: Classifier,
    /// Calibrates each tile's probabilities.
    pub temperature: f64,
    pub rule: SlideRule,
}

impl Network {
    pub fn has_own_encoder(&self) -> bool {
        self.weights.tensors.keys().any(|name| ![MATRIX, BIAS].contains(&name.as_str()))
    }

    pub fn extractor<'a>(&self, context: &'a Context) -> Result<Extractor<'a>> {
        let encoder = if self.has_own_encoder() {
            encoder::prepare(&self.method.encoder, context, || Ok(&self.weights))?
        } else {
            encoder::load(&self.method.encoder, context)?
        };
        Extractor::new(self.method.clone(), encoder, context)
    }

    /// Tiles × classes, from rows that its own extractor made.
    pub fn probabilities_of(&self, rows: &[f32]) -> Vec<f64> {
        let logits = rows.chunks(self.method.encoder.architecture.features()).map(|row| self.classifier.logits(row));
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

/// The first network with each encoder, since an encoder runs once however many share it.
pub(crate) fn distinct(networks: &[Network]) -> impl Iterator<Item = &Network> {
    networks.iter().unique_by(|network| &network.method.encoder.sha256)
}

/// The network that holds the encoder of the one at this place.
pub(crate) fn holder(networks: &[Network], place: usize) -> &Network {
    networks.iter().find(|first| first.method == networks[place].method).expect("every network is its own match")
}

/// Each network with its own of `items`, which are one for each of [`distinct`].
pub(crate) fn paired<'a, T>(networks: &'a [Network], items: &'a [T]) -> impl Iterator<Item = (&'a Network, &'a T)> {
    networks.iter().map(move |network| {
        let place = distinct(networks).position(|first| first.method.encoder.sha256 == network.method.encoder.sha256);
        (network, &items[place.expect("every network is its own match")])
    })
}

/// Makes the features in which a tile model's scope is judged. A trained network keeps only what tells its classes
/// apart, so to it skin looks like lung; an untrained one keeps colour and texture.
pub(crate) fn sentinel<'a>(method: &FeatureSpec, context: &'a Context) -> Result<Extractor<'a>> {
    let input = if method.tiles.ct.is_some() { method.tiles.size } else { method.encoder.input.max(SENTINEL_INPUT) };
    let encoder = encoder::seeded(encoder::SEEDED, SENTINEL, input);
    let loaded = encoder::load(&encoder, context)?;
    Extractor::new(FeatureSpec { tiles: method.tiles.clone(), encoder }, loaded, context)
}

/// What some networks make of one slide.
#[derive(Default)]
pub(crate) struct Reading {
    /// Its tiles are the networks' mean.
    pub scores: Scores,
    /// Each tile's class: by vote where the networks are bagged.
    pub classes: Vec<usize>,
    /// Each network's tiles × classes.
    pub tiles_of_each: Vec<Vec<f64>>,
}

impl Reading {
    /// Each network comes with its own bag, which has a tile.
    pub fn of<'a>(
        networks: impl Iterator<Item = (&'a Network, &'a Bag)>,
        recipe: &Recipe,
        classes: &Classes,
    ) -> Result<Self> {
        let of_each = networks.map(|(network, bag)| Ok((network, network.tile_probabilities(bag)?)));
        let (networks, tiles_of_each): (Vec<_>, Vec<_>) = of_each.collect::<Result<_>>()?;
        let tiles = mean(tiles_of_each.iter().cloned());
        let width = classes.leaves.len();
        let class = |(tile, mean): (usize, &[f64])| {
            if recipe.train.bagging {
                vote(tiles_of_each.iter().map(|own| &own[tile * width..][..width]), mean, classes)
            } else {
                classes.predict(mean)
            }
        };
        let of_tiles = tiles.chunks(width).enumerate().map(class).collect_vec();
        let learners = networks
            .iter()
            .zip(&tiles_of_each)
            .map(|(network, own)| match recipe.tiles.ct {
                // The views all show one lesion, and no part of it is more tumour than another.
                Some(_) => mean(own.chunks(width).map(Vec::from)),
                None => network.rule.probabilities(own, classes),
            })
            .collect_vec();
        let mut scores = Scores { probabilities: mean(learners.iter().cloned()), learners: Vec::new(), tiles };
        let shares = recipe
            .patterns
            .as_ref()
            .filter(|_| of_tiles.len() > 1)
            .and_then(|patterns| patterns.shares(&scores.tiles, &of_tiles, classes));
        match shares {
            // A slide's class is then its predominant pattern, which must be the one with the largest share.
            Some(shares) => {
                scores.probabilities = networks[0].rule.with_subtypes(&scores.probabilities, &shares, classes)
            }
            None if recipe.train.bagging => scores.learners = learners,
            None => {}
        }
        Ok(Self { scores, classes: of_tiles, tiles_of_each })
    }
}
