//! A classical model: one vector of features for each case, a selection from it, and a classical learner.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::{Itertools, izip};
use lungscope_nn::Weights;
use lungscope_stats::{Classifier, Selection};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::scaling::{Moments, mean_and_variance};
use super::{mean, softmax};
use crate::base::context::Context;
use crate::base::error::{Error, Result, some_of};
use crate::base::table::key;
use crate::cohort::Case;
use crate::encoder;
use crate::features::bag::Bag;
use crate::features::extract::Extractor;
use crate::features::provenance::FeatureSpec;
use crate::input::row::FeatureRow;

/// Five neighbours may all agree, which is no certainty; and zero has no logarithm.
const LEAST_PROBABILITY: f64 = 0.01;

pub(crate) struct Classical {
    /// One for each round.
    pub members: Vec<Member>,
    /// The networks whose named layer gives the features, if any do.
    pub layers: Vec<Layer>,
    /// The columns that it learnt from, if its cohort was a table.
    pub columns: Option<Columns>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Member {
    pub selection: Selection,
    pub classifier: Classifier,
    pub temperature: f64,
    /// Logistic regression on single tiles, in the same selection: a learner of slides' means misjudges a tile.
    /// Format 2 has none, and nor has a model of scans or of a table.
    #[serde(default)]
    pub tile_classifier: Option<Classifier>,
    /// Its place among [`Classical::layers`], if there are any.
    pub layer: usize,
}

/// A network that is read at the recipe's `head.layer`.
#[derive(Clone)]
pub(crate) struct Layer {
    pub method: FeatureSpec,
    /// Empty if the network is a public one.
    pub weights: Weights,
}

/// The headers of a table's features, with what is usual for each.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Columns {
    pub names: Vec<String>,
    means: Vec<f64>,
    /// The largest number there is for a column that never varied, which then counts for nothing.
    deviations: Vec<f64>,
}

pub(crate) fn logits(probabilities: &[f64]) -> Vec<f64> {
    probabilities.iter().map(|probability| (probability + LEAST_PROBABILITY).ln()).collect()
}

impl Member {
    /// Before calibration.
    pub fn logits(&self, features: &[f32]) -> Vec<f64> {
        logits(&self.classifier.probabilities(&self.selection.apply(features)))
    }

    pub fn probabilities(&self, features: &[f32]) -> Vec<f64> {
        softmax(self.logits(features).into_iter().map(|logit| logit / self.temperature))
    }

    fn of_tile(&self, features: &[f32]) -> Vec<f64> {
        match &self.tile_classifier {
            Some(classifier) => classifier.probabilities(&self.selection.apply(features)),
            None => self.probabilities(features),
        }
    }

    /// Tiles × classes.
    pub fn tile_probabilities(&self, bag: &Bag) -> Result<Vec<f64>> {
        let mut probabilities = Vec::new();
        bag.stream(|rows| {
            probabilities.par_extend(rows.par_chunks(bag.width).flat_map_iter(|row| self.of_tile(row)));
            Ok(())
        })?;
        Ok(probabilities)
    }
}

impl Classical {
    pub fn fits(&self, features: &[Vec<f32>]) -> bool {
        self.members.iter().all(|own| features.get(own.layer).is_some_and(|row| own.selection.check(row.len()).is_ok()))
    }

    /// `features` has a vector for each layer, or else just one.
    pub fn probabilities(&self, features: &[Vec<f32>]) -> Vec<f64> {
        mean(self.members.iter().map(|member| member.probabilities(&features[member.layer])))
    }

    /// Tiles × classes, from a bag for each layer or else just one.
    pub fn tile_probabilities(&self, bags: &[Bag]) -> Result<Vec<f64>> {
        let of_each = self.members.iter().map(|member| member.tile_probabilities(&bags[member.layer]));
        of_each.process_results(|of_each| mean(of_each))
    }
}

impl Layer {
    pub fn extractor<'a>(&self, name: &str, context: &'a Context) -> Result<Extractor<'a>> {
        let public = self.weights.tensors.is_empty().then(|| encoder::fetch(&self.method.encoder, context));
        Extractor::at_layer(&self.method, public.transpose()?.as_ref().unwrap_or(&self.weights), name, context)
    }
}

/// A case's features are the mean over its tiles or views.
pub(crate) fn pooled(bag: &Bag) -> Result<Vec<f32>> {
    Moments::of(bag).map(|moments| moments.mean)
}

impl super::Model {
    /// Leaves rows of a table only the columns that it learnt from, so that a training row is known whatever has joined it.
    pub fn narrow_rows(&self, cases: &mut [Case]) {
        let super::Ensemble::Classical(Classical { columns: Some(columns), .. }) = &self.ensemble else { return };
        let names: Arc<[_]> = columns.names.clone().into();
        for case in cases {
            if let (Ok(values), Some(row)) = (columns.features(case), case.row_mut()) {
                (row.columns, row.values) = (names.clone(), values);
            }
        }
    }
}

impl Columns {
    pub fn fit(rows: &[&FeatureRow]) -> Self {
        let of_column = |column: usize| {
            let values = rows.iter().map(|row| f64::from(row.values[column])).filter(|value| !value.is_nan());
            let (mean, variance) = mean_and_variance(values.collect_vec().into_iter());
            if variance > 0.0 { (mean, variance.sqrt()) } else { (0.0, f64::MAX) }
        };
        let (means, deviations) = (0..rows[0].values.len()).map(of_column).unzip();
        Self { names: rows[0].columns.to_vec(), means, deviations }
    }

    pub fn is_sound(&self, width: usize) -> bool {
        [self.names.len(), self.means.len(), self.deviations.len()] == [width; 3]
    }

    /// The case's values, in the order of these columns.
    pub fn features(&self, case: &Case) -> Result<Vec<f32>> {
        let not_a_row = || Error::file(&case.path, "is no row of features. Give a table like the model's own");
        let row = case.row().ok_or_else(not_a_row)?;
        if *row.columns == *self.names {
            return Ok(row.values.clone());
        }
        let values: HashMap<_, _> = row.columns.iter().map(|name| key(name)).zip(&row.values).collect();
        let (found, missing): (Vec<_>, Vec<_>) =
            self.names.iter().map(|name| values.get(&key(name)).map(|value| **value).ok_or(name)).partition_result();
        if !missing.is_empty() {
            return Err(Error::file(&case.path, format!("lacks the model's columns {}. Add them", some_of(missing))));
        }
        Ok(found)
    }

    /// The features on one scale, in which their distance from the training cases can be judged.
    /// It is empty if most are blank, as the answer would then be that for the average case.
    pub fn bag(&self, case: &Case, features: &[f32]) -> Bag {
        let scaled = izip!(features, &self.means, &self.deviations).map(|(&value, mean, deviation)| {
            if value.is_nan() { 0.0 } else { ((f64::from(value) - mean) / deviation).clamp(-1e6, 1e6) as f32 }
        });
        let telling = || features.iter().zip(&self.deviations).filter(|(_, deviation)| **deviation < f64::MAX);
        let is_filled = 2 * telling().filter(|(value, _)| value.is_nan()).count() <= telling().count();
        Bag::in_memory(&case.path, features.len(), scaled.filter(|_| is_filled).collect())
    }
}
