//! Gives each case the one vector of features that a classical head learns from.

use itertools::Itertools;

use super::intake::{Admitted, Intake};
use super::material;
use crate::base::context::Context;
use crate::base::error::{Error, Result};
use crate::features::bag::Bag;
use crate::model::classical::{Layer, pooled};
use crate::model::{Ensemble, Model, network};
use crate::recipe::Recipe;

#[derive(Default)]
pub(super) struct Vectors {
    /// The case's vector for each layer, or its only one.
    pub features: Vec<Vec<f32>>,
    /// The bag in which its scope is judged, unless it is a row.
    pub bag: Option<Bag>,
    /// The bags that the layers' vectors are the means of.
    pub layer_bags: Vec<Bag>,
}

/// The networks that give the features, if a layer is named, and the vectors of each case that is left.
pub(super) fn read(
    intake: &mut Intake,
    recipe: &Recipe,
    earlier: Option<&Model>,
    context: &Context,
) -> Result<(Vec<Layer>, Vec<Vectors>)> {
    let rows = intake.cases.iter().map(|Admitted { case, .. }| {
        Some(Vectors { features: vec![case.row()?.values.clone()], ..Vectors::default() })
    });
    if let Some(rows) = rows.collect() {
        return Ok((Vec::new(), rows));
    }
    let Some(method) = intake.method.clone().filter(|_| !recipe.head.layer.is_empty()) else {
        let bags = material::bags(intake, recipe, context)?;
        let vectors = bags.into_iter().map(|(bag, moments)| Vectors {
            features: vec![moments.mean],
            bag: Some(bag),
            layer_bags: Vec::new(),
        });
        return Ok((Vec::new(), vectors.collect()));
    };
    let layers = earlier.map_or_else(|| vec![Layer { method: method.clone(), weights: Default::default() }], of_rounds);
    let sentinel = network::sentinel(&method, context)?;
    let extractors: Vec<_> = layers.iter().map(|layer| layer.extractor(&recipe.head.layer, context)).try_collect()?;
    let vectors = intake.prepare("Reading cases", context, |Admitted { case, .. }| {
        let scope = sentinel.ood_bag(case, 0)?;
        if scope.tiles == 0 {
            return Err(material::no_tissue(&case.path, &scope.why_inadequate(1)));
        }
        let weight = case.weight() / extractors.len() as u64;
        let layer_bags: Vec<_> = extractors.iter().map(|extractor| extractor.bag(case, weight)).try_collect()?;
        Ok::<_, Error>(Vectors { features: layer_bags.iter().map(pooled).try_collect()?, bag: Some(scope), layer_bags })
    });
    Ok((layers, vectors))
}

/// The first network of each of the model's rounds, or only one if all have the same encoder.
fn of_rounds(model: &Model) -> Vec<Layer> {
    let Ensemble::Networks(networks) = &model.ensemble else { unreachable!("only a tile model may give features") };
    let rounds = if network::distinct(networks).count() == 1 { 1 } else { model.rounds() };
    let layer = |round| {
        let holder = network::holder(networks, round * model.recipe.train.learners);
        let weights = if holder.has_own_encoder() { holder.weights.clone() } else { Default::default() };
        Layer { method: holder.method.clone(), weights }
    };
    (0..rounds).map(layer).collect()
}
