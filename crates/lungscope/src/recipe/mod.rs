//! A recipe sets every stage of the pipeline. The built-in ones are ordinary TOML files under `recipes/`.
//!
//! This module has the keys that all heads share. Each kind of head defines its own, so `heads::recipes` completes
//! the job with [`Recipe::load`].

pub(crate) mod checks;
pub(crate) mod file;
pub(crate) mod keys;
mod settings;
pub(crate) mod tree;

pub use file::BUILT_IN;
use keys::Keys;
use lungscope_slide::Tiling;
use serde::{Deserialize, Serialize};
pub use settings::*;
pub use tree::Label;
use tree::LabelTree;

use crate::base::error::{Error, Result};

/// Every setting of a method. A key that a file leaves out has its value in `biopsy`, except for labels and markers.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Recipe {
    /// The name shown in reports.
    pub name: String,
    /// One line on what it is for.
    pub description: String,
    /// Marks every report as made from generated data.
    pub synthetic: bool,
    /// What is predicted, in place of the sheet's `label`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<Target>,
    /// The targets that were trained beside it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) other_targets: Vec<Target>,
    /// How slides are tiled.
    pub tiles: Tiles,
    /// How annotations label tiles.
    pub outlines: Outlines,
    /// What turns a tile into features.
    pub encoder: EncoderChoice,
    /// What turns features into classes.
    pub(crate) head: HeadChoice,
    /// The training settings that every head has.
    pub train: Training,
    /// How patients are held out.
    pub split: Split,
    /// Makes the classes growth patterns.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub patterns: Option<Patterns>,
    /// The error rate that calls keep to.
    pub trust: Trust,
    /// Clinical columns to join as markers are.
    pub clinical: Clinical,
    /// Classes to drop or merge.
    pub classes: ClassChanges,
    /// Serum markers that decisions may use.
    pub markers: Vec<Marker>,
    /// The label tree. Without one, the classes are the sheet's labels.
    pub labels: Vec<Label>,
}

impl Recipe {
    /// The whole recipe as TOML, with every key of its head written out.
    pub fn to_toml(&self) -> String {
        self.to_table().to_string()
    }

    /// The recipe in the layout of a recipe file.
    pub(crate) fn to_table(&self) -> toml::Table {
        let mut table = self.shared_table();

        if !self.head.capabilities.labels_tiles {
            table.retain(|section, _| section != "outlines");
        }
        let mut all = keys::flatten(table);
        all.extend(self.head.keys.clone());
        keys::nest(&all).expect("a head's keys lie in the recipe's sections")
    }

    /// Only the keys that all heads share.
    pub(crate) fn shared_table(&self) -> toml::Table {
        let mut table = toml::Table::try_from(self).expect("a recipe holds only values that TOML has");
        table.insert("head".into(), toml::Table::from_iter([("kind".into(), self.head.kind.clone().into())]).into());
        table
    }

    /// The recipe with this `head` and these keys, which are not the head's own. Fails on an unknown key or a wrong type.
    pub(crate) fn from_keys(shared: &Keys, head: HeadChoice) -> Result<Self, String> {
        let recipe: Self = keys::parse(keys::nest(shared)?)?;
        Ok(Self { head, ..recipe })
    }

    pub(crate) fn is_for_ct(&self) -> bool {
        self.tiles.ct.is_some()
    }

    /// Whether the model is given any marker or clinical column.
    pub(crate) fn has_markers(&self) -> bool {
        self.markers.iter().any(|marker| !marker.baseline) || !self.clinical.columns.is_empty()
    }

    pub(crate) fn tiling(&self) -> Tiling {
        self.tiles.tiling(self.encoder.input)
    }

    pub(crate) fn tree(&self) -> Result<LabelTree> {
        LabelTree::changed(&self.labels, &self.classes)
            .map_err(|cause| Error::Request(format!("recipe {}: {cause}", self.name)))
    }
}
