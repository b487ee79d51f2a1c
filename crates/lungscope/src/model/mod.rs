//! A trained model: the ensemble, and all that is needed to apply it as it was trained.

pub(crate) mod attention;
pub(crate) mod baseline;
mod budget;
pub(crate) mod classical;
mod file;
pub(crate) mod fusion;
pub(crate) mod grad_cam;
pub(crate) mod inference;
pub(crate) mod network;
pub(crate) mod patterns;
pub(crate) mod scaling;
pub(crate) mod slide_rule;
pub(crate) mod training_set;

use attention::Member;
pub(crate) use file::{FILE_NAME, FIRST_ANONYMOUS_FORMAT, FORMAT};
use itertools::Itertools;
use network::Network;
use training_set::TrainingSet;

use crate::base::text::counted;
use crate::features::foreign::ForeignProvenance;
use crate::features::provenance::FeatureSpec;
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;
use crate::validate::decision::Safeguards;

/// What was learnt. It is never empty.
pub(crate) enum Ensemble {
    Attention(Vec<Member>),
    Networks(Vec<Network>),
    Classical(classical::Classical),
}

pub(crate) struct Model {
    /// Of the file that it came from.
    pub format: u64,
    /// With the labels that it was trained with, also where they came from the sheet.
    pub recipe: Recipe,
    /// Whether they did, so that any other label is a class that it lacks and not a mistake.
    pub labels_from_sheet: bool,
    pub classes: Classes,
    /// How its features are made, or for networks the encoder that they started from.
    /// Nothing if it learnt from stored features that do not say.
    pub method: Option<FeatureSpec>,
    /// What other tools' files that it learnt from said of their features.
    pub stated: ForeignProvenance,
    pub ensemble: Ensemble,
    /// Where there are networks, the scope is in the features of their [`network::sentinel`].
    pub safeguards: Safeguards,
    pub training_set: TrainingSet,
    /// Fitted on its training patients, to be set beside it in any test.
    pub baselines: Vec<baseline::Baseline>,
    /// What to bear in mind about every result.
    pub cautions: Vec<String>,
}

impl Model {
    /// The features of one tile.
    pub fn width(&self) -> usize {
        self.safeguards.ood.usual.mean().len()
    }

    /// How many rounds of training its ensemble comes from.
    pub fn rounds(&self) -> usize {
        match &self.ensemble {
            Ensemble::Attention(members) => members.len(),
            Ensemble::Networks(networks) => networks.len() / self.recipe.train.learners,
            Ensemble::Classical(own) => own.members.len(),
        }
    }

    /// Whether any decision uses the recipe's marker at this place.
    pub fn uses_marker(&self, marker: usize) -> bool {
        let Ensemble::Attention(members) = &self.ensemble else { return false };
        members.iter().flat_map(|member| &member.deciders).any(|decider| decider.fusion.markers().contains(&marker))
    }

    /// Names and values that describe the model.
    pub fn facts(&self) -> Vec<(String, String)> {
        let encoder = match &self.method {
            Some(method) => method.to_string(),
            None if self.stated != ForeignProvenance::default() => format!("{}; stored features", self.stated),
            None => format!("unknown; stored features, {} a tile", self.width()),
        };
        let mut facts = vec![
            ("Recipe", self.recipe.name.clone()),
            ("Classes", self.classes.names().join(", ")),
            ("Encoder", encoder),
        ];
        let patients = self.training_set.patients();
        match &self.ensemble {
            Ensemble::Attention(members) => {
                let heads =
                    counted(members.iter().map(|member| member.deciders[0].weights.len()).sum(), "attention head");
                facts.push(("Model", format!("{heads} a decision, from {patients} patients")));
            }
            Ensemble::Classical(own) => {
                let head = &self.recipe.head;
                let selection = &own.members[0].selection;
                let layer = if own.layers.is_empty() { String::new() } else { format!(" of {}", head.layer) };
                let features =
                    own.columns.as_ref().map_or(format!("features{layer}"), |own| counted(own.names.len(), "column"));
                let kept = selection.kept();
                let components = counted(selection.components(), "component");
                facts.extend(own.columns.as_ref().map(|own| ("Columns", own.names.join(", "))));
                facts.retain(|(name, _)| own.columns.is_none() || *name != "Encoder");
                facts.push((
                    "Model",
                    format!(
                        "{} on {kept} of {components} of the {features}, from {patients} patients",
                        head.classifiers[0]
                    ),
                ));
            }
            Ensemble::Networks(networks) if self.recipe.tiles.ct.is_some() => {
                facts.push(("Model", format!("{}, from {patients} patients", counted(networks.len(), "network"))));
            }
            Ensemble::Networks(networks) => {
                facts.push((
                    "Model",
                    format!("{} trained on tiles, from {patients} patients", counted(networks.len(), "network")),
                ));
                if self.classes.has_benign_and_tumour() {
                    let thresholds = networks.iter().map(|network| format!("{:.1}%", 100.0 * network.rule.threshold));
                    facts.push(("Tumour area needed", thresholds.unique().join(", ")));
                }
            }
        }
        facts.into_iter().map(|(name, value)| (name.into(), value)).collect()
    }
}

pub(crate) fn softmax(logits: impl Iterator<Item = f64> + Clone) -> Vec<f64> {
    let highest = logits.clone().fold(f64::MIN, f64::max);
    let weights = logits.map(|logit| (logit - highest).exp()).collect_vec();
    let total: f64 = weights.iter().sum();
    weights.into_iter().map(|weight| weight / total).collect()
}

pub(crate) fn mean(rows: impl Iterator<Item = Vec<f64>>) -> Vec<f64> {
    let add = |(count, sums): (f64, Vec<f64>), (one, row): (f64, Vec<f64>)| {
        (count + one, sums.into_iter().zip(row).map(|(sum, value)| sum + value).collect())
    };
    let (count, sums) = rows.map(|row| (1.0, row)).reduce(add).unwrap_or_default();
    sums.into_iter().map(|sum| sum / count).collect()
}
