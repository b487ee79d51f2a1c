//! `model.safetensors`: tensors for what was learnt, and one metadata entry of JSON for everything else.

use std::path::Path;

use itertools::Itertools;
use lungscope_nn::{Device, Weights};
use lungscope_report::TrainingRecord;
use serde::{Deserialize, Serialize};

use super::Model;
use super::adaptation::{Adaptation, Correction, CorrectionHeader};
use super::baseline::{Baseline, RegressionBaseline};
use super::safeguards_file::{self, OOD_MEAN, SafeguardsHeader};
use super::training_set::TrainingSet;
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::features::foreign::ForeignProvenance;
use crate::features::provenance::FeatureSpec;
use crate::heads::recipes::head_of;
use crate::heads::storage::{Damage, StoredHead, ensure};
use crate::recipe::Recipe;
use crate::recipe::tree::Classes;
use crate::validate::safeguards::FoldRules;

pub(crate) const FILE_NAME: &str = "model.safetensors";
/// Rises with any change to what is written here or by a head. Every earlier format must still open.
pub(crate) const FORMAT: u64 = 6;
/// Files of an earlier format hold hashes of their patients' ids.
pub(crate) const FIRST_ANONYMOUS_FORMAT: u64 = 3;
/// A folder of several targets has this file, and a subfolder for each.
pub(crate) const TARGETS_FILE: &str = "targets.json";
const METADATA_KEY: &str = "lungscope";
const SIZE_LIMIT_MB: u64 = 4000;

/// All that can be read of a header whose format is unknown.
#[derive(Deserialize)]
struct Version {
    format: u64,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    /// In the layout of a recipe file.
    recipe: toml::Table,
    labels_from_sheet: bool,
    classes: Vec<String>,
    #[serde(rename = "method")]
    feature_spec: Option<FeatureSpec>,
    /// Only the head knows its layout.
    ensemble: serde_json::Value,
    #[serde(flatten)]
    safeguards: SafeguardsHeader,
    #[serde(rename = "register")]
    training_set: TrainingSet,
    cautions: Vec<String>,
    #[serde(default, rename = "stated")]
    foreign: ForeignProvenance,
    /// Format 1 lacks it.
    #[serde(default)]
    baselines: Vec<Baseline>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    regression_baselines: Vec<RegressionBaseline>,
    #[serde(default)]
    fold_rules: Vec<FoldRules>,
    /// Formats before 5 lack this and the next.
    #[serde(default)]
    record: Option<TrainingRecord>,
    #[serde(default)]
    adaptations: Vec<AdaptationHeader>,
}

#[derive(Serialize, Deserialize)]
struct AdaptationHeader {
    correction: CorrectionHeader,
    safeguards: SafeguardsHeader,
    record: TrainingRecord,
}

fn adaptation_prefix(index: usize) -> String {
    format!("adaptation.{index}.")
}

impl Model {
    pub fn save(&self, path: &Path) -> Result<()> {
        let mut file = Weights::default();
        let adaptations = self.adaptations.iter().enumerate().map(|(index, adaptation)| AdaptationHeader {
            correction: adaptation.correction.save(&mut file, &adaptation_prefix(index)),
            safeguards: safeguards_file::save(&adaptation.safeguards, &mut file, &adaptation_prefix(index)),
            record: adaptation.record.clone(),
        });
        let adaptations = adaptations.collect();
        let header = Header {
            format: FORMAT,
            recipe: self.recipe.to_table(),
            labels_from_sheet: self.labels_from_sheet,
            classes: self.classes.names(),
            feature_spec: self.feature_spec.clone(),
            ensemble: self.predictor.save(&mut file),
            safeguards: safeguards_file::save(&self.safeguards, &mut file, ""),
            training_set: self.training_set.without_patients(),
            cautions: self.cautions.clone(),
            foreign: self.foreign.clone(),
            baselines: self.baselines.clone(),
            regression_baselines: self.regression_baselines.clone(),
            fold_rules: self.fold_rules.clone(),
            record: self.record.clone(),
            adaptations,
        };
        file.metadata.insert(METADATA_KEY.into(), serde_json::to_string(&header).expect("a header is plain data"));
        files::write(path, file.to_safetensors().writing(path)?)
    }

    /// Whether `path` is a model's file or folder, and not an encoder's.
    pub fn is_at(path: &Path) -> bool {
        let file = if path.is_dir() { path.join(FILE_NAME) } else { path.into() };
        crate::encoder::safetensors_metadata(&file).is_some_and(|metadata| metadata.contains_key(METADATA_KEY))
    }

    /// Opens a model for a use that only classes have. `action` completes "cannot be".
    pub fn open_classifier(path: &Path, action: &str, device: &dyn Device) -> Result<Self> {
        let refusal = || {
            Error::file(
                path,
                format!("predicts a number or survival, so it cannot be {action}. Give a model of classes"),
            )
        };
        Some(Self::open(path, device)?).filter(Self::predicts_classes).ok_or_else(refusal)
    }

    /// Opens a model file, or the one in a folder that `train` wrote, with its training patients if they lie beside it.
    pub fn open(path: &Path, device: &dyn Device) -> Result<Self> {
        if path.join(TARGETS_FILE).exists() {
            return Err(Error::file(path, "holds a model for each of several targets. Give one of its subfolders"));
        }
        let path = &if path.is_dir() { path.join(FILE_NAME) } else { path.into() };
        files::check_size(path, SIZE_LIMIT_MB)?;
        let damaged = |cause: Damage| {
            Error::file(path, format!("is not a whole lungscope model ({cause}). Give the file that `train` wrote"))
        };
        let file =
            Weights::from_safetensors(&std::fs::read(path).reading(path)?).map_err(|cause| damaged(cause.into()))?;
        let json = file.metadata.get(METADATA_KEY).ok_or_else(|| damaged("it has no recipe".into()))?;
        let Version { format } = serde_json::from_str(json).map_err(|cause| damaged(cause.into()))?;
        if format > FORMAT {
            return Err(Error::file(path, format!("has format {format}, from a newer lungscope. Upgrade this one")));
        }
        let header = serde_json::from_str(json).map_err(|cause| damaged(cause.into()))?;
        let mut model = Self::restore(header, &file, device).map_err(damaged)?;
        model.training_set = model.training_set.completed_from_beside(path)?;
        if format < FIRST_ANONYMOUS_FORMAT && model.predictor.table_columns().is_some() {
            model.training_set = model.training_set.with_every_file_named();
        }
        Ok(model)
    }

    fn restore(header: Header, file: &Weights, device: &dyn Device) -> Result<Self, Damage> {
        let recipe = Recipe::from_table(header.recipe)?;
        let head = head_of(&recipe)?;
        ensure(recipe.problems_with(head.ranges(&recipe)).is_empty())?;
        let tree = recipe.tree()?;
        let leaves =
            header.classes.iter().map(|name| tree.find(name).ok_or("a class is not in its tree")).try_collect()?;
        let classes = Classes::new(tree, leaves);
        let class_count = classes.leaves.len();
        ensure(!classes.decisions.is_empty())?;
        ensure(header.baselines.iter().all(|baseline| baseline.is_sound(recipe.markers.len(), class_count)))?;

        ensure(header.regression_baselines.iter().all(|baseline| baseline.is_sound(recipe.markers.len())))?;
        ensure(header.fold_rules.iter().all(|rules| rules.is_sound(class_count)))?;
        let width = file.tensors.get(OOD_MEAN).map_or(0, |mean| mean.values().len());
        let stored =
            StoredHead { header: &header.ensemble, tensors: file, recipe: &recipe, classes: &classes, width, device };
        ensure(header.feature_spec.iter().all(|spec| stored.agrees_with(spec)))?;
        let safeguards = safeguards_file::load(header.safeguards, &stored, "")?;
        let mut adaptations = Vec::new();
        for (index, AdaptationHeader { correction, safeguards, record }) in header.adaptations.into_iter().enumerate() {
            adaptations.push(Adaptation {
                correction: Correction::load(correction, &stored, &adaptation_prefix(index))?,
                safeguards: safeguards_file::load(safeguards, &stored, &adaptation_prefix(index))?,
                record,
            });
        }
        Ok(Self {
            format: header.format,
            predictor: head.load(stored)?,
            recipe,
            labels_from_sheet: header.labels_from_sheet,
            classes,
            feature_spec: header.feature_spec,
            foreign: header.foreign,
            safeguards,
            adaptations,
            record: header.record,
            training_set: header.training_set,
            baselines: header.baselines,
            regression_baselines: header.regression_baselines,
            fold_rules: header.fold_rules,
            cautions: header.cautions,
        })
    }
}
