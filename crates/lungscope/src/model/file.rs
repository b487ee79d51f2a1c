//! `model.safetensors`: tensors for what was learnt, and one metadata entry of JSON for everything else.

use std::path::Path;

use itertools::Itertools;
use lungscope_nn::{Device, HeadSpec, Tensor, Weights};
use lungscope_stats::{Conformal, ShrunkGaussian};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::attention::{Decider, Member};
use super::baseline::Baseline;
use super::classical::{
    Classical, Columns, Layer, {self},
};
use super::fusion::Fusion;
use super::network::{Classifier, Network, SENTINEL};
use super::scaling::Scaling;
use super::slide_rule::SlideRule;
use super::training_set::TrainingSet;
use super::{Ensemble, Model};
use crate::base::error::{Error, FileContext, Result};
use crate::base::files;
use crate::features::foreign::ForeignProvenance;
use crate::features::provenance::FeatureSpec;
use crate::recipe::tree::Classes;
use crate::recipe::{HeadKind, Recipe};
use crate::validate::decision::Safeguards;
use crate::validate::ood::OodDetector;
use crate::validate::tile_rules::TileRules;

pub(crate) const FILE_NAME: &str = "model.safetensors";
/// Rises with any change to what is written here. Every earlier format must still open.
pub(crate) const FORMAT: u64 = 3;
/// Files of an earlier format hold hashes of their patients' ids.
pub(crate) const FIRST_ANONYMOUS_FORMAT: u64 = 3;
const METADATA_KEY: &str = "lungscope";
const SIZE_LIMIT_MB: u64 = 4000;

#[derive(Serialize, Deserialize)]
struct Header {
    format: u64,
    recipe: Recipe,
    labels_from_sheet: bool,
    classes: Vec<String>,
    method: Option<FeatureSpec>,
    ensemble: EnsembleHeader,
    scope_limit: f64,
    fewest_tiles: usize,
    conformal: Conformal,
    register: TrainingSet,
    cautions: Vec<String>,
    #[serde(default)]
    stated: ForeignProvenance,
    /// Format 1 has none.
    #[serde(default)]
    baselines: Vec<Baseline>,
    /// This and the next are new in format 3.
    #[serde(default)]
    scope_usual_tile: f64,
    #[serde(default)]
    tile_rules: Option<TileRules>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EnsembleHeader {
    Attention(Vec<Vec<DeciderHeader>>),
    Networks(Vec<NetworkHeader>),
    Classical { members: Vec<classical::Member>, layers: Vec<FeatureSpec>, columns: Option<Columns> },
}

#[derive(Serialize, Deserialize)]
struct NetworkHeader {
    method: FeatureSpec,
    temperature: f64,
    rule: SlideRule,
}

#[derive(Serialize, Deserialize)]
struct DeciderHeader {
    head: HeadSpec,
    fusion: Fusion,
    temperature: f64,
    /// New in format 3.
    #[serde(default)]
    pools_tumour_only: bool,
}

fn head_prefix(member: usize, decision: usize, learner: usize) -> String {
    format!("member.{member}.decision.{decision}.learner.{learner}.")
}

fn add(file: &mut Weights, name: String, shape: &[usize], values: &[f32]) {
    file.tensors.insert(name, Tensor::new(shape.to_vec(), values.to_vec()));
}

fn add_under(file: &mut Weights, prefix: &str, weights: &Weights) {
    file.tensors.extend(weights.tensors.iter().map(|(name, tensor)| (format!("{prefix}{name}"), tensor.clone())));
}

/// Adds a member's tensors, and gives the rest of it.
fn store_member(file: &mut Weights, number: usize, Member { scaling, deciders }: &Member) -> Vec<DeciderHeader> {
    add(file, format!("member.{number}.mean"), &[scaling.mean.len()], &scaling.mean);
    add(file, format!("member.{number}.gain"), &[scaling.gain.len()], &scaling.gain);
    let decisions = deciders.iter().enumerate().map(|(decision, decider)| {
        for (learner, weights) in decider.weights.iter().enumerate() {
            add_under(file, &head_prefix(number, decision, learner), weights);
        }
        DeciderHeader {
            head: decider.spec,
            fusion: decider.fusion.clone(),
            temperature: decider.temperature,
            pools_tumour_only: decider.pools_tumour_only,
        }
    });
    decisions.collect()
}

fn store_network(file: &mut Weights, number: usize, network: &Network) -> NetworkHeader {
    add_under(file, &format!("network.{number}."), &network.weights);
    NetworkHeader { method: network.method.clone(), temperature: network.temperature, rule: network.rule }
}

/// A file being opened, with what each part of it must fit.
struct Parts<'a> {
    file: &'a Weights,
    recipe: &'a Recipe,
    classes: &'a Classes,
    width: usize,
}

const MISFIT: &str = "its parts do not fit together";

impl Parts<'_> {
    fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>, Damage> {
        Ok(self.file.require(name, shape)?.to_vec())
    }

    fn fits(&self, FeatureSpec { tiles, encoder }: &FeatureSpec) -> bool {
        (tiles, encoder.input) == (&self.recipe.tiles, self.recipe.encoder.input)
            && hex::decode(&encoder.sha256).is_ok()
    }

    fn member(&self, number: usize, stored: Vec<DeciderHeader>, device: &dyn Device) -> Result<Member, Damage> {
        let Self { file, recipe, classes, width } = *self;
        if stored.len() != classes.decisions.len() {
            return Err(MISFIT.into());
        }
        let decider =
            |(decision, DeciderHeader { head, fusion, temperature, pools_tumour_only })| -> Result<_, Damage> {
                let expected = (
                    width,
                    fusion.width(),
                    classes.decisions.get::<usize>(decision).map_or(0, |own| own.branches.len()),
                );
                let known = fusion.markers().all(|marker| marker < recipe.markers.len());
                if (head.features, head.extras, head.classes) != expected || !known || temperature <= 0.0 {
                    return Err(MISFIT.into());
                }
                let weights =
                    (0..recipe.train.learners).map(|learner| under(file, &head_prefix(number, decision, learner)));
                let mut decider = Decider::new(device, head, fusion, weights.collect())?;
                (decider.temperature, decider.pools_tumour_only) = (temperature, pools_tumour_only);
                Ok(decider)
            };
        let [mean, gain] = ["mean", "gain"].map(|name| self.tensor(&format!("member.{number}.{name}"), &[width]));
        Ok(Member {
            scaling: Scaling { mean: mean?, gain: gain? },
            deciders: stored.into_iter().enumerate().map(decider).try_collect()?,
        })
    }

    fn network(
        &self,
        number: usize,
        NetworkHeader { method, temperature, rule }: NetworkHeader,
    ) -> Result<Network, Damage> {
        if !self.fits(&method) || SENTINEL.features() != self.width || temperature <= 0.0 || !rule.is_sound() {
            return Err(MISFIT.into());
        }
        let weights = under(self.file, &format!("network.{number}."));
        let classifier = Classifier::of(&weights, self.classes.leaves.len(), method.encoder.architecture.features())?;
        Ok(Network { method, weights, classifier, temperature, rule })
    }

    fn classical(
        &self,
        members: Vec<classical::Member>,
        layers: Vec<FeatureSpec>,
        columns: Option<Columns>,
    ) -> Result<Classical, Damage> {
        for classical::Member { selection, classifier, temperature, tile_classifier, layer } in &members {
            // A layer's width is checked against each case's features.
            if layers.is_empty() {
                selection.check(self.width)?;
            }
            for classifier in [classifier].into_iter().chain(tile_classifier) {
                classifier.check(selection.kept(), self.classes.leaves.len())?;
            }
            if *temperature <= 0.0 || *layer >= layers.len().max(1) {
                return Err(MISFIT.into());
            }
        }
        let fits = |method| self.fits(method) && SENTINEL.features() == self.width && columns.is_none();
        if members.is_empty() || !layers.iter().all(fits) || !columns.iter().all(|own| own.is_sound(self.width)) {
            return Err(MISFIT.into());
        }
        let layer = |(number, method)| Layer { method, weights: under(self.file, &format!("network.{number}.")) };
        Ok(Classical { members, layers: layers.into_iter().enumerate().map(layer).collect(), columns })
    }
}

impl Model {
    pub fn save(&self, path: &Path) -> Result<()> {
        let file = &mut Weights::default();
        let width = self.width();
        add(file, "scope.mean".into(), &[width], self.safeguards.ood.usual.mean());
        add(file, "scope.whitening".into(), &[width, width], self.safeguards.ood.usual.whitening());
        let ensemble = match &self.ensemble {
            Ensemble::Attention(members) => EnsembleHeader::Attention(
                (0..).zip(members).map(|(number, own)| store_member(file, number, own)).collect(),
            ),
            Ensemble::Networks(networks) => EnsembleHeader::Networks(
                (0..).zip(networks).map(|(number, own)| store_network(file, number, own)).collect(),
            ),
            Ensemble::Classical(Classical { members, layers, columns }) => {
                (0..)
                    .zip(layers)
                    .for_each(|(number, own)| add_under(file, &format!("network.{number}."), &own.weights));
                let layers = layers.iter().map(|layer| layer.method.clone()).collect();
                EnsembleHeader::Classical { members: members.clone(), layers, columns: columns.clone() }
            }
        };
        let header = Header {
            format: FORMAT,
            recipe: self.recipe.clone(),
            labels_from_sheet: self.labels_from_sheet,
            classes: self.classes.names(),
            method: self.method.clone(),
            ensemble,
            scope_limit: self.safeguards.ood.limit,
            fewest_tiles: self.safeguards.ood.fewest_tiles,
            conformal: self.safeguards.conformal.clone(),
            register: self.training_set.without_patients(),
            cautions: self.cautions.clone(),
            stated: self.stated.clone(),
            baselines: self.baselines.clone(),
            scope_usual_tile: self.safeguards.ood.usual_tile,
            tile_rules: self.safeguards.tile_rules.clone(),
        };
        file.metadata.insert(METADATA_KEY.into(), serde_json::to_string(&header).expect("a header is plain data"));
        files::write(path, file.to_safetensors().writing(path)?)
    }

    /// Opens a model file, or the one in a folder that `train` wrote, with the register of its patients if that is there.
    pub fn open(path: &Path, device: &dyn Device) -> Result<Self> {
        let path = &if path.is_dir() { path.join(FILE_NAME) } else { path.into() };
        files::check_size(path, SIZE_LIMIT_MB)?;
        let damaged = |cause: Damage| {
            Error::file(path, format!("is not a whole lungscope model ({cause}). Give the file that `train` wrote"))
        };
        let file =
            Weights::from_safetensors(&std::fs::read(path).reading(path)?).map_err(|cause| damaged(cause.into()))?;
        let json = file.metadata.get(METADATA_KEY).ok_or_else(|| damaged("it has no recipe".into()))?;
        let header: serde_json::Value = serde_json::from_str(json).map_err(|cause| damaged(cause.into()))?;
        if let Some(format) = header["format"].as_u64().filter(|&format| format > FORMAT) {
            return Err(Error::file(path, format!("has format {format}, from a newer lungscope. Upgrade this one")));
        }
        let header = serde_json::from_value(header).map_err(|cause| damaged(cause.into()))?;
        let mut model = Self::restore(header, &file, device).map_err(damaged)?;
        model.training_set = model.training_set.completed_from_beside(path)?;
        Ok(model)
    }

    fn restore(header: Header, file: &Weights, device: &dyn Device) -> Result<Self, Damage> {
        let Header { format, recipe, labels_from_sheet, method, register, cautions, baselines, .. } = header;
        let tree = recipe.tree()?;
        let leaves =
            header.classes.iter().map(|name| tree.find(name).ok_or("a class is not in its tree")).try_collect()?;
        let classes = Classes::new(tree, leaves);
        let width = file.tensors.get("scope.mean").map_or(0, |mean| mean.values().len());
        let parts = Parts { file, recipe: &recipe, classes: &classes, width };
        if classes.decisions.is_empty()
            || !header.conformal.is_valid(classes.leaves.len())
            || !header
                .tile_rules
                .iter()
                .flat_map(|rules| &rules.mixture)
                .all(|rule| rule.is_sound(classes.leaves.len()))
            || !recipe.problems().is_empty()
            || !baselines.iter().all(|own| own.is_sound(recipe.markers.len(), classes.leaves.len()))
            || !method.iter().all(|method| parts.fits(method))
        {
            return Err(MISFIT.into());
        }
        let ensemble = match (header.ensemble, recipe.head.kind) {
            (EnsembleHeader::Attention(members), HeadKind::Attention) if !members.is_empty() => {
                let members =
                    members.into_par_iter().enumerate().map(|(number, stored)| parts.member(number, stored, device));
                Ensemble::Attention(members.collect::<Result<_, _>>()?)
            }
            (EnsembleHeader::Networks(networks), HeadKind::Tile) if networks.len() >= recipe.train.learners => {
                Ensemble::Networks(
                    (0..).zip(networks).map(|(number, stored)| parts.network(number, stored)).try_collect()?,
                )
            }
            (EnsembleHeader::Classical { members, layers, columns }, HeadKind::Classical) => {
                Ensemble::Classical(parts.classical(members, layers, columns)?)
            }
            _ => return Err(MISFIT.into()),
        };
        let mean = parts.tensor("scope.mean", &[width])?;
        let whitening = parts.tensor("scope.whitening", &[width; 2])?;
        let scope = OodDetector {
            usual: ShrunkGaussian::from_parts(mean, whitening)?,
            limit: header.scope_limit,
            usual_tile: header.scope_usual_tile,
            fewest_tiles: header.fewest_tiles,
        };
        // An older model was not calibrated on tiles, so it gets the fixed thresholds.
        let tile_rules = header.tile_rules.or_else(|| TileRules::fit(&[], &classes, &recipe));
        let safeguards = Safeguards { ood: scope, conformal: header.conformal, tile_rules };
        Ok(Self {
            format,
            recipe,
            labels_from_sheet,
            classes,
            method,
            ensemble,
            safeguards,
            training_set: register,
            baselines,
            cautions,
            stated: header.stated,
        })
    }
}

type Damage = Box<dyn std::error::Error + Send + Sync>;

/// The tensors whose names start with `prefix`, without it.
fn under(file: &Weights, prefix: &str) -> Weights {
    let tensors =
        file.tensors.iter().filter_map(|(name, tensor)| Some((name.strip_prefix(prefix)?.into(), tensor.clone())));
    Weights { tensors: tensors.collect(), ..Weights::default() }
}
